"""What the commands share with the entry point, and the flags --state, --question and --debug that set it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import click

from bisectperf.cli.flags_to_config import absolute
from bisectperf.journal import State, Trail
from bisectperf.journal.state_folder import DEFAULT_FOLDER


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


def _set_question(ctx: click.Context, _: click.Parameter, number: int | None) -> None:
    context = ctx.ensure_object(CommandContext)
    context.state = replace(context.state, question=number)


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

question_option = click.option(
    "--question",
    metavar="N",
    type=click.IntRange(min=1),
    expose_value=False,
    callback=_set_question,
    help="Which of the folder's questions, as `status` numbers them.  [default: the latest]",
)

debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, callback=_set_debug, help="Show a traceback with an error."
)

pass_context = click.make_pass_decorator(CommandContext, ensure=True)
