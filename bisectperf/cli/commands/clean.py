"""`clean`: frees disk space."""

from __future__ import annotations

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, state_option
from bisectperf.cli.stderr import say
from bisectperf.errors import UsageError


@click.command(cls=options.StrictCommand)
@click.option("--keep", metavar="SIZE", help="Keep the most recently used kernels, up to this size.")
@click.option("--dry-run", is_flag=True, help="Only say what it would free.")
@state_option
@debug_option
@pass_context
def clean(context: CommandContext, /, keep: str | None, dry_run: bool) -> None:
    """Free disk space. Journals and files that are in use are kept.

    \b
    Example:
      bisectperf clean --keep 2G
    """
    from bisectperf.config_fields.units import parse_size
    from bisectperf.session.clean import clean as free_space

    try:
        keep_bytes = parse_size(keep or "0M")
    except ValueError as error:
        raise UsageError(f"--keep is {keep!r}: {error}") from error
    freed, in_use = free_space(context.state, keep_bytes, dry_run)
    for kind, size in freed.most_common():
        click.echo(f"{size / 2**20:>9,.0f} MiB  {kind}")
    click.echo(f"{freed.total() / 2**20:>9,.0f} MiB  {'would be freed' if dry_run else 'freed'}")
    if in_use:
        say(f"In use by a running bisection, and therefore kept: {'; '.join(sorted(in_use))}.")
