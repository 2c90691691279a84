"""Guests under QEMU, with KVM or emulated."""

from __future__ import annotations

from bisectperf.guests.base import Guest, GuestContext, GuestKind
from bisectperf.guests.qemu.settings import QemuSettings


def _create(settings: QemuSettings, context: GuestContext) -> Guest:
    from bisectperf.guests.qemu.guest import QemuGuest

    return QemuGuest(settings, context)


KIND = GuestKind(QemuSettings, _create)
