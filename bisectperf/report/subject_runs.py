"""Gathers the runs of each subject, and picks the subjects that a report sets against each other."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bisectperf.journal import Trail
from bisectperf.model import FIRST_AVERAGED_LAYOUT, Boot, Build, Culprit, OptionCulprit, Sample, Subject
from bisectperf.report import labels, number_format


@dataclass(frozen=True)
class SubjectRuns:
    label: str
    subject: Subject
    samples: tuple[Sample, ...]
    boots: tuple[Boot, ...]  # only those that gave samples
    build: Build | None

    @property
    def values(self) -> list[float]:
        return [sample.value for sample in self.samples]

    @property
    def median(self) -> float:
        return number_format.median(self.values)

    @property
    def config_file(self) -> str:
        return f"{self.build.folder}/config" if self.build else ""

    @property
    def taint(self) -> int | None:
        """All taint flags that any run had, or None if no run recorded them."""
        known = {sample.taint for sample in self.samples if sample.taint is not None}
        return functools.reduce(operator.or_, known) if known else None


def boots_of(samples: Sequence[Sample], boots: Sequence[Boot]) -> tuple[Boot, ...]:
    booted = {sample.boot for sample in samples}
    return tuple(boot for boot in boots if boot.id in booted)


def runs_of(trail: Trail, subject: Subject, label: str = "") -> SubjectRuns:
    standing = trail.standing_samples
    builds = [build for build in trail.builds if build.subject == subject]
    samples = tuple(sample for sample in standing if sample.subject == subject)
    rebuilt = tuple(
        run for run in standing if run.subject.layout and replace(run.subject, layout=0) == subject
    )
    if any(run.subject.layout >= FIRST_AVERAGED_LAYOUT for run in rebuilt):
        samples = rebuilt  # the search has stopped trusting the usual build
    if not samples and builds and not trail.start.is_comparison:
        # A bisection does not measure a commit whose binary it has already measured.
        kernel = subject.as_booted(builds[-1].kernel)
        samples = tuple(run for run in standing if kernel and run.subject.as_booted(run.kernel) == kernel)
    # Variants that differ only in the guest or the benchmark share a build.
    kernels = {sample.kernel for sample in samples}
    builds = builds or [build for build in trail.builds if build.kernel in kernels]
    return SubjectRuns(
        label=label or labels.name(trail, subject),
        subject=subject,
        samples=samples,
        boots=boots_of(samples, trail.boots),
        build=builds[-1] if builds else None,
    )


def main_subjects(trail: Trail) -> list[SubjectRuns]:
    """A report is about all subjects of a comparison, or the main culprit and its parent, or the two ends."""
    if trail.start.is_comparison:
        return [runs_of(trail, subject) for subject in trail.start.subjects]
    if trail.start.benchmarks:
        return ends(trail)
    if trail.summary.kernels:
        return on_one_machine([runs_of(trail, subject) for subject in trail.summary.kernels[0].subjects])
    if trail.summary.culprits:
        return parent_and_culprit(trail, trail.summary.culprits[0])
    return without_and_with(trail, trail.summary.options[0]) if trail.summary.options else ends(trail)


def without_and_with(trail: Trail, option: OptionCulprit) -> list[SubjectRuns]:
    return on_one_machine([runs_of(trail, option.before, "before"), runs_of(trail, option.after, "after")])


def ends(trail: Trail) -> list[SubjectRuns]:
    """If the ends were given as packages, those stand for them until own builds show the change."""
    start = trail.start
    subjects = start.ready_built if start.packages and trail.summary.improved is None else start.given
    return on_one_machine([runs_of(trail, subject) for subject in subjects])


def parent_and_culprit(trail: Trail, culprit: Culprit) -> list[SubjectRuns]:
    """Of a merge's parents, this takes the one against which the search states the culprit's change."""
    measured = sorted(culprit.parents, key=lambda parent: culprit.parents[parent] != culprit.change)
    parents = trail.commits[culprit.commit].parents
    before = next(iter([*measured, *parents]), trail.start.old)
    # If the parent does not build or run, the search measures the nearest commit before it.
    old = runs_of(
        trail, replace(culprit.subject, commit=before), "parent" if before in parents else "ancestor"
    )
    new = runs_of(trail, culprit.subject, "fix" if is_improvement(trail, culprit) else "culprit")
    return on_one_machine([old, new])


def is_improvement(trail: Trail, culprit: Culprit) -> bool:
    """This is never true while the direction of the metric is only assumed."""
    return not trail.start.assumed and (culprit.change.value > 0) == (trail.start.better == "higher")


def on_one_machine(subjects: Sequence[SubjectRuns]) -> list[SubjectRuns]:
    """Keeps only the runs of the machine that ran all of the subjects most often, if any ran them all.

    Machines differ more than kernels do, so medians over several machines would mislead.
    """

    def fewest_runs(machine: str) -> int:
        return min(sum(sample.machine == machine for sample in runs.samples) for runs in subjects)

    best = max(sorted({sample.machine for sample in subjects[0].samples}), key=fewest_runs, default="")
    return [_only_on(best, runs) for runs in subjects] if fewest_runs(best) else list(subjects)


def _only_on(machine: str, runs: SubjectRuns) -> SubjectRuns:
    samples = tuple(sample for sample in runs.samples if sample.machine == machine)
    return replace(runs, samples=samples, boots=boots_of(samples, runs.boots))


def machine_factors(trail: Trail) -> dict[str, float]:
    """Returns how much higher each machine measures than the first, by the kernels that both have run."""
    values: dict[str, dict[tuple[str, str], list[float]]] = {}
    for sample in trail.standing_samples:
        kernel = (sample.subject.as_booted(sample.kernel), sample.subject.variant)
        values.setdefault(sample.machine, {}).setdefault(kernel, []).append(sample.value)
    medians = [{kernel: number_format.median(own[kernel]) for kernel in own} for own in values.values()]
    factors: dict[str, float] = {}
    for machine, own in list(zip(values, medians, strict=True))[1:]:
        pairs = ((own.get(kernel, 0), first) for kernel, first in medians[0].items())
        ratios = [here / first for here, first in pairs if min(here, first) > 0]
        if ratios := [ratio for ratio in ratios if 0 < ratio < math.inf]:
            factors[machine] = number_format.median(ratios)
    return factors
