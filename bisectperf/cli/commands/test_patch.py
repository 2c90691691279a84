"""`test-patch`: measures whether a patch takes back the change that a bisection has found."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, question_option, state_option
from bisectperf.cli.flags_to_config import run_request
from bisectperf.cli.run_session import run_patch_test


@click.command("test-patch", cls=options.StrictCommand)
@click.argument("patch", type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--on",
    metavar="REV",
    default="",
    shell_complete=options.complete_revision,
    help="The commit to apply it to.  [default: the bad end]",
)
@click.option("--restart", is_flag=True, help="Measure anew a patch that was tested before.")
@options.trust_option
@options.tree_option
@options.set_option
@state_option
@question_option
@debug_option
@pass_context
def test_patch(context: CommandContext, /, patch: str, on: str, **flags: Any) -> int:
    """Test a patch with the benchmark of this folder's bisection.

    PATCH is a saved mail, an mbox, a folder of mails, a diff, a quilt queue, a commit or a branch. If you
    give the same command again, it resumes.

    \b
    Example:
      bisectperf test-patch fix.eml
      bisectperf report --format reply
    """
    if not patch:
        raise click.UsageError("the name of the patch is empty")
    return run_patch_test(context, replace(run_request(flags), patch=patch, on=on))
