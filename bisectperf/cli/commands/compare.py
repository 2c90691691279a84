"""`compare`: measures revisions and variants side by side."""

from __future__ import annotations

from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, state_option
from bisectperf.cli.flags_to_config import run_request
from bisectperf.cli.run_session import run_comparison


@click.command(cls=options.StrictCommand)
@click.argument(
    "revisions", metavar="REV...", nargs=-1, required=True, shell_complete=options.complete_revision
)
@click.option(
    "--each", metavar="VARIANT", multiple=True, help="Measure under this variant, or under KEY=VALUE."
)
@click.option(
    "--patch",
    "patches",
    metavar="PATCH",
    type=click.Path(readable=False),
    multiple=True,
    help="Also measure each REV with this mail, diff or commit applied.",
)
@options.trust_option
@options.compare_options
@options.config_options
@options.invocation_options
@click.option("--restart", is_flag=True, help="Start over. The old journal is kept.")
@state_option
@debug_option
@pass_context
def compare(context: CommandContext, /, **flags: Any) -> int:
    """Measure revisions and variants side by side.

    REV is a commit, a kernel image or a kernel package. The first one is the baseline.

    \b
    Example:
      bisectperf compare v4.8 v4.13 --each pti-on --each pti-off
    """
    return run_comparison(context, run_request(flags))
