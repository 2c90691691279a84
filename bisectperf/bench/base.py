"""The one interface of all benchmarks, and their metrics."""

from __future__ import annotations

import copy
import difflib
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Protocol

from bisectperf.bench import uploads
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.errors import UsageError
from bisectperf.journal import assumed_direction
from bisectperf.kernel_requirements import Requirements
from bisectperf.model import Better, PrintedResult
from bisectperf.system.arch import X86_64, Arch
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result
from bisectperf.system.script_programs import Call

UNNAMED = "value"  # the name of a command's metric if the config gives it none
WHOLE_RUN = "whole."  # the prefix of a metric that ignores `benchmark.window`
SEVERAL_RUNS = "the output holds the reports of several runs; give one at a time"

Series = Sequence[tuple[float, float]]  # seconds since the start of the run, and a value


class BadOutput(Exception):
    """The run failed, was cut short, or printed no result. It is never a sample."""


class RunFailed(BadOutput):
    """The tool itself reports an error. That holds even if the rest of its output cannot be read."""


class HostsToolRefuses(UsageError):
    """This host's copy of the tool refuses the settings. A guest that has another may take them."""


@dataclass(frozen=True)
class Metric:
    name: str
    better: Better
    unit: str = ""
    from_command: bool = False  # `metric_command` gives it, not the tool
    may_be_timed: bool = False  # the first run shows which metric decides in its place


class ImageFiles(Protocol):
    """What the user's image holds. A relative path starts where the user's commands do."""

    def has_file(self, path: str) -> bool: ...

    def has_program(self, name: str) -> bool: ...


@dataclass(frozen=True)
class BenchmarkContext:
    """Where the benchmark is to run. The defaults describe this host."""

    folder: Path  # of the config
    arch: Arch = X86_64
    boots: bool = False
    is_virtual: bool = False  # all that a run changes is thrown away
    has_hosts_programs: bool = True  # it runs this host's programs, or copies of them
    has_own_programs: bool = False  # they are those of the user's image or machine
    image: ImageFiles | None = None  # if that is known without a boot


@dataclass(frozen=True)
class Reading:
    metrics: dict[str, float]
    series: Mapping[str, Series] = field(default_factory=dict)
    printed_unit: float = 1.0  # of the deciding metric: 1000 if it was printed in thousands
    results: tuple[PrintedResult, ...] = ()  # those of the metrics that may decide, the most likely first


@dataclass(frozen=True)
class Surroundings:
    """Parts of a run's script."""

    variables: str = ""  # its beginning, so the line's own first commands have them too
    before: str = ""  # between those commands and the benchmark's
    after: str = ""


@dataclass(frozen=True)
class ToolLine:
    """A pasted line that ends with one run of a known tool."""

    before: str  # commands that run before each run, and are not timed
    call: Call
    tool: type[Benchmark]
    has_server: bool = False  # `before` starts it, in another network namespace
    own_server: bool = False  # the config says that the user runs it
    on_host: bool = False  # the line runs on this host, and only its server in the guest


