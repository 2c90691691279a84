"""The whole config, and the sections that belong to no back end. docs/config.md describes the keys."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.build.settings import BuildSettings
from bisectperf.config import kinds
from bisectperf.config.cluster import ClusterSettings
from bisectperf.config_fields.roles import InputFile, Role
from bisectperf.config_fields.section import Section
from bisectperf.config_fields.units import FilePath, Fraction, Many, Seconds
from bisectperf.guest.settings import GuestSettings


class SearchSettings(Section):
    confidence: Fraction = Field(default=0.99, gt=0.5)
    min_change: Fraction = 0.01
    threshold: float | None = None
    max_culprits: int = Field(default=3, ge=1, le=20)
    max_builds: int = Field(default=100, ge=2)
    max_runs: int = Field(default=2000, ge=2)
    max_time: Seconds | None = None
    build_cost: float | None = Field(default=None, ge=0)
    check_layout: bool = True
    profile: bool = True
    short_runs: bool = True
    first_parent: bool = False
    paths: Many[str] = ()
    suspects: Many[str] = ()


Policy = Literal["skip", "slow", "stop"]


class FaultSettings(Section):
    build: Literal["skip", "stop"] = "skip"
    boot: Policy = "skip"
    benchmark: Policy = "skip"
    timeout: Policy = "skip"


class CompareSettings(Section):
    each: Many[str] = ()
    runs: int = Field(default=5, ge=1)
    until_decided: bool = False
    patches: Many[str] = ()


class PatchSettings(Section):
    max_rounds: int = Field(default=50, ge=5)
    trust: bool = False
    readable: Many[FilePath] = ()


class ExplainSettings(Section):
    after_run: Literal["auto", "always", "never"] = "auto"
    runs: int = Field(default=3, ge=2, le=100)


class TermSettings(Section):
    old: str = ""
    new: str = ""


class EndSettings(Section):
    """The options that one end has of its own."""

    config: Annotated[FilePath | None, InputFile()] = None
    cmdline: str = Field(default="", max_length=1 << 16)
    sysctl: Annotated[FilePath | None, InputFile()] = None


class Settings(Section):
    folder: Annotated[Path, Role.NOT_A_KEY] = Field(default_factory=Path.cwd)  # of the config file
    tree: FilePath | None = None
    arch: Literal["x86_64", "arm64"] = "x86_64"
    terms: TermSettings = TermSettings()
    good: EndSettings = EndSettings()
    bad: EndSettings = EndSettings()
    build: SerializeAsAny[BuildSettings] = Field(default={}, validate_default=True)
    guest: SerializeAsAny[GuestSettings] = Field(default={}, validate_default=True)
    benchmark: SerializeAsAny[BenchmarkSettings] = Field(default={}, validate_default=True)
    search: SearchSettings = SearchSettings()
    faults: FaultSettings = FaultSettings()
    compare: CompareSettings = CompareSettings()
    explain: ExplainSettings = ExplainSettings()
    patch: PatchSettings = PatchSettings()
    cluster: ClusterSettings = ClusterSettings()
    notify: Annotated[str, Role.SITE_LOCAL] = ""
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    use: Many[str] = ()  # the variants that are applied

    @field_validator("build", "guest", "benchmark", mode="before")
    @classmethod
    def _by_kind(cls, data: Any, info: ValidationInfo) -> Any:
        base: Any = cls.model_fields[str(info.field_name)].annotation
        return kinds.validate(base, data, info)

    @model_validator(mode="after")
    def _check(self) -> Self:
        guest = self.guest
        if guest.only_arch not in ("", self.arch):
            raise ValueError(f"`guest.kind: {guest.kind}` is for `arch: {guest.only_arch}` only")
        if self.build.makes_kernels and not guest.boots and not self.benchmark.is_users_command:
            raise ValueError(
                f"`guest.kind: {guest.kind}` boots nothing, so the built kernels would never be measured"
            )
        return self
