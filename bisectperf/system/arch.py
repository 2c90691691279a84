"""The processor architectures that kernels are built for."""

from __future__ import annotations

import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Arch:
    name: str  # as make's ARCH takes it
    folder: str  # under arch/
    image: str  # the make target, and the file under arch/FOLDER/boot
    machine: str  # as uname and QEMU say it
    debian: str
    console: str  # the first serial port under QEMU
    qemu_machine: str
    emulated_cpu: str
    elf_machine: int

    @property
    def native(self) -> bool:
        return platform.machine() == self.machine

    @property
    def cross_compile(self) -> str:
        return "" if self.native else f"{self.machine}-linux-gnu-"


X86_64 = Arch("x86_64", "x86", "bzImage", "x86_64", "amd64", "ttyS0", "pc", "max,la57=off", 62)
ARM64 = Arch("arm64", "arm64", "Image", "aarch64", "arm64", "ttyAMA0", "virt", "cortex-a72", 183)
ARCHES = {arch.name: arch for arch in (X86_64, ARM64)}


def of_this_host() -> Arch:
    """A host of any other architecture emulates x86-64."""
    return ARM64 if ARM64.native else X86_64
