"""One side against another, for every metric and counter that moved."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bisectperf.journal import Trail
from bisectperf.report import averages, formatting
from bisectperf.report.blocks import Block, Line, Paragraph, Table
from bisectperf.report.run_groups import Side

PERCENTILE = re.compile(r"(.*(?:lat|latency))\.p(\d+(?:\.\d+)?)")

_USUAL_PERCENTILES = ("50", "99", "99.9")
_LEAST_CHANGE = 0.01
_LEAST_COUNTER_CHANGE = 0.1
_LEAST_COUNT = 100  # fewer events in a whole run explain no change in speed
_RUNS_TO_TRUST_RANGES = 6


@dataclass(frozen=True)
class Pair:
    name: str
    before: tuple[float, ...]
    after: tuple[float, ...]

    @property
    def medians(self) -> tuple[float, float]:
        return averages.median(self.before), averages.median(self.after)

    @property
    def change(self) -> float | None:
        before, after = self.medians
        return (after - before) / abs(before) if before else None

    @property
    def size(self) -> float:
        """The change against the larger side, so that a rise and a fall rank alike."""
        before, after = averages.shrunk(self.medians)
        return abs(after - before) / (max(abs(before), abs(after)) or 1)

    @property
    def beyond_noise(self) -> bool:
        """A filter for what is worth a line. The verdict never rests on it."""
        runs = min(len(self.before), len(self.after))
        if runs < 2 or not all(map(math.isfinite, self.before + self.after)):
            return False
        apart = max(self.before) < min(self.after) or max(self.after) < min(self.before)
        before, after = averages.shrunk(self.before, self.after), averages.shrunk(self.after, self.before)
        error = math.sqrt(sum(statistics.variance(own) / len(own) for own in (before, after)))
        distance = abs(statistics.fmean(after) - statistics.fmean(before))
        # A spread from few runs is itself unsure, so they need more standard errors.
        return distance > (3 + 6 / (runs - 1)) * error or (apart and runs >= _RUNS_TO_TRUST_RANGES)


def unit(trail: Trail, name: str) -> str:
    if name == trail.start.metric:
        return trail.start.unit
    if re.search(r"(^|\.)([sc]?lat|latency)(\.|$)", name):
        return "ns"
    return {"bw": "B/s", "iops": "IOPS"}.get(name.rpartition(".")[2], "")


def moved(trail: Trail, before: Side, after: Side) -> tuple[list[Pair], list[Pair]]:
    """The metrics, with the deciding one first whether it moved or not, and the counters, largest first."""
    if not (before.samples and after.samples):
        return [], []
    deciding = Pair(trail.start.metric, tuple(before.values), tuple(after.values))
    others = [pair for pair in _pairs(before, after, "metrics") if pair.size >= _LEAST_CHANGE]
    counters = [
        pair
        for pair in _pairs(before, after, "counters")
        if pair.size >= _LEAST_COUNTER_CHANGE and max(map(abs, pair.medians)) >= _LEAST_COUNT
    ]
    # Where a job only reads, `iops` repeats `read.iops`.
    metrics = {_essence(deciding): deciding}
    for pair in others:
        metrics.setdefault(_essence(pair), pair)
    return list(metrics.values()), sorted(
        counters, key=lambda pair: (-round(pair.size, 2), -max(pair.medians))
    )


def _essence(pair: Pair) -> object:
    return re.sub(r".*\.(?=iops$|bw$)", "", pair.name), pair.before, pair.after


def _pairs(before: Side, after: Side, field: str) -> Iterator[Pair]:
    tables = [[getattr(sample, field) for sample in side.samples] for side in (before, after)]
    names = dict.fromkeys((name for table in tables for run in table for name in run), 0.0)
    if field == "counters":  # one that stood still is not stored
        tables = [[names | run for run in table if run] for table in tables]
    for name in names:
        old, new = (tuple(run[name] for run in table if name in run) for table in tables)
        if (pair := Pair(name, old, new)).beyond_noise:
            yield pair


def blocks(trail: Trail, before: Side, after: Side, brief: bool) -> Iterator[Block]:
    metrics, counters = moved(trail, before, after)
    if not metrics:
        return
    shown = [pair for pair in metrics if pair is metrics[0] or not (brief and _is_unusual(pair.name))]
    shown += counters[: 5 if brief else 15]
    heads = (f"{side.label} (n={len(side.samples)})" for side in (before, after))
    header = ("median of", next(heads), "spread", next(heads), "spread", "change")
    yield Table(header, "lrrrrr", tuple(_line(trail, pair, pair is metrics[0]) for pair in shown))
    if more := len(metrics) + len(counters) - len(shown):
        yield Paragraph(f"The JSON report has {formatting.count(more, 'more figure')} that moved.")


def _is_unusual(name: str) -> bool:
    return bool((match := PERCENTILE.fullmatch(name)) and match[2] not in _USUAL_PERCENTILES)


def _line(trail: Trail, pair: Pair, strong: bool) -> Line:
    def cells(values: Sequence[float]) -> tuple[str, str]:
        median = formatting.quantity(averages.median(values), unit(trail, pair.name))
        return median, formatting.percent(averages.spread(values))

    change = "from 0" if pair.change is None else formatting.change(pair.change, factor_from=10)
    return Line((pair.name, *cells(pair.before), *cells(pair.after), change), strong=strong)
