"""The commands that only read: `status`, `log`, `report` and `parse`."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from bisectperf import report as reports
from bisectperf.cli import options
from bisectperf.cli.context import (
    CommandContext,
    benchmark_option,
    pass_context,
    question_option,
    say,
    state_option,
)
from bisectperf.cli.options import absolute
from bisectperf.errors import BisectperfError
from bisectperf.journal import Trail, is_bisection, is_watched
from bisectperf.model import Better
from bisectperf.report import blocks, labels, number_format
from bisectperf.report.content import watched
from bisectperf.report.formats import bisect_log, text
from bisectperf.system import text_files


@click.command(cls=options.StrictCommand)
@state_option
@question_option
@benchmark_option
@pass_context
def status(context: CommandContext, /) -> None:
    """Show where the work stands, and list the folder's questions.

    \b
    Example:
      bisectperf status
    """
    with context.state.open() as journal:
        trail, questions = journal.trail, journal.questions
        pid = context.state.running_pid() if trail is journal.latest_first[0] else None
    shown, trail = trail, context.state.benchmark_in(trail)
    start, has_open_test = trail.start, bool(trail.last_patch_test and not trail.last_patch_test.verdict)
    unfinished = has_open_test or trail.summary.outcome == "unfinished"
    if pid is not None:
        where = f"running as process {pid}"
    else:
        where = f"stopped; `bisectperf resume{context.state.flag}` continues it" if unfinished else "finished"
    if is_watched(trail):
        parts = [text.answer(trail), *[f"A pass is {where}."] * (pid is not None)]
    elif start.is_comparison:  # its answer is the table
        parts = [
            f"Comparing {number_format.count(len(start.subjects), 'subject')}: {where}",
            text.answer(trail),
        ]
    else:
        heading = f"{labels.revision_range(trail)}, {labels.what_differs(start)}: {where}"
        parts = [heading, text.answer(trail), text.table(trail)]
    if has_open_test:
        parts.append("The test of a patch has no verdict yet.")
    if questions[1:]:
        parts.append(_listing(questions, shown))
    click.echo(blocks.printable("\n\n".join(parts)))


def _listing(questions: Sequence[Trail], shown: Trail) -> str:
    lines = ["This folder has several questions, and --question N names one:"]
    for number, trail in enumerate(questions, 1):
        start, heading = trail.start, f"{'*' if trail is shown else ' '} {number}  {trail.start.kind}"
        if is_watched(trail):
            lines.append(f"{heading} {watched.headline(trail)}")
            continue
        names = [labels.name(trail, subject) for subject in start.subjects]
        what = labels.short_listing(names) if start.is_comparison else labels.revision_range(trail)
        what += f" with {start.chosen_guest}" * bool(start.shown_with)
        lines.append(f"{heading} {what}: {trail.summary.outcome}")
    return "\n".join(lines)


@click.command(cls=options.StrictCommand)
@state_option
@question_option
@benchmark_option
@pass_context
def log(context: CommandContext, /) -> None:
    """Print the verdicts in the format of `git bisect log`.

    \b
    Example:
      bisectperf log > trail.log && git bisect replay trail.log
    """
    click.echo(bisect_log.render(context.state.read(is_bisection)), nl=False)


@click.command(cls=options.StrictCommand)
@click.option(
    "--format",
    "name",
    type=click.Choice(reports.ALL_FORMATS),
    default="text",
    show_default=True,
    help="The kind of report.",
)
@click.option("-o", "--output", metavar="FILE", help="Write to this file, not to standard output.")
@click.option(
    "--patch", metavar="NAME", default="", help="The patch to reply to.  [default: the last tested]"
)
@click.option(
    "--culprit",
    metavar="COMMIT",
    default="",
    help="Leave out the other culprits.  [a suite's mail: the first]",
)
@options.better_option
@state_option
@question_option
@benchmark_option
@pass_context
def report(
    context: CommandContext, /, name: str, output: str | None, patch: str, culprit: str, better: Better | None
) -> None:
    """Write the bug report. Nothing is ever sent.

    \b
    Example:
      bisectperf report --format html -o report.html
      bisectperf report --format email -o report.eml
      bisectperf report --format bundle -o report.tar.gz
      bisectperf report --format reply -o reply.eml
    """
    output = None if output == "-" else output
    if name == "bundle" and not output and sys.stdout.isatty():
        raise click.UsageError("a bundle is a tar.gz, so name a file for it with -o")
    trail = context.state.read(reports.suits(name, patch))
    document = reports.render(name, trail, better, patch, culprit)
    names = [labels.commit_name(trail, one.commit) for one in trail.summary.culprits]
    if name == "email" and trail.start.benchmarks and names[1:] and not culprit:
        say(f"This mail is about {names[0]}. --culprit writes one about {labels.listing(names[1:], 'or')}.")
    if output:
        absolute(output).write_bytes(document)
    else:
        click.echo(document, nl=False)


_LIMIT_BYTES = 64 << 20


@click.command()
@click.argument("file")
def parse(file: str) -> None:
    """Print the metrics of a saved benchmark output as JSON.

    FILE is the output of a tool that `--bench` knows, such as fio, hackbench or wrk, and may be quoted in a
    mail. Give `-` to read standard input. The output of a failed run is refused.

    \b
    Example:
      fio job.fio | bisectperf parse -
    """
    from bisectperf.bench import BadOutput, saved_output

    path = Path(file).expanduser()
    try:
        tool, metrics = saved_output.parse(
            text_files.read_text(path, "benchmark output", _LIMIT_BYTES), path.name
        )
    except BadOutput as error:
        raise BisectperfError(f"{'standard input' if file == '-' else file}: {error}") from error
    rounded = {name: float(f"{value:.12g}") for name, value in metrics.items()}
    plain = {name: int(value) if value.is_integer() else value for name, value in rounded.items()}
    click.echo(json.dumps({"tool": tool, "metrics": plain}, indent=2))
