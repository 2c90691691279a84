"""`step`: judges one commit for `git bisect run`."""

from __future__ import annotations

from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, state_option
from bisectperf.cli.exit_codes import STEP_ABORT, STEP_CODES
from bisectperf.cli.flags_to_config import run_request
from bisectperf.cli.stderr import say
from bisectperf.report.formats import text


@click.command(cls=options.StrictCommand)
@options.end_options
@options.config_options
@click.option("--restart", is_flag=True, help="Start over. Do not use this under `git bisect run`.")
@state_option
@debug_option
@pass_context
def step(context: CommandContext, /, **flags: Any) -> int:
    """Judge the commit that `git bisect run` has checked out.

    It exits with 0 if the commit behaves like the older end, with 1 if it behaves like the newer end, with
    125 to skip it, and with 128 to abort.

    \b
    Example:
      git bisect start v6.2 v6.1
      git bisect run bisectperf step --good v6.1 --bad v6.2 --fio job.fio
    """
    context.is_step = True
    if not (any(flags["good"]) and flags["bad"]):
        raise click.UsageError("name the ends with --good and --bad")
    from bisectperf.cli.display import display
    from bisectperf.session import bisect

    with display(context) as listener:
        verdict, trail = bisect.step(context.state, run_request(flags), listener)
    if verdict == "abort":
        say(text.answer(trail))
        return STEP_ABORT
    click.echo("skip" if verdict == "skip" else trail.terms.of(verdict))
    return STEP_CODES[verdict]
