"""Turns the journal and the settings into what a planner and an executor are told."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import replace

from bisectperf.config import Settings
from bisectperf.journal import Trail
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Build, Sample, Start, Subject
from bisectperf.planning import Costs, Evidence, Goal

_USUAL_BUILD_RUNS = 10  # the cost of a build, in runs, until one has been timed
_MANY_OBJECTS = 50  # builds that differ by fewer do not show what one costs
_LEAST_LINK_SHARE = 0.1  # of the time of the fastest build


def goal_of(settings: Settings, start: Start) -> Goal:
    search = settings.search
    return Goal(
        better=start.better,
        confidence=search.confidence,
        min_change=search.min_change,
        max_flat=search.max_flat,
        threshold=search.threshold,
        max_culprits=search.max_culprits,
        max_builds=search.max_builds,
        max_seconds=search.max_time,
        max_runs=search.max_runs,
        check_layout=search.check_layout,
        seed=start.seed,
    )


def evidence_of(trail: Trail, settings: Settings) -> Evidence:
    skips = {name: mark for name, mark in trail.marks.items() if mark.word == "skip"}
    skipped = {Subject(commit) for commit, mark in skips.items() if mark.kind == "commit"}
    skipped |= {Subject("", image=path) for path, mark in skips.items() if mark.kind == "kernel"}
    skipped |= {subject for id, subject in trail.mixtures.items() if id in skips}
    samples = [_as_booted(run) for run in trail.runs if run.subject not in skipped]
    builds = {one.subject: one for one in trail.standing_builds}
    failures = trail.failures
    tried = {*builds, *(failure.subject for failure in failures if failure.stage == "build")}
    return Evidence(
        samples=samples,
        built={
            build.subject: build.subject.as_booted(build.kernel) for build in _whole(builds.values(), trail)
        },
        unusable=frozenset(skipped | {failure.subject for failure in failures if failure.action == "skip"}),
        marks=[mark for mark in trail.standing_marks if mark.word != "skip" or mark.kind == "option"],
        costs=_costs(trail, settings),
        spent_builds=len({subject.to_build for subject in tried}),
        spent_s=trail.spent_s,
    )


def _as_booted(run: Sample) -> Sample:
    kernel = run.subject.as_booted(run.kernel)
    return run if kernel == run.kernel else replace(run, kernel=kernel)


def _whole(builds: Iterable[Build], trail: Trail) -> Iterator[Build]:
    """Equal hashes mean nothing while the kernels may lack a module. One that was measured lacks none."""
    wanted = trail.wanted_modules()
    measured = {(run.subject, run.kernel) for run in (*trail.samples, *trail.short_samples)}
    for build in builds:
        is_current = build.module_requests is None or wanted <= set(build.module_requests)
        if is_current or (build.subject, build.kernel) in measured:
            yield build


def _costs(trail: Trail, settings: Settings) -> Costs:
    slow = [failure.seconds for failure in trail.failures if failure.action == "slow"]
    runs = [sample.seconds for sample in trail.samples] + slow
    run_s = max(statistics.fmean(runs), 1e-3) if runs else 1.0
    builds = [build.seconds for build in trail.builds if not (build.cached or build.subject.reverts[1:])]
    if settings.search.build_cost is not None:
        build_s = settings.search.build_cost * run_s
    else:  # the first build starts from nothing, and the others do not
        build_s = _median(builds[1:] or builds, _USUAL_BUILD_RUNS * run_s)
    boot_s = _median((boot.seconds for boot in trail.boots), 0.0)
    costs = Costs(build_s=build_s, boot_s=boot_s, run_s=run_s, runs_per_boot=settings.benchmark.runs_per_boot)
    return costs if settings.search.build_cost is not None else _with_object_costs(costs, trail.builds)


def _with_object_costs(costs: Costs, builds: Iterable[Build]) -> Costs:
    """From the fastest build and the slowest. In the others, ccache may have had the objects."""
    timed = sorted((build.seconds, build.objects) for build in builds if build.objects)
    if not timed or timed[-1][1] < timed[0][1] + _MANY_OBJECTS:
        return costs
    (least_s, fewest), (most_s, most) = timed[0], timed[-1]
    object_s = (most_s - least_s) / (most - fewest)
    return replace(
        costs, link_s=max(least_s - fewest * object_s, least_s * _LEAST_LINK_SHARE), object_s=object_s
    )


def small_build_s(trail: Trail, costs: Costs) -> float:
    """How long a build of a few files should take, also if each one so far has compiled many."""
    timed = [(build.seconds, build.objects) for build in trail.builds if not build.cached]
    seconds, objects = min(timed, default=(0.0, 0))
    if objects <= _MANY_OBJECTS:  # a build command counts none
        return seconds
    return max(costs.link_s, seconds * _MANY_OBJECTS / objects, seconds * _LEAST_LINK_SHARE)


def _median(values: Iterable[float], default: float) -> float:
    return statistics.median([*values] or [default])


_FIRST_TIMEOUT_S = 6 * 3600
_FIRST_SLACK_S = 600


def expected_run_s(testbeds: Iterable[Testbed]) -> float:
    """How long the longest run should take. It is infinite if a benchmark's settings do not say."""
    return max(testbed.benchmark.expected_s or math.inf for testbed in testbeds)


def run_timeout_s(trail: Trail, settings: Settings, expected_s: float) -> float:
    if settings.benchmark.timeout is not None:
        return settings.benchmark.timeout
    longest_s = max((sample.seconds for sample in trail.samples), default=0.0)
    if {sample.subject for sample in trail.samples}.issuperset(trail.start.given):
        return round(5 * longest_s + 120)
    if math.isfinite(expected_s):
        return round(max(3 * expected_s, 5 * longest_s) + _FIRST_SLACK_S)
    if not longest_s:
        return _FIRST_TIMEOUT_S
    # A fixed amount of work may take very much longer on the end that has not run yet.
    return round(max(5 * longest_s, min(_FIRST_TIMEOUT_S, 200 * longest_s + _FIRST_SLACK_S)))
