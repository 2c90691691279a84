"""The whole config, and the sections that belong to no back end. docs/config.md describes the keys."""

from __future__ import annotations

import contextlib
import importlib.util
import ipaddress
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.builders.settings import BuildSettings
from bisectperf.config import kinds
from bisectperf.config_fields.section import InputFile, Role, Section
from bisectperf.config_fields.units import FilePath, Fraction, Many, Seconds
from bisectperf.errors import UsageError
from bisectperf.guests.settings import GuestSettings


def is_loopback(address: str) -> bool:
    host = urlsplit(address if "://" in address else f"tcp://{address}").hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class ClusterSettings(Section):
    workers: int | None = Field(default=None, ge=0, le=1024)
    address: Annotated[str, Role.SITE_LOCAL] = ""
    ca: Annotated[FilePath | None, Role.SITE_LOCAL] = None
    cert: Annotated[FilePath | None, Role.SITE_LOCAL] = None
    key: Annotated[FilePath | None, Role.SITE_LOCAL] = None
    files: Annotated[Many[FilePath], InputFile(in_reports=False), Role.SITE_LOCAL] = ()
    split_cpus: bool = False
    patience: Seconds = 120

    @property
    def wanted(self) -> bool:
        return bool(self.address if self.workers is None else self.workers)

    def check_installed(self) -> None:
        if self.wanted and not importlib.util.find_spec("distributed"):
            raise UsageError(
                "a cluster needs Dask, which is not installed",
                "Run `pipx inject bisectperf distributed`, or in a venv `pip install distributed`.",
            )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.wanted:
            return self
        if self.split_cpus and (self.address or (self.workers or 0) > len(os.sched_getaffinity(0))):
            raise ValueError("`split_cpus` is for a local cluster with no more workers than CPUs")
        if not self.address:
            return self
        parts = urlsplit(self.address if "://" in self.address else f"tcp://{self.address}")
        if parts.scheme not in ("tcp", "tls") or not parts.hostname or not parts.port:
            raise ValueError("expected an `address` such as tls://scheduler.example:8786")
        if parts.scheme == "tcp" and not is_loopback(self.address):
            raise ValueError(
                "off loopback, the `address` must be tls://, or anyone could run code on the workers"
            )
        for name in ("ca", "cert", "key"):
            path = getattr(self, name)
            if (parts.scheme == "tls") != bool(path):
                raise ValueError("a tls:// `address` goes together with `ca`, `cert` and `key`")
            if path and not path.is_file():
                raise ValueError(f"`{name}`: there is no file {path}")
        return self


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
