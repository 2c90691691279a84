"""`status`: shows where a bisection stands."""

from __future__ import annotations

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, state_option
from bisectperf.report import labels, number_format, sanitize
from bisectperf.report.formats import text


@click.command(cls=options.StrictCommand)
@state_option
@debug_option
@pass_context
def status(context: CommandContext, /) -> None:
    """Show where the bisection stands.

    \b
    Example:
      bisectperf status
    """
    trail, pid = context.state.read(), context.state.running_pid()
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
    click.echo(sanitize.printable("\n\n".join(parts)))
