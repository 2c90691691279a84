"""Runs a command that measures with the progress display, and prints its answer."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

import click

from bisectperf.cli.context import EXIT_CODES, PATCH_CODES, WORSE_CODE, CommandContext, say
from bisectperf.errors import BisectperfError
from bisectperf.journal import State, Trail
from bisectperf.report import labels
from bisectperf.report.content import comparison, results
from bisectperf.report.formats import text
from bisectperf.session.request import Listener, RunRequest
from bisectperf.system import error_lines, process

_NOTIFY_TIMEOUT_S = 600
_ALWAYS = {"after_run": "always"}


def _notify(context: CommandContext, failure: str, answer: Callable[[Trail], str]) -> None:
    trail = context.trail
    if not trail:
        return
    test = trail.last_patch_test if answer is text.last_patch_test else None
    settings = trail.invocations[-1].settings | (test.overrides if test and not failure else {})
    if not settings.get("notify"):
        return
    variables = {
        "BISECTPERF_OUTCOME": "failed" if failure else (test and test.verdict) or trail.summary.outcome,
        "BISECTPERF_PATCH": test.name if test and not failure else "",
        "BISECTPERF_CULPRITS": " ".join(
            labels.users_commit(trail, one.commit) for one in trail.summary.culprits
        ),
        "BISECTPERF_OPTIONS": " ".join(one.option.name for one in trail.summary.options),
    }
    run_notify_command(context, settings["notify"], variables, failure or answer(trail))


def run_notify_command(context: CommandContext, command: str, variables: dict[str, str], told: str) -> bool:
    """Returns whether it has worked."""
    try:
        result = process.run(
            ["sh", "-c", command],
            env=process.user_environment()
            | variables
            | {"BISECTPERF_STATE": os.fspath(context.state.folder)},
            stdin=f"{told}\n".encode(errors="replace"),
            timeout_s=_NOTIFY_TIMEOUT_S,
        )
        if not result.ok:
            say(f"The notify command failed: {error_lines.explain(result)}")
    except (BisectperfError, OSError) as error:
        say(f"The notify command failed: {error}")
        return False
    return result.ok


def run_bisection(context: CommandContext, request: RunRequest) -> int:
    from bisectperf.session.bisect import bisect

    trail = carry_out(bisect, context, request)
    if trail.summary.outcome == "found" and trail.invocations[-1].settings.get("narrow") == _ALWAYS:
        return narrowing_code(trail)
    return EXIT_CODES[trail.summary.outcome]


def narrowing_code(trail: Trail, names: Sequence[str] = ()) -> int:
    commits = [one.commit for one in results.culprits_named(trail, names)]
    narrowed = (trail.of_culprit(commit).narrowed.get(commit) for commit in commits)
    return EXIT_CODES["found" if all(one and one.hunks for one in narrowed) else "inconclusive"]


def run_comparison(context: CommandContext, request: RunRequest) -> int:
    from bisectperf.session.compare import compare

    trail = carry_out(compare, context, request)
    if trail.invocations[-1].settings["compare"]["fail_if_worse"]:
        states = {one.state for one in results.of(trail)}
        is_clear = states.isdisjoint({"failed", "undecided"})
        return WORSE_CODE if "worse" in states else EXIT_CODES["compared" if is_clear else "inconclusive"]
    if any(failure.action == "skip" for failure in trail.failures):
        return 1
    entries = (entry for own in results.trails(trail) for entry in comparison.compared_subjects(own))
    undecided = any(entry.verdict == "undecided" for entry in entries)
    return EXIT_CODES["inconclusive" if undecided and comparison.until_decided(trail) else "compared"]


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
    """The user's `notify` command runs afterwards, unless they have interrupted the work themselves."""
    from bisectperf.cli.progress import display

    try:
        with display(context) as listener:
            trail = work(context.state, request, listener)
        say("")
        click.echo(answer(trail))
    except Exception as error:
        _notify(context, f"bisectperf has stopped: {error}", answer)
        raise
    _notify(context, "", answer)
    return trail
