"""The whole config, and the sections that belong to no back end. A key's docstring goes into the manual."""

from __future__ import annotations

import contextlib
import importlib.util
import ipaddress
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.builders.base import BuildSettings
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
    """How many local workers to start, or, with an `address`, how many to wait for."""
    address: Annotated[str, Role.SITE_LOCAL] = ""
    """The address of a running Dask scheduler. Unless it is on loopback, it must start with `tls://`."""
    ca: Annotated[FilePath | None, Role.SITE_LOCAL] = None
    """For TLS, the certificate of the certificate authority."""
    cert: Annotated[FilePath | None, Role.SITE_LOCAL] = None
    """For TLS, this host's certificate."""
    key: Annotated[FilePath | None, Role.SITE_LOCAL] = None
    """For TLS, this host's private key."""
    files: Annotated[Many[FilePath], InputFile(in_reports=False), Role.SITE_LOCAL] = ()
    """More files or folders that your commands need on the workers."""
    split_cpus: bool = False
    """Whether each local worker gets its own CPUs, so that they can measure at the same time."""
    patience: Seconds = 120
    """How long to wait for workers to join, and for one that has stopped answering."""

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
    """The probability that a commit must reach before it is blamed."""
    min_change: Fraction = 0.01
    """The smallest change that matters to you."""
    max_flat: Fraction = 0.1
    """In a suite, unless `min_change` is set, a benchmark counts as flat once a change as large as its noise
    is ruled out. A change of this size is ruled out in any case. For `watch` the default is 4%."""
    threshold: float | None = None
    """A value of the metric that separates the old from the new behaviour, if you know one."""
    max_culprits: int = Field(default=3, ge=1, le=20)
    """How many commits or options to look for if the change came in several steps."""
    max_builds: int = Field(default=100, ge=2)
    """The budget of builds."""
    max_runs: int = Field(default=2000, ge=2)
    """The budget of benchmark runs."""
    max_time: Seconds | None = None
    """The budget of time for building, booting and measuring, on all machines together."""
    build_cost: float | None = Field(default=None, ge=0)
    """How many runs take as long as one build. By default that is measured."""
    check_layout: bool = True
    """Whether a small change is checked with other code layouts before it is blamed."""
    profile: bool = True
    """Whether profiles of the ends may tell the search where to look first."""
    short_runs: bool = True
    """Whether commits may be probed with short runs."""
    other_guests: bool = True
    """Whether ends that do not differ are tried in other guests."""
    between: Annotated[Many[FilePath], Role.SITE_LOCAL] = ()
    """Ready-built kernels between the ends, or folders of them, which are bisected before any build."""
    first_parent: bool = False
    """Whether to follow only the first parent of each merge."""
    paths: Many[str] = ()
    """Only commits that touch these paths can be blamed, as with the paths after `--`."""
    suspects: Many[str] = ()
    """Paths whose commits start with about half of the probability. No commit is excluded."""


Policy = Literal["skip", "slow", "stop"]


class FaultSettings(Section):
    build: Literal["skip", "stop"] = "skip"
    """What happens when a commit does not build."""
    boot: Policy = "skip"
    """What happens when a kernel does not boot."""
    benchmark: Policy = "skip"
    """What happens when the benchmark fails, or the kernel crashes during it."""
    timeout: Policy = "skip"
    """What happens when a run takes longer than `benchmark.timeout`."""


class CompareSettings(Section):
    each: Many[str] = ()
    """The variants to measure side by side."""
    runs: int = Field(default=5, ge=1)
    """How often to run each subject. If you raise it, the runs so far are kept."""
    until_decided: bool = False
    """Whether to add rounds until every subject is decided."""
    fail_if_worse: bool = False
    """Whether to decide every subject, to check small differences under other layouts, and to exit with 5 if
    one is worse."""
    patches: Many[str] = ()
    """Each revision is measured as it is, and with each of these patches alone."""


class PatchSettings(Section):
    max_rounds: int = Field(default=50, ge=5)
    """The most rounds that `test-patch` makes. If you raise it, the runs so far are kept."""
    trust: bool = False
    """Whether to build and run a mailed patch without the sandbox, with all your rights."""
    readable: Many[FilePath] = ()
    """More files and folders that the sandbox may read."""


class ExplainSettings(Section):
    after_run: Literal["auto", "always", "never"] = "auto"
    """Whether a bisection profiles its culprit. `auto` does so if that takes little time."""
    runs: int = Field(default=3, ge=2, le=100)
    """How often each kernel is booted and profiled."""


