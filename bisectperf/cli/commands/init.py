"""`init`: writes a config."""

from __future__ import annotations

import json
from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import debug_option
from bisectperf.cli.flags_to_config import absolute, overrides
from bisectperf.cli.stderr import say
from bisectperf.report import labels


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
@debug_option
def init(example: str, output: str, schema: bool, **flags: Any) -> None:
    """Write a config file. An existing one is never overwritten.

    \b
    Example:
      bisectperf init --tree ~/src/linux --fio job.fio
      bisectperf init --example lvmcache
    """
    from bisectperf.cli import init_files
    from bisectperf.config.json_schema import json_schema

    if schema:
        click.echo(json.dumps(json_schema(), indent=1))
        return
    written = init_files.write(absolute(output), example, overrides(flags))
    choice = "" if output == "bisectperf.yaml" else f" -c {output}"
    say(f"Wrote {labels.listing([path.name for path in written])}.")
    say(f"Next: bisectperf doctor{choice}")
