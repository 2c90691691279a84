"""The commands that only read the journal, or add a line to it. They work while a run is going on."""

from __future__ import annotations

import sys

import click

from bisectperf import report as reports
from bisectperf.cli import flags as config_flags
from bisectperf.cli.common import Session, absolute, debug_option, pass_session, say, state_option
from bisectperf.model import Better
from bisectperf.report import formatting
from bisectperf.report.formats import bisect_log, text


@click.command(cls=config_flags.Command)
@state_option
@debug_option
@pass_session
def status(session: Session, /) -> None:
    """Show where the bisection stands.

    \b
    Example:
      bisectperf status
    """
    trail, pid = session.state.read(), session.state.running_pid()
    start, unfinished = trail.start, trail.summary.outcome == "unfinished"
    if pid is not None:
        where = f"running as process {pid}"
    else:
        where = f"stopped; `bisectperf resume{session.state.flag}` goes on" if unfinished else "finished"
    if start.subjects:  # its answer is the table
        parts = [f"Comparing {formatting.count(len(start.subjects), 'subject')}: {where}", text.answer(trail)]
    else:
        heading = f"{formatting.span(trail)}, {formatting.count(start.commits, 'commit')}: {where}"
        parts = [heading, text.answer(trail), text.table(trail)]
    click.echo(formatting.harmless("\n\n".join(parts)))


@click.command(cls=config_flags.Command)
@click.argument("word")
@click.argument("revisions", metavar="REV...", nargs=-1, required=True)
@config_flags.tree_option
@state_option
@debug_option
@pass_session
def mark(session: Session, /, word: str, revisions: tuple[str, ...], tree: str | None) -> None:
    """Overrule the measurements.

    WORD is one of the two terms, `skip`, or `unknown` to withdraw all that is known. REV is a commit or a
    range.

    \b
    Example:
      bisectperf mark skip 4d44ec5ab751..6cf4cc8f8b3b
    """
    from bisectperf.session.mark import mark as add_mark

    marked = add_mark(session.state, word, revisions, absolute(tree) if tree else None)
    stopped = session.state.running_pid() is None
    then = (
        f"`bisectperf resume{session.state.flag}` goes on from there."
        if stopped
        else "The run will take it up."
    )
    say(f"Marked {formatting.count(len(marked.commits), 'commit')} as {word}. {then}")


@click.command(cls=config_flags.Command)
@state_option
@debug_option
@pass_session
def log(session: Session, /) -> None:
    """Print the trail as `git bisect log` does.

    \b
    Example:
      bisectperf log > trail.log && git bisect replay trail.log
    """
    click.echo(bisect_log.render(session.state.read()), nl=False)


@click.command(cls=config_flags.Command)
@click.option("--format", "name", type=click.Choice(list(reports.FORMATS)), default="text", show_default=True)
@click.option("-o", "--output", metavar="FILE", help="Write to this file, not to standard output.")
@config_flags.better_option
@state_option
@debug_option
@pass_session
def report(session: Session, /, name: str, output: str | None, better: Better | None) -> None:
    """Write the bug report. Nothing is ever sent.

    \b
    Example:
      bisectperf report --format html -o report.html
      bisectperf report --format email -o report.eml
      bisectperf report --format bundle -o report.tar.gz
    """
    to_file = output and output != "-"
    if name == "bundle" and not to_file and sys.stdout.isatty():
        raise click.UsageError("a bundle is a tar.gz, so name a file for it with -o")
    document = reports.render(name, session.state.read(), better)
    if output and to_file:
        absolute(output).write_bytes(document)
    else:
        click.echo(document, nl=False)


COMMANDS = (status, mark, log, report)
