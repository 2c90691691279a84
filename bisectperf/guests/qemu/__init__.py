"""Guests under QEMU, with KVM or emulated."""

from __future__ import annotations

from bisectperf.config_fields.section import Kind
from bisectperf.guests.base import Guest, GuestContext
from bisectperf.guests.qemu.settings import QemuSettings


def _create(settings: QemuSettings, context: GuestContext) -> Guest:
    from bisectperf.guests.qemu.guest import QemuGuest

    return QemuGuest(settings, context)


KIND = Kind(QemuSettings, _create)
