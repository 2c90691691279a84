"""The command `watch`."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import EXIT_CODES, WORSE_CODE, CommandContext, pass_context, say, state_option
from bisectperf.cli.run_session import run_notify_command
from bisectperf.errors import HostError
from bisectperf.journal import Journal
from bisectperf.journal.state_folder import FolderInUse
from bisectperf.report.content import watched
from bisectperf.report.formats import text
from bisectperf.session.request import RunRequest
from bisectperf.watch_records import Announced


@click.command(cls=options.StrictCommand)
@click.argument("branch", shell_complete=options.complete_revision)
@click.option("--fetch", is_flag=True, help="Run `git fetch` for the branch before each pass.")
@click.option("--every", metavar="TIME", help="Keep going, and begin a pass this often, as in 24h.")
@options.config_options
@options.after_run_options
@options.invocation_options
@state_option
@pass_context
def watch(context: CommandContext, /, branch: str, **flags: Any) -> int:
    """Measure the tip of a branch against its last one, and bisect what has moved.

    It exits with 5 if it has raised a new alert, and else with 4 if it could not finish. `--notify` runs for
    new alerts only.

    \b
    Example:
      bisectperf watch origin/master --suite default --fetch
    """
    from bisectperf import config

    request = replace(options.run_request(flags), bad=branch)
    every_s = config.load(request.config_file, request.overrides).watch.every
    context.go_on = "give the same command again"
    while True:
        began = time.monotonic()
        try:
            code = _make_pass(context, request)
        except (HostError, FolderInUse) as error:
            say(f"The pass could not finish: {error}\n{error.hint}".rstrip())
            code = EXIT_CODES["inconclusive"]
        if not every_s:
            return code
        time.sleep(max(began + every_s - time.monotonic(), 0))


def _make_pass(context: CommandContext, request: RunRequest) -> int:
    from bisectperf.cli.progress import LogLines
    from bisectperf.session.watch import watching

    lines = LogLines(CommandContext(context.state))
    with lines.reminding(), watching(context.state, request, lines) as journal:
        trail = journal.trail
        is_new = any(one.number not in trail.history.announced for one in trail.history.alerts)
        say("")
        click.echo(text.answer(trail))
        _announce(context, journal)
    return WORSE_CODE if is_new else EXIT_CODES["inconclusive" if watched.left_undone(trail) else "found"]


def _announce(context: CommandContext, journal: Journal) -> None:
    """This includes the alerts of a pass that was killed, or whose command has failed."""
    trail, history = journal.trail, journal.trail.history
    if not (alerts := [one for one in history.alerts if one.number not in history.notified]):
        return
    variables = {
        "BISECTPERF_OUTCOME": "alert",
        "BISECTPERF_CULPRITS": " ".join(one.commit for one in alerts if one.commit),
    }
    told = text.lay_out(watched.announcement(trail, alerts, context.state.flag))
    command = trail.invocations[-1].settings["notify"]
    is_notified = not command or run_notify_command(context, command, variables, told)
    journal.append(Announced(tuple(one.number for one in alerts), is_notified))
