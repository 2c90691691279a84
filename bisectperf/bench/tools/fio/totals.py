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

from bisectperf.bench.base import BadOutput

LATENCIES = ("slat", "clat", "lat")
SYNC = "sync"
_FAILURE = re.compile(
    r"fio: (terminating on signal.*|pid=\d+, (err=|got signal).*|io_u error.*|job .* stuck.*)"
    r"|^verify: bad .*",
    re.MULTILINE,
)


@dataclass(frozen=True)
class IoStats:
    """The figures of one direction of one job. Latencies are in nanoseconds, by kind."""

    group: int
    direction: str  # `mixed` where fio was told not to tell them apart; or SYNC, with only a `lat`
    iops: float
    bw: float
    runtime_s: float
    means: Mapping[str, float] = field(default_factory=dict)
    percentiles: Mapping[str, Mapping[float, float]] = field(default_factory=dict)
    bins: Mapping[str, Mapping[float, int]] = field(default_factory=dict)
    syncs: int = 0  # how many, if the report says so

    def __post_init__(self) -> None:
        figures = [self.iops, self.bw, self.runtime_s, *self.means.values()]
        for table in self.percentiles.values():
            values = [table[percent] for percent in sorted(table)]
            if values != sorted(values):
                raise BadOutput("fio's output is garbled: its percentiles do not rise")
            figures += values
        if not all(math.isfinite(figure) and figure >= 0 for figure in figures):
            raise BadOutput("fio's output is garbled: a figure is negative or not finite")


def sync_stats(
    group: int, mean: float, *, percentiles: Mapping[float, float], bins: Mapping[float, int], count: int
) -> IoStats:
    """A job's syncs, which have a latency but no rates."""
    return IoStats(
        group,
        SYNC,
        iops=0,
        bw=0,
        runtime_s=0,
        means={"lat": mean},
        percentiles={"lat": percentiles},
        bins={"lat": bins},
        syncs=count,
    )


def refuse_failed_run(text: str) -> None:
    """A failed run can look fast, and one that was killed reports error 0 and a plausible rate."""
    if failure := _FAILURE.search(text):
        raise BadOutput(failure[0].strip()[:300])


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
            if all(stat.means.get(kind) for stat in own):
                mean = statistics.fmean([stat.means[kind] for stat in own], weights)
                found[f"{direction}.{kind}.mean"] = mean
            for percent, value in _percentiles(own, kind).items():
                found[f"{direction}.{kind}.p{percent:g}"] = value
    return found | (_sync_latency(syncs) if syncs else {})


def _sync_latency(stats: Sequence[IoStats]) -> dict[str, float]:
    found = {}
    if len(stats) == 1 or all(stat.syncs for stat in stats):
        weights = [stat.syncs or 1 for stat in stats]
        found["sync.lat.mean"] = statistics.fmean([stat.means["lat"] for stat in stats], weights)
    return found | {f"sync.lat.p{percent:g}": value for percent, value in _percentiles(stats, "lat").items()}


def _percentiles(stats: Sequence[IoStats], kind: str) -> Mapping[float, float]:
    """Those of several jobs cannot be averaged, but their histograms can be added."""
    if len(stats) == 1:
        return {percent: value for percent, value in stats[0].percentiles.get(kind, {}).items() if value}
    if not all(stat.bins.get(kind) for stat in stats):
        return {}
    merged: Counter[float] = Counter()
    for stat in stats:
        merged.update(stat.bins[kind])
    percents = sorted({percent for stat in stats for percent in stat.percentiles.get(kind, {})})
    return {percent: percentile(merged, percent) for percent in percents}
