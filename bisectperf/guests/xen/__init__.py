"""Guests under Xen."""

from __future__ import annotations

from bisectperf.config_fields.section import Kind
from bisectperf.guests.base import Guest, GuestContext
from bisectperf.guests.xen.settings import XenSettings


def _create(settings: XenSettings, context: GuestContext) -> Guest:
    from bisectperf.guests.xen.guest import XenGuest

    return XenGuest(settings, context)


KIND = Kind(XenSettings, _create)
