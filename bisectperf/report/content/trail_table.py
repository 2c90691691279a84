"""The trail: one row for each subject, in the order in which they came up."""

from __future__ import annotations

from dataclasses import dataclass, field

from bisectperf.journal import Trail
from bisectperf.model import Failure, Mark, Sample, Side, Subject
from bisectperf.report import averages, formatting, run_groups
from bisectperf.report.blocks import Line, Table


@dataclass
class Row:
    subject: Subject
    values: list[float] = field(default_factory=list)
    slow_runs: int = 0  # that ended without a value, and count as slow
    failure: Failure | None = None  # why it is skipped, or stopped the run
    mark: Mark | None = None
    side: Side | None = None

    @property
    def median(self) -> float | None:
        return averages.median(self.values) if self.values else None

    @property
    def spread(self) -> float | None:
        return averages.spread(self.values)

    def reasons(self, logs: bool = True) -> tuple[str, ...]:
        if not self.failure:
            return ()
        log = [f"log: {self.failure.log}"] if self.failure.log and logs else []
        return (*self.failure.cause.splitlines()[:2], *log)

    @property
    def skipped(self) -> bool:
        if self.mark and (self.mark.word == "skip" or self.mark.source == "user"):
            return self.mark.word == "skip"
        return self.failure is not None and self.failure.action == "skip" and not self.values

    def verdict(self, trail: Trail) -> str:
        if self.skipped:
            return "skip"
        return trail.terms.of(self.side) if self.side else ""

    def result(self, trail: Trail) -> str:
        """The value, or what stands in its place."""
        if self.median is not None:
            return formatting.quantity(self.median, trail.start.unit)
        if self.slow_runs:
            return "too slow"
        if self.mark:
            return "marked" if self.mark.source == "user" else "imported"
        return f"{self.failure.stage} failed" if self.failure else ""


def trail_rows(trail: Trail) -> list[Row]:
    start = trail.start
    rows = {subject: Row(subject) for subject in start.given}
    levels = run_groups.levels(trail)
    for record in trail.standing:
        if isinstance(record, Mark):
            for subject in map(Subject, record.commits):
                rows.setdefault(subject, Row(subject)).mark = record
        elif isinstance(record, Sample):
            row = rows.setdefault(record.subject, Row(record.subject))
            row.values.append(record.value / levels.get(record.machine, 1.0))
            row.failure = None
        elif isinstance(record, Failure) and record.action != "retry":
            row = rows.setdefault(record.subject, Row(record.subject))
            row.slow_runs += record.action == "slow"
            row.failure = None if record.action == "slow" else record
    for subject, row in rows.items():
        row.side = _side(trail, row) if subject.plain and not start.subjects else None
    return list(rows.values())


def trail_table(trail: Trail, reasons: bool, logs: bool = True) -> Table:
    blamed = {Subject(culprit.commit) for culprit in trail.summary.culprits}
    lines = (
        Line(
            (
                row.subject.commit[:12],
                row.verdict(trail),
                row.result(trail),
                str(len(row.values) or ""),
                formatting.percent(row.spread),
                formatting.title(trail, row.subject),
            ),
            row.reasons(logs) if reasons else (),
            row.subject in blamed,
        )
        for row in trail_rows(trail)
        if row.subject.commit in trail.commits
    )
    return Table(("commit", "verdict", "median", "n", "spread", ""), "clrrrl", tuple(lines))


def _side(trail: Trail, row: Row) -> Side | None:
    commit, summary = row.subject.commit, trail.summary
    if commit in (trail.start.old, trail.start.new):
        return None if summary.improved is None else "old" if commit == trail.start.old else "new"
    if commit in summary.verdicts:
        return summary.verdicts[commit]
    if row.mark and row.mark.word in ("old", "new") and (row.mark.source == "user" or not row.values):
        return "old" if row.mark.word == "old" else "new"
    return None
