"""The section that sets a culprit against its parent, or the new end against the old end."""

from __future__ import annotations

from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.model import Culprit, Subject
from bisectperf.report import labels, number_format, subject_runs
from bisectperf.report.blocks import Block, FieldList, Paragraph
from bisectperf.report.content import environment, metric_table, system_differences
from bisectperf.report.redaction import Redactor
from bisectperf.report.subject_runs import SubjectRuns

_FILES_AT_MOST = 8


def of_culprit(trail: Trail, culprit: Culprit, redactor: Redactor, brief: bool) -> Iterator[Block]:
    before, after = subject_runs.parent_and_culprit(trail, culprit)
    fields = [(runs.label, labels.cite(trail, runs.subject.commit)) for runs in (before, after)]
    if not brief:
        fields += _commit_fields(trail, culprit.commit)
    yield FieldList(tuple(fields))
    yield from of_pair(trail, before, after, redactor, brief)
    yield from _revert(trail, culprit.commit)


def of_pair(
    trail: Trail, before: SubjectRuns, after: SubjectRuns, redactor: Redactor, brief: bool
) -> Iterator[Block]:
    if changes := metric_table.changes(trail, before, after):
        yield metric_table.table(trail, changes, brief)
        yield from metric_table.footnote(trail, [changes], brief)
    for runs in (before, after):
        others = {sample.subject for sample in runs.samples} - {runs.subject}
        if names := sorted({labels.name(trail, subject) for subject in others}):
            yield Paragraph(
                f"The runs of {runs.label} are those of {labels.listing(names)}, which is the same binary."
            )
    machines = {sample.machine for sample in (*before.samples, *after.samples)}
    if len(machines) == 1 and len(environment.machines(trail)) > 1:
        yield Paragraph(f"These runs are all from one machine, {machines.pop()}.")
    yield from system_differences.redacted_blocks(trail, [before, after], redactor, brief)


def _commit_fields(trail: Trail, commit_id: str) -> Iterator[tuple[str, str]]:
    commit, info = trail.commits[commit_id], trail.culprit_info.get(commit_id)
    if commit.author and not labels.patch_of(trail, commit_id):
        yield "author", commit.author
        yield "committed", commit.date[:10]
    if info and info.files:
        files = info.files[:_FILES_AT_MOST]
        more = info.file_count - len(files)
        yield "changes", ", ".join(files) + (f" and {more:,} more" if more else "")


def _revert(trail: Trail, commit: str) -> Iterator[Block]:
    def result(runs: SubjectRuns) -> str:
        return f"{number_format.quantity(runs.median, trail.start.unit)} (n={len(runs.samples)})"

    reverted = subject_runs.runs_of(trail, Subject(trail.start.new, reverts=(commit,)))
    ends = (subject_runs.runs_of(trail, Subject(end)) for end in (trail.start.old, trail.start.new))
    reverted, old, new = subject_runs.on_one_machine([reverted, *ends])
    if reverted.samples and new.samples and old.samples:
        yield Paragraph(
            f"With {labels.commit_name(trail, commit)} reverted, {new.label} gives {result(reverted)}. "
            f"Without the revert it gives {result(new)}, and {old.label} gives {result(old)}."
        )
