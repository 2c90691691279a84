"""`demo`: plants a slowdown in a real kernel, and finds it."""

from __future__ import annotations

from dataclasses import replace

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, state_option
from bisectperf.cli.exit_codes import EXIT_CODES
from bisectperf.cli.flags_to_config import absolute, run_request
from bisectperf.cli.run_session import run_bisection
from bisectperf.cli.stderr import say
from bisectperf.errors import HostError
from bisectperf.journal import State
from bisectperf.report import number_format


@click.command(cls=options.StrictCommand)
@click.option(
    "--tree", metavar="PATH", help="The kernel source, as a folder or a tarball.  [default: Debian's 6.1]"
)
@click.option(
    "--folder", metavar="DIR", default="bisectperf-demo", show_default=True, help="The folder to work in."
)
@click.option("--seed", type=int, default=0, help="Another seed plants the slowdown elsewhere.")
@click.option("--restart", is_flag=True, help="Start over instead of resuming an earlier demo.")
@state_option
@debug_option
@pass_context
def demo(context: CommandContext, /, tree: str | None, folder: str, seed: int, restart: bool) -> int:
    """Plant a slowdown in a real kernel, and find it.

    \b
    Example:
      bisectperf demo
    """
    from bisectperf.demo import prepare

    example = prepare(absolute(folder), absolute(tree) if tree else None, seed, say)
    if context.state == CommandContext().state:
        context.state = State(example.state_folder)
    say(
        f"Made {number_format.count(example.commits, 'commit')}: some are merges, "
        f"{example.broken} do not compile,\n"
        "and one is a planted slowdown in the block layer. The search is not told where."
    )
    request = run_request(
        {"good": (example.old,), "bad": example.new, "config": str(example.config_file), "restart": restart}
    )
    command = (
        "bisectperf",
        "run",
        "-c",
        str(example.config_file),
        "--good",
        example.old,
        "--bad",
        example.new,
    )
    summary = run_bisection(context, replace(request, command=command)).summary
    if summary.outcome == "found":
        if [culprit.commit for culprit in summary.culprits] != [example.planted]:
            raise HostError(f"that is not the answer: the slowdown was planted in {example.planted}")
        say("\nThat is the planted commit.")
    return EXIT_CODES[summary.outcome]
