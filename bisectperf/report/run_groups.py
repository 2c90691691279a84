"""The subjects that a report sets against each other."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bisectperf.journal import Trail
from bisectperf.model import Boot, Build, Culprit, Estimate, Sample, Subject
from bisectperf.report import averages, formatting


@dataclass(frozen=True)
class Side:
    label: str
    subject: Subject
    samples: tuple[Sample, ...]
    boots: tuple[Boot, ...]  # that gave samples
    build: Build | None

    @property
    def values(self) -> list[float]:
        return [sample.value for sample in self.samples]

    @property
    def median(self) -> float:
        return averages.median(self.values)

    @property
    def config_file(self) -> str:
        return f"{self.build.folder}/config" if self.build else ""

    @property
    def taint(self) -> int | None:
        known = {sample.taint for sample in self.samples if sample.taint is not None}
        return sum({1 << bit for taint in known for bit in range(64) if taint >> bit & 1}) if known else None


def side(trail: Trail, subject: Subject, label: str = "") -> Side:
    standing = [one for one in trail.standing if isinstance(one, Sample)]
    builds = [build for build in trail.builds if build.subject == subject]
    samples = tuple(one for one in standing if one.subject == subject)
    if not samples and builds and not trail.start.subjects:  # the search does not measure a kernel twice
        samples = tuple(one for one in standing if one.kernel and one.kernel == builds[-1].kernel)
    booted = {sample.boot for sample in samples}
    # Variants that differ only in the guest or the benchmark share a build.
    kernels = {sample.kernel for sample in samples}
    builds = builds or [build for build in trail.builds if build.kernel in kernels]
    return Side(
        label or formatting.name(trail, subject),
        subject,
        samples,
        tuple(boot for boot in trail.boots if boot.id in booted),
        builds[-1] if builds else None,
    )


def across(trail: Trail, culprit: Culprit) -> list[Side]:
    """The parent and the culprit. Of a merge's parents, that is the one that differs most."""
    parents = sorted(culprit.parents, key=lambda parent: -abs(culprit.parents[parent].value))
    parents = parents or list(trail.commits[culprit.commit].parents)
    before = parents[0] if parents else trail.start.old
    after = side(trail, Subject(culprit.commit), "fix" if helps(trail, culprit) else "culprit")
    # Where the parent does not work, the nearest commit before it stands in.
    label = "parent" if before in trail.commits[culprit.commit].parents else "ancestor"
    return on_one_machine([side(trail, Subject(before), label), after])


def helps(trail: Trail, culprit: Culprit) -> bool:
    """Whether it is known to make things better."""
    return not trail.start.assumed and (culprit.change.value > 0) == (trail.start.better == "higher")


def movement(trail: Trail, pair: Sequence[Side], change: Estimate) -> str:
    """How the metric goes from one side to the other. A percentage says nothing of a move from or to zero."""
    if all(one.samples for one in pair) and min(one.median for one in pair) <= 0:
        before, after = (formatting.quantity(one.median, trail.start.unit) for one in pair)
        return f"{'rises' if change.value > 0 else 'falls'} from {before} to {after}"
    return formatting.movement(change.value)


def on_one_machine(sides: Sequence[Side]) -> list[Side]:
    """Machines differ more than kernels do. This keeps to the one that ran all sides most, if one did."""

    def runs(machine: str) -> int:
        return min(sum(sample.machine == machine for sample in one.samples) for one in sides)

    best = max(sorted({sample.machine for sample in sides[0].samples}), key=runs, default="")
    if not runs(best):
        return list(sides)
    return [
        replace(
            one,
            samples=(own := tuple(sample for sample in one.samples if sample.machine == best)),
            boots=tuple(boot for boot in one.boots if any(sample.boot == boot.id for sample in own)),
        )
        for one in sides
    ]


def levels(trail: Trail) -> dict[str, float]:
    """How much higher each machine measures than the first, by the kernels that both have run."""
    runs: dict[str, dict[tuple[str, str], list[float]]] = {}
    for one in trail.standing:
        if isinstance(one, Sample):
            kernel = (one.kernel, one.subject.variant)
            runs.setdefault(one.machine, {}).setdefault(kernel, []).append(one.value)
    medians = [{kernel: averages.median(own[kernel]) for kernel in own} for own in runs.values()]
    found: dict[str, float] = {}
    for machine, own in list(zip(runs, medians, strict=True))[1:]:
        pairs = ((own.get(kernel, 0), first) for kernel, first in medians[0].items())
        ratios = [here / first for here, first in pairs if min(here, first) > 0]
        ratios = [ratio for ratio in ratios if 0 < ratio < math.inf]
        found |= {machine: averages.median(ratios)} if ratios else {}
    return found


def ends(trail: Trail) -> list[Side]:
    return on_one_machine([side(trail, Subject(commit)) for commit in (trail.start.old, trail.start.new)])


def principal(trail: Trail) -> list[Side]:
    """What the report is about: all that `compare` measures, or the main culprit, or else the ends."""
    if trail.start.subjects:
        return [side(trail, subject) for subject in trail.start.subjects]
    return across(trail, trail.summary.culprits[0]) if trail.summary.culprits else ends(trail)
