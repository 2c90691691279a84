"""What is printed and run when a bisection ends, or would begin."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bisectperf.cli.common import Session, say
from bisectperf.errors import BisectperfError
from bisectperf.report import text, words
from bisectperf.system import causes, process

if TYPE_CHECKING:
    from bisectperf.bisection.previewing import Preview

_NOTIFY_TIMEOUT_S = 600


@contextlib.contextmanager
def notifying(session: Session) -> Iterator[None]:
    """Run the user's `notify` command after the block, unless they have interrupted it themselves."""
    try:
        yield
    except Exception as error:
        _notify(session, f"bisectperf has stopped: {error}")
        raise
    _notify(session, "")


def _notify(session: Session, failure: str) -> None:
    trail = session.trail
    if not (trail and (settings := trail.sittings[-1].settings).get("notify")):
        return
    variables = {
        "BISECTPERF_OUTCOME": "failed" if failure else trail.summary.outcome,
        "BISECTPERF_CULPRITS": " ".join(culprit.commit for culprit in trail.summary.culprits),
        "BISECTPERF_STATE": os.fspath(session.state.folder),
    }
    try:
        result = process.run(
            ["sh", "-c", settings["notify"]],
            env=process.user_environment() | variables,
            stdin=f"{failure or text.answer(trail)}\n".encode(errors="replace"),
            timeout_s=_NOTIFY_TIMEOUT_S,
        )
        if not result.ok:
            say(f"The notify command failed: {causes.explain(result)}")
    except (BisectperfError, OSError) as error:
        say(f"The notify command failed: {error}")


def describe(preview: Preview) -> str:
    start = preview.start
    lines = [
        text.shorten(f"{side} end  {commit.id[:12]}  {name}: {words.one_line(commit.subject)}")
        for side, name, commit in zip(
            ("Old", "New"), (start.old_name, start.new_name), preview.ends, strict=True
        )
    ]
    if preview.bases:
        bases = words.listing([base[:12] for base in preview.bases])
        lines.append(f"The ends have parted at {bases}, which will be measured too.")
    else:
        lines.append("The old end is an ancestor of the new end.")
    commits, merges = words.count(start.commits, "commit"), words.count(preview.merges, "merge")
    lines += [
        f"{commits} could be the culprit; the range has {merges}.",
        f"Expect about {words.count(preview.steps, 'step')}, besides the ends, confirmation and revert.",
        f"{start.metric} decides, and {start.better} is better.",
    ]
    for heading, commands in (
        ("Build", preview.build),
        ("Guest", preview.guest),
        ("Benchmark", preview.benchmark),
    ):
        lines += ["", f"{heading}:", *(f"  {line}" for command in commands for line in command.splitlines())]
    return words.harmless("\n".join(lines))
