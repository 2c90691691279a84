"""The top of every report: the outcome with its grounds and its caveats."""

from __future__ import annotations

from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.model import Culprit, Subject
from bisectperf.report import comparison, words
from bisectperf.report.blocks import Block, Facts, Lead, Line, Paragraph, Table
from bisectperf.report.rows import trail_rows

_LISTED_AT_MOST = 25
_NOISY = 0.1


def outcome(trail: Trail) -> Iterator[Block]:
    summary = trail.summary
    if summary.outcome == "unfinished":
        yield Paragraph(f"Unfinished: {words.outlook(trail)}.")
    if trail.start.subjects:
        yield Paragraph(f"Compared by {trail.start.metric} ({trail.start.better} is better):")
        yield comparison.table(trail, reasons=True)
        return
    for index, culprit in enumerate(summary.culprits):
        heading = "Part of the change comes from" if index else f"The first {trail.terms.new} commit is"
        yield Lead(f"{heading} {culprit.commit}", words.title(trail, Subject(culprit.commit)))
        yield figures(trail, culprit)
        if culprit.interaction:
            yield Paragraph("This is an interaction: the merge's parents are each fine on their own.")
    if summary.outcome == "no-difference":
        seen = f" A change of {summary.detectable:.1%} would have shown." if summary.detectable else ""
        yield Lead(f"The ends do not differ.{seen}")
    elif summary.outcome == "inconclusive":
        yield Lead("Inconclusive. These commits remain:" if summary.candidates else "Inconclusive.")
        yield from candidates(trail)
    yield from ends(trail)


def figures(trail: Trail, culprit: Culprit) -> Facts:
    pairs = [
        ("probability", words.probability(culprit.probability)),
        (trail.start.metric, words.effect(culprit.change)),
    ]
    if len(trail.summary.culprits) > 1 or abs(culprit.share - 1) > 0.2:
        pairs.append(("share", f"{culprit.share:.0%} of the whole change"))
    if len(culprit.parents) > 1:
        pairs += [("against", f"{parent[:12]}: {words.effect(by)}") for parent, by in culprit.parents.items()]
    if revert := culprit.revert:
        interval = f"{revert.low:.1%} to {revert.high:.1%}"
        pairs.append(("revert", f"takes back {revert.value:.0%} of the change ({interval})"))
    return Facts(tuple(pairs))


def candidates(trail: Trail) -> Iterator[Block]:
    summary = trail.summary
    listed = summary.candidates[:_LISTED_AT_MOST]
    if not listed:
        return
    lines = (
        Line((left.commit[:12], words.percent(left.probability), words.title(trail, Subject(left.commit))))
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
        f"{row.result(trail)} at {words.name(trail, row.subject)} "
        f"({words.count(len(row.values) + row.slow_runs, 'run')})"
        for row in rows
    )
    change = f": {words.effect(summary.change)}" if summary.change else ""
    noise = f" Runs vary by {summary.noise:.1%}." if summary.noise is not None else ""
    yield Paragraph(f"The ends, by {start.metric} ({start.better} is better): {old}, {new}{change}.{noise}")


def caveats(trail: Trail) -> list[str]:
    found = list(dict.fromkeys(caveat for guest in trail.guests.values() for caveat in guest.caveats))
    if (noise := trail.summary.noise) and noise > _NOISY:
        found.append(f"The host or the benchmark is noisy: the intervals allow for {noise:.0%} between runs.")
    return found


def remarks(trail: Trail) -> Iterator[Block]:
    yield from map(Paragraph, trail.summary.notes)
    if found := caveats(trail):
        yield Paragraph(" ".join(found), caveat=True)
