"""The table of everything that was tried, with a row for each subject in the order of the journal."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from bisectperf.journal import Trail
from bisectperf.model import Failure, Mark, Sample, Side, Subject
from bisectperf.report import labels, number_format, subject_runs
from bisectperf.report.blocks import Table, TableRow


@dataclass
class TrailRow:
    subject: Subject
    values: list[float] = field(default_factory=list)
    slow_runs: int = 0  # these ended without a value, and count as slow
    failure: Failure | None = None  # the reason why it was skipped or stopped the run
    mark: Mark | None = None
    side: Side | None = None
    short_values: list[float] = field(default_factory=list)  # they are shown only if it has no others
    length_s: int = 0  # of those runs
    layouts: set[int] = field(default_factory=set)  # all other layouts of one subject share a row

    @property
    def median(self) -> float | None:
        return number_format.median(self.values) if self.values else None

    @property
    def runs(self) -> int:
        return len(self.values) + self.slow_runs or len(self.short_values)

    @property
    def spread(self) -> float | None:
        return number_format.spread(self.values)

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

    def title(self, trail: Trail) -> str:
        if not self.layouts:
            return labels.title(trail, self.subject)
        layouts = f"under {number_format.count(len(self.layouts), 'other layout')}"
        return f"{labels.title(trail, self.subject)}, {layouts}" if self.subject.reverts else layouts

    def verdict(self, trail: Trail) -> str:
        if self.skipped:
            return "skip"
        return trail.terms.of(self.side) if self.side else ""

    def result(self, trail: Trail) -> str:
        """Returns the median, or the reason why there is none."""
        if self.median is not None:
            return number_format.quantity(self.median, trail.start.unit)
        if self.slow_runs:
            return "too slow"
        if self.short_values:
            middle = number_format.quantity(number_format.median(self.short_values), trail.start.unit)
            return f"{middle} ({self.length_s} s)"
        if self.mark:
            return "marked" if self.mark.source == "user" else "imported"
        return f"{self.failure.stage} failed" if self.failure else ""


def trail_rows(trail: Trail) -> list[TrailRow]:
    start = trail.start
    rows = {subject: TrailRow(subject) for subject in (*start.given, *start.ready_built)}
    factors = subject_runs.machine_factors(trail)
    for run in trail.short_samples:
        if run.subject not in start.given:
            row = _row_for(run.subject, rows)
            row.short_values.append(run.value)
            row.length_s = run.length_s
    for record in trail.standing:
        if isinstance(record, Mark):
            for subject in _marked(trail, record):
                rows.setdefault(subject, TrailRow(subject)).mark = record
        elif isinstance(record, Sample):
            row = _row_for(record.subject, rows)
            row.values.append(record.value / factors.get(record.machine, 1.0))
            row.failure = None
        elif isinstance(record, Failure) and record.action != "retry":
            row = _row_for(record.subject, rows)
            row.slow_runs += record.action == "slow"
            row.failure = None if record.action == "slow" else record
    for subject, row in rows.items():
        has_verdict = start.kernels or (replace(subject, settings=()).plain and not start.is_comparison)
        row.side = _side(trail, row) if has_verdict else None
    return list(rows.values())


def _marked(trail: Trail, mark: Mark) -> list[Subject]:
    if mark.kind == "commit":
        return [Subject(commit) for commit in mark.commits]
    if mark.kind == "kernel":
        return [Subject("", image=path) for path in mark.commits]
    return [subject for id, subject in trail.mixtures.items() if id in mark.commits]


def _row_for(subject: Subject, rows: dict[Subject, TrailRow]) -> TrailRow:
    shared = replace(subject, layout=min(subject.layout, 1))
    row = rows.setdefault(shared, TrailRow(shared))
    row.layouts |= {subject.layout} - {0}
    return row


def trail_table(trail: Trail, reasons: bool, logs: bool = True) -> Table:
    culprits = {culprit.subject for culprit in trail.summary.culprits}
    culprits |= {one.after for one in trail.summary.options} | {
        one.subjects[1] for one in trail.summary.kernels
    }
    rows = (
        TableRow(
            (
                labels.short(trail, row.subject),
                row.verdict(trail),
                row.result(trail),
                str(len(row.values or row.short_values) or ""),
                number_format.percent(row.spread),
                row.title(trail),
            ),
            notes=row.reasons(logs) if reasons else (),
            bold=row.subject in culprits,
        )
        for row in trail_rows(trail)
        if row.subject.commit in trail.commits or row.subject.image
    )
    has_others = trail.start.differences.options or trail.start.packages or trail.start.kernels
    return Table(
        ("kernel" if has_others else "commit", "verdict", "median", "n", "spread", ""), "clrrrl", tuple(rows)
    )


def _side(trail: Trail, row: TrailRow) -> Side | None:
    commit, summary, ends = row.subject.id or row.subject.image, trail.summary, trail.start.given
    if row.subject in ends:
        if summary.improved is None:
            return None
        return "old" if row.subject == ends[0] else "new"
    if commit == trail.start.new and summary.commit_share:
        return "new" if summary.commit_share.value > 0.5 else "old"
    if commit in summary.verdicts:
        return summary.verdicts[commit]
    if row.mark and row.mark.word in ("old", "new") and (row.mark.source == "user" or not row.values):
        return "old" if row.mark.word == "old" else "new"
    return None
