"""Where a built kernel runs."""

from __future__ import annotations

from collections.abc import Callable

from bisectperf.guest.base import Guest, GuestContext
from bisectperf.guest.local import LocalGuest
from bisectperf.guest.ssh.guest import RealMachine


def _qemu(context: GuestContext) -> Guest:
    from bisectperf.guest.qemu.guest import QemuGuest  # fabric is slow to import

    return QemuGuest(context)


def _xen(context: GuestContext) -> Guest:
    from bisectperf.guest.xen.guest import XenGuest

    return XenGuest(context)


GUESTS: dict[str, Callable[[GuestContext], Guest]] = {
    "qemu": _qemu,
    "xen": _xen,
    "ssh": RealMachine,
    "local": LocalGuest,
}

__all__ = ["GUESTS", "Guest", "GuestContext"]
