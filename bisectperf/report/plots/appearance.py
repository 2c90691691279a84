"""The order, names and colours of the subjects in the plots, for a bisection and for a comparison."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple, Protocol

from bisectperf.journal import Trail
from bisectperf.model import Subject
from bisectperf.report import labels, subject_runs
from bisectperf.report.content.trail_table import TrailRow, trail_rows
from bisectperf.report.plots.axes_and_export import BLUE, GREEN, GREY, RED, Plot


class Marker(NamedTuple):
    legend: str
    colour: str
    shape: str


class Appearance(Protocol):
    rows: list[TrailRow]  # everything that was tried, in the order in which the overview lists it
    colours_show_verdicts: bool

    def overview(self, height_inches: float) -> Plot:
        """Makes the empty plot that gets a row for each subject."""

    def name(self, subject: Subject) -> str: ...

    def marker(self, row: TrailRow) -> Marker: ...

    def highlighted(self) -> dict[Subject, str]:
        """Returns the subjects that stand out in a plot of many lines, with their names in its legend."""


def appearance_of(trail: Trail) -> Appearance:
    return _Comparison(trail) if trail.start.is_comparison else _Bisection(trail)


def _tried(trail: Trail) -> list[TrailRow]:
    return [row for row in trail_rows(trail) if row.values or row.slow_runs or row.failure]


class _Comparison:
    colours_show_verdicts = False

    def __init__(self, trail: Trail) -> None:
        self._trail = trail
        self.rows = _tried(trail)

    def overview(self, height_inches: float) -> Plot:
        return Plot(
            name="subjects",
            section="answer",
            title="Every run",
            caption="Each dot is a run, and each bar is a median.",
            height_inches=height_inches,
        )

    def name(self, subject: Subject) -> str:
        return labels.name(self._trail, subject)

    def marker(self, row: TrailRow) -> Marker:
        return Marker("a run", BLUE, "o")

    def highlighted(self) -> dict[Subject, str]:
        return {subject: self.name(subject) for subject in self._trail.start.subjects}


class _Bisection:
    colours_show_verdicts = True

    def __init__(self, trail: Trail) -> None:
        self._trail = trail
        self.rows = _oldest_first(trail, _tried(trail))

    def overview(self, height_inches: float) -> Plot:
        start = self._trail.start
        return Plot(
            name="history",
            section="answer",
            title="Along the history"
            if start.commits or start.kernels
            else "From the old options to the new",
            caption="Each row is a kernel, the oldest first. A dot is a run, and a bar is a median.",
            height_inches=height_inches,
        )

    def name(self, subject: Subject) -> str:
        trail, usual = self._trail, replace(subject, reverts=(), layout=0)
        name = labels.name(trail, usual) if trail.start.commits else labels.short(trail, usual)
        return f"{name:12} {labels.title(trail, subject)}"

    def marker(self, row: TrailRow) -> Marker:
        if row.subject.reverts:
            return Marker("with reverts", GREEN, "s")
        if row.subject.layout:
            return Marker("other layouts", GREY, "x")
        if row.side == "old":
            return Marker(self._trail.terms.old, BLUE, "o")
        if row.side == "new":
            return Marker(self._trail.terms.new, RED, "^")
        return Marker("no verdict", GREY, "D")

    def highlighted(self) -> dict[Subject, str]:
        trail, start, culprits = self._trail, self._trail.start, self._trail.summary.culprits
        pair = subject_runs.main_subjects(trail)
        if not culprits:
            return {runs.subject: runs.label for runs in pair}
        named = {
            runs.subject: f"{runs.label} {labels.short(trail, Subject(runs.subject.commit))}" for runs in pair
        }
        for culprit in culprits[1:]:
            named.setdefault(culprit.subject, f"another step, {labels.short(trail, Subject(culprit.commit))}")
        for layout in (0, 1):
            reverted = Subject(start.new, (culprits[0].commit,), layout=layout, settings=culprits[0].settings)
            named[reverted] = "with the revert"
        for commit, name in ((start.old, start.old_name), (start.new, start.new_name)):
            named.setdefault(Subject(commit), name[:12] if name == commit else name)
        return named


def _oldest_first(trail: Trail, rows: list[TrailRow]) -> list[TrailRow]:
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

    return sorted(rows, key=place)
