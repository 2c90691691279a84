"""Finds out whether KVM works, without building anything."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from bisectperf.system import known_folders, process
from bisectperf.system.doctor_findings import Finding

_TIMEOUT_S = 20.0


class _Started(Exception):
    """Ends QEMU as soon as the guest has printed what was expected."""


def diagnose(qemu: str, *, required: bool) -> Finding:
    kernels = [
        *known_folders.cache_folder("kernels").glob("*/artifacts/bzImage"),
        *Path("/boot").glob("vmlinuz-*"),
    ]
    why, started = _why_not(qemu, kernels)
    if not why:
        return Finding("ok", f"KVM: {started} starts under it")
    if "may not" in why:
        fix = "sudo usermod -aG kvm $USER, and log in again."
    else:
        fix = "Enable virtualization in the firmware, or nested virtualization if this host is a guest."
    return Finding(
        "problem" if required else "warning",
        f"KVM does not work, so guests are emulated: {why}",
        f"{fix}\nUnder emulation, `guest.clock: instructions` gives steady results.",
    )


def _why_not(qemu: str, kernels: Iterable[Path]) -> tuple[str, str]:
    """Returns what is wrong, if anything, and what was started: a kernel, or else QEMU's firmware."""
    if not Path("/dev/kvm").exists():
        return "there is no /dev/kvm", ""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "you may not open /dev/kvm", ""
    kernel = next((path for path in kernels if os.access(path, os.R_OK)), None)
    argv = [qemu, "-nodefaults", "-display", "none", "-no-reboot", "-m", "512"]
    argv += ["-accel", "kvm", "-cpu", "host"]
    if kernel:
        argv += ["-serial", "stdio", "-kernel", str(kernel), "-append", "console=ttyS0 panic=-1"]
    else:
        argv += ["-chardev", "stdio,id=log", "-device", "isa-debugcon,iobase=0x402,chardev=log"]
    sign, said = b"Linux version" if kernel else b"No bootable device", bytearray()
    started = "a kernel" if kernel else "QEMU's firmware"

    def watch(data: bytes) -> None:
        said.extend(data)
        if sign in said:
            raise _Started

    with contextlib.suppress(_Started):
        result = process.run(argv, timeout_s=_TIMEOUT_S, watch=watch)
        if result.timed_out:
            return f"{started} does not get through its start under it", started
        complaint = result.stderr.decode(errors="replace").strip().partition("\n")[0]
        return complaint or "QEMU ends at once", started
    return "", started
