"""`perf bench`. Its default format is read, because the simple one has no units and fewer digits."""

from __future__ import annotations

import re
from collections.abc import Sequence

from bisectperf.bench.base import SEVERAL_RUNS, BadOutput, RunFailed, duration, must_agree, rate, sign_of
from bisectperf.bench.tools.base import ToolBenchmark, ToolRun
from bisectperf.bench.tools.options import Options
from bisectperf.errors import UsageError
from bisectperf.system.shell import unquoted

_OPS, _BW, _TIME = rate("ops", "ops/s"), rate("bw", "B/s"), duration("time.total")
_BENCHMARKS = (  # the name, the metrics and the kernel options
    (r"sched pipe|syscall \w+", (_OPS, _TIME), ""),
    ("sched seccomp-notify", (_OPS, _TIME), "SECCOMP SECCOMP_FILTER"),
    ("sched messaging|futex (wake|wake-parallel|requeue)", (_TIME,), ""),
    ("futex (hash|lock-pi)|epoll (wait|ctl)", (_OPS,), ""),
    ("mem (memcpy|memset|mmap)", (_BW,), ""),
    ("numa mem", (_BW, _TIME), "SMP NUMA"),
    ("breakpoint (thread|enable)", (_TIME,), "PERF_EVENTS"),
)
_DEFAULT_RUNTIME = {"futex hash": "10", "futex lock-pi": "10", "epoll wait": "8", "epoll ctl": "8"}
_COMMON = ("-f", "--format", "-r", "--repeat")
_HEADER = r"# Running '?\w+/[\w-]+'? benchmark"
_SIGN = rf"{_HEADER}|Run summary \[PID \d+\]|Total time: \d+\.\d+ \[sec\]|# Copying \w+ [Bb]ytes \.\.\."
_FAILURE = re.compile(r"(Skipping perf bench|Memory allocation failed|Failed to open cycles counter).*")
_WHOLE = r"(\d[\d,.'’ ]{0,25})"  # perf follows the locale, in its separators and its decimal mark
_D3, _D4, _D6 = (rf"(\d{{1,20}}[.,]\d{{{digits}}})" for digits in (3, 4, 6))
_TOTAL = rf"Total time: {_D3} \[sec\]"


class PerfBench(ToolBenchmark):
    name = "perf bench"
    program = r"perf(?:_\d+\.\d+)?"
    sign = sign_of(_SIGN)
    version_flag = "--version"

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun | None:
        if not words or unquoted(words[0]) != "bench":
            return None
        start = 1
        while start < len(words) and words[start].startswith("-"):
            start += 2 if words[start] in _COMMON else 1
        names, own = [unquoted(word) for word in words[start : start + 2]], list(words[start + 2 :])
        name = " ".join(names)
        numa = Options(own if name == "numa mem" else [], [f"-{letter}" for letter in "ptGPLTlsuxHCM"])
        if "all" in names or numa.has("-a", "--all"):
            raise UsageError(
                "this line runs several of perf's benchmarks", "Name one, as in `perf bench sched pipe`."
            )
        known = [row for row in _BENCHMARKS if re.fullmatch(row[0], name)]
        if not known:
            return None
        _, metrics, kconfig = known[0]
        if numa.has("-m", "--measure_convergence"):
            metrics = (_TIME, _BW)
        if names[0] == "mem":
            options = Options(own, [f"-{letter}" for letter in "sflpkrt"] + ["--page"])
            own = options.without("-c", "--cycles")  # most guests have no cycle counter
            kconfig = "HUGETLBFS" if options.value("-p", "--page").upper() in ("2MB", "1GB") else ""
        runtime = _DEFAULT_RUNTIME.get(name, "")
        runtime = runtime and (Options(own, ("-r", "--runtime")).value("-r", "--runtime") or runtime)
        common = Options(words[1:start], _COMMON).without("-f", "--format")
        expected_s = float(runtime) if runtime.isdecimal() else None
        return ToolRun(["bench", *common, *names, *own], metrics, kconfig=kconfig, expected_s=expected_s)

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        if failure := _FAILURE.search(text):
            raise RunFailed(f"perf bench measured nothing: {failure[0].strip()[:300]}")
        text = " ".join(text.split())
        if any(len(re.findall(once, text)) > 1 for once in (_HEADER, r"Run summary \[PID", _TOTAL)):
            raise BadOutput(SEVERAL_RUNS)
        metrics = _of_loop(text) or _of_threads(text) or _of_memory(text) or _of_numa(text)
        if not metrics:
            raise BadOutput(
                "the result of perf bench is missing, cut short, garbled or of an unknown benchmark"
            )
        if not next(iter(metrics.values())):
            raise BadOutput("perf bench printed 0: the run did nothing, or was too short to be timed")
        return metrics


