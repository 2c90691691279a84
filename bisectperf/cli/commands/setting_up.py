"""The commands that look after this host: `init`, `doctor`, `clean` and `demo`."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import EXIT_CODES, CommandContext, pass_context, say, state_option, wrap
from bisectperf.cli.options import absolute, config_file, overrides, run_request
from bisectperf.cli.run_session import carry_out
from bisectperf.errors import HostError, UsageError
from bisectperf.journal import State
from bisectperf.report import blocks, labels, number_format


@click.command(cls=options.StrictCommand)
@click.option(
    "--example", metavar="NAME", default="", help="Start from one of the examples, such as lvmcache."
)
@options.measurement_options
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    default="bisectperf.yaml",
    show_default=True,
    help="Where to write it.",
)
@click.option("--schema", is_flag=True, help="Only print the JSON Schema of the config.")
def init(example: str, output: str, schema: bool, **flags: Any) -> None:
    """Write a config file. An existing one is never overwritten.

    \b
    Example:
      bisectperf init --tree ~/src/linux --fio job.fio
      bisectperf init --example lvmcache
    """
    from bisectperf.cli import init_files
    from bisectperf.config.all_keys import json_schema

    if schema:
        click.echo(json.dumps(json_schema(), indent=1))
        return
    written = init_files.write(absolute(output), example, overrides(flags))
    choice = "" if output == "bisectperf.yaml" else f" -c {output}"
    say(f"Wrote {labels.listing([path.name for path in written])}.")
    say(f"Next: bisectperf doctor{choice}")


_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command(cls=options.StrictCommand)
@options.config_options
def doctor(**flags: Any) -> int:
    """Check that this host has what the config needs.

    \b
    Example:
      bisectperf doctor --fio job.fio
    """
    from bisectperf import config
    from bisectperf.cli import doctor_checks

    problems = 0
    for finding in doctor_checks.examine(config.load(config_file(flags), overrides(flags))):
        problems += finding.level == "problem"
        text = "\n".join(
            wrap(line, " " * 9) for line in blocks.printable(f"{finding.text}\n{finding.fix}").splitlines()
        )
        label = f"{finding.level:<9}"
        if not os.environ.get("NO_COLOR"):
            label = click.style(label, fg=_COLOURS[finding.level])
        click.echo(label + text[9:])
    return int(problems > 0)


@click.command(cls=options.StrictCommand)
@click.option("--keep", metavar="SIZE", help="Keep the most recently used kernels, up to this size.")
@click.option("--dry-run", is_flag=True, help="Only say what it would free.")
@state_option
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
@pass_context
def demo(context: CommandContext, /, tree: str | None, folder: str, seed: int, restart: bool) -> int:
    """Plant a slowdown in a real kernel, and find it.

    \b
    Example:
      bisectperf demo
    """
    from bisectperf.demo import prepare
    from bisectperf.session.bisect import bisect

    example = prepare(absolute(folder), absolute(tree) if tree else None, seed, say)
    if context.state == CommandContext().state:
        context.state = State(example.state_folder)
    say(
        f"Made {number_format.count(example.commits, 'commit')}: some are merges, "
        f"{example.broken} do not compile,\n"
        "and one is a planted slowdown in the block layer. The search is not told where."
    )
    config = str(example.config_file)
    request = run_request({"good": (example.old,), "bad": example.new, "config": config, "restart": restart})
    command = ("bisectperf", "run", "-c", config, "--good", example.old, "--bad", example.new)
    summary = carry_out(bisect, context, replace(request, command=command)).summary
    if summary.outcome == "found":
        if [culprit.commit for culprit in summary.culprits] != [example.planted]:
            raise HostError(f"that is not the answer: the slowdown was planted in {example.planted}")
        say("\nThat is the planted commit.")
    return EXIT_CODES[summary.outcome]
