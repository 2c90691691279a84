"""What the report of `compare` says: each subject against the baseline."""

from __future__ import annotations

from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.report import labels, subject_runs
from bisectperf.report.blocks import Block, Paragraph, ReportSection, Table
from bisectperf.report.content import compare_table, metric_table, system_differences
from bisectperf.report.redaction import Redactor


def headline(trail: Trail) -> str:
    names = labels.short_listing([labels.name(trail, subject) for subject in trail.start.subjects])
    unfinished = " (unfinished)" if trail.summary.outcome == "unfinished" else ""
    return f"A comparison of {names} by {labels.metric(trail)}{unfinished}"


def outcome(trail: Trail) -> Iterator[Block]:
    yield Paragraph(f"Compared by {trail.start.metric} ({labels.direction(trail.start)}):")
    yield compare_table.table(trail, reasons=True)
    yield from compare_table.explanations(trail)


def evidence(trail: Trail, redactor: Redactor, brief: bool) -> Iterator[ReportSection]:
    yield ReportSection("sides", "Side by side", tuple(_side_by_side(trail, redactor, brief)))


def _side_by_side(trail: Trail, redactor: Redactor, brief: bool) -> Iterator[Block]:
    yield from compare_table.grid(trail)
    measured = [runs for runs in subject_runs.main_subjects(trail) if runs.samples]
    short_tables = brief or len(measured) > 2
    by_subject = {runs.subject: runs for runs in measured}
    pairs = [(one.baseline, one.subject) for one in trail.summary.comparisons]
    if len({baseline for baseline, _ in pairs}) < 2:  # then also those that have too few runs for a verdict
        pairs = [(measured[0].subject, runs.subject) for runs in measured[1:]]
    against_baseline = [metric_table.changes(trail, by_subject[old], by_subject[new]) for old, new in pairs]
    # The table at the top of the report already shows the deciding metric.
    shown = [changes for changes in against_baseline if changes and (changes.metrics or changes.counters)]
    yield from (metric_table.table(trail, changes, short_tables) for changes in shown)
    yield from metric_table.footnote(trail, shown, short_tables, in_json=False)
    yield from system_differences.redacted_blocks(trail, measured, redactor, brief)


def status_table(trail: Trail) -> Table:
    return compare_table.table(trail, reasons=False)
