"""What all commands share."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import click

from bisectperf.journal import Trail
from bisectperf.journal.state_folder import DEFAULT_FOLDER, State
from bisectperf.report.formats.text import WIDTH
from bisectperf.report.formatting import harmless

EXIT_CODES = {"found": 0, "compared": 0, "no-difference": 3, "inconclusive": 4}
STEP_ABORT = 128
_COMMAND = re.compile(
    r"`[^`]*`|(?:^|(?<=: ))(?:sudo|echo|git (?:config|bisect start)|bisectperf (?:resume|mark))\b.*"
)


@dataclass
class Session:
    """What one call of the program has learnt of itself, for the message at its end."""

    state: State = field(default_factory=lambda: State(Path.cwd() / DEFAULT_FOLDER))
    debug: bool = False
    trail: Trail | None = None  # once there is a journal to resume
    stepping: bool = False


def say(text: str) -> None:
    """A message on standard error. A closed terminal or pipe is no reason to stop working."""
    lines = harmless(text).split("\n")
    with contextlib.suppress(OSError):
        if sys.stderr.isatty():  # what is indented is quoted from a log
            lines = [line if line.startswith(" ") else wrap(line) for line in lines]
        print("\n".join(lines), file=sys.stderr, flush=True)


def wrap(text: str, indent: str = "") -> str:
    """For a terminal of 80 columns. Paths, flags and commands stay whole, so that they can be copied."""
    return textwrap.fill(
        _COMMAND.sub(lambda command: command[0].replace(" ", "\0"), text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")


def wants_colour() -> bool:
    return not os.environ.get("NO_COLOR")


def absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()


def _set_state(context: click.Context, _: click.Parameter, folder: str | None) -> None:
    if folder is not None:
        if context.meta.setdefault("state", absolute(folder)) != absolute(folder):
            raise click.UsageError("--state is given twice, with different folders")
        context.ensure_object(Session).state = State(absolute(folder))


def _set_debug(context: click.Context, _: click.Parameter, debug: bool) -> None:
    context.ensure_object(Session).debug |= debug


state_option = click.option(
    "--state",
    metavar="DIR",
    type=click.Path(file_okay=True, readable=False),
    expose_value=False,
    callback=_set_state,
    help=f"The folder of the bisection.  [default: {DEFAULT_FOLDER}]",
)
debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, callback=_set_debug, help="Show a traceback with an error."
)
pass_session = click.make_pass_decorator(Session, ensure=True)
