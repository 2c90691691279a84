"""The subjects that a report sets against each other."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from bisectperf.journal import Trail
from bisectperf.model import Boot, Build, Culprit, Sample, Subject
from bisectperf.report import words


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
    def config_file(self) -> str:
        return f"{self.build.folder}/config" if self.build else ""

    @property
    def taint(self) -> int | None:
        known = {sample.taint for sample in self.samples if sample.taint is not None}
        return sum({1 << bit for taint in known for bit in range(64) if taint >> bit & 1}) if known else None


def side(trail: Trail, subject: Subject, label: str = "") -> Side:
    samples = tuple(one for one in trail.standing if isinstance(one, Sample) and one.subject == subject)
    booted = {sample.boot for sample in samples}
    # Variants that differ only in the guest or the benchmark share a build.
    kernels = {sample.kernel for sample in samples}
    builds = [build for build in trail.builds if build.subject == subject]
    builds = builds or [build for build in trail.builds if build.kernel in kernels]
    return Side(
        label or words.name(trail, subject),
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
    after = "fix" if trail.summary.improved else "culprit"
    return [side(trail, Subject(before), "parent"), side(trail, Subject(culprit.commit), after)]


def ends(trail: Trail) -> list[Side]:
    return [side(trail, Subject(commit)) for commit in (trail.start.old, trail.start.new)]


def principal(trail: Trail) -> list[Side]:
    """What the report is about: all that `compare` measures, or the main culprit, or else the ends."""
    if trail.start.subjects:
        return [side(trail, subject) for subject in trail.start.subjects]
    return across(trail, trail.summary.culprits[0]) if trail.summary.culprits else ends(trail)


def spread(values: list[float]) -> float | None:
    """The standard deviation, relative to the mean."""
    if len(values) < 2 or not (mean := statistics.fmean(values)):
        return None
    return statistics.stdev(values) / abs(mean)
