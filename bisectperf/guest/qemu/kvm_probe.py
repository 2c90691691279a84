"""Whether KVM works, found out without building anything."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from bisectperf.system import process

_PATIENCE_S = 20.0


class _Spoke(Exception):
    pass


def why_not(qemu: str, kernels: Iterable[Path]) -> tuple[str, str]:
    """What is wrong, or nothing; and what was started: one of the kernels, or else QEMU's firmware."""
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
            raise _Spoke

    with contextlib.suppress(_Spoke):
        result = process.run(argv, timeout_s=_PATIENCE_S, watch=watch)
        if result.timed_out:
            return f"{started} does not get through its start under it", started
        complaint = result.stderr.decode(errors="replace").strip().partition("\n")[0]
        return complaint or "QEMU ends at once", started
    return "", started
