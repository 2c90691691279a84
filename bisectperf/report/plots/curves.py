"""Reads the points of the plots' lines from the journal and the files beside it."""

from __future__ import annotations

import math
import statistics

from bisectperf.journal import Trail
from bisectperf.report import median_and_spread, stored_files
from bisectperf.report.content.metric_table import PERCENTILE
from bisectperf.report.subject_runs import SubjectRuns

Curve = list[tuple[float, float]]

_POINTS_AT_MOST = 240


def over_time(trail: Trail, runs: SubjectRuns, series: str) -> Curve:
    """Takes the run with the middle result, since an average of runs would hide what the plot is for."""
    samples = sorted((one for one in runs.samples if series in one.series), key=lambda one: one.value)
    text = stored_files.text(trail, samples[len(samples) // 2].series[series]) if samples else None
    points = [point for line in (text or "").split("\n") if (point := _point(line))]
    size = math.ceil(len(points) / _POINTS_AT_MOST) or 1
    groups = (points[at : at + size] for at in range(0, len(points), size))
    return [(group[-1][0], statistics.mean(value for _, value in group)) for group in groups]


def _point(line: str) -> tuple[float, float] | None:
    try:
        time_s, value = map(float, line.split(","))
    except ValueError:  # the header
        return None
    return (time_s, value) if math.isfinite(time_s + value) else None


def percentiles(trail: Trail, runs: SubjectRuns) -> dict[tuple[str, str], Curve]:
    """Returns the median of each percentile, by the latency's name and unit, such as read.clat and ns."""
    values: dict[tuple[str, str], dict[float, list[float]]] = {}
    for sample in runs.samples:
        for name, value in sample.metrics.items():
            if (match := PERCENTILE.fullmatch(name)) and 0 < float(match[2]) < 100 and value > 0:
                latency = match[1], trail.start.unit_of(name)
                values.setdefault(latency, {}).setdefault(float(match[2]), []).append(value)
    return {
        latency: [(percent, median_and_spread.median(own)) for percent, own in sorted(by_percent.items())]
        for latency, by_percent in values.items()
        if len(by_percent) >= 3
    }


def commits_left(trail: Trail) -> Curve:
    """Returns how many commits were still in question after each number of runs."""
    left = {0: trail.start.commits}
    for runs, summary in zip(trail.runs_at_summary, trail.summaries, strict=True):
        if summary.commits_left or summary.culprits:
            left[runs] = summary.commits_left or 1
    return list(left.items())
