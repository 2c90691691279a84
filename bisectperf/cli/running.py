"""The commands that build and measure. They import the heavy parts only when called."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from bisectperf.cli import flags as config_flags
from bisectperf.cli.common import (
    EXIT_CODES,
    STEP_ABORT,
    Session,
    absolute,
    debug_option,
    pass_session,
    say,
    state_option,
)
from bisectperf.cli.notify import notifying
from bisectperf.errors import HostError
from bisectperf.journal import State, Trail
from bisectperf.report import formatting
from bisectperf.report.content import compare_table
from bisectperf.report.formats import text

if TYPE_CHECKING:
    from bisectperf.session.loop import Listener
    from bisectperf.session.open import RunRequest


class _PathsAfterDashes(config_flags.Command):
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
@config_flags.end_options
@config_flags.config_options
@click.option(
    "--from-log",
    type=click.Path(readable=False, allow_dash=True),
    metavar="FILE",
    help="Take over a `git bisect log`, with its ends and terms.",
)
@click.option("--first-parent", is_flag=True, help="Follow only the first parent of each merge.")
@click.option("--restart", is_flag=True, help="Begin anew. The old journal is kept.")
@click.option("--dry-run", is_flag=True, help="Show what would be done, and build nothing.")
@config_flags.invocation_options
@click.argument("paths", metavar="[-- PATH...]", nargs=-1)
@state_option
@debug_option
@pass_session
def run(session: Session, /, **flags: Any) -> int:
    """Bisect. The same command line, given again, resumes.

    \b
    Example:
      bisectperf run --good v4.11 --bad v4.13-rc1 --fio job.fio
    """
    if not (any(flags["good"]) or flags["bad"] or flags["from_log"]):
        raise click.UsageError("name the ends with --good and --bad, or a log with --from-log")
    if flags["dry_run"]:
        from bisectperf.cli import dry_run
        from bisectperf.cli.progress import Messages
        from bisectperf.session import preview

        click.echo(dry_run.describe(preview.preview(config_flags.order(flags), Messages(session))))
        return 0
    return EXIT_CODES[_bisect(session, config_flags.order(flags)).summary.outcome]


@click.command(cls=config_flags.Command)
@config_flags.tree_option
@config_flags.better_option
@config_flags.round_options
@config_flags.set_option
@config_flags.invocation_options
@click.option("--restart", is_flag=True, help="Begin the same question anew. The old journal is kept.")
@state_option
@debug_option
@pass_session
def resume(session: Session, /, **flags: Any) -> int:
    """Go on with the bisection in this folder.

    \b
    Example:
      bisectperf resume --set search.max_builds=150
    """
    if session.state.read().start.subjects:
        return _compare(session, config_flags.order(flags))
    if flags["runs"] or flags["until_decided"]:
        raise click.UsageError("--runs and --until-decided are for a comparison, and this is a bisection")
    return EXIT_CODES[_bisect(session, config_flags.order(flags)).summary.outcome]


@click.command(cls=config_flags.Command)
@config_flags.end_options
@config_flags.config_options
@click.option("--restart", is_flag=True, help="Begin anew. Not for use under `git bisect run`.")
@state_option
@debug_option
@pass_session
def step(session: Session, /, **flags: Any) -> int:
    """Judge the commit that `git bisect run` has checked out.

    Exits with 0 if it behaves like the older end, 1 if like the newer, 125 to skip it, and 128 to abort.

    \b
    Example:
      git bisect start v6.2 v6.1
      git bisect run bisectperf step --good v6.1 --bad v6.2 --fio job.fio
    """
    session.stepping = True
    if not (any(flags["good"]) and flags["bad"]):
        raise click.UsageError("name the ends with --good and --bad")
    from bisectperf.cli.progress import display
    from bisectperf.session import bisect

    with display(session) as listener:
        verdict, trail = bisect.step(session.state, config_flags.order(flags), listener)
    if verdict == "abort":
        say(text.answer(trail))
        return STEP_ABORT
    click.echo("skip" if verdict == "skip" else trail.terms.of(verdict))
    return {"old": 0, "new": 1, "skip": 125}[verdict]


@click.command(cls=config_flags.Command)
@click.argument(
    "revisions", metavar="REV...", nargs=-1, required=True, shell_complete=config_flags.complete_revision
)
@click.option(
    "--each", metavar="VARIANT", multiple=True, help="Measure under this variant, or under KEY=VALUE."
)
@config_flags.round_options
@config_flags.config_options
@config_flags.invocation_options
@click.option("--restart", is_flag=True, help="Begin anew. The old journal is kept.")
@state_option
@debug_option
@pass_session
def compare(session: Session, /, **flags: Any) -> int:
    """Measure revisions and variants side by side.

    REV is a commit or a ready-built kernel image. The first is the baseline.

    \b
    Example:
      bisectperf compare v4.8 v4.13 --each pti-on --each pti-off
    """
    return _compare(session, config_flags.order(flags))


@click.command(cls=config_flags.Command)
@click.option("--tree", metavar="PATH", help="Kernel source: a folder or a tarball.  [default: Debian's 6.1]")
@click.option("--folder", metavar="DIR", default="bisectperf-demo", show_default=True, help="Where to work.")
@click.option("--seed", type=int, default=0, help="Another seed plants the slowdown elsewhere.")
@click.option("--restart", is_flag=True, help="Begin anew, where an earlier demo would be resumed.")
@state_option
@debug_option
@pass_session
def demo(session: Session, /, tree: str | None, folder: str, seed: int, restart: bool) -> int:
    """Plant a slowdown in a real kernel, and find it.

    \b
    Example:
      bisectperf demo
    """
    from bisectperf.demo import prepare

    made = prepare(absolute(folder), absolute(tree) if tree else None, seed, say)
    if session.state == Session().state:
        session.state = State(made.state_folder)
    say(
        f"Made {formatting.count(made.commits, 'commit')}: some are merges, {made.broken} do not compile,\n"
        "and one is a planted slowdown in the block layer. The search is not told where."
    )
    order = config_flags.order(
        {"good": (made.old,), "bad": made.new, "config": str(made.config_file), "restart": restart}
    )
    line = ("bisectperf", "run", "-c", str(made.config_file), "--good", made.old, "--bad", made.new)
    summary = _bisect(session, replace(order, command=line)).summary
    if summary.outcome == "found":
        if [culprit.commit for culprit in summary.culprits] != [made.planted]:
            raise HostError(f"that is not the answer: the slowdown was planted in {made.planted}")
        say("\nThat is the planted commit.")
    return EXIT_CODES[summary.outcome]


def _bisect(session: Session, order: RunRequest) -> Trail:
    from bisectperf.session.bisect import bisect

    return _carry_out(bisect, session, order)


def _compare(session: Session, order: RunRequest) -> int:
    from bisectperf.session.compare import compare

    trail = _carry_out(compare, session, order)
    if any(failure.action == "skip" for failure in trail.failures):
        return 1
    undecided = any(entry.verdict == "undecided" for entry in compare_table.entries(trail))
    return EXIT_CODES["inconclusive" if undecided and compare_table.until_decided(trail) else "compared"]


def _carry_out(
    work: Callable[[State, RunRequest, Listener], Trail], session: Session, order: RunRequest
) -> Trail:
    from bisectperf.cli.progress import display

    with notifying(session):
        with display(session) as listener:
            trail = work(session.state, order, listener)
        say("")
        click.echo(text.answer(trail))
    return trail


COMMANDS = (run, resume, compare, step, demo)
