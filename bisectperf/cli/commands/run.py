"""`run`: bisects."""

from __future__ import annotations

from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, state_option
from bisectperf.cli.exit_codes import EXIT_CODES
from bisectperf.cli.flags_to_config import run_request
from bisectperf.cli.run_session import run_bisection


class _PathsAfterDashes(options.StrictCommand):
    """Only what follows `--` is a path, so that a stray revision is not taken for one."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        after = args[args.index("--") + 1 :] if "--" in args else []
        rest = super().parse_args(ctx, args)
        if stray := ctx.params["paths"][: len(ctx.params["paths"]) - len(after)]:
            raise click.UsageError(
                f"unexpected {stray[0]!r}: name the ends with --good and --bad, paths after --", ctx
            )
        return rest


@click.command(cls=_PathsAfterDashes)
@options.end_options
@options.end_option_flags
@options.config_options
@click.option(
    "--from-log",
    type=click.Path(readable=False, allow_dash=True),
    metavar="FILE",
    help="Continue from the output of `git bisect log`, with its ends and terms.",
)
@click.option("--first-parent", is_flag=True, help="Follow only the first parent of each merge.")
@click.option("--restart", is_flag=True, help="Start over. The old journal is kept.")
@click.option("--dry-run", is_flag=True, help="Show what would be done, and build nothing.")
@options.explain_option
@options.invocation_options
@click.argument("paths", metavar="[-- PATH...]", nargs=-1)
@state_option
@debug_option
@pass_context
def run(context: CommandContext, /, **flags: Any) -> int:
    """Bisect the commits and options between two ends.

    If you give the same command again, it resumes.

    \b
    Example:
      bisectperf run --good v4.11 --bad v4.13-rc1 --fio job.fio
    """
    if not (any(flags["good"]) or flags["bad"] or flags["from_log"]):
        raise click.UsageError("name the ends with --good and --bad, or a log with --from-log")
    if flags["dry_run"]:
        from bisectperf.cli import dry_run_text
        from bisectperf.cli.display.messages import Messages
        from bisectperf.session.dry_run import dry_run

        click.echo(dry_run_text.describe(dry_run(run_request(flags), Messages(context))))
        return 0
    return EXIT_CODES[run_bisection(context, run_request(flags)).summary.outcome]
