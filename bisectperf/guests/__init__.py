"""Guests. Each is a place where a built kernel runs."""

from __future__ import annotations

from typing import Any

from bisectperf.config_fields.section import Kind
from bisectperf.guests import local, qemu, ssh, xen
from bisectperf.guests.base import Guest, GuestContext

GUESTS: dict[str, Kind[Any, GuestContext, Guest]] = {
    "qemu": qemu.KIND,
    "xen": xen.KIND,
    "ssh": ssh.KIND,
    "local": local.KIND,
}

__all__ = ["GUESTS", "Guest", "GuestContext"]
