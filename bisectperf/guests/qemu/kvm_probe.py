"""Finds out whether KVM works, without building anything, and remembers if it does not."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from bisectperf.system import hashing, known_folders, process
from bisectperf.system.arch import X86_64, Arch
from bisectperf.system.host import Finding

_DEVICE = Path("/dev/kvm")
_TIMEOUT_S = 20.0
# Where distributions install their kernels. Ubuntu lets only root read them.
_INSTALLED = (("/boot", "vmlinuz-*"), ("/usr/lib/modules", "*/vmlinuz"))


class _Started(Exception):
    """Ends QEMU as soon as the guest has printed what was expected."""


def why_unusable() -> str:
    """What shows without starting anything."""
    if not _DEVICE.exists():
        return f"there is no {_DEVICE}"
    return "" if os.access(_DEVICE, os.R_OK | os.W_OK) else f"you may not open {_DEVICE}"


def was_silent(qemu: str) -> bool:
    """Whether a guest of this QEMU has printed nothing under KVM since the host was booted."""
    return _record_of_silence(qemu).exists()


def record_silence(qemu: str, silent: bool) -> None:
    if silent:
        _record_of_silence(qemu).touch()
    else:
        _record_of_silence(qemu).unlink(missing_ok=True)


def _record_of_silence(qemu: str) -> Path:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return known_folders.cache_folder("images") / f"kvm-silent-{hashing.digest(boot, qemu)[:16]}"


def diagnose(qemu: str, arch: Arch, *, required: bool) -> Finding:
    kernel = next((path for path in _kernels(arch) if os.access(path, os.R_OK)), None)
    why = why_unusable() or _why_it_does_not_start(qemu, arch, kernel)
    if not why and kernel:
        return Finding("ok", f"KVM: {kernel} starts under it")
    if not why:
        return Finding(
            "warning",
            f"KVM: {_DEVICE} opens, but only a kernel can show that it works, and none here is readable",
            "The first boot of a run will tell. Run `bisectperf doctor` again once a kernel is built.",
        )
    if "may not" in why:
        fix = "sudo usermod -aG kvm $USER, and log in again."
    else:
        fix = "Enable virtualization in the firmware, or nested virtualization if this host is a guest."
    return Finding(
        "problem" if required else "warning",
        f"KVM does not work, so guests are emulated: {why}",
        f"{fix}\nUnder emulation, `guest.clock: instructions` gives steady results.",
    )


def _kernels(arch: Arch) -> Iterator[Path]:
    """The distribution's come first, since one that was built here may not boot at all."""
    for folder, pattern in _INSTALLED:
        yield from sorted(Path(folder).glob(pattern), reverse=True)
    yield from known_folders.cache_folder("kernels").glob(f"*/artifacts/{arch.image}")


def _why_it_does_not_start(qemu: str, arch: Arch, kernel: Path | None) -> str:
    argv = [qemu, "-nodefaults", "-display", "none", "-no-reboot", "-m", "512"]
    argv += ["-machine", arch.qemu_machine, "-accel", "kvm", "-cpu", "host"]
    if kernel:
        # Most distributions' kernels keep their first line off the console at their own log level.
        words = f"console={arch.console} loglevel=7 panic=-1"
        words += " earlyprintk=serial" if arch == X86_64 else ""
        argv += ["-serial", "stdio", "-kernel", str(kernel), "-append", words]
    else:
        argv += ["-S", "-qmp", "stdio"]  # it greets once the machine is made
    sign, said = b"Linux version" if kernel else b'"QMP"', bytearray()

    def watch(data: bytes) -> None:
        said.extend(data)
        if sign in said:
            raise _Started

    with contextlib.suppress(_Started):
        result = process.run(argv, timeout_s=_TIMEOUT_S, watch=watch)
        if result.timed_out:
            return f"{kernel or 'QEMU'} prints nothing under it within {_TIMEOUT_S:.0f} s"
        return result.stderr.decode(errors="replace").strip().partition("\n")[0] or "QEMU ends at once"
    if kernel:
        record_silence(qemu, False)
    return ""
