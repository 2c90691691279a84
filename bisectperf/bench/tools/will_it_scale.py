"""will-it-scale, whose tests are programs with names like malloc1_processes and page_fault1_threads."""

from __future__ import annotations

import re
from collections.abc import Sequence

from bisectperf.bench.base import SEVERAL_RUNS, BadOutput, must_agree, rate, refuse
from bisectperf.bench.tools.base import DEFAULT_S, ToolBenchmark, ToolRun
from bisectperf.bench.tools.options import Options

_WARM_UP_S = 6
_SECOND = re.compile(r"\bmin:\d+\s+max:\d+\s+total:(\d{1,20})\b")
_CSV_HEADER = "tasks,processes,processes_idle,threads,threads_idle,linear"
_CSV_ROW = re.compile(r"^ *[1-9]\d*,(-?\d{1,20}),[\d.]+,(-?\d{1,20}),[\d.]+,-?\d+ *$", re.MULTILINE)


class WillItScale(ToolBenchmark):
    name = "will-it-scale"
    program = r"(?:\w+\d|sched_yield)_(?:processes|threads)"
    sign = re.compile(f"{_SECOND.pattern}|{_CSV_HEADER}")

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun | None:
        options = Options(words, ("-s", "-t"))
        if options.without("-s", "-t", "-m", "-n", "-v"):
            return None
        arguments, seconds = list(words), options.value("-s")
        if not seconds.strip("0"):
            seconds = str(DEFAULT_S)
            arguments = [*options.without("-s"), "-s", seconds]
        expected_s = int(seconds) + _WARM_UP_S if seconds.isdecimal() else None
        return ToolRun(arguments, [rate("ops", "ops/s")], expected_s=expected_s)

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        # If a worker process fails, the others go on, and the exit status is 0.
        refuse(r"(?m)^.*Assertion\s[^\n]*\sfailed.*", text, "a task of will-it-scale")
        averages = re.findall(r"(?<!\S)average:(\d{1,20})(?!\S)", text)
        if max(len(averages), len(re.findall(r"\btestcase:\S", text))) + text.count(_CSV_HEADER) > 1:
            raise BadOutput(SEVERAL_RUNS)
        if _CSV_HEADER in text:
            return _parse_csv(text.partition(_CSV_HEADER)[2])
        measured = re.search(r"\bmeasurement\s+(?=min:|0 ->)(.*?)\baverage:", text, re.DOTALL)
        totals = [int(total) for total in _SECOND.findall(measured[1])] if measured else []
        if not (averages and totals):
            raise BadOutput("will-it-scale's output lacks its measurement or its average, which needs -s")
        must_agree("the average", int(averages[0]), sum(totals) // len(totals))
        if not int(averages[0]):
            raise BadOutput("will-it-scale finished no operation")
        return {"ops": float(averages[0])}


def _parse_csv(text: str) -> dict[str, float]:
    """runtest.py prints -1 for a program that gave no average. A mode that was not run has 0."""
    rows = _CSV_ROW.findall(text)
    if len(re.findall(r"^ *[1-9]\d*,\d", text, re.MULTILINE)) > 1 or len(rows) > 1:
        raise BadOutput("runtest.py's table has rows for several numbers of tasks; keep one of them")
    if not rows:
        raise BadOutput("runtest.py's table is cut short or garbled")
    processes, threads = map(float, rows[0])
    if min(processes, threads) < 0 or not (processes or threads):
        raise BadOutput("a program that runtest.py started gave no result")
    return (
        {"ops": processes, "threads.ops": threads} if processes and threads else {"ops": processes or threads}
    )
