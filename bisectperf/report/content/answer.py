"""The top of every report: the outcome with its grounds and its caveats."""

from __future__ import annotations

from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.model import Culprit, Subject
from bisectperf.report import formatting, run_groups
from bisectperf.report.blocks import Block, Facts, Lead, Line, Paragraph, Table, Verbatim
from bisectperf.report.content import compare_table, environment
from bisectperf.report.content.trail_table import trail_rows

_LISTED_AT_MOST = 25


def headline(trail: Trail) -> str:
    """The outcome in one line, for a title or a subject."""
    summary, metric = trail.summary, formatting.metric(trail)
    unfinished = " (unfinished)" if summary.outcome == "unfinished" else ""
    if subjects := trail.start.subjects:
        names = [formatting.name(trail, subject) for subject in subjects]
        which = formatting.listing(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} others"
        return f"A comparison of {which} by {metric}{unfinished}"
    if summary.culprits:
        main, others = summary.culprits[0], len(summary.culprits) - 1
        more = f", and moves with {formatting.count(others, 'other commit')}" if others else ""
        moves = run_groups.movement(trail, run_groups.across(trail, main), main.change)
        return f"{metric} {moves} with {formatting.cite(trail, main.commit)}{more}"
    span = f"between {formatting.listing([side.label for side in run_groups.ends(trail)])}"
    if summary.outcome == "no-difference":
        return f"No change in {metric} {span}"
    if summary.improved is None or not summary.change:
        return f"A bisection of {metric} {span}{unfinished or ' (inconclusive)'}"
    return f"{metric} {run_groups.movement(trail, run_groups.ends(trail), summary.change)} {span}{unfinished}"


def outcome(trail: Trail) -> Iterator[Block]:
    summary = trail.summary
    if summary.outcome == "unfinished":
        yield Paragraph(f"Unfinished: {formatting.outlook(trail)}.")
    if trail.start.subjects:
        yield Paragraph(f"Compared by {trail.start.metric} ({formatting.direction(trail)}):")
        yield compare_table.table(trail, reasons=True)
        yield from compare_table.findings(trail)
        return
    for index, culprit in enumerate(summary.culprits):
        heading = "Part of the change comes from" if index else f"The first {trail.terms.new} commit is"
        yield Lead(f"{heading} {culprit.commit}", formatting.title(trail, Subject(culprit.commit)))
        yield from grounds(trail, culprit)
    if summary.outcome == "no-difference":
        seen = (
            f" A change of {formatting.percent(summary.detectable)} would have shown."
            if summary.detectable
            else ""
        )
        yield Lead(f"The ends do not differ.{seen}")
    elif summary.outcome == "inconclusive":
        yield Lead("Inconclusive. These commits remain:" if summary.candidates else "Inconclusive.")
        yield from candidates(trail)
    yield from ends(trail)


def grounds(trail: Trail, culprit: Culprit) -> Iterator[Block]:
    background = trail.culprit_info.get(culprit.commit)
    pairs = [
        (trail.start.metric, formatting.effect(culprit.change)),
        ("probability", formatting.probability(culprit.probability)),
    ]
    if not culprit.parents:  # it was never measured against one
        pairs = [
            (trail.start.metric, f"{formatting.effect(culprit.change)}, between the ends"),
            ("grounds", "marks alone, and no measurement against its parent"),
        ]
    if len(trail.summary.culprits) > 1 or abs(culprit.share - 1) > 0.2:
        pairs.append(("share", f"{formatting.percent(culprit.share, 0)} of the whole change"))
    if len(culprit.parents) > 1:
        pairs += [
            ("against", f"{parent[:12]}: {formatting.effect(by)}") for parent, by in culprit.parents.items()
        ]
    if revert := culprit.revert:
        interval = f"{formatting.percent(revert.low)} to {formatting.percent(revert.high)}"
        pairs.append(
            ("revert", f"takes back {formatting.percent(revert.value, 0)} of the change ({interval})")
        )
    if background and background.release:
        pairs.append(
            (
                "first release" if formatting.is_release(background.release) else "first tag",
                background.release,
            )
        )
    yield Facts(tuple(pairs))
    if culprit.interaction:
        yield Paragraph("This is an interaction: the merge's parents are each fine on their own.")
    if background and background.follow_ups:
        later = tuple(f'{commit[:12]} ("{subject}")' for commit, subject in background.follow_ups.items())
        yield Verbatim(later, "Later commits say that they fix or revert it:")


def candidates(trail: Trail) -> Iterator[Block]:
    summary = trail.summary
    listed = summary.candidates[:_LISTED_AT_MOST]
    if not listed:
        return
    lines = (
        Line(
            (
                left.commit[:12],
                formatting.percent(left.probability),
                formatting.title(trail, Subject(left.commit)),
            )
        )
        for left in listed
    )
    yield Table(("commit", "probability", ""), "crl", tuple(lines))
    if (more := max(summary.commits_left, len(summary.candidates)) - len(listed)) > 0:
        yield Paragraph(f"And {more:,} more.")


def ends(trail: Trail) -> Iterator[Block]:
    start, summary = trail.start, trail.summary
    rows = trail_rows(trail)[:2]
    if not all(row.values or row.slow_runs for row in rows):
        return
    old, new = (
        f"{row.result(trail)} at {formatting.name(trail, row.subject)} "
        f"({formatting.count(len(row.values) + row.slow_runs, 'run')})"
        for row in rows
    )
    change = f": {formatting.effect(summary.change)}" if summary.change else ""
    noise = f" Runs vary by {formatting.percent(summary.noise)}." if summary.noise is not None else ""
    yield Paragraph(
        f"The ends, by {start.metric} ({formatting.direction(trail)}): {old}, {new}{change}.{noise}"
    )


def remarks(trail: Trail, advice: bool = True) -> Iterator[Block]:
    """Advice is for whoever runs the bisection, and not for those to whom they write."""
    yield from (Paragraph(note if advice else note.partition("\n")[0]) for note in trail.summary.notes)
    yield from (Paragraph(caveat, caveat=True) for caveat in environment.caveats(trail))
    if advice and trail.start.assumed:
        yield Paragraph(
            "State the direction with `--better higher` or `--better lower`, to `bisectperf report` for one "
            "report or to `bisectperf resume` for all. No run is repeated."
        )
    if advice:
        yield from compare_table.advice(trail)
