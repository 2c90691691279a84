"""`explain`: profiles two kernels, and says how they differ."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, question_option, state_option
from bisectperf.cli.flags_to_config import run_request
from bisectperf.cli.run_session import carry_out
from bisectperf.report.formats import text


@click.command(cls=options.StrictCommand)
@click.argument("revisions", metavar="[OLD NEW]", nargs=-1, shell_complete=options.complete_revision)
@click.option(
    "--runs", "profile_runs", type=click.IntRange(min=2), metavar="N", help="Runs of each.  [default: 3]"
)
@options.config_options
@click.option("--restart", is_flag=True, help="With OLD and NEW, set the folder's journal aside first.")
@state_option
@question_option
@debug_option
@pass_context
def explain(context: CommandContext, /, **flags: Any) -> None:
    """Profile the culprit against its parent.

    After `compare`, it profiles the subjects. OLD and NEW name two other commits, images or packages.

    \b
    Example:
      bisectperf explain
      bisectperf explain v6.1 v6.2 --bench 'hackbench -g 8'
    """
    from bisectperf.session.explain import explain as profile

    request = run_request(flags)
    starts_anew = (
        flags["restart"] or "benchmark.kind" in request.overrides or not context.state.journal_file.exists()
    )
    if not (flags["config"] or (flags["revisions"] and starts_anew)):
        request = replace(
            request, config_file=None
        )  # not bisectperf.yaml, but the one that the journal names
    context.go_on = "give the same command again"
    carry_out(profile, context, request, text.last_profiles)
