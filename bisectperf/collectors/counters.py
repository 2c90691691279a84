"""Collects how much the counters in /proc/vmstat and /proc/diskstats grow during a run."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from bisectperf.collectors.base import Collected, Collector, PathFor

READ = "cat /proc/vmstat /proc/diskstats"
_DISK_COLUMNS = (
    *("reads", "reads_merged", "sectors_read", "read_ms"),
    *("writes", "writes_merged", "sectors_written", "write_ms"),
    *("", "busy_ms", "queue_ms"),  # the first is the number of requests in flight, which is not a counter
    *("discards", "discards_merged", "sectors_discarded", "discard_ms", "flushes", "flush_ms"),
)


class CounterCollector(Collector):
    def __init__(self, folder: str) -> None:
        """The values from before a run are kept in `folder`, on the machine."""
        self._saved = shlex.quote(f"{folder}/counters")
        self.commands = (READ, f"cat {self._saved}")

    def wrap(self, script: str) -> str:
        return f"{READ} > {self._saved} 2> /dev/null; {script}"

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        after, before = map(parse, outputs)
        return Collected(fields={"counters": growth(before, after)})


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
