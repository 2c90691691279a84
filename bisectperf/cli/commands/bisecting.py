"""The commands that bisect: `run`, `resume`, `step` and `mark`."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import (
    STEP_ABORT,
    STEP_CODES,
    CommandContext,
    pass_context,
    question_option,
    say,
    state_option,
    wrap,
)
from bisectperf.cli.options import absolute, run_request
from bisectperf.cli.run_session import run_bisection, run_comparison, run_patch_test
from bisectperf.report import blocks, labels, number_format
from bisectperf.report.formats import text

if TYPE_CHECKING:
    from bisectperf.session.bisect import DryRun
    from bisectperf.session.estimate import TimeEstimate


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
@options.queue_options
@options.config_options
@click.option(
    "--from-log",
    type=click.Path(readable=False, allow_dash=True),
    metavar="FILE",
    help="Continue from the output of `git bisect log`, with its ends and terms.",
)
@click.option(
    "--between",
    type=click.Path(readable=False),
    metavar="PATH",
    multiple=True,
    help="First bisect these ready-built kernels, or those in this folder. It may be repeated.",
)
@click.option("--first-parent", is_flag=True, help="Follow only the first parent of each merge.")
@click.option("--restart", is_flag=True, help="Start over. The old journal is kept.")
@click.option("--dry-run", is_flag=True, help="Show what would be done, and build nothing.")
@options.after_run_options
@options.invocation_options
@click.argument("paths", metavar="[-- PATH...]", nargs=-1)
@state_option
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
        from bisectperf.cli.progress import Messages
        from bisectperf.session.bisect import dry_run

        click.echo(describe_dry_run(dry_run(run_request(flags), Messages(context))))
        return 0
    return run_bisection(context, run_request(flags))


def _describe_kernels(dry_run: DryRun) -> list[str]:
    names = dry_run.start.kernels.values()
    steps = number_format.count(dry_run.steps, "step")
    return [
        f"These {len(names)} kernels are bisected as they are, in about {steps}:",
        *(f"  {one}" for one in names),
    ]


def _describe_range(dry_run: DryRun) -> list[str]:
    start = dry_run.start
    lines = [
        text.shorten(f"{side} end  {id}{name}: {blocks.one_line(commit.subject)}")
        for side, name, commit in zip(
            ("Old", "New"), (start.old_name, start.new_name), dry_run.ends, strict=True
        )
        for id in ["" if commit.origin else f"{commit.id[:12]}  "]
    ]
    for commit in dry_run.also_old:
        name = start.also_old[commit.id]
        lines.append(text.shorten(f"Also old {commit.id[:12]}  {name}: {blocks.one_line(commit.subject)}"))
    if dry_run.is_rebased:
        lines.append("The new end is a rebased version of the old end, so their differences are searched.")
    elif dry_run.bases:
        bases = labels.listing([base[:12] for base in dry_run.bases])
        lines.append(f"The ends' histories diverge at {bases}, which will be measured too.")
    elif start.old != start.new:
        lines.append("The old end is an ancestor of the new end.")
    if start.packages:
        lines.append("The ready-built kernels are measured first, and then own builds with their configs.")
    merges = f"; the range has {number_format.count(dry_run.merges, 'merge')}" * (start.old != start.new)
    lines += [
        f"{labels.what_differs(start)} could be the culprit{merges}.",
        *(text.shorten(f"  {labels.at_new_end(one)}") for one in start.differences.options),
        f"Expect about {number_format.count(dry_run.steps, 'step')}, "
        "besides the ends, confirmation and revert.",
    ]
    return lines + ([wrap(_describe_time(dry_run.time))] if dry_run.time else [])


def _describe_time(time: TimeEstimate) -> str:
    least, most, full = map(number_format.duration, (time.least_s, time.most_s, time.full_build_s))
    span = (
        least if least == most else f"{least} if the profiles point at the culprit, and up to {most} if not"
    )
    runs = f", plus some {time.uncounted_runs} runs of the benchmark" * bool(time.uncounted_runs)
    wide = f"{number_format.count(time.wide_commits, 'commit')} with a header that most objects include"
    basis = (
        f"The range has {wide}, and a full build takes about {full} here."
        if time.is_from_builds
        else f"No such kernel has been built here yet, so that assumes {wide}, and {full} for a full build."
    )
    told = f"A plain change should take about {span}{runs}. {basis}"
    if time.limit_s is None:
        return told
    if time.most_s <= time.limit_s:
        fits = "fits"
    else:
        fits = "may not fit" if time.least_s <= time.limit_s else "exceeds"
    return f"{told} That {fits} search.max_time, which is {number_format.duration(time.limit_s)}."


def describe_dry_run(dry_run: DryRun) -> str:
    start = dry_run.start
    lines = [
        *(_describe_kernels if start.kernels else _describe_range)(dry_run),
        "The result that the first run prints decides, and time.elapsed if it prints none."
        if start.may_be_timed
        else f"{start.metric} decides, and {labels.direction(start)}.",
    ]
    if start.assumed and not start.may_be_timed:
        lines.append("State the direction with --better higher or --better lower.")
    for heading, commands in (
        ("Build", dry_run.build),
        ("Guest", dry_run.guest),
        ("Benchmark", dry_run.benchmark),
    ):
        if commands or heading != "Build":
            lines += ["", f"{heading}:", *(f"  {line}" for command in commands for line in fold(command))]
    return blocks.printable("\n".join(lines))


def fold(command: str) -> list[str]:
    """Break a plain command into short lines, keeping each flag with its value. A script stays as it is."""
    try:
        argv = shlex.split(command)
    except ValueError:
        argv = []
    if not argv or shlex.join(argv) != command:
        return command.splitlines()
    parts: list[str] = []
    for before, word in zip(["", *argv], argv, strict=False):
        is_value = before.startswith("-") and not word.startswith("-")
        parts.append(f"{parts.pop()} {shlex.quote(word)}" if is_value else shlex.quote(word))
    lines = parts[:1]
    for part in parts[1:]:
        if len(f"  {lines[-1]} {part} \\") <= text.WIDTH:
            lines[-1] += f" {part}"
        else:
            lines[-1:] = [f"{lines[-1]} \\", f"    {part}"]
    return lines


@click.command(cls=options.StrictCommand)
@options.tree_option
@options.metric_option
@options.better_option
@options.compare_options
@options.after_run_options
@options.set_option
@options.invocation_options
@click.option(
    "--restart", is_flag=True, help="Start over with the same ends or subjects. The old journal is kept."
)
@state_option
@question_option
@pass_context
def resume(context: CommandContext, /, **flags: Any) -> int:
    """Continue the bisection, comparison or test of a patch in this folder.

    \b
    Example:
      bisectperf resume --set search.max_builds=150
    """
    trail = context.state.read()
    has_answer = trail.summary.outcome == "found"
    has_flags = flags["restart"] or flags["metric"] or flags["better"]
    has_flags = has_flags or flags["explain"] is not None or flags["narrow"] is not None
    if (test := trail.last_patch_test) and not test.verdict and has_answer and not has_flags:
        return run_patch_test(context, run_request(flags))
    if trail.start.kind not in ("run", "compare"):
        raise click.UsageError(f"to go on with `{trail.start.kind}`, give the same command again")
    if trail.start.is_comparison:
        return run_comparison(context, run_request(flags))
    if flags["runs"] or flags["until_decided"]:
        raise click.UsageError("--runs and --until-decided are for a comparison, and this is a bisection")
    return run_bisection(context, run_request(flags))


@click.command(cls=options.StrictCommand)
@options.end_options
@options.config_options
@click.option("--restart", is_flag=True, help="Start over. Do not use this under `git bisect run`.")
@state_option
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
    from bisectperf.cli.progress import display
    from bisectperf.session import bisect

    with display(context) as listener:
        verdict, trail = bisect.step(context.state, run_request(flags), listener)
    if verdict == "abort":
        say(text.answer(trail))
        return STEP_ABORT
    click.echo("skip" if verdict == "skip" else trail.terms.of(verdict))
    return STEP_CODES[verdict]


@click.command(cls=options.StrictCommand)
@click.argument("word")
@click.argument("revisions", metavar="REV...", nargs=-1, required=True)
@options.tree_option
@state_option
@question_option
@pass_context
def mark(context: CommandContext, /, word: str, revisions: tuple[str, ...], tree: str | None) -> None:
    """Overrule the measurements.

    WORD is one of the two terms, `skip`, or `unknown` to withdraw all that is known. REV is a commit, a
    range of commits, the name of an option, the id of a mixture of options, or a ready-built kernel.
    For a watched branch, WORD is `accepted`, and REV is the commit or the range of an alert.

    \b
    Example:
      bisectperf mark skip 4d44ec5ab751..6cf4cc8f8b3b
    """
    from bisectperf.session.mark import accept
    from bisectperf.session.mark import mark as add_mark

    repository = absolute(tree) if tree else None
    if word == "accepted":
        accepted = accept(context.state, revisions, repository)
        say(f"Accepted {number_format.count(len(accepted.alerts), 'alert')}.")
        return
    marked = add_mark(context.state, word, revisions, repository)
    then = "The run will take it up."
    if context.state.running_pid() is None:
        then = f"`bisectperf resume{context.state.flag}` continues from there."
    say(f"Marked {number_format.count(len(marked.commits), marked.kind)} as {word}. {then}")