def _find(pattern: str, text: str) -> list[float]:
    """The numbers of the only match. None of them may have thousands separators."""
    found = [*re.finditer(pattern, text)]
    if len(found) > 1:
        raise BadOutput(SEVERAL_RUNS)
    return [float(number.replace(",", ".")) for number in found[0].groups() if number] if found else []


def _of_loop(text: str) -> dict[str, float]:
    if found := re.search(rf"{_TOTAL} {_D6} usecs/op {_WHOLE} ops/sec", text):
        total, usecs = _find(rf"{_TOTAL} {_D6} usecs/op", found[0])
        ops = float(re.sub(r"\D", "", found[3]))
        must_agree("the time of one second's operations", ops * usecs / 1e6, 1, usecs / 1e6)
        return {"ops": ops, "time.total": total}
    repeats = r"# (?:Created/joined|Enabled/disabled breakpoint) (\d{1,20}) [^#]{0,80}?"
    if numbers := _find(rf"{repeats}{_TOTAL} {_D6} usecs/op", text):
        count, total, usecs = numbers
        must_agree("the total time", total, count * usecs / 1e6, 0.001)
        return {"time.total": count * usecs / 1e6}
    numbers = _find(rf"groups == \d+ \w+ run {_TOTAL}", text)
    return {"time.total": numbers[0]} if numbers else {}


def _of_threads(text: str) -> dict[str, float]:
    """The futex and epoll benchmarks print means, for one thread or for one repetition."""
    planned = _find(
        r"Run summary \[PID \d+\]: (\d{1,9}) threads[^\[]*?(?:\[\w+\][^\[]*?)?for (\d{1,9}) secs", text
    )
    if numbers := _find(r"Averaged (\d{1,20}) operations/sec \(\+-[^)]*\), total secs = (\d{1,9})", text):
        if planned and numbers[1] < planned[1]:
            raise BadOutput(f"perf bench was interrupted after {numbers[1]:g} of {planned[1]:g} s")
        each = [int(ops) for ops in re.findall(r"\[ (\d{1,20}) ops/sec \]", text)]
        if each and planned and len(each) == planned[0]:
            must_agree("the average", numbers[0], sum(each) / len(each), 1)
        return {"ops": numbers[0]}
    counts = " ".join(rf"Averaged (\d{{1,20}}) {kind} operations \([^)]*\)" for kind in ("ADD", "MOD", "DEL"))
    if (numbers := _find(counts, text)) and planned and planned[1]:
        return {"ops": sum(numbers) / planned[1]}
    work = r"(?:Wokeup|Requeued) \d+ of \d+ threads|Avg per-thread latency \(waking \d+/\d+ threads\)"
    numbers = _find(rf"(?:{work}) in {_D4} ms \(\+-", re.sub(r"\[Run \d+\]: \w+", "", text))
    return {"time.total": numbers[0] / 1000} if numbers else {}


def _of_memory(text: str) -> dict[str, float]:
    before, *results = re.split(r"# Copying \S+ [Bb]ytes \.\.\. ", text)
    if not results:
        return {}
    if len(results) > 1 and not re.search(_HEADER, before):
        raise BadOutput("there are several results, but not the line `# Running` that shows which is first")
    if re.match(r"\S+ cycles?/byte", results[0], re.IGNORECASE):
        raise BadOutput("perf bench counted cycles, which give no bandwidth; run it without --cycles")
    if results[0].startswith("inf "):
        raise BadOutput("the run of perf bench was too short to be timed; raise its -s or -l")
    found = re.match(rf"{_D6}d? (b|K|M|G)(?:ytes|B)/[Ss]ec", results[0])  # it prints a stray d before KB
    return {"bw": float(found[1].replace(",", ".")) * 1024 ** "bKMG".index(found[2])} if found else {}


def _of_numa(text: str) -> dict[str, float]:
    """Unlike the others, this benchmark means 10^9 bytes by GB."""
    labels = (
        r"secs,? (?:runtime- ?max/thread|slowest \(max\))",
        "GB,? (?:data- ?total|data processed, total)",
        "GB/sec,? total-? ?speed",
    )
    numbers = [number for label in labels for number in _find(rf"(?<!\S){_D3},? {label}", text)]
    if len(numbers) < len(labels):
        return {}
    seconds, data, speed = numbers
    must_agree("the amount of data", data, speed * seconds, 0.001 * (1 + speed + seconds))
    return {"bw": speed * 1e9, "time.total": seconds}
