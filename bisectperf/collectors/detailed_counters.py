"""Collects the counters for a profile: those of every run, and those of interrupts and the scheduler."""

from __future__ import annotations

import itertools
import re
import shlex
from collections import Counter
from collections.abc import Sequence

from bisectperf.collectors import counters
from bisectperf.collectors.base import Collected, Collector, PathFor

_READ = f"{{ {counters.READ}; grep '' /proc/interrupts /proc/schedstat /proc/stat; }} 2> /dev/null"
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
        self._files = [shlex.quote(f"{folder}/counters-{when}") for when in ("before", "after")]
        self.commands = [f"cat {name}" for name in self._files]

    def wrap(self, script: str) -> str:
        before, after = self._files
        return f"{_READ} > {before}; (\n{script}\n); status=$?; {_READ} > {after}; exit $status"

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        growth = counters.growth(*map(parse, outputs))
        return Collected(fields={"counters": {k: v for k, v in growth.items() if not _LEFT_OUT.fullmatch(k)}})


def parse(text: str) -> dict[str, int]:
    """The counts of all CPUs are added up."""
    found = Counter(counters.parse(re.sub(r"(?m)^/proc/.*", "", text)))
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
