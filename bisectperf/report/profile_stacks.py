"""Reads the stacks of a profile from the files beside the journal."""

from __future__ import annotations

from collections.abc import Sequence

from bisectperf.journal import Trail
from bisectperf.profile_records import Profile
from bisectperf.profiles import changes, folded
from bisectperf.profiles.folded import Stacks
from bisectperf.report import stored_files

ON_CPU, OFF_CPU = "cpu", "off-cpu"


def read(trail: Trail, names: Sequence[str]) -> Stacks:
    return folded.parse(stored_files.text(trail, name) or "" for name in names)


def of_both_sides(trail: Trail, profile: Profile) -> dict[str, list[Stacks]]:
    """The old and the new side by the kind of time. Each is scaled to the work of one run of the old side."""
    sides = (profile.old_runs, profile.new_runs)
    found: dict[str, list[Stacks]] = {ON_CPU: [], OFF_CPU: []}
    for runs, work in zip(sides, map(sum, changes.work_of(*sides)), strict=True):
        files = {ON_CPU: [run.cpu_stacks for run in runs], OFF_CPU: [run.sleep_stacks for run in runs]}
        for kind, names in files.items():
            found[kind].append(
                Stacks({stack: round(time / work) for stack, time in read(trail, names).items()})
            )
    return found
