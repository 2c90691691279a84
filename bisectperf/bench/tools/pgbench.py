"""`benchmark.kind: pgbench`: the settings, the command and the output of PostgreSQL's benchmark."""

from __future__ import annotations

import copy
import re
import shlex

from bisectperf.bench import variables
from bisectperf.bench.base import (
    SEVERAL_RUNS,
    WHOLE_RUN,
    BadOutput,
    Benchmark,
    BenchmarkContext,
    Reading,
    ToolLine,
    latency,
    of_whole_run,
    rate,
    refuse,
    select_metric,
)
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.bench.tools import databases
from bisectperf.bench.tools.kind_line import KindLine
from bisectperf.config_fields.units import Seconds
from bisectperf.errors import UsageError
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result

_N = r"(\d{1,20}(?:\.\d+)?)"
_FAILURE = re.compile(
    r"^.*(Run was aborted|[Cc]lient \d+ (script \d+ )?aborted|pgbench: (error|fatal):|FATAL: "
    r"|[Cc]onnection to database .* failed"
    # Before version 12 these end a thread with all its clients, and the exit status is 0.
    r"|invalid socket: |select\(\) failed: |could not open logfile ).*",
    re.MULTILINE,
)
# The vacuum before a run may fail, as it does when a script of the user's needs none of pgbench's tables.
_IGNORED_ERROR = re.compile(
    r"pgbench: error: ERROR: .*\n(?:(?!.*pgbench: ).*\n){0,5}pgbench: (?:detail: )?\(ignoring this error"
)
# Old versions print the latency of a second without transactions as -nan.
_PROGRESS = re.compile(rf"^progress: {_N} s, {_N} tps, lat (?:{_N}|-?nan) ms", re.MULTILINE | re.ASCII)
_FLAGS = "-[CdlnNqrSv]*"  # those without a value, which may come before another in one word
_METRICS = (rate("transactions", "transactions/s"), latency("latency.mean"))


class PgbenchSettings(BenchmarkSettings):
    args: str = ""
    prepare: str | None = None
    """The arguments of `pgbench -i`, which is not run without this key."""
    window: Seconds | None = None


class PgbenchBenchmark(Benchmark):
    """It needs no cleanup, since the next `pgbench -i` drops the tables."""

    name = program = "pgbench"
    settings = PgbenchSettings
    sign = re.compile(r"^ *pgbench(:| \()|transaction type:|transactions actually|^ *tps = ", re.MULTILINE)
    # It is not copied from the host, because it needs a server, and Debian's pgbench is a Perl wrapper.
    beyond_default_image = "PostgreSQL"
    _settings: PgbenchSettings

    def __init__(self, settings: PgbenchSettings, context: BenchmarkContext) -> None:
        super().__init__(settings, context)
        words = _words(settings.args, settings, "benchmark.args")
        self._init_args = _words(settings.prepare or "", settings, "benchmark.prepare")
        self.title = shlex.join(["pgbench", *words])
        self.metric = select_metric(settings, "pgbench", _METRICS)
        printed = [*_METRICS, latency("latency.stddev")]
        self.reported = [*_METRICS, *of_whole_run(printed)] if settings.window else printed
        if {"-i", "--initialize"}.intersection(words):
            raise UsageError("benchmark.args has -i", "The arguments of `pgbench -i` go into `prepare`.")
        times = re.findall(rf" (?:{_FLAGS}T ?|--time[= ])(\d{{1,9}})", self.title)
        self.expected_s = float(times[-1]) if times else None  # the last one holds
        self._reconnects = bool(re.search(rf" (?:{_FLAGS}C|--connect\b)", self.title))
        if settings.window:
            if (self.expected_s or 0) < settings.window:
                raise UsageError(f"benchmark.window needs a run of at least {settings.window:g} s: give -T")
            if re.search(rf" ({_FLAGS}P|--progress)", self.title):
                raise UsageError("benchmark.window sets pgbench's progress reports", "Take -P out of `args`.")
            words = ["--progress=1", *words]
        self._argv = ["pgbench", *words]

    @classmethod
    def of_line(cls, line: ToolLine, settings: BenchmarkSettings, context: BenchmarkContext) -> Benchmark:
        return KindLine(settings, context, line, database_for=databases.for_pgbench)

    def check(self) -> None:
        if self.expected_s and re.search(rf" (?:{_FLAGS}t ?|--transactions[= ])\d", self.title):
            raise UsageError("benchmark.args has both -t and -T, which pgbench refuses", "Keep one of them.")

    def describe(self) -> str:
        return shlex.join(self._argv)

    def shortened(self, length_s: int) -> PgbenchBenchmark | None:
        if self._settings.window or not self.expected_s:
            return None
        short = copy.copy(self)
        short._argv = [*self._argv, f"--time={length_s}"]
        return short

    def prepare(self, machine: Machine) -> dict[str, str]:
        version = machine.check("pgbench --version", "starting pgbench").text.strip()
        if self._settings.prepare is not None:
            script = variables.script(["pgbench", "-i", "-q", *self._init_args], machine.scratch, machine.env)
            machine.check(script, "pgbench -i", timeout_s=self._settings.setup_timeout)
        return {"pgbench": version}

    def command(self, machine: Machine) -> str:
        return variables.script(self._argv, machine.scratch, machine.env)

    def read(self, machine: Machine, result: Result) -> Reading:
        whole = _read_report(result.all_text, reconnects=self._reconnects)
        if not self._settings.window:
            return Reading(whole)
        of_whole = {WHOLE_RUN + name: value for name, value in whole.items()}
        return Reading(_within(result.all_text, self._settings.window) | of_whole)

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        return _read_report(text, reconnects=False)


