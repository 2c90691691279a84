"""`parse`: reads a saved benchmark output."""

from __future__ import annotations

import json
from pathlib import Path

import click

from bisectperf.cli.context import debug_option
from bisectperf.errors import BisectperfError
from bisectperf.system import text_files

_LIMIT_BYTES = 64 << 20


@click.command()
@click.argument("file")
@debug_option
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