class Benchmark(ABC):
    """The defaults are those of a benchmark that needs nothing and cannot be shortened.

    In a machine that the methods are given, `scratch` is the folder in which the tool is to run.
    """

    # How a config, a pasted line or some output leads to this class. Each of the three is optional.
    name: ClassVar[str]
    settings: ClassVar[type[BenchmarkSettings] | None] = None  # with these keys, `benchmark.kind` may name it
    program: ClassVar[str] = ""  # a regular expression for the whole file name of its programs
    server_line: ClassVar[str] = ""  # another for the command with which a line may start its server
    sign: ClassVar[re.Pattern[str] | None] = None  # is found in the output of this tool, and of no other

    title: str
    metric: Metric  # the one that decides
    reported: Sequence[Metric] = ()  # all that a run may report
    requirements = Requirements()
    beyond_default_image = ""  # what it needs that a few programs of the host cannot give
    writes: tuple[str, ...] = ()  # paths that it overwrites and that may be devices; they may hold variables
    may_write: tuple[str, ...] = ()  # shell patterns for more paths, which count only if they are disks
    expected_s: float | None = None  # how long one run should take by its own settings, if they say
    is_long = True  # false if a run may be so short that reading the host's counters would double its time
    has_jobs = False  # the user's shell text starts some in the background

    def __init__(self, settings: BenchmarkSettings, context: BenchmarkContext) -> None:
        self._settings, self._context = settings, context

    @classmethod
    def takes(cls, call: Call) -> bool:
        """Whether this command of a pasted line is one run of this benchmark."""
        return bool(cls.program and re.fullmatch(cls.program, call.name))

    @classmethod
    def of_line(cls, line: ToolLine, settings: BenchmarkSettings, context: BenchmarkContext) -> Benchmark:
        """Sets it up from a line that it takes. The line names its files as the machine has them."""
        raise NotImplementedError

    def metrics(self) -> list[Metric]:
        """The name, unit and direction of each metric that a run may report. `metric` is the first."""
        return [self.metric, *(one for one in self.reported if one.name != self.metric.name)]

    def check(self) -> None:  # noqa: B027
        """Raises UsageError for a mistake that would otherwise show only in the first run."""

    def doubts(self) -> list[tuple[str, str]]:
        """Warnings for before the first build: what may go wrong, and how it may yet turn out well."""
        return []

    def fingerprint(self) -> dict[str, str]:
        """Its part of the fingerprint: what affects the result besides the settings, by a readable name."""
        return uploads.fingerprint(self._settings.files)

    def _fingerprint_of_load(self, leaves_load: bool) -> dict[str, str]:
        """Earlier releases let it pile up over the runs of a boot, and such samples do not compare."""
        has_piled_up = self._context.boots and (self._settings.runs_per_boot != 1 or self._settings.warmup)
        return {"the end of background load": "the end of each run"} if leaves_load and has_piled_up else {}

    @abstractmethod
    def describe(self) -> str:
        """The command for one run, as far as it is known without a machine."""

    def shortened(self, length_s: int) -> Benchmark | None:
        """A copy whose runs end after that time. None if that cannot be set, or if only their end counts."""
        return None

    def prepare(self, machine: Machine) -> dict[str, str]:
        """Is called once in each boot, and returns the versions of the tools in the machine."""
        return {}

    def command(self, machine: Machine) -> str:
        """The script for one run."""
        return self.describe()

    def surroundings(self) -> Surroundings:
        """What a pasted line puts around `command`, and leaves out of the time that it takes.

        With `requirements.port`, this runs in the guest, and `prepare`, `command` and `read` get this host.
        """
        return Surroundings()

    def read(self, machine: Machine, result: Result) -> Reading:
        """All that a run which exited with 0 has measured. Raises BadOutput."""
        return Reading(self.parse(result.all_text))

    def cleanup(self, machine: Machine) -> str:
        """The script that undoes `prepare`, if one is needed."""
        return ""

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        """The metrics in output that has its `sign`, from a run or from a mail. Raises BadOutput."""
        raise NotImplementedError

    @classmethod
    def parse_file(cls, text: str, file_name: str) -> dict[str, float]:
        """The same for saved output, of which only the file's name may tell what it holds."""
        return cls.parse(text)

    @classmethod
    def figures(cls, text: str) -> dict[Metric, float]:
        """The same with units and directions, for output within a script's. The most likely one is first."""
        declared = {metric.name: metric for metric in cls.reported}
        return {declared.get(name) or _by_name(name): value for name, value in cls.parse(text).items()}


class Wrapper(Benchmark):
    """Sets another benchmark up, and adds to what that does."""

    _inner: Benchmark

    def check(self) -> None:
        self._inner.check()

    def fingerprint(self) -> dict[str, str]:
        return self._inner.fingerprint()

    def shortened(self, length_s: int) -> Benchmark | None:
        if not (inner := self._inner.shortened(length_s)):
            return None
        short = copy.copy(self)
        short._inner = inner
        return short


def _by_name(name: str) -> Metric:
    if assumed_direction.guess(name) == "lower":
        return duration(name) if name.startswith("time") else latency(name)
    last = name.rpartition(".")[2]
    return rate(name, {"bw": "B/s", "iops": "IOPS"}.get(last, f"{last}/s"))


def sign_of(pattern: str) -> re.Pattern[str]:
    """A mail may have broken a line at any of its spaces."""
    return re.compile(pattern.replace(" ", r"\s+"))


def refuse(failure: str | re.Pattern[str], text: str, tool: str) -> None:
    """Raises RunFailed with the words that show a failure, if the output has any."""
    if found := re.search(failure, text):
        raise RunFailed(f"{tool} failed: {found[0].strip()[:300]}")


def refuse_several(text: str, *printed_once: str) -> None:
    if any(text.count(words) > 1 for words in printed_once):
        raise BadOutput(SEVERAL_RUNS)


def must_agree(what: str, stated: float, implied: float, slack: float = 0.0) -> None:
    """Reports state most figures in two ways, which shows damage. `slack` allows for their rounding."""
    if not abs(stated - implied) <= 0.005 * max(stated, implied) + slack:
        raise BadOutput(f"the output is garbled: {what} is {stated:g}, but other figures make it {implied:g}")


def rate(name: str, unit: str) -> Metric:
    return Metric(name, "higher", unit)


def latency(name: str) -> Metric:
    return Metric(name, "lower", "ns")


def duration(name: str) -> Metric:
    return Metric(name, "lower", "s")


def select_metric(settings: BenchmarkSettings, tool: str, offered: Sequence[Metric]) -> Metric:
    """The metric that the settings ask for. `offered` are those that can decide, with the default first."""
    by_name = {metric.name: metric for metric in offered}
    if settings.metric_command and settings.metric not in by_name:
        return Metric(settings.metric or UNNAMED, settings.better or "higher", from_command=True)
    name = settings.metric or offered[0].name
    if name not in by_name:
        near = difflib.get_close_matches(name.lower(), by_name, 1)
        suggestion = f"Did you mean {near[0]}? " if near else ""
        raise UsageError(f"{tool} has no metric {name!r}", f"{suggestion}It has: {', '.join(by_name)}.")
    return replace(by_name[name], better=settings.better or by_name[name].better)


def of_whole_run(metrics: Sequence[Metric]) -> list[Metric]:
    """With `benchmark.window`, the figures of the whole run are reported too, under these names."""
    return [replace(metric, name=WHOLE_RUN + metric.name) for metric in metrics]
