"""What a failure means: try again, skip the commit, count it as slow, or stop."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisectperf.config.settings import FaultSettings
from bisectperf.errors import HostError
from bisectperf.journal import Trail
from bisectperf.model import Action, Build, Failure, Mark, Sample, Subject
from bisectperf.system import error_lines

SKIPS_BEFORE_CONTROL = 4  # in a row; then an end is tried again, to see whether the host is at fault
SKIPS_BEFORE_STOP = 8  # with one cause, while no commit between the ends has ever worked
_TRIES = 2
_TRIES_FOR_A_PROVEN_END = 4  # giving up on it stops the whole night's work

VERBS = {
    "patch": "cannot be patched",
    "build": "does not build",
    "boot": "does not boot",
    "benchmark": "fails the benchmark",
    "timeout": "times out",
}


def is_end(trail: Trail, subject: Subject) -> bool:
    start = trail.start
    return not start.subjects and subject.plain and subject.commit in (start.old, start.new)


def decide(trail: Trail, failure: Failure, settings: FaultSettings) -> Failure:
    action: Action = "skip" if failure.stage == "patch" else getattr(settings, failure.stage)
    end = is_end(trail, failure.subject)
    own = [
        old for old in trail.standing if isinstance(old, Sample | Failure) and old.subject == failure.subject
    ]
    # A skipped build is tried again only if the answer needs it, and a slow run is evidence like any other.
    final = failure.stage == "patch" or (failure.stage, action) == ("timeout", "slow")
    if not final and (failure.stage != "build" or end or action == "stop"):
        proven = end and any(isinstance(old, Sample) for old in own)
        tries = _TRIES_FOR_A_PROVEN_END if proven and failure.stage != "build" else _TRIES
        recent = own[1 - tries :]
        if sum(isinstance(old, Failure) and old.action == "retry" for old in recent) < tries - 1:
            return replace(failure, action="retry")
    if action == "skip" and end:
        action = "stop"
    elif action == "stop" and failure.subject.reverts:
        action = "skip"  # a revert is our idea, and the answer does not depend on it
    return replace(failure, action=action)


def unproven_skips(trail: Trail, building: bool) -> list[Failure]:
    """The skips since building, or else since measuring, was last seen to work on this host."""
    skips: list[Failure] = []
    for record in reversed(trail.standing):
        if isinstance(record, Mark):
            continue
        if (isinstance(record, Build) and not record.cached) if building else isinstance(record, Sample):
            break
        if isinstance(record, Failure) and record.action == "skip" and record.subject.plain:
            skips += [record] if (record.stage == "build") == building else []
    return skips


def next_to_rebuild(trail: Trail, needed: Sequence[str], rebuilt: set[Subject]) -> Subject | None:
    """The first of the commits whose build has failed in a way that a second try has not shown to last."""
    skips = [one for one in trail.failures if (one.stage, one.action) == ("build", "skip")]
    lasting = {error_lines.signature(skip.cause) for skip in skips if skip.subject in rebuilt}
    doubtful = {skip.subject for skip in skips if error_lines.signature(skip.cause) not in lasting} - rebuilt
    unmarked = (Subject(commit) for commit in needed if commit not in trail.marks)
    return next((subject for subject in unmarked if subject in doubtful), None)


def skip_advice(trail: Trail, subject: Subject) -> str:
    """Empty where `mark` would refuse it."""
    if trail.start.subjects or not subject.plain or is_end(trail, subject):
        return ""
    return (
        f"If only this commit has the trouble, go on without it: bisectperf mark skip {subject.commit[:12]}"
    )


def all_fail_alike(trail: Trail, skips: Sequence[Failure]) -> bool:
    if any(not is_end(trail, sample.subject) for sample in trail.samples):
        return False
    counts = Counter(error_lines.signature(skip.cause) for skip in skips)
    return max(counts.values(), default=0) >= SKIPS_BEFORE_STOP


def stop_error(trail: Trail, failure: Failure, folder: Path, pardoned: int) -> HostError:
    start, commit = trail.start, failure.subject.commit
    if not is_end(trail, failure.subject):
        return HostError(
            f"{commit[:12]} {VERBS[failure.stage]}, and faults.{failure.stage} is `stop`:"
            + detail(failure, folder),
            f"To go on without it: bisectperf resume --set faults.{failure.stage}=skip"
            if start.subjects
            else f"To go on without it: bisectperf mark skip {commit[:12]}",
        )
    name = f"the old end, {start.old_name}," if commit == start.old else f"the new end, {start.new_name},"
    if pardoned:
        return HostError(
            f"{pardoned} commits failed, and now {name} {VERBS[failure.stage]} too:{detail(failure, folder)}",
            "It worked before, so the host is at fault. Those commits will be tried again.",
        )
    hint = "Both ends must work. Mend the cause, or choose another end."
    if failure.stage == "timeout":
        hint = (
            "Raise benchmark.timeout, or set `faults.timeout: slow` if the hang is what you are looking for."
        )
    return HostError(f"{name} {VERBS[failure.stage]}:{detail(failure, folder)}", hint)


def detail(failure: Failure, folder: Path) -> str:
    log = f"\n  The whole log: {folder / failure.log}" if failure.log else ""
    return f"\n{textwrap.indent(failure.cause, '  ')}{log}"
