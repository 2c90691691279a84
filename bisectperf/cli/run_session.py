"""Runs a command that measures with the progress display, and prints its answer."""

from __future__ import annotations

from collections.abc import Callable

import click

from bisectperf.cli.context import CommandContext
from bisectperf.cli.exit_codes import EXIT_CODES, PATCH_CODES
from bisectperf.cli.notify import notifying
from bisectperf.cli.stderr import say
from bisectperf.journal import State, Trail
from bisectperf.report.content import compare_table
from bisectperf.report.formats import text
from bisectperf.session.listener import Listener
from bisectperf.session.user_options import RunRequest


def run_bisection(context: CommandContext, request: RunRequest) -> Trail:
    from bisectperf.session.bisect import bisect

    return carry_out(bisect, context, request)


def run_comparison(context: CommandContext, request: RunRequest) -> int:
    from bisectperf.session.compare import compare

    trail = carry_out(compare, context, request)
    if any(failure.action == "skip" for failure in trail.failures):
        return 1
    undecided = any(entry.verdict == "undecided" for entry in compare_table.compared_subjects(trail))
    return EXIT_CODES["inconclusive" if undecided and compare_table.until_decided(trail) else "compared"]


def run_patch_test(context: CommandContext, request: RunRequest) -> int:
    from bisectperf.session.patch_testing import try_patch

    context.go_on = "give the same command again"
    test = carry_out(try_patch, context, request, text.last_patch_test).last_patch_test
    assert test and test.verdict
    if test.failure and test.failure.log:
        say(f"\nThe whole log: {context.state.folder / test.failure.log}")
    say(f"\n`bisectperf report --format reply{context.state.flag}` writes the reply.")
    return PATCH_CODES[test.verdict]


def carry_out(
    work: Callable[[State, RunRequest, Listener], Trail],
    context: CommandContext,
    request: RunRequest,
    answer: Callable[[Trail], str] = text.answer,
) -> Trail:
    from bisectperf.cli.display import display

    with notifying(context, answer):
        with display(context) as listener:
            trail = work(context.state, request, listener)
        say("")
        click.echo(answer(trail))
    return trail
