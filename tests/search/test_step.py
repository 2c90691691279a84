"""Single verdicts for `git bisect run`."""

from __future__ import annotations

import itertools

import pytest

from benchmarks.simulation.executor import SimulatedExecutor
from benchmarks.simulation.graphs import line, name
from benchmarks.simulation.worlds import draw_world
from bisectperf.model import Summary
from bisectperf.planning import Goal
from bisectperf.search import StepPlanner
from tests.search.common import lab_for


def judge(executor: SimulatedExecutor, commit: int, goal: Goal | None = None) -> Summary:
    return executor.finish(StepPlanner(name(0), name(executor.world.dag.new), name(commit), goal or Goal()))


@pytest.mark.parametrize("scenario", ["fix", "subtle", "spikes", "drift", "busy", "zero"])
def test_steps_lead_to_the_culprit(scenario: str) -> None:
    executor = SimulatedExecutor(draw_world(scenario, line(64), seed=0))
    good, bad = 0, 64
    while bad - good > 1:
        middle = (good + bad) // 2
        summary = judge(executor, middle)
        assert summary.outcome == "found"
        good, bad = (good, middle) if summary.verdicts[name(middle)] == "new" else (middle, bad)
    assert [bad] == list(executor.world.effects)


def test_the_ends_are_tested_once() -> None:
    executor = lab_for(line(20), {7: 0.8})
    judge(executor, 10)
    before = len(executor.samples)
    assert judge(executor, 5).verdicts == {name(5): "old"}
    assert {sample.purpose for sample in executor.samples[before:]} == {"judge"}


@pytest.mark.parametrize(
    ("effects", "commit", "outcome", "verdict"),
    [
        ({}, 10, "no-difference", None),
        ({5: 0.8, 15: 0.8}, 10, "inconclusive", None),
        ({5: 0.8}, 3, "inconclusive", None),
        ({5: 0.8}, 0, "found", "old"),
        ({5: 0.8}, 20, "found", "new"),
    ],
    ids=["equal ends", "half way", "does not build", "the old end", "the new end"],
)
def test_outcomes(effects: dict[int, float], commit: int, outcome: str, verdict: str | None) -> None:
    summary = judge(lab_for(line(20), effects, unbuildable=frozenset({3})), commit)
    assert (summary.outcome, summary.verdicts.get(name(commit))) == (outcome, verdict)


def test_ends_that_probably_differ_are_not_called_equal() -> None:
    executor = lab_for(line(50), {20: 0.95})
    executor.world.noise = itertools.cycle([1.2, 1.2, 0.8, 0.8, 0.8, 0.8, 1.2, 1.2])
    summary = judge(executor, 25)
    assert (summary.outcome, summary.phase) == ("inconclusive", "ends")


def test_threshold_decides_a_commit_half_way() -> None:
    summary = judge(lab_for(line(20), {5: 0.8, 15: 0.8}), 10, Goal(threshold=900))
    assert summary.verdicts == {name(10): "new"}
