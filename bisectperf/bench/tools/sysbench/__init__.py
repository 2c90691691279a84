"""`benchmark.kind: sysbench`: prepares a test, runs it and cleans up after it."""

from __future__ import annotations

import copy
import re
import shlex
from pathlib import Path
from typing import Self

from pydantic import model_validator

from bisectperf.bench import variables
from bisectperf.bench.base import (
    BadOutput,
    Benchmark,
    BenchmarkContext,
    Reading,
    ToolLine,
    latency,
    rate,
    select_metric,
)
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.bench.tools import databases
from bisectperf.bench.tools.kind_line import KindLine
from bisectperf.bench.tools.sysbench import command_line, text_output
from bisectperf.bench.tools.sysbench.command_line import BUILT_IN, Arguments, read_arguments
from bisectperf.config_fields.units import Seconds
from bisectperf.errors import CommitError, UsageError
from bisectperf.kernel_requirements import Requirements
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result

_SIGN = re.compile(r"^ *sysbench \d|Threads fairness|Threads started|total number of events", re.MULTILINE)
_UNITS = {
    **dict.fromkeys(("bw", "read.bw", "write.bw"), "B/s"),
    **dict.fromkeys(("iops", "read.iops", "write.iops"), "IOPS"),
    "events": "events/s",
    "fsyncs": "fsyncs/s",
    "queries": "queries/s",
    "transactions": "transactions/s",
}
# The rates that each built-in test reports, with the default metric first.
_RATES = {
    "fileio": ("bw", "events", "iops", "read.bw", "write.bw", "read.iops", "write.iops", "fsyncs"),
    "memory": ("bw", "events"),
    **dict.fromkeys(("cpu", "threads", "mutex"), ("events",)),
}
_DATABASE = re.compile(r"oltp\w*|bulk_insert|select_random\w*|tpcc")


class SysbenchSettings(BenchmarkSettings):
    args: str = ""
    """The arguments of sysbench or pgbench."""
    window: Seconds | None = None

    @model_validator(mode="after")
    def _check_args(self) -> Self:
        if not self.args.strip():
            raise ValueError("`kind: sysbench` needs `args`, such as `fileio --file-test-mode=rndrw`")
        return self


