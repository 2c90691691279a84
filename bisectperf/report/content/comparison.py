"""What the report of `compare` says: each subject's median, its ratio to its baseline and a verdict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from bisectperf.journal import Trail
from bisectperf.model import Comparison, Failure, Subject, Verdict
from bisectperf.report import labels, number_format, subject_runs
from bisectperf.report.blocks import Block, Paragraph, ReportSection, Table, TableRow
from bisectperf.report.content import metric_table, system_differences
from bisectperf.report.content.trail_table import TrailRow, trail_rows
from bisectperf.report.redaction import Redactor


@dataclass(frozen=True)
class ComparedSubject:
    name: str
    row: TrailRow
    is_baseline: bool
    comparison: Comparison | None
    lost: list[Failure]  # its runs that hung or crashed, if they are more than an accident

    @property
    def verdict(self) -> Verdict | None:
        """The baseline has no verdict, and nor has a subject without a value."""
        if self.comparison:
            return self.comparison.verdict
        return "undecided" if self.row.values and not self.is_baseline else None


def compared_subjects(trail: Trail) -> list[ComparedSubject]:
    comparisons = {one.subject: one for one in trail.summary.comparisons}
    rows = [row for row in trail_rows(trail) if row.subject in trail.start.subjects]
    # If the first subject fails, the next one becomes the baseline.
    baselines = [one.baseline for one in comparisons.values()]
    baselines = baselines or [row.subject for row in rows if not row.skipped][:1]
    return [
        ComparedSubject(
            name=labels.name(trail, row.subject),
            row=row,
            is_baseline=row.subject in baselines,
            comparison=(found := comparisons.get(row.subject)),
            lost=lost_runs(trail.failures, row.subject, found.baseline) if found else [],
        )
        for row in rows
    ]


def lost_runs(failures: Sequence[Failure], subject: Subject, baseline: Subject) -> list[Failure]:
    """One that has worked on the next try is an accident, unless the user counts it as slow."""
    own, usual = (
        [one for one in failures if one.subject == side and one.stage != "build"]
        for side in (subject, baseline)
    )
    return own if len(own) > len(usual) + all(one.action == "retry" for one in own) else []


def table(trail: Trail, reasons: bool) -> Table:
    header = ("", "median", "n", "spread", "ratio", "95% interval", "real?")
    return Table(header, "lrrrrrl", tuple(_row(trail, entry, reasons) for entry in compared_subjects(trail)))


def _row(trail: Trail, entry: ComparedSubject, reasons: bool) -> TableRow:
    row, comparison = entry.row, entry.comparison
    if comparison:
        low, high = number_format.ratio(comparison.change.low), number_format.ratio(comparison.change.high)
        judged = (
            number_format.ratio(comparison.change.value),
            f"{low}..{high}",
            _verdict_cell(trail, comparison),
        )
    elif entry.is_baseline and row.values:
        judged = ("1", "", "baseline")
    else:
        judged = ("", "", entry.verdict or "")
    measured = (row.result(trail), str(len(row.values) or ""), number_format.percent(row.spread))
    return TableRow(
        (entry.name, *measured, *judged),
        notes=row.reasons() if reasons else (),
        bold=bool(comparison and comparison.real),
    )


def _verdict_cell(trail: Trail, comparison: Comparison) -> str:
    if comparison.same_binary:
        return "same binary"
    if comparison.real:
        return f"yes, {labels.way(trail.start, comparison.change.value > 0)}"
    if comparison.is_layout:
        return "no, layout"
    return f"no, under {_threshold(comparison.within)}" if comparison.within else "undecided"


def explanations(trail: Trail) -> Iterator[Block]:
    """Spells out the table's verdict on each subject that shows no difference."""
    if len({one.baseline for one in trail.summary.comparisons}) > 1:
        yield Paragraph(
            "Each kernel is judged against the first one under the same variant."
            if is_gate(trail)
            else "The variants run different commands, so each kernel is judged against the baseline that "
            "runs the same one."
        )
    groups: dict[str, list[str]] = {}
    for entry in compared_subjects(trail):
        if sentence := _explanation(entry):
            groups.setdefault(sentence, []).append(entry.name)
    yield from (Paragraph(f"{labels.listing(names)}: {sentence}.") for sentence, names in groups.items())


