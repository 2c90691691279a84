"""The commands around a bisection: write a config, check the host, look into a guest, free space."""

from __future__ import annotations

import json
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from bisectperf.cli import flags as config_flags
from bisectperf.cli.common import (
    Session,
    absolute,
    debug_option,
    pass_session,
    say,
    state_option,
    wants_colour,
    wrap,
)
from bisectperf.errors import CommitError, HostError, UsageError
from bisectperf.report import formatting

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command(cls=config_flags.Command)
@click.option(
    "--example", metavar="NAME", default="", help="Start from one of the examples, such as lvmcache."
)
@config_flags.measurement_options
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    default="bisectperf.yaml",
    show_default=True,
    help="Where to write it.",
)
@click.option("--schema", is_flag=True, help="Only print the JSON Schema of the config.")
@debug_option
def init(example: str, output: str, schema: bool, **flags: Any) -> None:
    """Write a config. It never overwrites one.

    \b
    Example:
      bisectperf init --tree ~/src/linux --fio job.fio
      bisectperf init --example lvmcache
    """
    from bisectperf.cli import init_files
    from bisectperf.config.schema import json_schema

    if schema:
        click.echo(json.dumps(json_schema(), indent=1))
        return
    written = init_files.write(absolute(output), example, config_flags.overrides(flags))
    choice = "" if output == "bisectperf.yaml" else f" -c {output}"
    say(f"Wrote {formatting.listing([path.name for path in written])}.")
    say(f"Next: bisectperf doctor{choice}")


@click.command(cls=config_flags.Command)
@config_flags.config_options
@debug_option
def doctor(**flags: Any) -> int:
    """Check that this host has what the config needs.

    \b
    Example:
      bisectperf doctor --fio job.fio
    """
    from bisectperf import config
    from bisectperf.cli import doctor_checks

    problems = 0
    for finding in doctor_checks.examine(
        config.load(config_flags.config_file(flags), config_flags.overrides(flags))
    ):
        problems += finding.level == "problem"
        text = "\n".join(
            wrap(line, " " * 9)
            for line in formatting.harmless(f"{finding.text}\n{finding.mend}").splitlines()
        )
        label = f"{finding.level:<9}"
        click.echo((click.style(label, fg=_COLOURS[finding.level]) if wants_colour() else label) + text[9:])
    return int(problems > 0)


@click.command(cls=config_flags.Command)
@click.argument("revision", metavar="REV", shell_complete=config_flags.complete_revision)
@click.argument("words", metavar="[-- COMMAND]", nargs=-1)
@config_flags.config_options
@state_option
@debug_option
@pass_session
def shell(session: Session, /, revision: str, **flags: Any) -> int:
    """Build and boot REV, and open a shell in the guest.

    The benchmark's set-up is done. The settings are those of the bisection in this folder, if there is one.

    \b
    Example:
      bisectperf shell v6.1
      bisectperf shell v6.1 -- cat /proc/mounts
    """
    from bisectperf.cli.progress import Steps
    from bisectperf.session import failure_policy, preview

    command = " ".join(flags.pop("words"))
    order = replace(config_flags.order(flags), revisions=(revision,))
    ends: list[str] = []
    if session.state.journal_file.exists() and not flags["config"]:
        trail = session.state.read()
        last, ends = trail.invocations[-1], [] if flags["tree"] else [trail.start.old, trail.start.new]
        file = Path(last.config_file) if last.config_file else None
        order = replace(order, config_file=file, overrides={**last.overrides, **order.overrides})
    try:
        return preview.shell(order, command, [*filter(None, ends)], Steps(session))
    except CommitError as error:
        log = f"The whole log: {error.log}" if error.log else ""
        raise HostError(
            f"{revision} {failure_policy.VERBS[error.stage]}:\n{textwrap.indent(str(error), '  ')}", log
        ) from error


@click.command(cls=config_flags.Command)
@click.option("--keep", metavar="SIZE", help="Keep the kernels used last, up to this size.")
@click.option("--dry-run", is_flag=True, help="Only say what it would free.")
@state_option
@debug_option
@pass_session
def clean(session: Session, /, keep: str | None, dry_run: bool) -> None:
    """Free disk space. Journals and whatever is in use stay.

    \b
    Example:
      bisectperf clean --keep 2G
    """
    from bisectperf.config.units import parse_size
    from bisectperf.session.clean import clean as free_space

    try:
        keep_bytes = parse_size(keep or "0M")
    except ValueError as error:
        raise UsageError(f"--keep is {keep!r}: {error}") from error
    freed, in_use = free_space(session.state, keep_bytes, dry_run)
    for kind, size in freed.most_common():
        click.echo(f"{size / 2**20:>9,.0f} MiB  {kind}")
    click.echo(f"{freed.total() / 2**20:>9,.0f} MiB  {'would be freed' if dry_run else 'freed'}")
    if in_use:
        say(f"In use by a running bisection, and kept: {'; '.join(sorted(in_use))}.")


COMMANDS = (init, doctor, shell, clean)
