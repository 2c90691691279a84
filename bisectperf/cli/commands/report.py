"""`report`: writes a report in one of several formats."""

from __future__ import annotations

import sys

import click

from bisectperf import report as reports
from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, question_option, state_option
from bisectperf.cli.flags_to_config import absolute
from bisectperf.model import Better


@click.command(cls=options.StrictCommand)
@click.option(
    "--format", "name", type=click.Choice(list(reports.ALL_FORMATS)), default="text", show_default=True
)
@click.option("-o", "--output", metavar="FILE", help="Write to this file, not to standard output.")
@click.option(
    "--patch", metavar="NAME", default="", help="The patch to reply to.  [default: the last tested]"
)
@options.better_option
@state_option
@question_option
@debug_option
@pass_context
def report(
    context: CommandContext, /, name: str, output: str | None, patch: str, better: Better | None
) -> None:
    """Write the bug report. Nothing is ever sent.

    \b
    Example:
      bisectperf report --format html -o report.html
      bisectperf report --format email -o report.eml
      bisectperf report --format bundle -o report.tar.gz
      bisectperf report --format reply -o reply.eml
    """
    to_file = output and output != "-"
    if name == "bundle" and not to_file and sys.stdout.isatty():
        raise click.UsageError("a bundle is a tar.gz, so name a file for it with -o")
    document = reports.render(name, context.state.read(reports.suits(name, patch)), better, patch)
    if output and to_file:
        absolute(output).write_bytes(document)
    else:
        click.echo(document, nl=False)
