"""`log`: prints a log that `git bisect replay` reads."""

from __future__ import annotations

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, question_option, state_option
from bisectperf.journal import is_bisection
from bisectperf.report.formats import bisect_log


@click.command(cls=options.StrictCommand)
@state_option
@question_option
@debug_option
@pass_context
def log(context: CommandContext, /) -> None:
    """Print the verdicts in the format of `git bisect log`.

    \b
    Example:
      bisectperf log > trail.log && git bisect replay trail.log
    """
    click.echo(bisect_log.render(context.state.read(is_bisection)), nl=False)