def _explanation(entry: ComparedSubject) -> str:
    comparison = entry.comparison
    if not comparison:
        return "undecided, since the runs give no interval for a ratio" if entry.verdict else ""
    if entry.lost:
        return f"the ratio leaves out {number_format.count(len(entry.lost), 'run')} that timed out or failed"
    if comparison.same_binary:
        return "the same binary as the baseline, under the same settings, so any difference is noise"
    if comparison.is_layout:
        return "the builds differ, but not once their code is placed otherwise in memory"
    if comparison.real and comparison.layouts:
        return labels.holds_in_layouts(comparison.layouts)
    if comparison.within:
        return f"no difference larger than {_threshold(comparison.within)}"
    least = f" of {_threshold(comparison.min_change)}" if comparison.min_change else ""
    return "" if comparison.real else f"undecided; the runs neither show a difference{least} nor rule it out"


def _threshold(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def until_decided(trail: Trail) -> bool:
    return bool(trail.invocations[-1].settings.get("compare", {}).get("until_decided"))


def is_gate(trail: Trail) -> bool:
    return trail.start.is_comparison and bool(
        trail.invocations[-1].settings.get("compare", {}).get("fail_if_worse")
    )


def advice(trail: Trail) -> Iterator[Block]:
    ended = trail.summary.outcome == "compared" and not (until_decided(trail) or is_gate(trail))
    if ended and any(entry.verdict == "undecided" for entry in compared_subjects(trail)):
        yield Paragraph("`bisectperf resume --until-decided` adds runs until every verdict is clear.")


def grid(trail: Trail) -> Iterator[Block]:
    """Gives a row for each variant and a column for each kernel, if there are several of both."""
    rows = {entry.row.subject: entry.row for entry in compared_subjects(trail)}
    kernels = list(dict.fromkeys(replace(subject, variant="") for subject in rows))
    variants = list(dict.fromkeys(subject.variant for subject in rows))
    if min(len(kernels), len(variants)) < 2:
        return
    yield Paragraph(f"The median {trail.start.metric} of each variant on each kernel:")
    yield Table(
        ("", *(labels.name(trail, kernel) for kernel in kernels)),
        "l" + "r" * len(kernels),
        tuple(
            TableRow((variant, *(rows[replace(kernel, variant=variant)].result(trail) for kernel in kernels)))
            for variant in variants
        ),
    )


def headline(trail: Trail) -> str:
    names = labels.short_listing([labels.name(trail, subject) for subject in trail.start.subjects])
    unfinished = " (unfinished)" if trail.summary.outcome == "unfinished" else ""
    return f"A comparison of {names} by {labels.metric(trail)}{unfinished}"


def outcome(trail: Trail) -> Iterator[Block]:
    yield Paragraph(f"Compared by {trail.start.metric} ({labels.direction(trail.start)}):")
    yield table(trail, reasons=True)
    yield from explanations(trail)


def evidence(trail: Trail, redactor: Redactor, brief: bool) -> Iterator[ReportSection]:
    yield side_by_side(trail, metric_tables(trail, brief), redactor, brief)


def side_by_side(trail: Trail, tables: Iterable[Block], redactor: Redactor, brief: bool) -> ReportSection:
    measured = [runs for runs in subject_runs.main_subjects(trail) if runs.samples]
    differences = system_differences.redacted_blocks(trail, measured, redactor, brief)
    return ReportSection("sides", "Side by side", (*tables, *differences))


def metric_tables(trail: Trail, brief: bool) -> Iterator[Block]:
    yield from grid(trail)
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


def status_table(trail: Trail) -> Table:
    return table(trail, reasons=False)
