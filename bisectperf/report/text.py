"""The report for a terminal or a bug tracker: the answer first."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Iterable
from pathlib import Path

from bisectperf.journal import Trail
from bisectperf.model import Culprit, Subject
from bisectperf.report import words
from bisectperf.report.rows import Row, trail_rows

WIDTH = 79
_LISTED_AT_MOST = 25


def render(trail: Trail, folder: Path) -> str:
    facts = {**trail.sittings[-1].facts, **(trail.guest.facts if trail.guest else {})}
    warnings = dict.fromkeys(warning for build in trail.builds for warning in build.warnings)
    sections = [
        answer(trail),
        "Trail\n" + table(trail, reasons=True),
        "Set-up\n" + "\n".join(_wrap(f"{name}: {value}", "  ", "    ") for name, value in facts.items()),
        "Kernel config\n" + "\n".join(_wrap(warning, "  ", "    ") for warning in warnings)
        if warnings
        else "",
        f"To repeat\n  {shlex.join(trail.sittings[0].command)}" if trail.sittings[0].command else "",
    ]
    return words.harmless("\n\n".join(filter(None, sections))) + "\n"


def answer(trail: Trail) -> str:
    """The outcome with its grounds and its caveats."""
    summary = trail.summary
    parts = [_culprit(trail, culprit, first=not index) for index, culprit in enumerate(summary.culprits)]
    if summary.outcome == "no-difference":
        seen = f" A change of {summary.detectable:.1%} would have shown." if summary.detectable else ""
        parts.append(_wrap(f"The ends do not differ.{seen}"))
    elif summary.outcome == "inconclusive":
        parts.append(_candidates(trail))
    elif summary.outcome == "unfinished":
        parts.insert(0, _wrap(f"Unfinished: {words.outlook(trail)}."))
    parts.append(_ends(trail))
    parts += [_wrap(note) for note in summary.notes]
    if trail.guest and trail.guest.caveats:
        parts.append(_wrap(" ".join(trail.guest.caveats)))
    return words.harmless("\n\n".join(filter(None, parts)))


def table(trail: Trail, reasons: bool = False) -> str:
    rows = [row for row in trail_rows(trail) if row.subject.commit in trail.commits]
    cells = [("commit", "verdict", "median", "n", "spread")]
    for row in rows:
        spread = "" if row.spread is None else f"{row.spread:.1%}"
        cells.append(
            (
                row.subject.commit[:12],
                row.verdict(trail),
                row.result(trail),
                str(len(row.values) or ""),
                spread,
            )
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for (commit, verdict, *figures), entry in zip(cells, [None, *rows], strict=True):
        padded = [commit.ljust(widths[0]), verdict.ljust(widths[1]), *map(str.rjust, figures, widths[2:])]
        lines.append(shorten("  " + "  ".join([*padded, words.title(trail, entry.subject) if entry else ""])))
        if reasons and entry and entry.failure:
            lines += _reason(entry)
    return "\n".join(lines)


def shorten(line: str) -> str:
    return line.rstrip() if len(line) <= WIDTH else line[: WIDTH - 3] + "..."


def _reason(row: Row) -> Iterable[str]:
    assert row.failure is not None
    yield from (f"      {line}" for line in row.failure.cause.splitlines()[:2])
    if row.failure.log:
        yield f"      log: {row.failure.log}"


def _culprit(trail: Trail, culprit: Culprit, first: bool) -> str:
    heading = f"The first {trail.terms.new} commit is" if first else "Part of the change comes from"
    lines = [
        f"{heading} {culprit.commit}",
        f"  {words.title(trail, Subject(culprit.commit))}",
        "",
        f"  probability  {words.probability(culprit.probability)}",
        f"  {trail.start.metric:<11}  {words.effect(culprit.change)}",
    ]
    if len(trail.summary.culprits) > 1 or abs(culprit.share - 1) > 0.2:
        lines.append(f"  share        {culprit.share:.0%} of the whole change")
    if len(culprit.parents) > 1:
        lines += [
            f"  against      {parent[:12]}: {words.effect(by)}" for parent, by in culprit.parents.items()
        ]
    if revert := culprit.revert:
        interval = f"{revert.low:.0%} to {revert.high:.0%}"
        lines.append(f"  revert       takes back {revert.value:.0%} of the change ({interval})")
    if culprit.interaction:
        lines.append("  This is an interaction: the merge's parents are each fine on their own.")
    return "\n".join(lines)


def _candidates(trail: Trail) -> str:
    summary = trail.summary
    if not summary.candidates:
        return "Inconclusive."
    lines = ["Inconclusive. These commits remain:"]
    for left in summary.candidates[:_LISTED_AT_MOST]:
        lines.append(
            shorten(
                f"  {left.probability:6.1%}  {left.commit[:12]}  {words.title(trail, Subject(left.commit))}"
            )
        )
    if (more := max(summary.commits_left, len(summary.candidates)) - len(lines) + 1) > 0:
        lines.append(f"  and {more:,} more")
    return "\n".join(lines)


def _ends(trail: Trail) -> str:
    start, summary = trail.start, trail.summary
    old, new = trail_rows(trail)[:2]
    if not all(row.values or row.slow_runs for row in (old, new)):
        return ""
    sides = [
        f"{row.result(trail)} at {name} ({words.count(len(row.values) + row.slow_runs, 'run')})"
        for row, name in ((old, start.old_name), (new, start.new_name))
    ]
    change = f": {words.effect(summary.change)}" if summary.change else ""
    noise = f" Runs vary by {summary.noise:.1%}." if summary.noise is not None else ""
    return _wrap(
        f"The ends, by {start.metric} ({start.better} is better): {sides[0]}, {sides[1]}{change}.{noise}"
    )


def _wrap(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
