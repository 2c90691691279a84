"""From the figures of fio's jobs, in whichever format they came, to metrics."""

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
_TROUBLE = re.compile(
    r"fio: (terminating on signal.*|pid=\d+, (err=|got signal).*|io_u error.*|job .* stuck.*)"
    r"|^verify: bad .*",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Flow:
    """One direction of one job. Latencies are in nanoseconds, by kind."""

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


def refuse_trouble(text: str) -> None:
    """A failed run can look fast, and one that was killed reports error 0 and a plausible rate."""
    if trouble := _TROUBLE.search(text):
        raise BadOutput(trouble[0].strip()[:300])


def metrics(flows: Sequence[Flow], groups: Iterable[int]) -> dict[str, float]:
    """`groups` includes those that did no I/O."""
    by_group = {number: _add_up([flow for flow in flows if flow.group == number]) for number in groups}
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


def _add_up(flows: Sequence[Flow]) -> dict[str, float]:
    syncs = [flow for flow in flows if flow.direction == SYNC]
    if not (flows := [flow for flow in flows if flow.direction != SYNC]):
        return {}
    found = {"iops": sum(flow.iops for flow in flows), "bw": sum(flow.bw for flow in flows)}
    for direction in dict.fromkeys(flow.direction for flow in flows):
        own = [flow for flow in flows if flow.direction == direction]
        found[f"{direction}.iops"] = sum(flow.iops for flow in own)
        found[f"{direction}.bw"] = sum(flow.bw for flow in own)
        own = [flow for flow in own if flow.iops] or own  # a job may be idle within a window
        weights = [flow.iops * flow.runtime_s or 1.0 for flow in own]
        for kind in LATENCIES:
            if all(flow.means.get(kind) for flow in own):
                mean = statistics.fmean([flow.means[kind] for flow in own], weights)
                found[f"{direction}.{kind}.mean"] = mean
            for percent, value in _percentiles(own, kind).items():
                found[f"{direction}.{kind}.p{percent:g}"] = value
    return found | (_sync_latency(syncs) if syncs else {})


def _sync_latency(flows: Sequence[Flow]) -> dict[str, float]:
    found = {}
    if len(flows) == 1 or all(flow.syncs for flow in flows):
        weights = [flow.syncs or 1 for flow in flows]
        found["sync.lat.mean"] = statistics.fmean([flow.means["lat"] for flow in flows], weights)
    return found | {f"sync.lat.p{percent:g}": value for percent, value in _percentiles(flows, "lat").items()}


def _percentiles(flows: Sequence[Flow], kind: str) -> Mapping[float, float]:
    """Those of several jobs cannot be averaged, but their histograms can be added."""
    if len(flows) == 1:
        return {percent: value for percent, value in flows[0].percentiles.get(kind, {}).items() if value}
    if not all(flow.bins.get(kind) for flow in flows):
        return {}
    merged: Counter[float] = Counter()
    for flow in flows:
        merged.update(flow.bins[kind])
    percents = sorted({percent for flow in flows for percent in flow.percentiles.get(kind, {})})
    return {percent: percentile(merged, percent) for percent in percents}
