"""Which metrics besides the deciding one may show that two kernels differ."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from bisectperf.config import Settings
from bisectperf.journal import Trail, assumed_direction
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Better, PrintedResult, Start, Summary
from bisectperf.session import samples

if TYPE_CHECKING:
    from bisectperf.search.planners.any_metric import AnyMetric


def names_metric(settings: Settings) -> bool:
    own = settings.benchmark
    return bool(own.metric or own.metric_command or getattr(own, "pattern", ""))


def look_at(trail: Trail, testbed: Testbed) -> AnyMetric:
    """A number that a line merely prints may be a version or an address, so it never takes over."""
    from bisectperf.search.planners.any_metric import LARGE_CHANGE, LEAST_CHANGE, AnyMetric

    start = trail.start
    has_run = {sample.subject for sample in trail.samples}.issuperset(start.ready_built)
    old, *_, new = (has_run and start.ready_built) or start.given
    metrics: dict[str, Better] = {start.metric: start.better}
    printed = {one.name: one.better or assumed_direction.guess(one.name) for one in start.other_results}
    known = printed | {one.name: one.better for one in testbed.benchmark.reported}
    if trail.samples and not testbed.settings.benchmark.metric_command:  # which would take such a name
        for name, value in trail.samples[0].metrics.items():
            if not value or names_metric(testbed.settings):  # a count of errors often begins at zero
                known.setdefault(name, assumed_direction.guess(name) if value else "lower")
    if testbed.settings.benchmark.keys_on_host:  # the CPU times are then those of the load
        known = {name: better for name, better in known.items() if name not in ("time.user", "time.sys")}
    for name, better in known.items():
        if all(name in sample.metrics for sample in trail.samples):
            metrics.setdefault(name, better)
    look = AnyMetric((old, new), metrics)
    # What code layout does to these two builds, it does in every guest.
    as_built = look.changes(trail.samples).get(start.metric)
    layout = 2 * abs(as_built.estimate().value) if as_built and as_built.chance < 0.01 else 0.0
    has_misled = start.first_metric or any(one.is_bisected for one in trail.tried.values())
    least = LARGE_CHANGE if has_misled else min(max(LEAST_CHANGE, layout), LARGE_CHANGE)
    return replace(look, least=max(least, testbed.settings.search.min_change))


def with_metric_that_moved(trail: Trail, summary: Summary, testbed: Testbed, alpha: float) -> Start | None:
    """One that has become worse decides before one that has improved."""
    start, settings = trail.start, testbed.settings
    if start.first_metric or names_metric(settings) or settings.search.threshold is not None:
        return None
    look, runs = look_at(trail, testbed), trail.standing_samples
    pairs = [(one.baseline, one.subject) for one in summary.comparisons] or [look.ends]
    chance = alpha / (len(pairs) * len(look.metrics))
    moved: list[tuple[bool, str]] = []
    for own in (replace(look, ends=pair) for pair in pairs):
        changes = own.changes(runs)
        names = own.suspects(runs, chance).keys() - {start.metric}
        moved += [(own.has_improved(name, changes[name]), name) for name in look.metrics if name in names]
    if not moved:
        return None
    name = min(moved, key=lambda one: one[0])[1]
    stated = {one.name: one.better for one in start.other_results}
    stated |= {one.name: one.better for one in testbed.benchmark.reported}
    result = PrintedResult(name, stated.get(name), start.unit_of(name))
    return replace(samples.decided_by(start, result, ()), first_metric=start.metric)
