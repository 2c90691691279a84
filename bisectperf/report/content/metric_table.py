"""The table of all metrics and counters that moved between two subjects."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bisectperf.journal import Trail
from bisectperf.report import number_format
from bisectperf.report.blocks import Block, Paragraph, Table, TableRow
from bisectperf.report.content import change_estimate
from bisectperf.report.subject_runs import SubjectRuns

PERCENTILE = re.compile(r"(.*(?:lat|latency))\.p(\d+(?:\.\d+)?)")

_USUAL_PERCENTILES = ("50", "99", "99.9")
_LEAST_CHANGE = 0.01
_LEAST_COUNTER_CHANGE = 0.1
_LEAST_COUNT = 100  # fewer events than this in a whole run cannot explain a change in speed
_RUNS_TO_TRUST_RANGES = 6
_ROUNDING = 1e-3  # how far a tool's rounding may move the ratio of two figures that it prints


@dataclass(frozen=True)
class MetricChange:
    """The values of one metric or counter in each run of two subjects."""

    name: str
    before: tuple[float, ...]
    after: tuple[float, ...]
    change: float | None = None  # a ratio minus 1, or None if there is no figure for it

    @property
    def medians(self) -> tuple[float, float]:
        return number_format.median(self.before), number_format.median(self.after)

    @property
    def size(self) -> float:
        """The difference relative to the larger median, so that a rise and a fall rank alike."""
        before, after = number_format.scaled_down(self.medians)
        return abs(after - before) / (max(abs(before), abs(after)) or 1)

    @property
    def is_beyond_noise(self) -> bool:
        """This only decides what is worth a row in the table. No verdict rests on it."""
        runs = min(len(self.before), len(self.after))
        if runs < 2 or not all(map(math.isfinite, self.before + self.after)):
            return False
        apart = max(self.before) < min(self.after) or max(self.after) < min(self.before)
        before = number_format.scaled_down(self.before, along_with=self.after)
        after = number_format.scaled_down(self.after, along_with=self.before)
        error = math.sqrt(sum(statistics.variance(values) / len(values) for values in (before, after)))
        distance = abs(statistics.fmean(after) - statistics.fmean(before))
        # The spread of a few runs is itself uncertain, so they need more standard errors.
        return distance > (3 + 6 / (runs - 1)) * error or (apart and runs >= _RUNS_TO_TRUST_RANGES)

    def is_multiple_of(self, other: MetricChange) -> bool:
        """Tells whether this is the other metric in another unit, as bandwidth is IOPS at one block size."""
        own, others = self.before + self.after, other.before + other.after
        if len(own) != len(others) or not all(others):
            return False
        factors = [value / other_value for value, other_value in zip(own, others, strict=True)]
        return all(math.isclose(factor, factors[0], rel_tol=_ROUNDING) for factor in factors)


@dataclass(frozen=True)
class MetricChanges:
    before: SubjectRuns
    after: SubjectRuns
    deciding: MetricChange  # this is listed whether it moved or not
    metrics: list[MetricChange]  # the other metrics that moved
    counters: list[MetricChange]  # the counters that moved, with the largest change first

    @property
    def every(self) -> list[MetricChange]:
        return [self.deciding, *self.metrics, *self.counters]

    def shown(self, brief: bool) -> list[MetricChange]:
        if not brief:
            return [self.deciding, *self.metrics, *self.counters[:15]]
        usual = [metric for metric in self.metrics if not _is_unusual_percentile(metric.name)]
        return [self.deciding, *usual, *self.counters[:5]]


def changes(trail: Trail, before: SubjectRuns, after: SubjectRuns) -> MetricChanges | None:
    """Returns None unless both subjects have runs."""
    if not (before.samples and after.samples):
        return None
    estimate = change_estimate.between(trail, before.subject, after.subject)
    deciding = MetricChange(
        trail.start.metric,
        before=tuple(before.values),
        after=tuple(after.values),
        change=estimate.value if estimate and before.median else None,
    )
    return MetricChanges(
        before,
        after,
        deciding=deciding,
        metrics=_moved_metrics(before, after, deciding),
        counters=_moved_counters(before, after),
    )


def _moved_metrics(before: SubjectRuns, after: SubjectRuns, deciding: MetricChange) -> list[MetricChange]:
    def key(metric: MetricChange) -> object:
        """If a job only reads, `iops` repeats `read.iops`, and the two get the same key."""
        return re.sub(r".*\.(?=iops$|bw$)", "", metric.name), metric.before, metric.after

    old, new = ([sample.metrics for sample in runs.samples] for runs in (before, after))
    distinct = {key(deciding): deciding}
    for metric in _beyond_noise(old, new):
        if metric.size >= _LEAST_CHANGE:
            change = deciding.change if metric.is_multiple_of(deciding) else metric.change
            distinct.setdefault(key(metric), replace(metric, change=change))
    return list(distinct.values())[1:]


def _moved_counters(before: SubjectRuns, after: SubjectRuns) -> list[MetricChange]:
    # A counter that did not grow during a run is not stored.
    zeros = {name: 0.0 for sample in (*before.samples, *after.samples) for name in sample.counters}
    old, new = ([zeros | one.counters for one in runs.samples if one.counters] for runs in (before, after))
    moved = [
        counter
        for counter in _beyond_noise(old, new)
        if counter.size >= _LEAST_COUNTER_CHANGE and max(map(abs, counter.medians)) >= _LEAST_COUNT
    ]
    return sorted(moved, key=lambda counter: (-round(counter.size, 2), -max(counter.medians)))


def _beyond_noise(
    old_runs: Sequence[Mapping[str, float]], new_runs: Sequence[Mapping[str, float]]
) -> Iterator[MetricChange]:
    for name in dict.fromkeys(name for run in (*old_runs, *new_runs) for name in run):
        old, new = (tuple(run[name] for run in runs if name in run) for runs in (old_runs, new_runs))
        if (metric := MetricChange(name, old, new)).is_beyond_noise:
            before, after = metric.medians
            yield replace(metric, change=(after - before) / abs(before) if before else None)


def _is_unusual_percentile(name: str) -> bool:
    return bool((match := PERCENTILE.fullmatch(name)) and match[2] not in _USUAL_PERCENTILES)


def table(trail: Trail, changes: MetricChanges, brief: bool) -> Table:
    old, new = (f"{runs.label} (n={len(runs.samples)})" for runs in (changes.before, changes.after))
    rows = (_row(trail, metric, bold=metric is changes.deciding) for metric in changes.shown(brief))
    return Table(("median of", old, "spread", new, "spread", "change"), "lrrrrr", tuple(rows))


def _row(trail: Trail, metric: MetricChange, bold: bool) -> TableRow:
    def cells(values: Sequence[float]) -> tuple[str, str]:
        median = number_format.quantity(number_format.median(values), trail.start.unit_of(metric.name))
        return median, number_format.percent(number_format.spread(values))

    if metric.change is None:
        change = "" if metric.medians[0] else "from 0"
    else:
        change = number_format.change(metric.change)
    minor = bool(PERCENTILE.fullmatch(metric.name)) and not bold
    return TableRow(
        (metric.name, *cells(metric.before), *cells(metric.after), change), bold=bold, minor=minor
    )


def footnote(
    trail: Trail, tables: Sequence[MetricChanges], brief: bool, in_json: bool = True
) -> Iterator[Block]:
    """`in_json` says whether the JSON report lists the rows that the tables leave out."""
    sentences = []
    if any(changes.deciding.change is not None for changes in tables):
        sentences.append(
            f"The change of {trail.start.metric} is the estimate that is given above. It allows for drift "
            "between the runs, so it need not equal the change of the medians."
        )
    if more := sum(len(changes.every) - len(changes.shown(brief)) for changes in tables):
        figures = number_format.count(more, "more figure")
        where = "The JSON report has" if in_json else "The samples in the JSON report have"
        sentences.append(f"{where} {figures} that moved.")
    if sentences:
        yield Paragraph(" ".join(sentences), is_footnote=True)