def _words(args: str, settings: PgbenchSettings, key: str) -> list[str]:
    return variables.words(variables.without_program(args, "pgbench"), settings.env, key)


def _read_report(text: str, *, reconnects: bool) -> dict[str, float]:
    """`reconnects` is true for a run with -C, which the report does not show before version 14."""
    refuse(_FAILURE, _IGNORED_ERROR.sub("", text), "pgbench")  # an aborted run still prints a rate

    def find(line: str) -> list[str]:
        found = [*re.finditer(f"^ *{line} *$", text, re.MULTILINE | re.ASCII)]
        if len(found) > 1:
            raise BadOutput(SEVERAL_RUNS)
        return list(found[0].groups("")) if found else []

    # Before version 14 there are two lines. With -C, connecting is the work that is measured.
    old_way = f"{'including' if reconnects else 'excluding'} connections establishing"
    ways = f"{old_way}|without initial connection time|including reconnection times"
    rate_line = find(rf"tps = (\d{{1,20}}\.\d{{6}}) \((?:{ways})\).*")
    count = find(r"number of transactions actually processed: (\d{1,20})(?:/(\d{1,20}))?")
    if not (rate_line and count):
        raise BadOutput("pgbench's report is missing, cut short or garbled")
    done, tps = int(count[0]), float(rate_line[0])
    lost = sum(
        int(number)
        for kind in ("failed transactions", "transactions skipped")
        for number in find(rf"number of {kind}: (\d{{1,20}}) \(.*\)")
    )
    if not done or not tps or done + lost < int(count[1] or 0):
        raise BadOutput(f"pgbench got through only {'/'.join(filter(None, count))} transactions")
    metrics = {"transactions": tps}
    for name, label in (("mean", "average"), ("stddev", "stddev")):
        if milliseconds := find(
            rf"latency {label}(?::| =) (\d{{1,20}}\.\d{{3}}) ms(?: \(including failures\))?"
        ):
            metrics[f"latency.{name}"] = float(milliseconds[0]) * 1e6
    return metrics


def _within(text: str, window_s: float) -> dict[str, float]:
    """Each progress line covers the time since the one before, also after a stall."""
    rows = [(float(time), float(tps), float(lat or 0)) for time, tps, lat in _PROGRESS.findall(text)]
    if not rows or rows[-1][0] < window_s - 1.5:  # the line for the last second may be missing
        raise BadOutput(f"pgbench's progress reports do not cover the window of {window_s:g} s")
    start_s = before_s = max(0.0, rows[-1][0] - window_s)
    count = waited_ms = 0.0
    for time_s, tps, latency_ms in rows:
        if time_s > before_s:
            count += tps * (time_s - before_s)
            waited_ms += tps * (time_s - before_s) * latency_ms
            before_s = time_s
    if not count:
        raise BadOutput("pgbench finished no transaction within the window")
    return {"transactions": count / (before_s - start_s), "latency.mean": waited_ms / count * 1e6}
