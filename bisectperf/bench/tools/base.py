"""What the benchmarks have in common that are one program, run with the arguments of a pasted line."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from bisectperf.bench import timing
from bisectperf.bench.base import (
    Benchmark,
    BenchmarkContext,
    Metric,
    Surroundings,
    ToolLine,
    select_metric,
)
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.bench.tools.network import NetworkServer, Server
from bisectperf.kernel_requirements import Requirements, enabled
from bisectperf.system.machine import STEP_TIMEOUT_S, Machine
from bisectperf.system.script_programs import Call

REPORT_FILE = '"$BISECTPERF_REPORT"'  # a shell word; what a run writes to this file is added to its output
DEFAULT_S = 10  # the length of a run whose line would never end


@dataclass(frozen=True)
class ToolRun:
    """How one line is to be run."""

    arguments: Sequence[str]  # shell words, so `$(nproc)` and quotes are still in them
    metrics: Sequence[Metric]  # the one that decides by default comes first
    other_metrics: str = ""  # a regular expression for further names, of the same unit as the first metric
    newer_arguments: Sequence[str] = ()  # they go first, but only if the tool's usage names the first word
    kconfig: str = ""  # options to build in, separated by white space
    directories: tuple[str, ...] = ()  # absolute paths that it writes below
    expected_s: float | None = None
    length_flag: str = ""  # sets that length in seconds; of several, the last one holds
    server: Server | None = None
    leaves_files: bool = False  # so a second run in the same boot would meet a fuller disk


class ToolBenchmark(Benchmark):
    """A subclass needs `name`, `program`, `sign`, `reported` and `parse`, and `plan` to change the line."""

    version_flag: ClassVar[str] = ""  # with this it prints its version and does nothing else
    usage_flag: ClassVar[str] = ""  # the same, for its usage

    def __init__(self, settings: BenchmarkSettings, context: BenchmarkContext, line: ToolLine) -> None:
        super().__init__(settings, context)
        run = self.plan(line.call.arguments)
        assert run is not None
        self._call, self._run, self._is_new_enough = line.call, run, True
        self.title, self.expected_s, self.reported = self.name, run.expected_s, run.metrics
        if run.other_metrics and re.fullmatch(run.other_metrics, settings.metric):
            self.reported = [*run.metrics, replace(run.metrics[0], name=settings.metric)]
        self.metric = select_metric(settings, self.name, [*self.reported, *timing.METRICS])
        self.requirements = Requirements(enabled(run.kconfig), directories=run.directories)
        self._server = run.server and NetworkServer(run.server, line, settings, context)
        if self._server:
            self.requirements |= self._server.requirements

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun | None:
        """From the shell words after the program. Raises UsageError for a line that cannot give a figure.

        None leaves the line to run as it is, as when it uses the program for something else.
        """
        return ToolRun(words, cls.reported)

    @classmethod
    def takes(cls, call: Call) -> bool:
        return super().takes(call) and cls.plan(call.arguments) is not None

    @classmethod
    def of_line(cls, line: ToolLine, settings: BenchmarkSettings, context: BenchmarkContext) -> Benchmark:
        return cls(settings, context, line)

    def fingerprint(self) -> dict[str, str]:
        return {}  # the line has the files

    def describe(self) -> str:
        newer = self._run.newer_arguments if self._is_new_enough else ()
        call = replace(self._call, arguments=(*newer, *self._run.arguments))
        return " ".join(["LC_ALL=C", *call.words])

    def shortened(self, length_s: int) -> ToolBenchmark | None:
        if not (self._run.length_flag and self.expected_s):
            return None
        short, words = copy.copy(self), [*self._run.arguments]
        end = words.index("--") if "--" in words else len(words)
        start = end - 2 if words[:end][-2:-1] == [self._run.length_flag] else end  # sockperf takes only one
        words[start:end] = [self._run.length_flag, str(length_s)]
        short._run = replace(self._run, arguments=words)
        return short

    def prepare(self, machine: Machine) -> dict[str, str]:
        newer = self._run.newer_arguments

        def ask(flag: str) -> str:
            script = " ".join([*self._call.variables, self._call.program, flag, "< /dev/null"])
            return machine.run(script, timeout_s=STEP_TIMEOUT_S).all_text.strip() if flag else ""

        self._is_new_enough = bool(newer) and newer[0].partition("=")[0] in ask(self.usage_flag)
        version = ask(self.version_flag).partition("\n")[0]
        return {self.name: version} if version else {}

    def surroundings(self) -> Surroundings:
        if self._server:
            return self._server.surroundings()
        report = f'export BISECTPERF_REPORT="${{BISECTPERF_FILES%/*}}/report"; rm -f {REPORT_FILE}'
        return Surroundings(before=report, after=f"[ ! -f {REPORT_FILE} ] || cat {REPORT_FILE}")
