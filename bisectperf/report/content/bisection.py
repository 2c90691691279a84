"""What the report of a bisection says: the culprits, the two ends, and the evidence for them."""

from __future__ import annotations

from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.model import Culprit, SlowBoots, Subject
from bisectperf.report import labels, number_format, subject_runs
from bisectperf.report.blocks import (
    AnswerLine,
    Block,
    FieldList,
    Paragraph,
    ReportSection,
    Table,
    TableRow,
    Verbatim,
    one_line,
)
from bisectperf.report.content import (
    before_and_after,
    change_estimate,
    hunks,
    kernel_answer,
    option_answer,
    rebased,
    tried_guests,
)
from bisectperf.report.content.trail_table import TrailRow, trail_rows, trail_table
from bisectperf.report.number_format import change_with_interval, count, percent
from bisectperf.report.redaction import Redactor

_CANDIDATES_AT_MOST = 25


def headline(trail: Trail) -> str:
    summary, metric = trail.summary, labels.metric(trail)
    if summary.culprits:
        main, *others = summary.culprits
        moves = change_estimate.in_words(trail, subject_runs.parent_and_culprit(trail, main), main.change)
        more = f", and moves with {count(len(others), 'other commit')}" if others else ""
        if boots := main.slow_boots:
            moves = f"is {_slow_boots(boots)},"
        needs = "".join(f" and {labels.at_new_end(option)}" for option in main.needs)
        return f"{metric} {moves} {rebased.cause(trail, main.commit)}{needs}{more}"
    if summary.options:
        return option_answer.headline(trail)
    if summary.kernels:
        return kernel_answer.headline(trail)
    old, new = subject_runs.ends(trail)
    between = f"between {labels.listing([old.label, new.label])}"
    unfinished = " (unfinished)" if summary.outcome == "unfinished" else ""
    if summary.outcome == "no-difference":
        return f"No change in {metric} {between}"
    if summary.improved is None and summary.package_change and summary.outcome == "inconclusive":
        return f"{metric} {change_estimate.in_words(trail, [old, new], summary.package_change)} {between}"
    if summary.improved is None or not summary.change:
        return f"A bisection of {metric} {between}{unfinished or ' (inconclusive)'}"
    return f"{metric} {change_estimate.in_words(trail, [old, new], summary.change)} {between}{unfinished}"


def outcome(trail: Trail) -> Iterator[Block]:
    summary = trail.summary
    for culprit in summary.culprits:
        yield answer_line(trail, culprit)
        yield from culprit_figures(trail, culprit)
        yield from hunks.blocks(trail, culprit.commit)
    yield from option_answer.found(trail)
    yield from kernel_answer.found(trail)
    if summary.outcome == "no-difference":
        limit = f" A change of {percent(summary.detectable)} would have shown." if summary.detectable else ""
        yield AnswerLine(f"The ends do not differ.{limit}")
    elif summary.outcome == "inconclusive" and not summary.kernels:
        yield AnswerLine("Inconclusive. These commits remain:" if summary.candidates else "Inconclusive.")
        yield from _candidates(trail)
        yield from option_answer.remaining(trail)
        yield from kernel_answer.remaining(trail)
    yield from kernel_answer.first_stage(trail)
    yield from tried_guests.blocks(trail)
    yield from transient(trail)
    yield from results_of_ends(trail)


def answer_line(trail: Trail, culprit: Culprit) -> AnswerLine:
    index = trail.summary.culprits.index(culprit)
    kind = "patch" if labels.patch_of(trail, culprit.commit) else "commit"
    heading = "Part of the change comes from" if index else f"The first {trail.terms.new} {kind} is"
    if (change := rebased.change_of(trail, culprit.commit)) != "added":
        heading = f"{'Part of the' if index else 'The'} change comes from the {change} {kind}"
    name = one_line(labels.users_commit(trail, culprit.commit))
    return AnswerLine(f"{heading} {name}", labels.title(trail, Subject(culprit.commit)))


def _slow_boots(boots: SlowBoots) -> str:
    before = f"{boots.slow_before} of {boots.boots_before}"
    return f"slow in {count(boots.slow, 'boot')} of {boots.boots}, against {before}"


def transient(trail: Trail) -> Iterator[Block]:
    for one in trail.summary.transient:
        yield Paragraph(
            f"For a part of the range, {labels.cite(trail, one.commit)} changed {trail.start.metric} by "
            f"{change_with_interval(one.change)}. That ended with {labels.cite(trail, one.undone_by)}, "
            f"so it is no part of the difference between {trail.terms.old} and {trail.terms.new}."
        )


def culprit_figures(trail: Trail, culprit: Culprit) -> Iterator[Block]:
    yield FieldList(tuple(culprit_fields(trail, culprit)))
    yield from about_commit(trail, culprit)


def about_commit(trail: Trail, culprit: Culprit) -> Iterator[Block]:
    yield from rebased.blocks(trail, culprit.commit)
    if culprit.interaction:
        yield Paragraph("This is an interaction: the merge's parents are each fine on their own.")
    if (info := trail.culprit_info.get(culprit.commit)) and info.follow_ups:
        later = tuple(f'{commit[:12]} ("{subject}")' for commit, subject in info.follow_ups.items())
        yield Verbatim(later, "Later commits say that they fix or revert it:")


