"""Every config key, with its default. docs/config.md describes them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from bisectperf.config.units import Bytes, FilePath, Fraction, Many, Seconds
from bisectperf.model import Better


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _infer_kind(data: Any, kind_by_key: dict[str, str]) -> Any:
    """A key that only one kind has implies that kind."""
    if isinstance(data, dict) and "kind" not in data:
        for key, kind in kind_by_key.items():
            if key in data:
                return {**data, "kind": kind}
    return data


def _check_kind(section: Section, kind: str, keys_by_kind: dict[str, tuple[str, ...]]) -> None:
    """A key of another kind would be ignored, and the user would measure something else than they think."""
    for owner, keys in keys_by_kind.items():
        for key in keys:
            default = type(section).model_fields[key].get_default(call_default_factory=True)
            if key not in keys_by_kind.get(kind, ()) and getattr(section, key) != default:
                raise ValueError(f"`{key}` belongs to `kind: {owner}`, but the kind is {kind}")
    if kind == "command" and not getattr(section, "command", ""):
        raise ValueError("`kind: command` needs `command`")


class BuildSettings(Section):
    kind: Literal["kbuild", "command"] = "kbuild"
    config: str = ""
    fragments: Many[str] = ()
    options: dict[str, str] = Field(default_factory=dict)
    command: str = ""
    incremental: bool = True
    jobs: int | None = Field(default=None, ge=1, le=4096)
    timeout: Seconds = 4 * 3600
    min_free: Bytes | None = None

    @model_validator(mode="before")
    @classmethod
    def _kind(cls, data: Any) -> Any:
        return _infer_kind(data, {"command": "command"})

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _check_kind(self, self.kind, {"kbuild": ("config", "fragments", "options"), "command": ("command",)})
        return self

    @field_validator("options")
    @classmethod
    def _option_names(cls, options: dict[str, str]) -> dict[str, str]:
        for name, value in options.items():
            if not re.fullmatch(r"\w+", name) or "\n" in value:
                raise ValueError(f"{name!r} is not a kernel option with a value on one line")
        return options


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
        _check_kind(
            self, self.kind, {"qemu": ("clock", "accelerator", "memory", "cpus", "cmdline", "scratch")}
        )
        if self.clock == "instructions" and self.accelerator == "kvm":
            raise ValueError("`clock: instructions` needs emulation, so it excludes `accelerator: kvm`")
        return self


class BenchmarkSettings(Section):
    kind: Literal["fio", "command"] = "fio"
    job: FilePath | None = None
    command: str = ""
    pattern: str = ""
    metric: str = ""
    better: Better | None = None
    timeout: Seconds | None = None
    runs_per_boot: int | None = Field(default=None, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _kind(cls, data: Any) -> Any:
        return _infer_kind(data, {"job": "fio", "command": "command"})

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _check_kind(self, self.kind, {"fio": ("job",), "command": ("command", "pattern")})
        return self

    @field_validator("pattern")
    @classmethod
    def _one_group(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error
        if pattern and not groups:
            raise ValueError("the pattern needs a group in brackets around the number")
        return pattern


class SearchSettings(Section):
    confidence: Fraction = Field(default=0.99, gt=0.5)
    min_change: Fraction = 0.01
    threshold: float | None = None
    max_culprits: int = Field(default=3, ge=1, le=20)
    max_builds: int = Field(default=100, ge=2)
    max_runs: int = Field(default=2000, ge=2)
    max_time: Seconds | None = None
    build_cost: float | None = Field(default=None, ge=0)
    first_parent: bool = False
    paths: Many[str] = ()


Policy = Literal["skip", "slow", "stop"]


class FaultSettings(Section):
    build: Literal["skip", "stop"] = "skip"
    boot: Policy = "skip"
    benchmark: Policy = "skip"
    timeout: Policy = "skip"


class TermSettings(Section):
    old: str = ""
    new: str = ""


class Settings(Section):
    folder: Path = Field(default_factory=Path.cwd)  # of the config file; not a key
    tree: FilePath | None = None
    terms: TermSettings = TermSettings()
    build: BuildSettings = BuildSettings()
    guest: GuestSettings = GuestSettings()
    benchmark: BenchmarkSettings = BenchmarkSettings()
    search: SearchSettings = SearchSettings()
    faults: FaultSettings = FaultSettings()

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (self.build.kind, self.guest.kind) == ("kbuild", "local") and self.benchmark.kind != "command":
            raise ValueError(
                "`guest.kind: local` boots nothing, so the built kernels would never be measured"
            )
        return self
