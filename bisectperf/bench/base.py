"""What every benchmark must do, and what it hands back."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.errors import UsageError
from bisectperf.kernel_requirements import Requirements
from bisectperf.model import Better, PrintedResult
from bisectperf.system.arch import X86_64, Arch
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result

UNNAMED = "value"  # the name of a command's metric if the config gives it none
SEVERAL_RUNS = "the output holds the reports of several runs; give one at a time"

Series = Sequence[tuple[float, float]]  # seconds since the start of the run, and a value


class BadOutput(Exception):
    """The run failed, was cut short, or printed no result. It is never a sample."""


class HostsToolRefuses(UsageError):
    """This host's copy of the tool refuses the settings. A guest that has another may take them."""


@dataclass(frozen=True)
class Metric:
    name: str
    better: Better
    unit: str = ""
    from_command: bool = False  # `metric_command` gives it, not the tool
    may_be_timed: bool = False  # the first run shows which metric decides in its place


@dataclass(frozen=True)
class BenchmarkContext:
    """Where the benchmark is to run. The defaults describe this host."""

    folder: Path  # of the config
    arch: Arch = X86_64
    boots: bool = False
    is_virtual: bool = False  # all that a run changes is thrown away
    has_hosts_programs: bool = True  # it runs this host's programs, or copies of them
    has_own_programs: bool = False  # they are those of the user's image or machine


@dataclass(frozen=True)
class Reading:
    metrics: dict[str, float]
    series: Mapping[str, Series] = field(default_factory=dict)
    printed_unit: float = 1.0  # of the deciding metric: 1000 if it was printed in thousands
    results: tuple[PrintedResult, ...] = ()  # those of the metrics that may decide, the most likely first


class Benchmark(Protocol):
    """In a machine that these methods are given, `scratch` is the folder in which the tool is to run."""

    requirements: Requirements
    metric: Metric  # the one that decides
    title: str
    is_long: bool  # false if a run may be so short that reading the host's counters would double its time
    beyond_default_image: str  # what it needs that a few programs of the host cannot give; or empty
    writes: tuple[str, ...]  # paths that it overwrites and that may be devices; they may hold variables
    expected_s: float | None  # how long one run should take by its own settings; None if they do not say

    def metrics(self) -> Sequence[Metric]:
        """The name, unit and direction of each metric that a run may report. `metric` is the first."""

    def check(self) -> None:
        """Raises UsageError for a mistake that would otherwise show only in the first run."""

    def fingerprint(self) -> dict[str, str]:
        """Its part of the fingerprint: what affects the result besides the settings, by a readable name."""

    def describe(self) -> str:
        """The command for one run, as far as it is known without a machine."""

    def shortened(self, length_s: int) -> Benchmark | None:
        """A copy whose runs end after that time. None if that cannot be set, or if only their end counts."""

    def prepare(self, machine: Machine) -> dict[str, str]:
        """Is called once in each boot, and returns the versions of the tools in the machine."""

    def command(self, machine: Machine) -> str:
        """The script for one run."""

    def read(self, machine: Machine, result: Result) -> Reading:
        """All that a run which exited with 0 has measured. Raises BadOutput."""

    def cleanup(self, machine: Machine) -> str:
        """The script that undoes `prepare`, if one is needed."""


@dataclass(frozen=True)
class SavedOutputReader:
    """Lets `bisectperf parse` read a tool's output."""

    sign: re.Pattern[str]  # is found in the output of this tool, and of no other
    parse: Callable[[str, str], dict[str, float]]  # from the text and the name of its file to the metrics


_Settings = TypeVar("_Settings", bound=BenchmarkSettings)


@dataclass(frozen=True)
class BenchmarkKind(Generic[_Settings]):
    """An entry of BENCHMARKS. Reports import it, so slow imports belong inside its functions."""

    settings: type[_Settings]
    create: Callable[[_Settings, BenchmarkContext], Benchmark]
    saved_output: SavedOutputReader | None = None

    def __call__(self, settings: _Settings, context: BenchmarkContext) -> Benchmark:
        return self.create(settings, context)


def must_agree(what: str, stated: float, implied: float, slack: float = 0.0) -> None:
    """Reports state most figures in two ways, which shows damage. `slack` allows for their rounding."""
    if not abs(stated - implied) <= 0.005 * max(stated, implied) + slack:
        raise BadOutput(f"the output is garbled: {what} is {stated:g}, but other figures make it {implied:g}")
