"""The order, names and colours of the subjects in the plots, for a bisection and for a comparison."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from bisectperf.journal import Trail
from bisectperf.model import Subject
from bisectperf.report import labels, subject_runs
from bisectperf.report.content.trail_table import TrailRow, trail_rows
from bisectperf.report.plots.axes_and_export import BLUE, GREEN, GREY, RED


class Marker(NamedTuple):
    legend: str
    colour: str
    shape: str  # a filled one, because the dots are drawn without an edge


def rows(trail: Trail) -> list[TrailRow]:
    """Everything that was tried, in the order in which the overview lists it."""
    tried = [row for row in trail_rows(trail) if row.values or row.slow_runs or row.failure]
    return tried if trail.start.is_comparison else _oldest_first(trail, tried)


def label(trail: Trail, subject: Subject) -> str:
    if trail.start.is_comparison:
        return labels.name(trail, subject)
    usual = replace(subject, reverts=(), layout=0)
    name = labels.name(trail, usual) if trail.start.commits else labels.short(trail, usual)
    return f"{name:12} {labels.title(trail, subject)}"


def marker(trail: Trail, row: TrailRow) -> Marker:
    if trail.start.is_comparison:
        return Marker("a run", BLUE, "o")
    if row.subject.reverts:
        return Marker("with reverts", GREEN, "s")
    if row.subject.layout:
        return Marker("other layouts", GREY, "X")
    if row.side == "old":
        return Marker(trail.terms.old, BLUE, "o")
    if row.side == "new":
        return Marker(trail.terms.new, RED, "^")
    return Marker("no verdict", GREY, "D")


def highlighted(trail: Trail) -> dict[Subject, str]:
    """Returns the subjects that stand out in a plot of many lines, with their names in its legend."""
    start, culprits, main = trail.start, trail.summary.culprits, subject_runs.main_subjects(trail)
    if start.is_comparison or not culprits:
        return {runs.subject: runs.label for runs in main}
    named = {
        runs.subject: f"{runs.label} {labels.short(trail, Subject(runs.subject.commit))}" for runs in main
    }
    for culprit in culprits[1:]:
        named.setdefault(culprit.subject, f"another step, {labels.short(trail, Subject(culprit.commit))}")
    for layout in (0, 1):
        reverted = Subject(start.new, (culprits[0].commit,), layout=layout, settings=culprits[0].settings)
        named[reverted] = "with the revert"
    for commit, name in ((start.old, start.old_name), (start.new, start.new_name)):
        named.setdefault(Subject(commit), name[:12] if name == commit else name)
    return named


def _oldest_first(trail: Trail, tried: list[TrailRow]) -> list[TrailRow]:
    """Sorts the rows in the order of the history, with the reverts at the end."""
    places: dict[str, float] = {commit: place for place, commit in enumerate(trail.commit_order.commits)}
    places = {trail.start.old: -1, **places, trail.start.new: math.inf}
    places |= {path: place for place, path in enumerate(trail.start.kernels)}

    def place(row: TrailRow) -> tuple[bool, float, int, bool, str]:
        # A commit that is not in the stored order yet is placed by its verdict and its date.
        commit = row.subject.commit
        date = trail.commits[commit].date if commit in trail.commits else ""
        switched = len(trail.start.differences.switched_in(row.subject.settings))
        last = bool(row.subject.reverts or row.subject.image)
        return last, places.get(commit or row.subject.image, len(places)), switched, row.side == "new", date

    return sorted(tried, key=place)
