"""What the commands share with the entry point: the flags that set it, the exit codes and standard error."""

from __future__ import annotations

import contextlib
import re
import sys
import textwrap
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

from bisectperf.cli.options import absolute
from bisectperf.journal import State, Trail
from bisectperf.journal.state_folder import DEFAULT_FOLDER
from bisectperf.report.blocks import printable
from bisectperf.report.formats.text import WIDTH

EXIT_CODES = {"found": 0, "compared": 0, "no-difference": 3, "inconclusive": 4}
WORSE_CODE = 5
PATCH_CODES = {"fixed": 0, "no-effect": 3, "worse": 3, "partly": 4, "undecided": 4}

# These are what `git bisect run` expects of `step`.
STEP_CODES = {"old": 0, "new": 1, "skip": 125}
STEP_ABORT = 128


_COMMAND = re.compile(
    r"`[^`]*`|(?:^|(?<=: ))(?:sudo|echo|git (?:config|bisect start)|bisectperf (?:resume|mark))\b.*"
)


def say(text: str) -> None:
    """Print a message on standard error. A closed terminal or pipe is no reason to stop working."""
    lines = printable(text).split("\n")
    with contextlib.suppress(OSError):
        if sys.stderr.isatty():  # what is indented is quoted from a log
            lines = [line if line.startswith(" ") else wrap(line) for line in lines]
        print("\n".join(lines), file=sys.stderr, flush=True)


def wrap(text: str, indent: str = "") -> str:
    """Wrap for 80 columns. Paths, flags and commands stay whole, so that they can be copied."""
    return textwrap.fill(
        _COMMAND.sub(lambda command: command[0].replace(" ", "\0"), text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")


@dataclass
class CommandContext:
    """The entry point needs this to word the last message and to choose the exit code."""

    state: State = field(default_factory=lambda: State(Path.cwd() / DEFAULT_FOLDER))
    debug: bool = False
    trail: Trail | None = None  # once there is a journal to resume
    is_step: bool = False
    go_on: str = ""  # how to go on after an interruption, unless that is `resume`


def _set_state(ctx: click.Context, _: click.Parameter, folder: str | None) -> None:
    if folder is not None:
        if ctx.meta.setdefault("state", absolute(folder)) != absolute(folder):
            raise click.UsageError("--state is given twice, with different folders")
        context = ctx.ensure_object(CommandContext)
        context.state = replace(context.state, folder=absolute(folder))


def _select(ctx: click.Context, param: click.Parameter, value: Any) -> None:
    """The flag has the name of a field of `State`."""
    context = ctx.ensure_object(CommandContext)
    context.state = replace(context.state, **{str(param.name): value})


def _set_debug(ctx: click.Context, _: click.Parameter, debug: bool) -> None:
    ctx.ensure_object(CommandContext).debug |= debug


state_option = click.option(
    "--state",
    metavar="DIR",
    type=click.Path(file_okay=True, readable=False),
    expose_value=False,
    callback=_set_state,
    help=f"The folder that keeps the results.  [default: {DEFAULT_FOLDER}]",
)

benchmark_option = click.option(
    "--benchmark",
    metavar="NAME",
    default="",
    expose_value=False,
    callback=_select,
    help="Which benchmark of the folder's suite.",
)

question_option = click.option(
    "--question",
    metavar="N",
    type=click.IntRange(min=1),
    expose_value=False,
    callback=_select,
    help="Which of the folder's questions, as `status` numbers them.  [default: the latest]",
)

debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, callback=_set_debug, help="Show a traceback with an error."
)

pass_context = click.make_pass_decorator(CommandContext, ensure=True)
