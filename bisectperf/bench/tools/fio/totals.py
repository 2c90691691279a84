"""Adds up the figures of fio's jobs to metrics, whichever format they were read from."""

from __future__ import annotations

import bisect
import itertools
import math
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bisectperf.bench.base import BadOutput, RunFailed

LATENCIES = ("slat", "clat", "lat")
SYNC = "sync"
_FAILURE = re.compile(
    r"fio: (terminating on signal.*|pid=\d+, (err=|got signal).*|io_u error.*|job .* stuck.*)"
    r"|^verify: bad .*",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Latency:
    """In nanoseconds. What a report does not have is 0 or empty."""

    mean: float = 0.0
    percentiles: Mapping[float, float] = field(default_factory=dict)
    bins: Mapping[float, int] = field(default_factory=dict)


@dataclass(frozen=True)
class IoStats:
    """The figures of one direction of one job."""

    group: int
    direction: str  # `mixed` where fio was told not to tell them apart; or SYNC, with only a `lat`
    iops: float = 0.0
    bw: float = 0.0
    runtime_s: float = 0.0
    latencies: Mapping[str, Latency] = field(default_factory=dict)  # by kind
    syncs: int = 0  # how many, if the report says so

    def __post_init__(self) -> None:
        figures = [self.iops, self.bw, self.runtime_s]
        for latency in self.latencies.values():
            values = [value for _, value in sorted(latency.percentiles.items())]
            if values != sorted(values):
                raise BadOutput("fio's output is garbled: its percentiles do not rise")
            figures += [latency.mean, *values]
        if not all(math.isfinite(figure) and figure >= 0 for figure in figures):
            raise BadOutput("fio's output is garbled: a figure is negative or not finite")

    def latency(self, kind: str) -> Latency:
        return self.latencies.get(kind, Latency())


def refuse_failed_run(text: str) -> None:
    """A failed run can look fast, and one that was killed reports error 0 and a plausible rate."""
    if failure := _FAILURE.search(text):
        # A script may end it on purpose, and read the rates up to then.
        raise (BadOutput if "terminating" in failure[0] else RunFailed)(failure[0].strip()[:300])


def metrics(stats: Sequence[IoStats], groups: Iterable[int]) -> dict[str, float]:
    """`groups` includes those that did no I/O."""
    by_group = {number: _add_up([stat for stat in stats if stat.group == number]) for number in groups}
    active = [own for own in by_group.values() if own]
    if not active:
        raise BadOutput("the jobs of fio did no I/O")
    if len(by_group) == 1:
        return active[0]
    merged = {}
    for name in ("iops", "bw"):
        values = [own[name] for own in active]
        merged[name] = statistics.geometric_mean(values) if all(values) else 0.0
    return merged | {
        f"group{number}.{name}": value for number, own in by_group.items() for name, value in own.items()
    }


def percentile(bins: Mapping[float, int], percent: float) -> float:
    values = sorted(bins)
    totals = list(itertools.accumulate(bins[value] for value in values))
    return values[min(bisect.bisect_left(totals, totals[-1] * percent / 100), len(values) - 1)]


def _add_up(stats: Sequence[IoStats]) -> dict[str, float]:
    syncs = [stat for stat in stats if stat.direction == SYNC]
    if not (stats := [stat for stat in stats if stat.direction != SYNC]):
        return {}
    found = {"iops": sum(stat.iops for stat in stats), "bw": sum(stat.bw for stat in stats)}
    for direction in dict.fromkeys(stat.direction for stat in stats):
        own = [stat for stat in stats if stat.direction == direction]
        found[f"{direction}.iops"] = sum(stat.iops for stat in own)
        found[f"{direction}.bw"] = sum(stat.bw for stat in own)
        own = [stat for stat in own if stat.iops] or own  # a job may be idle within a window
        weights = [stat.iops * stat.runtime_s or 1.0 for stat in own]
        for kind in LATENCIES:
            found |= _merged(f"{direction}.{kind}", [stat.latency(kind) for stat in own], weights)
    if syncs:
        counts = [stat.syncs for stat in syncs] if syncs[1:] else [1]
        found |= _merged("sync.lat", [stat.latency("lat") for stat in syncs], counts)
    return found


def _merged(name: str, latencies: Sequence[Latency], weights: Sequence[float]) -> dict[str, float]:
    """The metrics of one kind of latency over several jobs. A weight of 0 is an unknown one."""
    means = [one.mean for one in latencies]
    found = {f"{name}.mean": statistics.fmean(means, weights)} if all(means) and all(weights) else {}
    return found | {f"{name}.p{percent:g}": value for percent, value in _percentiles(latencies).items()}


def _percentiles(latencies: Sequence[Latency]) -> Mapping[float, float]:
    """Those of several jobs cannot be averaged, but their histograms can be added."""
    if len(latencies) == 1:
        return {percent: value for percent, value in latencies[0].percentiles.items() if value}
    if not all(one.bins for one in latencies):
        return {}
    merged: Counter[float] = Counter()
    for one in latencies:
        merged.update(one.bins)
    percents = sorted({percent for one in latencies for percent in one.percentiles})
    return {percent: percentile(merged, percent) for percent in percents}
