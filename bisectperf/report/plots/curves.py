"""The data behind the plots: the kernels in the order of the history, and a curve for each."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from bisectperf.journal import Trail
from bisectperf.model import Subject
from bisectperf.report import averages, stored_files
from bisectperf.report.content import metric_table
from bisectperf.report.content.trail_table import Row, trail_rows
from bisectperf.report.run_groups import Side

Curve = list[tuple[float, float]]

_POINTS_AT_MOST = 240


def along_history(trail: Trail) -> list[Row]:
    """What was tried, oldest first, and then the reverts."""
    rows = [row for row in trail_rows(trail) if row.values or row.slow_runs or row.failure]
    if trail.start.subjects:
        return rows
    places: dict[str, float] = {commit: place for place, commit in enumerate(trail.commit_order.commits)}
    places = {trail.start.old: -1, **places, trail.start.new: math.inf}

    def place(row: Row) -> tuple[bool, float, bool, str]:
        # A commit that the lineup does not have yet goes by its verdict and its date.
        commit = row.subject.commit
        date = trail.commits[commit].date if commit in trail.commits else ""
        return bool(row.subject.reverts), places.get(commit, len(places)), row.side == "new", date

    return sorted(rows, key=place)


def landmarks(trail: Trail, principal: Sequence[Side]) -> dict[Subject, str]:
    """The kernels that a plot of many must set off from the rest, with their names in its legend."""
    if trail.start.subjects or not trail.summary.culprits:
        return {side.subject: side.label for side in principal}
    start = trail.start
    named = {side.subject: f"{side.label} {side.subject.commit[:12]}" for side in principal}
    for culprit in trail.summary.culprits[1:]:
        named.setdefault(Subject(culprit.commit), f"another step, {culprit.commit[:12]}")
    named[Subject(start.new, reverts=(trail.summary.culprits[0].commit,))] = "with the revert"
    for commit, name in ((start.old, start.old_name), (start.new, start.new_name)):
        named.setdefault(Subject(commit), name[:12] if name == commit else name)
    return named


def over_time(trail: Trail, side: Side, name: str) -> Curve:
    """Of the kernel's middle run. An average of runs would smooth away what the plot is for."""
    runs = sorted((sample for sample in side.samples if name in sample.series), key=lambda run: run.value)
    text = stored_files.text(trail, runs[len(runs) // 2].series[name]) if runs else None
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


def percentiles(side: Side) -> dict[str, Curve]:
    """By the kind of latency, such as read.clat: each percentile with its median over the runs."""
    found: dict[str, dict[float, list[float]]] = {}
    for sample in side.samples:
        for name, value in sample.metrics.items():
            if (match := metric_table.PERCENTILE.fullmatch(name)) and 0 < float(match[2]) < 100 and value > 0:
                found.setdefault(match[1], {}).setdefault(float(match[2]), []).append(value)
    return {
        kind: [(percent, averages.median(values)) for percent, values in sorted(own.items())]
        for kind, own in found.items()
        if len(own) >= 3
    }


def narrowing(trail: Trail) -> Curve:
    """The commits in question after each number of runs."""
    left = {0: trail.start.commits}
    for runs, summary in zip(trail.runs_at_summary, trail.summaries, strict=True):
        if count := summary.commits_left or bool(summary.culprits):
            left[runs] = int(count)
    return list(left.items())
