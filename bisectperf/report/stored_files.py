"""Reads the files beside the journal. If one is missing, a report leaves out the part that needs it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from bisectperf.journal import Trail
from bisectperf.profile_records import Profile
from bisectperf.profiles import changes, folded
from bisectperf.profiles.folded import Stacks

_TEXT_LIMIT_BYTES = 16 << 20


def path(trail: Trail, name: str) -> Path | None:
    """A state folder may come from someone else, so a name or a link that leads out of it is ignored."""
    if not (name and trail.folder):
        return None
    found = (trail.folder / name).resolve()
    return found if found.is_relative_to(trail.folder.resolve()) and found.is_file() else None


def text(trail: Trail, name: str) -> str | None:
    if not (found := path(trail, name)):
        return None
    with found.open("rb") as file:
        return file.read(_TEXT_LIMIT_BYTES).decode(errors="replace")


ON_CPU, OFF_CPU = "cpu", "off-cpu"


def read_stacks(trail: Trail, names: Sequence[str]) -> Stacks:
    return folded.parse(text(trail, name) or "" for name in names)


def stacks_of_both_sides(trail: Trail, profile: Profile) -> dict[str, list[Stacks]]:
    """The old and the new side by the kind of time. Each is scaled to the work of one run of the old side."""
    sides = (profile.old_runs, profile.new_runs)
    found: dict[str, list[Stacks]] = {ON_CPU: [], OFF_CPU: []}
    for runs, work in zip(sides, map(sum, changes.work_of(*sides)), strict=True):
        files = {ON_CPU: [run.cpu_stacks for run in runs], OFF_CPU: [run.sleep_stacks for run in runs]}
        for kind, names in files.items():
            found[kind].append(
                Stacks({stack: round(time / work) for stack, time in read_stacks(trail, names).items()})
            )
    return found
