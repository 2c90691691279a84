"""Writes the history of a watched branch as one page, with a chart for each benchmark."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bisectperf.errors import BisectperfError
from bisectperf.journal import Trail
from bisectperf.journal.history import Change
from bisectperf.report import labels, number_format
from bisectperf.report.blocks import AnswerLine, Block, Folded, Paragraph, Table, TableRow
from bisectperf.report.content import bisection, outline, profile, watched
from bisectperf.report.formats import html
from bisectperf.report.redaction import Redactor
from bisectperf.watch_records import Check, Metric

_HEIGHT = 100  # of a chart's drawing, whose width is one unit for each pass
_LEAST_SPAN = 0.1  # of the values, so that noise does not fill a chart
_FAILURES_AT_MOST = 30


@dataclass(frozen=True)
class _Entry:
    id: str
    change: Change
    blocks: tuple[Block, ...]


@dataclass(frozen=True)
class _Chart:
    """The three paths are data for SVG. matplotlib's would be many times as large, and not fit a phone."""

    name: str
    metric: Metric | None
    latest: str
    limits: tuple[str, str]  # the values at the top and at the bottom
    values: str
    breaks: str
    failures: str
    marks: list[tuple[_Entry, str]]  # each with its figure


def render(public: Trail, trail: Trail) -> str:
    """`public` is the redacted copy of `trail`."""
    pairs = zip(public.history.changes, _reports(trail), strict=True)
    entries = [
        _Entry(f"change-{number}", change, (*watched.about(public, change), report))
        for number, (change, report) in enumerate(pairs, 1)
    ][::-1]
    checks, charts = [*public.history.checks.values()], dict[str, list[_Chart]]()
    for name, metric, own in watched.series(public):
        charts.setdefault(name, []).insert(0, _chart(name, metric, own, entries))
    return html.fill(
        "history.html",
        headline=watched.headline(public),
        badge="regression" if watched.open_alerts(public) else "watched",
        top=[*watched.latest_pass(public)],
        entries=entries,
        charts=charts.values(),
        failures=[*_failures(checks)],
        days=[watched.day(check) for check in checks[:1] + checks[-1:]],
        passes=checks[-1].in_pass if checks else 1,
        height=_HEIGHT,
        title=watched.title,
    )


def _reports(trail: Trail) -> Iterator[Block]:
    """One for each change. Those that one check has found share its journal."""
    found = None
    for change in trail.history.changes:
        try:
            if not (found and found.folder and found.folder.match(change.check.folder)):
                found = watched.bisection_of(trail, change)
            redactor = Redactor(found)
            own = redactor.data(watched.part_about(found, change, trail.start.benchmark))
        except BisectperfError:
            yield Paragraph("Its report is no longer in the state folder.")
        else:
            yield Folded("The report", (*watched.context(change, own), *_report(own, redactor, change)))


def _report(own: Trail, redactor: Redactor, change: Change) -> Iterator[Block]:
    """Only an open alert has the set-up and the files to repeat it, which are slow to write."""
    details = (
        outline.sections_after_answer if change.number and change.state == "open" else bisection.evidence
    )
    yield from bisection.outcome(own) if own.summary.culprits else bisection.results_of_ends(own)
    yield from outline.remarks(own, advice=False)
    profiles = (
        profile.section(each, one)
        for each in own.benchmarks.values() or [own]
        for one in each.profiles.values()
        if any(one.new.commit == culprit.commit for culprit in each.summary.culprits)
    )
    for section in (*profiles, *details(own, redactor, brief=True)):
        yield from (AnswerLine(section.title), *section.blocks) if section.blocks else ()


def _chart(name: str, metric: Metric | None, checks: Sequence[Check], entries: Sequence[_Entry]) -> _Chart:
    tips = [(check, check.results[name]) for check in checks if check.kind != "reference"]
    points = [(check, one.value) for check, one in tips if one.value is not None and math.isfinite(one.value)]
    values = [value for _, value in points] or [0.0]
    middle = max(values) / 2 + min(values) / 2
    half = max(max(values) - middle, abs(middle) * _LEAST_SPAN / 2) or 1.0
    runs = [[*run] for _, run in itertools.groupby(points, lambda point: point[0].conditions)]
    lines = (
        " ".join(f"{check.in_pass} {(1 - (value - middle) / half) * _HEIGHT / 2:.0f}" for check, value in run)
        for run in runs
    )
    sizes = ((one, (one.change.better | one.change.worse).get(name)) for one in entries)
    latest, top, bottom = (
        number_format.quantity(value, metric.unit if metric else "") if points else ""
        for value in (values[-1], middle + half, middle - half)
    )
    return _Chart(
        name,
        metric,
        latest,
        (top, bottom),
        values="".join(f"M{line}h0" for line in lines),  # `h0` makes a dot of a single value
        breaks="".join(f"M{run[0][0].in_pass - 0.5} 0v{_HEIGHT}" for run in runs[1:]),
        failures="".join(f"M{check.in_pass} {_HEIGHT}v-12" for check, one in tips if watched.cause_of(one)),
        marks=[
            (one, number_format.change(size))
            for one, size in sizes
            if size is not None and checks[0].number <= one.change.check.number <= checks[-1].number
        ],
    )


def _failures(checks: Sequence[Check]) -> Iterator[Block]:
    rows = [
        TableRow((watched.day(check), check.new[:12], labels.short_listing(names)), (cause,))
        for check in reversed(checks)
        if check.kind != "reference"
        for causes in [{name: watched.cause_of(one) for name, one in check.results.items()}]
        for cause, names in watched.by_cause(causes).items()
        if cause
    ]
    if rows:
        table = Table(("date", "tip", "benchmarks"), "rcl", tuple(rows[:_FAILURES_AT_MOST]))
        yield Folded(f"Why passes could not finish (the latest {len(table.rows)} of {len(rows):,})", (table,))