class NarrowSettings(Section):
    after_run: Literal["auto", "always", "never"] = "auto"
    """Whether a bisection searches its culprit's hunks. `auto` does if there are many and that is cheap."""


class WatchSettings(Section):
    fetch: bool = False
    """Whether each pass runs `git fetch` for the branch, which writes to your repository."""
    every: Seconds | None = None
    """If it is set, `watch` keeps going, and begins a pass this often."""


class TermSettings(Section):
    old: str = ""
    """The word for the old behaviour. By default it is `good`, or `broken` if the new end is better."""
    new: str = ""
    """The word for the new behaviour. By default it is `bad`, or `fixed`."""


class EndSettings(Section):
    """The options that one end has of its own."""

    config: Annotated[FilePath | None, InputFile()] = None
    """This end's kernel config, in place of `build.config`."""
    cmdline: str = Field(default="", max_length=1 << 16)
    """This end's boot options, which are added to `guest.cmdline`."""
    sysctl: Annotated[FilePath | None, InputFile()] = None
    """A file with this end's sysctls, which are set after `guest.sysctls`."""
    patches: Annotated[Many[str], Role.SITE_LOCAL] = ()
    """Patch queues that go on top of this end, in order."""


def _benchmark_by_kind(data: Any, info: ValidationInfo) -> Any:
    return kinds.validate(BenchmarkSettings, data, info)


class Settings(Section):
    folder: Annotated[Path, Role.NOT_A_KEY] = Field(default_factory=Path.cwd)  # of the config file
    tree: FilePath | None = None
    """The git repository, by default the current folder. It may be bare, read-only or a partial clone."""
    arch: Literal["x86_64", "arm64"] = "x86_64"
    """The kernel's architecture. Under QEMU, the default is the host's."""
    terms: TermSettings = TermSettings()
    good: EndSettings = EndSettings()
    bad: EndSettings = EndSettings()
    build: SerializeAsAny[BuildSettings] = Field(default={}, validate_default=True)
    guest: SerializeAsAny[GuestSettings] = Field(default={}, validate_default=True)
    benchmarks: dict[
        Annotated[str, Field(min_length=1, max_length=200)],
        Annotated[SerializeAsAny[BenchmarkSettings], BeforeValidator(_benchmark_by_kind)],
    ] = Field(default_factory=dict)
    """A suite: each name with a line, or with the keys of `benchmark`, which gives their defaults."""
    suite: str = ""
    """A file with one line for each further benchmark, or `default` for the suite that comes along."""
    benchmark_name: Annotated[str, Role.NOT_A_KEY] = Field(default="", exclude=True)  # see `of`
    only_benchmark: Annotated[str, Role.NOT_A_KEY] = Field(
        default="", exclude=True
    )  # its name, if it has one
    benchmark: SerializeAsAny[BenchmarkSettings] = Field(default={}, validate_default=True)
    search: SearchSettings = SearchSettings()
    faults: FaultSettings = FaultSettings()
    compare: CompareSettings = CompareSettings()
    explain: ExplainSettings = ExplainSettings()
    narrow: NarrowSettings = NarrowSettings()
    patch: PatchSettings = PatchSettings()
    watch: WatchSettings = WatchSettings()
    cluster: ClusterSettings = ClusterSettings()
    notify: Annotated[str, Role.SITE_LOCAL] = ""
    """A shell command to run when the work has ended or failed."""
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Named sets of overrides for this config."""
    use: Many[str] = ()
    """The variants that apply to every subject, in order."""

    def of(self, name: str) -> Settings:
        """A copy whose `benchmark` is that one of the suite. Without a name, these settings themselves."""
        if not name:
            return self
        return self.model_copy(update={"benchmark": self.benchmarks[name], "benchmark_name": name})

    @property
    def is_suite(self) -> bool:
        """Whether these settings are about several benchmarks, and not about one of a suite."""
        return bool(self.benchmarks) and not self.benchmark_name

    @property
    def measured(self) -> list[BenchmarkSettings]:
        return list(self.benchmarks.values()) if self.is_suite else [self.benchmark]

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
        if (
            self.build.makes_kernels
            and not guest.boots
            and not all(one.is_users_command for one in self.measured)
        ):
            raise ValueError(
                f"`guest.kind: {guest.kind}` boots nothing, so the built kernels would never be measured"
            )
        return self
