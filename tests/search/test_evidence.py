"""Odd values, interruptions and resumes."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import pytest

from benchmarks.simulation.executor import SimulatedExecutor
from benchmarks.simulation.graphs import kernel_like, line
from benchmarks.simulation.worlds import draw_world
from bisectperf.model import Better, Summary
from bisectperf.planning import Costs, Evidence, Goal, Plan
from bisectperf.search import Search
from tests.search.common import blamed, lab_for, told


def numbers(value: Any) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from numbers(item)


class Distorted:
    """A search that sees each value through a function of it and its order, and whose figures stay finite."""

    def __init__(
        self, executor: SimulatedExecutor, distort: Callable[[float, int], float], better: Better = "higher"
    ) -> None:
        self.search = Search(executor.world.dag.history, Goal(better=better))
        self.distort = distort

    def plan(self, evidence: Evidence) -> Plan:
        samples = [replace(run, value=self.distort(run.value, run.order)) for run in evidence.samples]
        plan = self.search.plan(replace(evidence, samples=samples))
        assert all(map(math.isfinite, numbers(asdict(plan.summary))))
        return plan


# The old level is 1000 and the new one 700.
METRICS: dict[str, tuple[Callable[[float], float], Better, bool]] = {
    "constant": (lambda value: 1000.0 if value > 850 else 700.0, "higher", False),
    "coarse": (lambda value: round(value / 40 + 0.45), "higher", False),
    "lower is better": (lambda value: value, "lower", True),
    "to zero": (lambda value: value * (value > 850), "higher", False),
    "from zero": (lambda value: value * (value < 850), "lower", False),
    "negative": (lambda value: -value, "higher", True),
    "through zero": (lambda value: value - 850, "higher", False),
    "tiny": (lambda value: value * 1e-30, "higher", False),
    "huge": (lambda value: value * 1e30, "higher", False),
    "new end times out": (lambda value: value if value > 850 else -math.inf, "higher", False),
    "old end times out": (lambda value: value if value < 850 else math.inf, "lower", True),
    "some slow runs time out": (lambda value: value if value > 695 else -math.inf, "higher", False),
}


@pytest.mark.parametrize("metric", METRICS)
def test_metrics(metric: str) -> None:
    distort, better, improved = METRICS[metric]
    executor = lab_for(line(30), {12: 0.7})
    summary = executor.finish(Distorted(executor, lambda value, _: distort(value), better))
    assert (blamed(summary), summary.improved) == ([12], improved)
    assert told(summary, "timed out") == ("time" in metric)
    assert len(executor.samples) < 60


@pytest.mark.parametrize("value", [0.0, 5.0, -5.0, -math.inf])
def test_one_value_throughout(value: float) -> None:
    executor = lab_for(line(30), {})
    assert executor.finish(Distorted(executor, lambda *_: value)).outcome == "no-difference"
    assert 60 <= len(executor.samples) < 90  # enough for something rare to have shown


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize(
    ("order", "factor"), [(1, 0.1), (4, 9), (6, 0.9), (9, 0), (12, 1.1), (16, 0.9), (19, 5)]
)
def test_one_bad_sample_never_decides(order: int, factor: float, noise: float) -> None:
    executor = lab_for(line(30), {12: 0.9}, noise)
    summary = executor.finish(Distorted(executor, lambda value, at: value * factor if at == order else value))
    assert blamed(summary) == [12]
    assert len(executor.samples) < 70


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", ["lower is better", "to zero", "through zero"])
@pytest.mark.parametrize("absurd", [1.79769e308, -1.79769e308, 5e-324])
@pytest.mark.parametrize("order", [0, 9])
def test_an_absurd_sample_neither_decides_nor_passes_for_noise(
    metric: str, absurd: float, order: int
) -> None:
    distort, better, _ = METRICS[metric]
    executor = lab_for(line(30), {12: 0.7})
    summary = executor.finish(
        Distorted(executor, lambda value, at: absurd if at == order else distort(value), better)
    )
    assert blamed(summary) == [12]
    assert summary.noise and summary.noise < (0.07 if metric == "through zero" else 0.013)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("old", "new"), [(1000.0, 1.79769e308), (0.0, 1.79769e308), (0.0, 5e-324), (1.79769e308, 5e-324)]
)
def test_ends_at_the_limits_of_a_float(old: float, new: float) -> None:
    executor = lab_for(line(30), {12: 0.7})
    stray = {9: 0.0, 11: 1.79769e308}
    summary = executor.finish(
        Distorted(executor, lambda value, at: stray.get(at, old if value > 850 else new))
    )
    assert blamed(summary) == [12]


@pytest.mark.parametrize("scenario", ["two", "twins", "broken", "emulated"])
def test_a_new_search_decides_like_one_under_way(scenario: str) -> None:
    dag = kernel_like(60, seed=2)
    executor = SimulatedExecutor(draw_world(scenario, dag, seed=1), Costs(20, 5, 3, runs_per_boot=2))
    running = Search(dag.history, Goal())
    while (plan := running.plan(executor.evidence())).requests:
        assert Search(dag.history, Goal()).plan(executor.evidence()) == plan
        for request in plan.requests:
            if not executor.measure(request):
                break
    assert set(blamed(plan.summary)) == set(executor.world.effects)


def finish_with(
    executor: SimulatedExecutor, between: Callable[[], None], rng: random.Random | None = None
) -> Summary:
    """With `rng`, requests are dropped and cut short at random."""
    planner = Search(executor.world.dag.history, Goal())
    while (plan := planner.plan(executor.evidence())).requests:
        for request in plan.requests[: rng.randint(1, len(plan.requests)) if rng else None]:
            executor.measure(replace(request, runs=rng.randint(1, request.runs)) if rng else request)
        between()
    return plan.summary


@pytest.mark.parametrize("boot_s", [0, 5])
@pytest.mark.parametrize("seed", range(2))
def test_interrupted_plans(seed: int, boot_s: float) -> None:
    executor = lab_for(line(30), {12: 0.9})
    executor.costs = Costs(boot_s=boot_s)
    assert blamed(finish_with(executor, lambda: None, random.Random(seed))) == [12]


@pytest.mark.parametrize("moved_at", [4, 10, 16])
@pytest.mark.parametrize("how", ["another machine", "a day later"])
def test_a_resume_elsewhere_or_later_gets_its_own_level(how: str, moved_at: int) -> None:
    executor = lab_for(line(30), {12: 0.9})

    def move() -> None:
        for place, run in enumerate(executor.samples):
            if place >= moved_at and run.machine == "lab" and not run.time:
                moved = replace(run, machine="fast") if how == "another machine" else replace(run, time=86400)
                executor.samples[place] = replace(moved, value=2 * run.value)

    summary = finish_with(executor, move)
    assert blamed(summary) == [12]
    assert summary.noise == pytest.approx(0.01, rel=0.6)
