"""`mark`: overrules the measurements."""

from __future__ import annotations

import click

from bisectperf.cli import options
from bisectperf.cli.context import CommandContext, debug_option, pass_context, question_option, state_option
from bisectperf.cli.flags_to_config import absolute
from bisectperf.cli.stderr import say
from bisectperf.report import number_format


@click.command(cls=options.StrictCommand)
@click.argument("word")
@click.argument("revisions", metavar="REV...", nargs=-1, required=True)
@options.tree_option
@state_option
@question_option
@debug_option
@pass_context
def mark(context: CommandContext, /, word: str, revisions: tuple[str, ...], tree: str | None) -> None:
    """Overrule the measurements.

    WORD is one of the two terms, `skip`, or `unknown` to withdraw all that is known. REV is a commit, a
    range of commits, the name of an option, or the id of a mixture of options.

    \b
    Example:
      bisectperf mark skip 4d44ec5ab751..6cf4cc8f8b3b
    """
    from bisectperf.session.mark import mark as add_mark

    marked = add_mark(context.state, word, revisions, absolute(tree) if tree else None)
    stopped = context.state.running_pid() is None
    then = (
        f"`bisectperf resume{context.state.flag}` continues from there."
        if stopped
        else "The run will take it up."
    )
    say(f"Marked {number_format.count(len(marked.commits), marked.kind)} as {word}. {then}")
