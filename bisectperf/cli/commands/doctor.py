"""`doctor`: checks this host."""

from __future__ import annotations

from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import debug_option
from bisectperf.cli.flags_to_config import config_file, overrides
from bisectperf.cli.stderr import wants_colour, wrap
from bisectperf.report import sanitize

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command(cls=options.StrictCommand)
@options.config_options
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
    for finding in doctor_checks.examine(config.load(config_file(flags), overrides(flags))):
        problems += finding.level == "problem"
        text = "\n".join(
            wrap(line, " " * 9) for line in sanitize.printable(f"{finding.text}\n{finding.fix}").splitlines()
        )
        label = f"{finding.level:<9}"
        click.echo((click.style(label, fg=_COLOURS[finding.level]) if wants_colour() else label) + text[9:])
    return int(problems > 0)
