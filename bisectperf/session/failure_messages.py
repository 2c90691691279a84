"""What the user is told when a subject fails, and how to go on."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path

from bisectperf.errors import HostError
from bisectperf.model import Failure, Start
from bisectperf.report.labels import FAILURE_VERBS


def cause_and_log(failure: Failure, state_folder: Path) -> str:
    log = f"\n  The whole log: {state_folder / failure.log}" if failure.log else ""
    return f"\n{textwrap.indent(failure.cause, '  ')}{log}"


def stopped_by_setting(failure: Failure, state_folder: Path, skip_command: str) -> HostError:
    key = f"faults.{failure.stage}"
    command = skip_command or f"bisectperf resume --set {key}=skip"
    return HostError(
        f"{failure.subject.short} {FAILURE_VERBS[failure.stage]}, and {key} is `stop`:"
        + cause_and_log(failure, state_folder),
        f"To go on without it: {command}",
    )


def end_failed(start: Start, failure: Failure, state_folder: Path, *, withdrawn: int) -> HostError:
    """`withdrawn` is the number of skips that no longer count because of this failure."""
    is_old = failure.subject == start.given[0]
    end = f"the old end, {start.old_name}," if is_old else f"the new end, {start.new_name},"
    verb, cause = FAILURE_VERBS[failure.stage], cause_and_log(failure, state_folder)
    if withdrawn:
        return HostError(
            f"{withdrawn} commits failed, and now {end} {verb} too:{cause}",
            "It worked before, so the host is at fault. Those commits will be tried again.",
        )
    if failure.stage == "timeout":
        hint = "Raise benchmark.timeout, or set `faults.timeout: slow` if you are looking for the hang."
    else:
        hint = "Both ends must work. Fix the cause, or choose another end."
    return HostError(f"{end} {verb}:{cause}", hint)


def only_ends_work(skips: Sequence[Failure], state_folder: Path) -> HostError:
    return HostError(
        f"{len(skips)} commits fail in the same way, and only the ends work:"
        + cause_and_log(skips[-1], state_folder),
        "Fix the cause and run `bisectperf mark unknown` on them, or just resume to try other commits.",
    )