class SysbenchBenchmark(Benchmark):
    name = program = "sysbench"
    settings = SysbenchSettings
    sign = _SIGN
    requirements = Requirements(programs=("sysbench",))
    _settings: SysbenchSettings

    def __init__(self, settings: SysbenchSettings, context: BenchmarkContext) -> None:
        super().__init__(settings, context)
        args = variables.without_program(settings.args, "sysbench")
        self._arguments = read_arguments(variables.words(args, settings.env, "benchmark.args"))
        test = self._arguments.test
        if test in [path.name for path in settings.files]:
            test = f"${{BISECTPERF_FILES}}/{test}"
            self._arguments = Arguments(test, self._arguments.options)
        self._run = _with_window(self._arguments, settings.window)
        self._major = 1  # of the version in the machine, once that is known
        self.title = f"sysbench {' '.join(args.split())}"
        # `mutex` does not look at the time, and before 1.0 --events lifts its default.
        untimed = test == "mutex" or (
            self._arguments.number("events") and "time" not in self._arguments.options
        )
        time_s = self._arguments.number("time")
        self.expected_s = float(time_s + _warmup_s(self._arguments)) if time_s and not untimed else None
        is_available = test in BUILT_IN or "/" in test
        self.beyond_default_image = (
            "" if is_available else f"sysbench's script {test} (built in: {', '.join(BUILT_IN)})"
        )
        is_database = _DATABASE.fullmatch(Path(test).stem)
        rates: tuple[str, ...] = (
            ("transactions", "queries", "events") if is_database else ("events", "transactions", "queries")
        )
        rates = _RATES.get(test, rates)
        if test == "memory" and self._arguments.options.get("memory-oper") == "none":
            rates = ("events",)  # it transfers nothing
        percentile = self._arguments.number("percentile")
        ends = ["mean", "min", "max", *([] if percentile == 0 else [f"p{percentile or 95}"])]
        self.reported = [rate(name, _UNITS[name]) for name in rates]
        self.reported += [latency(f"latency.{end}") for end in ends]
        self.metric = select_metric(settings, f"sysbench {Path(test).name}", self.reported)

    @classmethod
    def of_line(cls, line: ToolLine, settings: BenchmarkSettings, context: BenchmarkContext) -> Benchmark:
        return KindLine(settings, context, line, database_for=databases.for_sysbench)

    def check(self) -> None:
        may_have_scripts = bool(self._settings.setup or self._settings.directory)
        command_line.check(self._arguments, may_have_scripts=may_have_scripts)

    def describe(self) -> str:
        return shlex.join(self._run.argv("run"))

    def shortened(self, length_s: int) -> SysbenchBenchmark | None:
        if self._settings.window or not self.expected_s:
            return None
        short = copy.copy(self)
        short._run = short._arguments = self._arguments.adding("time", str(length_s))
        return short

    def prepare(self, machine: Machine) -> dict[str, str]:
        version = machine.check("sysbench --version", "starting sysbench").text.strip()
        self._major = 0 if version.startswith("sysbench 0.") else 1
        if script := self._script_for("prepare", machine):
            result = machine.run(script, timeout_s=self._settings.setup_timeout)
            # It can print FATAL and exit with 0. A script need not have this command.
            fatal = text_output.FATAL.search(result.all_text)
            if (fatal or not result.ok) and "the 'prepare' command" not in result.all_text:
                cause = "it passed benchmark.setup_timeout" if result.timed_out else result.all_text[-300:]
                raise CommitError(
                    "benchmark", f"sysbench's prepare failed: {fatal[0] if fatal else cause.strip()}"
                )
        return {"sysbench": version}

    def command(self, machine: Machine) -> str:
        return variables.script(self._run.argv("run", self._major), machine.scratch, machine.env)

    def read(self, machine: Machine, result: Result) -> Reading:
        metrics, length_s = text_output.read(result.all_text)
        window_s = self._settings.window or 0.0
        missed = self._run is not self._arguments and "Checkpoint report" not in result.text
        if missed or length_s < window_s / 2:
            raise BadOutput("sysbench ended before its --time, so the run has no window")
        return Reading(metrics)

    def cleanup(self, machine: Machine) -> str:
        script = self._script_for("cleanup", machine)
        if not script or self._arguments.test == "fileio":
            return script
        # A script need not have this command, and sysbench then exits with 1.
        return (
            f"said=$({script} 2>&1) || case $said in"
            """ *"the 'cleanup' command"*) ;; *) printf '%s\\n' "$said" >&2; exit 1 ;; esac"""
        )

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        return text_output.parse(text)

    def _script_for(self, command: str, machine: Machine) -> str:
        if self._arguments.test in BUILT_IN and self._arguments.test != "fileio":
            return ""
        return variables.script(self._arguments.argv(command, self._major), machine.scratch, machine.env)


def _with_window(arguments: Arguments, window_s: float | None) -> Arguments:
    """At a checkpoint sysbench resets all its figures, so its last report covers just the window."""
    if not window_s:
        return arguments
    time_s = arguments.number("time")
    if not time_s or arguments.number("events") or arguments.test == "mutex":
        raise UsageError("benchmark.window needs a run of sysbench that only --time ends")
    if window_s > time_s or window_s % 1:
        raise UsageError(
            f"benchmark.window is {window_s:g} s; it must be whole seconds, at most --time={time_s}"
        )
    if window_s == time_s:
        return arguments
    return arguments.adding("report-checkpoints", f"{_warmup_s(arguments) + time_s - window_s:.0f}")


def _warmup_s(arguments: Arguments) -> int:
    """In 1.1 it comes on top of --time, and the clock of the checkpoints runs during it."""
    return arguments.number("warmup-time") or 0
