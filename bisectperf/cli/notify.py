"""Runs the user's `notify` command when a bisection, a comparison or the test of a patch ends."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator

from bisectperf.cli.context import CommandContext
from bisectperf.cli.stderr import say
from bisectperf.errors import BisectperfError
from bisectperf.journal import Trail
from bisectperf.report.formats import text
from bisectperf.system import error_lines, process

_NOTIFY_TIMEOUT_S = 600


@contextlib.contextmanager
def notifying(context: CommandContext, answer: Callable[[Trail], str] = text.answer) -> Iterator[None]:
    """Run the user's `notify` command after the block, unless they have interrupted it themselves."""
    try:
        yield
    except Exception as error:
        _notify(context, f"bisectperf has stopped: {error}", answer)
        raise
    _notify(context, "", answer)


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
        "BISECTPERF_CULPRITS": " ".join(culprit.commit for culprit in trail.summary.culprits),
        "BISECTPERF_OPTIONS": " ".join(one.option.name for one in trail.summary.options),
        "BISECTPERF_STATE": os.fspath(context.state.folder),
    }
    try:
        result = process.run(
            ["sh", "-c", settings["notify"]],
            env=process.user_environment() | variables,
            stdin=f"{failure or answer(trail)}\n".encode(errors="replace"),
            timeout_s=_NOTIFY_TIMEOUT_S,
        )
        if not result.ok:
            say(f"The notify command failed: {error_lines.explain(result)}")
    except (BisectperfError, OSError) as error:
        say(f"The notify command failed: {error}")
