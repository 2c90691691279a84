"""Ranges in which most commits build the same bytes as their parents, and only the hashes show it."""

from __future__ import annotations

import random
from typing import Any

import pytest

from benchmarks.simulation import hosts
from benchmarks.simulation.cluster import Cluster
from benchmarks.simulation.executor import Machine, SimulatedExecutor
from benchmarks.simulation.graphs import Dag, kernel_like, line, name, number
from bisectperf.model import Mark, Subject
from bisectperf.planning import Costs, Goal, Request
from bisectperf.search import Search, StepPlanner
from tests.search.common import DIAMOND, blamed, lab_for, remaining, search, subject, told


def few(dag: Dag, effects: dict[int, float], *others: int, **world: Any) -> SimulatedExecutor:
    """Only the culprits and these others change what is built."""
    return lab_for(dag, effects, idle=frozenset(range(dag.size)).difference(effects, others), **world)


@pytest.mark.parametrize("reverts_apply", [0, 1])
@pytest.mark.parametrize(("size", "culprit"), [(1, 1), (3, 2), (63, 1), (63, 41), (63, 63), (5000, 3210)])
def test_only_the_culprit_changes_the_kernel(size: int, culprit: int, reverts_apply: int) -> None:
    executor = few(line(size), {culprit: 0.96}, reverts_apply=reverts_apply)
    summary = search(executor, confidence=0.9999)
    assert blamed(summary) == [culprit]
    assert told(summary, "not checked under other code layouts")
    assert len(set(executor.built.values())) == 2
    assert executor.builds <= size.bit_length() + 4


@pytest.mark.parametrize("others", [[10], [50], [29, 31], [5, 20, 45, 60]])
@pytest.mark.parametrize("reverts_apply", [0, 1])
def test_few_others_change_it(others: list[int], reverts_apply: int) -> None:
    assert blamed(search(few(line(64), {30: 0.9}, *others, reverts_apply=reverts_apply))) == [30]


@pytest.mark.parametrize("effects", [{15: 0.85, 40: 0.85}, {15: 0.6, 40: 1.25}, {15: 0.85, 16: 0.85}])
def test_two_culprits_and_nothing_else(effects: dict[int, float]) -> None:
    assert sorted(blamed(search(few(line(64), effects, reverts_apply=0)))) == sorted(effects)


@pytest.mark.parametrize("costs", [Costs(1, 0, 3), Costs(600, 5, 10)], ids=["cheap builds", "dear builds"])
@pytest.mark.parametrize("machines", [1, 4])
@pytest.mark.parametrize("seed", range(2))
def test_among_merges_and_early_forks(seed: int, machines: int, costs: Costs) -> None:
    dag, rng = kernel_like(200, seed), random.Random(seed)
    culprit = rng.choice([commit for commit in range(dag.size) if len(dag.parents[commit]) == 1])
    executor = few(dag, {culprit: 0.9})
    executor.costs = costs
    crew = [Machine(str(place), hosts.steady(0.01)(rng), 1 + place / 4) for place in range(machines)]
    assert blamed(Cluster(executor, crew).finish(Search(dag.history, Goal(slots=machines)))) == [culprit]


def test_the_revert_of_a_merge_does_not_clear_its_branch() -> None:
    executor = few(DIAMOND, {5: 0.9})
    undone = Subject(name(9), reverts=(name(7),))
    executor.measure(Request(undone, 2, "revert", name(7)))
    assert blamed(search(executor)) == [5]
    assert executor.built[undone] == executor.built[subject(0)]


def test_steps_of_git_bisect_and_their_confirmation() -> None:
    executor = few(line(64), {41: 0.9})
    for commit in (32, 48, 40, 44, 42, 41):
        summary = executor.finish(StepPlanner(name(0), name(64), name(commit), Goal()))
        assert summary.verdicts == {name(commit): "new" if commit >= 41 else "old"}
    assert blamed(search(executor)) == [41]


def test_a_culprit_that_does_not_build_is_not_pinned_on_a_neighbour() -> None:
    summary = search(few(line(64), {30: 0.9}, unbuildable=frozenset({29, 30})))
    assert (summary.culprits, remaining(summary)) == ((), {29, 30, 31})
    assert told(summary, "do not build")


def test_a_wrong_mark_is_named() -> None:
    executor = few(line(64), {30: 0.9})
    executor.marks = [Mark((name(40),), "old")]
    summary = search(executor)
    assert (summary.outcome, summary.culprits) == ("inconclusive", ())
    assert told(summary, "mark unknown REV")


def test_a_kernel_that_is_slow_by_accident_for_many_commits_is_not_blamed() -> None:
    # Halving the range sees only slow kernels after 100. The nearest other kernel is 70 commits on.
    executor = few(
        line(512), {250: 0.9}, 30, 60, 100, 170, 200, 225, 252, 256, 300, 400, 450, reverts_apply=0
    )
    executor.world.offsets.update(dict.fromkeys(range(100, 170), 0.9))
    assert blamed(search(executor)) == [250]
    assert any(
        170 <= number(run.subject.commit) < 250 for run in executor.samples if run.purpose == "witness"
    )


def test_a_change_that_holds_with_other_layouts_needs_no_caveat() -> None:
    summary = search(few(line(200), {77: 0.9}, *range(5, 200, 10), has_layouts=True))
    assert blamed(summary) == [77]
    assert not told(summary, "not checked under other code layouts")
