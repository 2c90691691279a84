"""Collectors of how much the kernel's counters, and QEMU's time on the CPUs, grow during a run."""

from __future__ import annotations

import itertools
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

from bisectperf.measure.collectors.base import Collected, Collector, PathFor
from bisectperf.model import QemuLoad
from bisectperf.system import clock

_FILES = ("/proc/vmstat", "/proc/diskstats")
_READ_COUNTERS = f"cat {' '.join(_FILES)}"
_DISK_COLUMNS = (
    *("reads", "reads_merged", "sectors_read", "read_ms"),
    *("writes", "writes_merged", "sectors_written", "write_ms"),
    *("", "busy_ms", "queue_ms"),  # the first is the number of requests in flight, which is not a counter
    *("discards", "discards_merged", "sectors_discarded", "discard_ms", "flushes", "flush_ms"),
)


class CounterCollector(Collector):
    def __init__(self, folder: str) -> None:
        """The values from before a run are kept in `folder`, on the machine."""
        self.files = (*_FILES, f"{folder}/counters")

    def wrap(self, script: str) -> str:
        return f"{_READ_COUNTERS} > {shlex.quote(self.files[-1])} 2> /dev/null; {script}"

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        *after, before = outputs
        return Collected(fields={"counters": growth(parse(before), parse("".join(after)))})


def growth(before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, float]:
    """A counter that has not grown is left out."""
    grown = {name: value - before.get(name, value) for name, value in after.items()}
    return {name: float(value) for name, value in grown.items() if value}


def parse(text: str) -> dict[str, int]:
    counters = {}
    for row in map(str.split, text.splitlines()):
        if len(row) == 2 and row[1].isdigit():
            counters[f"vmstat.{row[0]}"] = int(row[1])
        elif len(row) > 3 and all(map(str.isdigit, row[3:])):
            columns = zip(_DISK_COLUMNS, row[3:], strict=False)  # older kernels have fewer columns
            counters |= {f"disk.{row[2]}.{name}": int(value) for name, value in columns if name}
    return counters


_READ = f"{{ {_READ_COUNTERS}; grep '' /proc/interrupts /proc/schedstat /proc/stat; }} 2> /dev/null"
_SCHEDSTAT_COLUMNS = (
    *("yields", "", "schedules", "went_idle", "wakeups", "local_wakeups"),
    *("running_ns", "waiting_for_cpu_ns", "timeslices"),
)
_STAT_NAMES = {"ctxt": "stat.context_switches", "processes": "stat.forks"}
# Levels, which do not count events, and the interrupts that the clock and the profiler cause.
_LEFT_OUT = re.compile(
    r"vmstat\.nr_(?!dirtied|written|tlb_).*|interrupts\.(LOC|NMI|PMI|IWI|(arch_)?timer\d*)"
)


class DetailedCounterCollector(Collector):
    """It reads them before and after within the script, so that the recorder's own work is not counted."""

    def __init__(self, folder: str) -> None:
        self.files = [f"{folder}/counters-{when}" for when in ("before", "after")]

    def wrap(self, script: str) -> str:
        before, after = map(shlex.quote, self.files)
        return f"{_READ} > {before}; (\n{script}\n); status=$?; {_READ} > {after}; exit $status"

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        grown = growth(*map(parse_details, outputs))
        return Collected(fields={"counters": {k: v for k, v in grown.items() if not _LEFT_OUT.fullmatch(k)}})


def parse_details(text: str) -> dict[str, int]:
    """The counts of all CPUs are added up."""
    found = Counter(parse(re.sub(r"(?m)^/proc/.*", "", text)))
    for file, label, rest in re.findall(r"^/proc/(\w+): *(\w+):?(.*)", text, re.MULTILINE):
        words = rest.split()
        numbers = [int(word) for word in itertools.takewhile(str.isdecimal, words)]
        if file == "interrupts" and numbers:
            found[f"interrupts.{words[-1] if label.isdecimal() else label}"] += sum(numbers)
        elif file == "schedstat" and label.startswith("cpu"):
            found.update(
                {f"schedstat.{k}": v for k, v in zip(_SCHEDSTAT_COLUMNS, numbers, strict=False) if k}
            )
        elif file == "stat" and label in _STAT_NAMES:
            found[_STAT_NAMES[label]] += sum(numbers)
    return dict(found)


_WHOLE_PROCESS = 0  # in place of a thread's id; it includes the threads that have ended


class QemuLoadCollector(Collector):
    def __init__(self, vcpu_threads: Sequence[int]) -> None:
        self._vcpus = set(vcpu_threads)
        self._began = 0.0
        self._before: dict[int, float] = {}

    def wrap(self, script: str) -> str:
        self._began, self._before = clock.now(), self._cpu_seconds()
        return script

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        seconds = clock.now() - self._began
        load = {
            thread: (used - self._before.get(thread, 0.0)) / seconds
            for thread, used in self._cpu_seconds().items()
        }
        if _WHOLE_PROCESS not in load:  # as when `guest.qemu` starts it in a container
            return Collected()
        whole, vcpus = load.pop(_WHOLE_PROCESS), sum(load.pop(thread, 0.0) for thread in self._vcpus)
        figures = (vcpus, max(0.0, whole - vcpus), max(load.values(), default=0.0))
        return Collected(fields={"qemu_load": QemuLoad(*(round(figure, 2) for figure in figures))})

    def _cpu_seconds(self) -> dict[int, float]:
        import psutil

        try:
            qemu = psutil.Process(min(self._vcpus))  # any of its threads leads to it
            threads = {one.id: one.user_time + one.system_time for one in qemu.threads()}
            whole = qemu.cpu_times()
        except psutil.Error:
            return {}
        return threads | {_WHOLE_PROCESS: whole.user + whole.system}
