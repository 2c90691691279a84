"""Guests under Xen."""

from __future__ import annotations

from bisectperf.guest.base import Guest, GuestContext, GuestKind
from bisectperf.guest.xen.settings import XenSettings


def _create(settings: XenSettings, context: GuestContext) -> Guest:
    from bisectperf.guest.xen.guest import XenGuest

    return XenGuest(settings, context)


KIND = GuestKind(XenSettings, _create)
