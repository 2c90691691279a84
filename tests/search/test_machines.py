"""Several machines, and work that is pending."""

from __future__ import annotations

import random
from dataclasses import replace
from statistics import mean
from typing import Any

import pytest

from benchmarks.simulation import hosts
from benchmarks.simulation.cluster import Cluster
from benchmarks.simulation.executor import Machine, SimulatedExecutor
from benchmarks.simulation.graphs import Dag, kernel_like, line, name, number
from benchmarks.simulation.trials import try_cluster, try_search
from bisectperf.model import Subject, Summary
from bisectperf.planning import Evidence, Goal, Plan, Planner, Request
from bisectperf.search import Search, StepPlanner
from bisectperf.search.planners.compare import ComparePlanner
from tests.search.common import after_the_ends, blamed, lab_for, remaining, shaped, subject, told


def machines(*speeds: float, host: str = "") -> list[Machine]:
    noise = hosts.steady(0.01)
    return [Machine(host or f"m{n}", noise(random.Random(n)), speed) for n, speed in enumerate(speeds)]


def together(executor: SimulatedExecutor, crew: list[Machine], **goal: Any) -> Summary:
    return Cluster(executor, crew).finish(Search(executor.world.dag.history, Goal(slots=len(crew), **goal)))


def fill(executor: SimulatedExecutor, planner: Planner, slots: int) -> list[Plan]:
    """The plans for that many idle machines."""
    plans: list[Plan] = []
    for _ in range(slots):
        plans.append(
            planner.plan(executor.evidence([request for plan in plans for request in plan.requests]))
        )
    return plans


def probe(plan: Plan) -> int:
    return number(plan.requests[-1].subject.commit)


def test_four_workers_take_about_half_the_time() -> None:
    dag = kernel_like(1000, seed=0)
    four = [try_cluster("builds", dag, seed, [1] * 4) for seed in range(2)]
    assert {trial.verdict for trial in four} == {"right"}
    assert mean(t.cost for t in four) <= 0.55 * mean(try_search("builds", dag, n).cost for n in range(2))


@pytest.mark.parametrize("scenario", ["subtle", "spikes", "drift", "broken", "two", "none", "long", "zero"])
def test_machines_of_unequal_speed(scenario: str) -> None:
    assert try_cluster(scenario, kernel_like(120, seed=0), 0, [1, 2, 1]).verdict == "right"


def test_workers_that_share_a_machine() -> None:
    assert blamed(together(lab_for(line(100), {37: 0.9}), machines(1, 1, 1, host="one"))) == [37]


def test_the_ends_and_the_first_probes_are_built_side_by_side() -> None:
    executor = lab_for(line(400), {123: 0.8})
    *plans, fifth = fill(executor, Search(executor.world.dag.history, Goal(slots=4)), 5)
    assert [len(plan.requests) for plan in plans] == [1] * 4
    assert {probe(plan) for plan in plans[:2]} == {0, 400}
    assert [abs(probe(plan) - 200) for plan in plans[2:]] == pytest.approx([0, 100], abs=3)
    assert (fifth.requests, fifth.summary.outcome) == ([], "unfinished")


def test_probes_divide_the_range_evenly_and_bring_an_anchor() -> None:
    executor = lab_for(line(400), {123: 0.8})
    planner = Search(executor.world.dag.history, Goal(slots=3))
    after_the_ends(executor, planner)
    plans = fill(executor, planner, 3)
    assert sorted(map(probe, plans)) == pytest.approx([100, 200, 300], abs=20)
    assert {(plan.requests[0].subject, plan.requests[0].purpose) for plan in plans} == {
        (subject(0), "anchor")
    }
    assert plans[0].ahead
    assert all(min(abs(number(one.commit) - 100 * n) for n in (1, 3)) < 20 for one in plans[0].ahead[:2])


def test_a_probe_that_can_teach_nothing_any_more_is_useless() -> None:
    executor = lab_for(line(400), {123: 0.8})
    planner = Search(executor.world.dag.history, Goal(slots=3))
    after_the_ends(executor, planner)
    middle, early, late = sorted(
        fill(executor, planner, 3), key=lambda plan: (abs(probe(plan) - 200) > 50, probe(plan))
    )
    for request in middle.requests:
        executor.measure(request)
    plan = planner.plan(executor.evidence([*early.requests, *late.requests]))
    assert list(plan.useless) == list(late.requests)
    assert probe(plan) < probe(middle)


def test_the_checks_run_side_by_side() -> None:
    executor = lab_for(line(30), {12: 0.8})
    planner = Search(executor.world.dag.history, Goal(slots=8, check_layout=False))
    after_the_ends(executor, planner)
    for commit in (11, 12):
        executor.measure(Request(subject(commit), 3, "search"))
    plans = fill(executor, planner, 8)
    purposes = [plan.requests[0].purpose for plan in plans if plan.requests]
    assert [one for one in purposes if one != "anchor"] == ["confirm"] * 3 + ["revert"]
    assert all({ask.subject for ask in plan.requests} == {subject(11), subject(12)} for plan in plans[:3])


def test_a_new_search_decides_like_one_under_way() -> None:
    executor = lab_for(kernel_like(60, seed=2), {30: 0.8})
    history, goal = executor.world.dag.history, Goal(slots=3)
    running = Search(history, goal)

    class Both:
        def plan(self, evidence: Evidence) -> Plan:
            plan = running.plan(evidence)
            assert Search(history, goal).plan(evidence) == plan
            return plan

    assert blamed(Cluster(executor, machines(1, 2, 1)).finish(Both())) == [30]


@pytest.mark.parametrize("goal", [{"max_builds": 7}, {"max_runs": 20}])
def test_pending_work_counts_against_the_budget(goal: dict[str, int]) -> None:
    executor = lab_for(line(1000), {377: 0.8})
    summary = together(executor, machines(1, 1, 1, 1), **goal)
    assert summary.outcome == "inconclusive"
    assert told(summary, "budget")
    assert executor.builds <= goal.get("max_builds", 100)
    assert len(executor.samples) <= goal.get("max_runs", 2000)


def test_culprit_among_unbuildable_commits() -> None:
    executor = lab_for(line(60), {25: 0.8}, unbuildable=frozenset(range(20, 30)))
    summary = together(executor, machines(1, 2, 1))
    assert (summary.outcome, remaining(summary)) == ("inconclusive", set(range(20, 31)))


def test_a_changed_merge_base() -> None:
    dag = Dag([[], [], [0], *([commit] for commit in range(2, 20))], outside=2)
    planner = Search(replace(dag.history, bases=[name(0)]), Goal(slots=3))
    summary = Cluster(shaped(dag, dict.fromkeys([0, *range(2, 21)], 0.8)), machines(1, 2, 3)).finish(planner)
    assert told(summary, "merge base")


@pytest.mark.parametrize(
    "planner",
    [
        StepPlanner(name(0), name(20), name(10), Goal(slots=2)),
        ComparePlanner([Subject(name(0)), Subject(name(20))], runs=3, min_change=0.01),
    ],
    ids=["judge", "compare"],
)
def test_the_other_planners_wait_for_pending_work(planner: Planner) -> None:
    first, second = fill(lab_for(line(20), {7: 0.8}), planner, 2)
    assert first.requests
    assert (second.requests, second.summary.outcome) == ((), "unfinished")
