"""The `guest` section of the config."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from bisectperf.config.section import Section, check_kind
from bisectperf.config.units import Bytes, Many, Seconds


class ScratchSettings(Section):
    size: Bytes = Field(default=8 << 30, ge=64 << 20)
    backing: Literal["auto", "memory", "file"] = "auto"
    cache: Literal["unsafe", "writeback", "none"] = "unsafe"

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.cache == "none" and self.backing != "file":
            raise ValueError("`cache: none` needs `backing: file`")
        return self


class GuestSettings(Section):
    kind: Literal["qemu", "local"] = "qemu"
    clock: Literal["host", "instructions"] = "host"
    accelerator: Literal["auto", "kvm", "tcg"] = "auto"
    memory: Bytes = Field(default=1 << 30, ge=64 << 20)
    cpus: int | None = Field(default=None, ge=1, le=255)
    cmdline: str = ""
    programs: Many[str] = ()
    scratch: ScratchSettings = ScratchSettings()
    boot_timeout: Seconds = 180
    qemu: str = "qemu-system-x86_64"

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_kind(
            self, self.kind, {"qemu": ("clock", "accelerator", "memory", "cpus", "cmdline", "scratch")}
        )
        if self.clock == "instructions" and self.accelerator == "kvm":
            raise ValueError("`clock: instructions` needs emulation, so it excludes `accelerator: kvm`")
        return self
