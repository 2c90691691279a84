"""What a failure means, and what the user is told: try again, skip the subject, count it as slow, or stop."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from bisectperf.config.settings import FaultSettings
from bisectperf.errors import HostError
from bisectperf.guests.common_boot_code import SYSCTL_ADVICE
from bisectperf.journal import Trail
from bisectperf.measure.executor import Fault
from bisectperf.model import (
    END_PROFILE,
    PATCH,
    PROFILE,
    REVERTS,
    TRY,
    Action,
    Build,
    Failure,
    FailuresWithdrawn,
    Sample,
    Start,
    Subject,
)
from bisectperf.report.labels import FAILURE_VERBS
from bisectperf.system import error_lines

SKIPS_BEFORE_HOST_CHECK = 4  # in a row; then an end is tried again, to see whether the host is at fault
SKIPS_BEFORE_STOP = 8  # with one cause, while nothing between the ends has ever worked
HOST_TRIES = 3  # in a row, where the host has disturbed the work
TRIES = 2
_TRIES_FOR_A_MEASURED_END = 4  # giving up on an end stops the whole night's work


def decide(trail: Trail, ends: Sequence[Subject], fault: Fault, settings: FaultSettings) -> Action:
    request = fault.request
    if is_only_a_hint(fault.as_failure("skip")):
        return "skip"
    action: Action = "skip" if fault.stage == "patch" else getattr(settings, fault.stage)
    is_end = fault.subject in ends
    if request.purpose == TRY:
        action = "skip"  # the settings are about the user's guest
    if fault.subject.hunks:
        action = "skip"  # half of a change may well hang or crash, and that says nothing about its speed
    if action == "slow" and SYSCTL_ADVICE in fault.cause:
        action = "skip"  # the kernel has booted, and a sysctl that it refuses says nothing about its speed
    if request.purpose == PROFILE and action == "slow":
        action = "stop"  # a run that has not ended has no profile
    if _is_worth_retrying(fault, action, is_end) and _has_tries_left(trail, fault, is_end):
        return "retry"
    if action == "skip" and is_end:
        return "stop"
    is_ours = fault.subject.reverts or fault.subject.layout or request.purpose == "default"
    if action == "stop" and not is_end and (is_ours or request.purpose == PATCH):
        return "skip"  # the answer can do without such a build, and a patch's failure is its verdict
    return action


def is_only_a_hint(failure: Failure) -> bool:
    """A run that fails under the profiler or at another length is not held against its commit."""
    return failure.purpose == END_PROFILE or bool(failure.length_s)


def _is_worth_retrying(fault: Fault, action: Action, is_end: bool) -> bool:
    if fault.stage == "build":  # a skipped build is tried again later, and only if the answer needs it
        return is_end or action == "stop"
    # A patch would fail in the same way again, and a slow run is evidence like any other.
    return fault.stage != "patch" and (fault.stage, action) != ("timeout", "slow")


def _has_tries_left(trail: Trail, fault: Fault, is_end: bool) -> bool:
    own = [
        old for old in trail.standing if isinstance(old, Sample | Failure) and old.subject == fault.subject
    ]
    measured_end = is_end and any(isinstance(old, Sample) for old in own)
    retries = (_TRIES_FOR_A_MEASURED_END if measured_end and fault.stage != "build" else TRIES) - 1
    return sum(isinstance(old, Failure) and old.action == "retry" for old in own[-retries:]) < retries


def tried_again(failed: Iterable[Failure]) -> list[FailuresWithdrawn]:
    """In a suite, what another benchmark has met on the same subject still counts."""
    return [*dict.fromkeys(FailuresWithdrawn((one.subject,), "tried again", one.benchmark) for one in failed)]


def unconfirmed_skips(trail: Trail, *, building: bool) -> list[Failure]:
    """The skips since building, or else measuring, last worked. They could be this host's fault."""
    skips: list[Failure] = []
    for record in reversed(trail.standing):
        worked = (isinstance(record, Build) and not record.cached) if building else isinstance(record, Sample)
        if worked:
            break
        if (
            isinstance(record, Failure)
            and record.action == "skip"
            and (replace(record.subject, settings=()).plain or trail.start.kernels)
        ):
            skips.append(record)
    return [skip for skip in skips if (skip.stage == "build") == building]


def next_to_rebuild(trail: Trail, needed: Sequence[Subject], rebuilt: set[Subject]) -> Subject | None:
    """The first needed subject whose build failed with an error that no second try has reproduced."""
    skips = [one for one in trail.failures if (one.stage, one.action) == ("build", "skip")]
    reproduced = {error_lines.signature(skip.cause) for skip in skips if skip.subject in rebuilt}
    doubtful = {skip.subject for skip in skips if error_lines.signature(skip.cause) not in reproduced}
    doubtful -= rebuilt
    return next((one for one in needed if one in doubtful and one.id not in trail.marks), None)


def stop_if_only_ends_work(
    trail: Trail, ends: Sequence[Subject], skips: Sequence[Failure], state_folder: Path
) -> None:
    """That is when many subjects have failed in the same way, and nothing but the ends has been measured."""
    measured = {run.subject for run in (*trail.samples, *trail.short_samples) if run.purpose != REVERTS}
    if not ends or measured.difference(ends):
        return
    counts = Counter(error_lines.signature(skip.cause) for skip in skips if not skip.subject.hunks)
    if max(counts.values(), default=0) >= SKIPS_BEFORE_STOP:
        raise HostError(
            f"{len(skips)} commits fail in the same way, and only the ends work:"
            + cause_and_log(skips[-1], state_folder),
            "Fix the cause and run `bisectperf mark unknown` on them, or just resume to try other commits.",
        )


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
