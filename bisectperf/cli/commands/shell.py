"""`shell`: opens a shell in the guest."""

from __future__ import annotations

import textwrap
from dataclasses import replace
from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, question_option, state_option
from bisectperf.cli.flags_to_config import run_request
from bisectperf.errors import CommitError, HostError


@click.command(cls=options.StrictCommand)
@click.argument("revision", metavar="REV", shell_complete=options.complete_revision)
@click.argument("words", metavar="[-- COMMAND]", nargs=-1)
@options.config_options
@state_option
@question_option
@debug_option
@pass_context
def shell(context: CommandContext, /, revision: str, **flags: Any) -> int:
    """Build and boot REV, and open a shell in the guest.

    The benchmark's set-up runs first. If this folder has a bisection, its settings are used.

    \b
    Example:
      bisectperf shell v6.1
      bisectperf shell v6.1 -- cat /proc/mounts
    """
    from bisectperf.cli.display.shell_progress import PhaseLines
    from bisectperf.report import labels
    from bisectperf.session.shell import shell as open_shell

    command = " ".join(flags.pop("words"))
    request = replace(run_request(flags), revisions=(revision,))
    start = None
    if context.state.journal_file.exists() and not flags["config"]:
        trail = context.state.read()
        request = request.with_config_of(trail.invocations[-1])
        if not flags["tree"]:
            start = trail.start
            request = replace(request, overrides={"tree": start.tree, **request.overrides})
    try:
        return open_shell(request, command, start, PhaseLines(context))
    except CommitError as error:
        log = f"The whole log: {error.log}" if error.log else ""
        raise HostError(
            f"{revision} {labels.FAILURE_VERBS[error.stage]}:\n{textwrap.indent(str(error), '  ')}", log
        ) from error