def culprit_fields(trail: Trail, culprit: Culprit) -> Iterator[tuple[str, str]]:
    metric, change = trail.start.metric, change_with_interval(culprit.change)
    explains_all = change_estimate.one_culprit_explains_all(trail)
    if labels.patch_of(trail, culprit.commit) and (author := trail.commits[culprit.commit].author) != " <>":
        yield "author", author
    if culprit.parents:
        yield metric, change if explains_all else f"{change}, from this commit alone"
        yield "probability", number_format.probability(culprit.probability)
    else:
        yield metric, f"{change}, between {trail.terms.old} and {trail.terms.new}"
        yield "evidence", "marks alone; it was not measured against its parent"
    if culprit.needs:
        yield "needs", labels.listing([labels.at_new_end(option) for option in culprit.needs])
    if boots := culprit.slow_boots:
        yield (
            "boots",
            f"{_slow_boots(boots)} without it; a slow boot measures {number_format.change(boots.change)}",
        )
    if culprit.layouts:
        yield "layout", labels.holds_in_layouts(culprit.layouts)
    if not change_estimate.has_whole_share(trail, culprit):
        yield "share", f"{percent(culprit.share, 0)} of the whole change"
    if len(culprit.parents) > 1:
        for parent, estimate in culprit.parents.items():
            yield "against", f"{parent[:12]}: {change_with_interval(estimate)}"
    if revert := culprit.revert:
        part = f"{percent(revert.value, 0)} of the {'change' if explains_all else 'whole change'}"
        where = ", under the old options" if trail.start.differences.options and not culprit.needs else ""
        yield "revert", f"takes back {part} ({percent(revert.low)} to {percent(revert.high)}){where}"
    if (info := trail.culprit_info.get(culprit.commit)) and info.release:
        yield "first release" if labels.is_release(info.release) else "first tag", info.release


def results_of_ends(trail: Trail) -> Iterator[Block]:
    start, summary = trail.start, trail.summary
    yield from option_answer.where_it_lies(trail)
    rows = trail_rows(trail)[:2]
    if not all(row.values or row.slow_runs for row in rows):
        return
    old, new = (_result_of_end(trail, row) for row in rows)
    sentences = [f"The metric {start.metric} ({labels.direction(start)}) is {old} and {new}."]
    if summary.change and not change_estimate.one_culprit_explains_all(trail):
        which = "whole change" if summary.culprits or summary.options or summary.kernels else "change"
        sentences.append(f"The {which} between them is {change_with_interval(summary.change)}.")
    if summary.noise is not None:
        sentences.append(f"Runs vary by {percent(summary.noise)}.")
    yield Paragraph(" ".join(sentences))


def _result_of_end(trail: Trail, row: TrailRow) -> str:
    runs = count(len(row.values) + row.slow_runs, "run")
    details = f"{trail.terms.of(row.side)}, {runs}" if row.side else runs
    word = "with" if trail.start.old == trail.start.new or trail.start.packages else "at"
    return f"{row.result(trail)} {word} {labels.name(trail, row.subject)} ({details})"


def _candidates(trail: Trail) -> Iterator[Block]:
    summary = trail.summary
    listed = summary.candidates[:_CANDIDATES_AT_MOST]
    if not listed:
        return
    rows = (
        TableRow((labels.short(trail, subject), percent(one.probability), labels.title(trail, subject)))
        for one in listed
        for subject in [Subject(one.commit)]
    )
    yield Table(("commit", "probability", ""), "crl", tuple(rows))
    if (more := max(summary.commits_left, len(summary.candidates)) - len(listed)) > 0:
        yield Paragraph(f"And {more:,} more.")


def evidence(trail: Trail, redactor: Redactor, brief: bool) -> Iterator[ReportSection]:
    for index, culprit in enumerate(trail.summary.culprits):
        blocks = tuple(before_and_after.of_culprit(trail, culprit, redactor, brief))
        title = f"Before and after {labels.commit_name(trail, culprit.commit)}"
        yield ReportSection("other" if index else "sides", title, blocks)
    yield from option_answer.evidence(trail, redactor, brief)
    if not (trail.summary.culprits or trail.summary.options):
        old, new = subject_runs.main_subjects(trail)
        blocks = tuple(before_and_after.of_pair(trail, old, new, redactor, brief))
        yield ReportSection("sides", f"{old.label} and {new.label} side by side", blocks)
    yield ReportSection(
        "changelog", "Changelog", tuple(kernel_answer.changelog_blocks(trail, 3 if brief else 40))
    )
    yield ReportSection("trail", "Trail", tuple(_trail(trail, brief)))


def _trail(trail: Trail, brief: bool) -> Iterator[Block]:
    runs = [*trail.samples, *trail.short_samples]
    kernels = count(len({sample.subject for sample in runs}), "kernel")
    short = f" Short runs ({len(trail.short_samples)}) count in no figure." if trail.short_samples else ""
    yield Paragraph(
        f"The search made {count(len(runs), 'run')} on {kernels}, in a range of "
        f"{labels.what_differs(trail.start)}.{short} "
        "The spread is the standard deviation divided by the mean."
    )
    yield trail_table(trail, reasons=True, logs=not brief)
    if trail.summary.outcome == "unfinished" and trail.summary.candidates:
        yield Paragraph("These commits are the likeliest so far:")
        yield from _candidates(trail)


def status_table(trail: Trail) -> Table:
    return trail_table(trail, reasons=False)
