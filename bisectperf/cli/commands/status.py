"""`status`: shows where a bisection stands."""

from __future__ import annotations

from collections.abc import Sequence

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, question_option, state_option
from bisectperf.journal import Trail
from bisectperf.report import labels, number_format, sanitize
from bisectperf.report.formats import text


@click.command(cls=options.StrictCommand)
@state_option
@question_option
@debug_option
@pass_context
def status(context: CommandContext, /) -> None:
    """Show where the bisection stands.

    \b
    Example:
      bisectperf status
    """
    with context.state.open() as journal:
        trail, questions = journal.trail, journal.questions
        pid = context.state.running_pid() if trail is journal.latest_first[0] else None
    start, unfinished = trail.start, trail.summary.outcome == "unfinished"
    if pid is not None:
        where = f"running as process {pid}"
    else:
        where = f"stopped; `bisectperf resume{context.state.flag}` continues it" if unfinished else "finished"
    if start.is_comparison:  # its answer is the table
        parts = [
            f"Comparing {number_format.count(len(start.subjects), 'subject')}: {where}",
            text.answer(trail),
        ]
    else:
        heading = f"{labels.revision_range(trail)}, {labels.what_differs(start)}: {where}"
        parts = [heading, text.answer(trail), text.table(trail)]
    if questions[1:]:
        parts.append(_listing(questions, trail))
    click.echo(sanitize.printable("\n\n".join(parts)))


def _listing(questions: Sequence[Trail], shown: Trail) -> str:
    lines = ["This folder has several questions, and --question N names one:"]
    for number, trail in enumerate(questions, 1):
        start = trail.start
        names = (labels.name(trail, subject) for subject in start.subjects)
        what = labels.short_listing([*names]) if start.is_comparison else labels.revision_range(trail)
        lines.append(
            f"{'*' if trail is shown else ' '} {number}  {start.kind} {what}: {trail.summary.outcome}"
        )
    return "\n".join(lines)
