"""Reads from the progress of the ends' whole runs what shorter runs would have measured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from bisectperf.journal import Trail
from bisectperf.model import Failure, Sample
from bisectperf.planning import BEGINNING, RUN_LENGTHS_S, Evidence
from bisectperf.testbed.testbed import Testbed

_SAME = 0.1  # a series stands for the metric if its mean is this near to the run's value

Series = Sequence[tuple[float, float]]


class RunBeginnings:
    def __init__(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self._derived: dict[int, list[Sample]] = {}  # by the number of the sample

    def add_to(self, evidence: Evidence, trail: Trail) -> Evidence:
        """Where runs cannot be shortened, the evidence has no short runs and no length."""
        settings, benchmark = self._testbed.settings, self._testbed.benchmark
        # A warm-up says that the result depends on what has run before, and a time on the run's length.
        is_unfit = settings.benchmark.warmup or trail.start.metric.startswith("time.")
        is_wanted = settings.search.short_runs and settings.search.threshold is None
        if is_unfit or not is_wanted or benchmark.shortened(1) is None:
            return evidence
        whole = [run for run in evidence.samples if run.purpose in ("ends", "base") and run.series]
        for run in whole:
            if run.order not in self._derived:
                self._derived[run.order] = list(beginnings(run, self._testbed.state.folder))
        skipped, failed = evidence.unusable, (one for one in trail.short_runs if isinstance(one, Failure))
        runs = [*(short for run in whole for short in self._derived[run.order]), *trail.short_samples]
        return replace(
            evidence,
            short_runs=[run for run in runs if run.subject not in skipped],
            short_failures=[one.subject for one in failed if one.subject not in skipped],
            costs=replace(evidence.costs, length_s=benchmark.expected_s or 0.0),
        )


def beginnings(run: Sample, folder: Path) -> Iterator[Sample]:
    for series in (_read(folder / name) for name in run.series.values()):
        if series and abs(_mean(series, series[-1][0]) - run.value) <= _SAME * run.value:
            # A fixed amount of work ends sooner on the faster end, so the lengths go beyond this run's.
            for length_s in (one for one in RUN_LENGTHS_S if one >= 2 * series[0][0] - 0.1):
                seconds = run.seconds * min(1.0, length_s / series[-1][0])
                value = _mean(series, length_s)
                yield replace(run, value=value, seconds=seconds, length_s=length_s, purpose=BEGINNING)
            return


def _read(path: Path) -> Series:
    rows = (line.split(",") for line in (path.read_text().splitlines()[1:] if path.is_file() else ()))
    return [(float(time_s), float(value)) for time_s, value in rows]


def _mean(series: Series, until_s: float) -> float:
    """A row holds for the time since the row before."""
    spans = (
        (min(end_s, until_s) - start_s, value)
        for (start_s, _), (end_s, value) in pairwise([(0.0, 0.0), *series])
    )
    return sum(span_s * value for span_s, value in spans if span_s > 0) / max(
        min(until_s, series[-1][0]), 1e-9
    )
