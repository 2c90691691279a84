"""`resume`: continues a bisection or a comparison."""

from __future__ import annotations

from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, question_option, state_option
from bisectperf.cli.exit_codes import EXIT_CODES
from bisectperf.cli.flags_to_config import run_request
from bisectperf.cli.run_session import run_bisection, run_comparison, run_patch_test


@click.command(cls=options.StrictCommand)
@options.tree_option
@options.better_option
@options.compare_options
@options.explain_option
@options.set_option
@options.invocation_options
@click.option(
    "--restart", is_flag=True, help="Start over with the same ends or subjects. The old journal is kept."
)
@state_option
@question_option
@debug_option
@pass_context
def resume(context: CommandContext, /, **flags: Any) -> int:
    """Continue the bisection, comparison or test of a patch in this folder.

    \b
    Example:
      bisectperf resume --set search.max_builds=150
    """
    trail = context.state.read()
    has_answer = trail.summary.outcome == "found"
    means_bisection = flags["restart"] or flags["better"] or flags["explain"] is not None or not has_answer
    if (test := trail.last_patch_test) and not test.verdict and not means_bisection:
        return run_patch_test(context, run_request(flags))
    if trail.start.kind not in ("run", "compare"):
        raise click.UsageError(f"to go on with `{trail.start.kind}`, give the same command again")
    if trail.start.is_comparison:
        return run_comparison(context, run_request(flags))
    if flags["runs"] or flags["until_decided"]:
        raise click.UsageError("--runs and --until-decided are for a comparison, and this is a bisection")
    return EXIT_CODES[run_bisection(context, run_request(flags)).summary.outcome]
