"""cyclictest: how late its threads wake up."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from bisectperf.bench.base import (
    SEVERAL_RUNS,
    BadOutput,
    RunFailed,
    latency,
    must_agree,
    refuse,
    refuse_several,
)
from bisectperf.bench.tools.base import DEFAULT_S, REPORT_FILE, ToolBenchmark, ToolRun
from bisectperf.bench.tools.options import Options
from bisectperf.config_fields.units import SECONDS

_WITH_VALUE = """
    -b --breaktrace -c --clock -D --duration -d --distance -F --fifo -H --histofall -h --histogram --histfile
    -i --interval --json -l --loops --latency --mainaffinity -O --traceopt -o --oscope -p --priority --policy
    --spike --spike-nodes -T --tracer
"""
# These change what is printed, or end the run early for a trace. Since version 1.1, -n is the default and is
# refused as an option.
_DROPPED = """
    -q --quiet -v --verbose -o --oscope -M --refresh_on_max -F --fifo --json --histfile --spike --spike-nodes
    -N --nsecs -n --nanosleep -b --breaktrace --tracemark --notrace -B --preemptirqs -C --context -E --event
    -f --ftrace -I --irqsoff -O --traceopt -P --preemptoff -T --tracer -w --wakeup -W --wakeuprt
"""
_HISTOGRAM = ("-h", "--histogram", "-H", "--histofall")
_LEAST_NS = 300  # no wake-up is this fast, so a lower minimum is in microseconds
_FIRST_MINIMUM = 1_000_000  # it stays at this if every latency is higher

_FAILURE = re.compile(r'^ *(FATAL: .*|"return_code": *-?[1-9]\d*)', re.MULTILINE)
_N = r"(\s*\d{1,18})"
_ROW = re.compile(
    rf"T:{_N}\s+\({_N}\)\s+P:\s*\d+\s+I:\s*\d+\s+C:{_N}\s+Min:{_N}\s+Act:{_N}\s+Avg:{_N}\s+Max:{_N}(?!\S)"
)
_SUMMARY = re.compile(
    r"# Min Latencies:([\d\s]+)# Avg Latencies:([\d\s]+)# Max Latencies:([\d\s]+)# Histogram Overflows"
)
_JSON_ROW = re.compile(rf'"cycles":{_N},\s*"min":{_N},\s*"max":{_N},\s*"avg":\s*(\d{{1,18}}\.\d\d|-?nan),')


class _Thread(NamedTuple):
    cycles: float
    least: float
    most: float
    mean: float


class Cyclictest(ToolBenchmark):
    name = program = "cyclictest"
    sign = re.compile(
        r'T: *\d+ +\( *\d+\) +P:|# Min Latencies:|"resolution_in_ns"|/dev/cpu_dma_latency set to'
    )
    version_flag = usage_flag = "--help"  # the first line of its usage has the version

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun | None:
        options = Options(words, _WITH_VALUE.split(), ("-a", "-A", "-t"))
        if options.has("--help"):
            return None
        dropped, added = _DROPPED.split(), ["-q"]
        if options.has(*_HISTOGRAM):  # it hides the unit, and it gives all threads the same interval
            dropped += [*_HISTOGRAM, "-d", "--distance"]
            added.append("-d0")
        if options.has("-U", "--numa"):  # newer versions refuse it, and detect NUMA themselves
            dropped += ["-U", "--numa"]
            added.append("-S")
        length, loops = options.value("-D", "--duration").lower(), options.value("-l", "--loops")
        if re.fullmatch("0*[a-z]?", length) and not loops.strip("0"):
            length = str(DEFAULT_S)
            dropped += ["-D", "--duration"]
            added += ["-D", length]
        limits_s = []
        if time := re.fullmatch(r"(\d{1,9})([smhd]?)", length):
            limits_s.append(float(time[1]) * SECONDS[time[2] or "s"])
        if count := re.fullmatch(
            r"(\d{1,18}) (\d{1,9})", f"{loops} {options.value('-i', '--interval') or 1000}"
        ):
            limits_s.append(int(count[1]) * int(count[2]) / 1e6)
        return ToolRun(
            [*added, *options.without(*dropped)],
            [latency("latency.max"), latency("latency.mean"), latency("latency.min")],
            # Only the JSON report states its unit.
            newer_arguments=[f"--json={REPORT_FILE}", *(["-N"] if options.has("-N", "--nsecs") else [])],
            expected_s=min(filter(None, limits_s), default=None),
        )

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        if "# Break thread:" in text:
            raise RunFailed("cyclictest stopped early, because a latency was above the limit of --breaktrace")
        refuse(_FAILURE, text, "cyclictest")
        refuse_several(text, "# Min Latencies", '"num_threads"', "cpu_dma_latency set to")
        threads, unit_ns = _from_rows(text)
        threads = threads or _from_histogram(text)
        if '"file_version"' in text or '"num_threads"' in text:
            printed, (threads, unit_ns) = threads, _from_json(text)
            if printed:
                must_agree("the maximum", max(t.most for t in printed), max(t.most for t in threads))
        if not threads:
            raise BadOutput("cyclictest's summary is missing, cut short or garbled")
        for number, thread in enumerate(threads):
            if not thread.cycles:
                raise BadOutput(f"cyclictest's thread {number} never woke up; give it a longer run")
            if not thread.least <= thread.mean <= thread.most:
                raise BadOutput(
                    f"the output is garbled: thread {number}'s Avg is not between its Min and Max"
                )
        least = min(thread.least for thread in threads)
        if not unit_ns and least >= _LEAST_NS:
            raise BadOutput(
                "cyclictest's output does not show whether it is in microseconds or, with -N, in "
                "nanoseconds; give its JSON report, or its lines `T:` with their original spacing"
            )
        figures = {
            "latency.max": max(thread.most for thread in threads),
            "latency.mean": sum(t.mean * t.cycles for t in threads) / sum(t.cycles for t in threads),
        } | ({} if least == _FIRST_MINIMUM else {"latency.min": least})
        return {name: value * (unit_ns or 1000) for name, value in figures.items()}


def _from_rows(text: str) -> tuple[list[_Thread], float | None]:
    """Also returns the unit, if the spacing is as printed: -N widens the column Act from 5 to 8."""
    rows = list(_ROW.finditer(text))
    if not rows:
        return [], None
    last, rest = rows[-1], text[rows[-1].end() :]
    is_cut = re.fullmatch(r"\s*T:?\s*\d*\s*", rest) or (not rest and len(last[7]) < 8)
    if is_cut or len(rows) != len(re.findall(r"T:\s*\d+\s+\(", text)):
        raise BadOutput("a line `T:` of cyclictest is cut short or garbled")
    threads: dict[int, _Thread] = {}
    task_ids: dict[int, int] = {}
    for row in rows:
        number, task_id, cycles, least, _, mean, most = map(int, row.groups())
        # Without -q it prints all rows again and again, with the ID 0 until a thread has started.
        if number in threads and (
            "loadavg:" not in text or task_ids[number] not in (0, task_id) or cycles < threads[number].cycles
        ):
            raise BadOutput(SEVERAL_RUNS)
        threads[number], task_ids[number] = _Thread(cycles, least, most, mean), task_id
    if list(threads) != list(range(int(last[1]) + 1)):
        raise BadOutput("cyclictest's output lacks the lines of some threads")
    has_spacing = len(last[3]) >= 7 and len(last[4]) == 7 and "  " in last[0] and "\n" not in last[5]
    return list(threads.values()), (1.0 if len(last[5]) >= 8 else 1000.0) if has_spacing else None


def _from_histogram(text: str) -> list[_Thread]:
    """All threads have the same interval, and so the same weight. -H adds a column to the maxima."""
    summary = _SUMMARY.search(text)
    if not summary:
        return []
    least, mean, most = ([float(word) for word in line.split()] for line in summary.groups())
    if len(least) != len(mean) or len(most) - len(least) not in (0, 1):
        raise BadOutput("the summary of cyclictest's histogram is garbled")
    return [_Thread(1, *figures) for figures in zip(least, most, mean, strict=False)]


def _from_json(text: str) -> tuple[list[_Thread], float]:
    """cyclictest does not escape the command line and may print nan, so its report need not be valid JSON."""
    head = re.search(rf'"num_threads":{_N},\s*"resolution_in_ns":\s*([01]),', text)
    threads = [_Thread(*map(float, row)) for row in _JSON_ROW.findall(text)]
    if not head or int(head[1]) != len(threads):
        raise BadOutput("cyclictest's JSON report is cut short or garbled")
    return threads, 1.0 if head[2] == "1" else 1000.0
