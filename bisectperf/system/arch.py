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

    @property
    def native(self) -> bool:
        return platform.machine() == self.machine

    @property
    def cross_compile(self) -> str:
        return "" if self.native else f"{self.machine}-linux-gnu-"


X86_64 = Arch("x86_64", "x86", "bzImage", "x86_64", "amd64", "ttyS0")
ARM64 = Arch("arm64", "arm64", "Image", "aarch64", "arm64", "ttyAMA0")
ARCHES = {arch.name: arch for arch in (X86_64, ARM64)}
