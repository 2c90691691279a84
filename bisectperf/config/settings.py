"""The whole config, and its smaller sections. docs/config.md describes the keys."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from bisectperf.config.benchmark import BenchmarkSettings
from bisectperf.config.build import BuildSettings
from bisectperf.config.cluster import ClusterSettings
from bisectperf.config.guest import GuestSettings
from bisectperf.config.section import Section
from bisectperf.config.units import FilePath, Fraction, Many, Seconds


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


class TermSettings(Section):
    old: str = ""
    new: str = ""


class Settings(Section):
    folder: Path = Field(default_factory=Path.cwd)  # of the config file; not a key
    tree: FilePath | None = None
    arch: Literal["x86_64", "arm64"] = "x86_64"
    terms: TermSettings = TermSettings()
    build: BuildSettings = BuildSettings()
    guest: GuestSettings = GuestSettings()
    benchmark: BenchmarkSettings = BenchmarkSettings()
    search: SearchSettings = SearchSettings()
    faults: FaultSettings = FaultSettings()
    compare: CompareSettings = CompareSettings()
    cluster: ClusterSettings = ClusterSettings()
    notify: str = ""
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    use: Many[str] = ()  # the variants that are applied

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.arch != "x86_64" and self.guest.kind == "xen":
            raise ValueError("`guest.kind: xen` is for `arch: x86_64` only")
        if (self.build.kind, self.guest.kind) == ("kbuild", "local") and self.benchmark.kind != "command":
            raise ValueError(
                "`guest.kind: local` boots nothing, so the built kernels would never be measured"
            )
        return self
