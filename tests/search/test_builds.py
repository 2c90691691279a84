"""Fewer builds: inert commits, equal kernels, the cache, and the user's suspects."""

from __future__ import annotations

from dataclasses import replace
from statistics import mean

import pytest

from benchmarks.simulation.executor import SimulatedExecutor
from benchmarks.simulation.graphs import kernel_like, line, name, number
from benchmarks.simulation.trials import try_git, try_search
from benchmarks.simulation.worlds import draw_world
from bisectperf.model import Mark, Subject
from bisectperf.planning import Goal, Request
from bisectperf.search import Search
from tests.search.common import DIAMOND, after_the_ends, blamed, lab_for, search, subject, told


def all_but(size: int, *live: int) -> frozenset[int]:
    return frozenset(range(1, size + 1)).difference(live)


def test_one_commit_in_32_takes_at_most_11_kernels() -> None:
    trials = [try_search("sparse", line(1024), seed) for seed in range(4)]
    assert {trial.verdict for trial in trials} == {"right"}
    assert max(trial.kernels for trial in trials) <= 11


def test_one_commit_in_8_takes_under_0_7_of_the_time_of_git() -> None:
    ours = [try_search("eighth", line(1024), seed) for seed in range(4)]
    assert {trial.verdict for trial in ours} == {"right"}
    assert mean(trial.cost for trial in ours) <= 0.7 * try_git("eighth", line(1024), 0, runs=5).cost


def test_inert_commits_are_not_counted_as_left() -> None:
    executor = lab_for(line(400), {120: 0.8}, inert=all_but(400, *range(10, 401, 10)))
    planner = Search(executor.world.dag.history, Goal())
    assert planner.plan(executor.evidence()).summary.commits_left == 400
    executor.measure(Request(subject(0), 1, "ends"))
    executor.measure(Request(subject(400), 1, "ends"))
    assert planner.plan(executor.evidence()).summary.commits_left == 40
    assert after_the_ends(executor, planner).summary.commits_left == 40


@pytest.mark.parametrize("culprit", [1, 47, 49, 77, 100])
def test_a_culprit_that_is_taken_for_inert_is_found(culprit: int) -> None:
    executor = lab_for(line(100), {culprit: 0.8}, inert=all_but(100, 16, 32, 48, 64, 80, culprit))
    executor.inert |= {name(culprit)}
    assert blamed(search(executor)) == [culprit]


def test_all_commits_taken_for_inert() -> None:
    executor = lab_for(line(30), {12: 0.8})
    executor.inert = frozenset(map(name, range(31)))
    assert blamed(search(executor)) == [12]


def test_equal_kernels_share_their_samples() -> None:
    executor = lab_for(line(40), {30: 0.8}, inert=all_but(40, 10, 30, 35))
    executor.inert = frozenset()
    planner = Search(executor.world.dag.history, Goal())
    after_the_ends(executor, planner)
    executor.built.update({subject(commit): executor.world.kernel(subject(commit)) for commit in (9, 36)})
    summary = planner.plan(executor.evidence()).summary
    assert (summary.verdicts[name(9)], summary.verdicts[name(36)]) == ("old", "new")
    assert summary.commits_left == pytest.approx(27, abs=1)


@pytest.mark.parametrize("marked", [False, True])
def test_a_commit_with_the_kernel_of_its_parent_is_never_blamed(marked: bool) -> None:
    executor = lab_for(line(20), {8: 0.8})
    executor.built.update({subject(7): "same", subject(8): "same"})
    executor.marks = [Mark((name(7),), "old"), Mark((name(8),), "new")] if marked else []
    summary = search(executor, max_runs=80)
    assert (summary.outcome, summary.culprits) == ("inconclusive", ())


def test_two_culprits_whose_reverts_give_one_kernel() -> None:
    executor = lab_for(line(60), {15: 0.85, 40: 0.85})
    executor.built.update({Subject(name(60), reverts=(name(commit),)): "same" for commit in (15, 40)})
    assert sorted(blamed(search(executor))) == [15, 40]
    assert len(executor.samples) < 80


def test_ends_with_one_kernel() -> None:
    executor = lab_for(line(20), {}, inert=all_but(20))
    summary = search(executor)
    assert (summary.outcome, executor.builds) == ("no-difference", 2)
    assert told(summary, "same kernel")


def test_witnesses_and_neighbours_are_not_inert() -> None:
    inert = all_but(60, 10, 20, 30, 40, 50)
    executor = lab_for(line(60), {20: 0.8}, inert=inert, reverts_apply=0)
    assert blamed(search(executor)) == [20]
    assert {number(run.subject.commit) for run in executor.samples if run.purpose == "witness"} <= {
        19,
        30,
        40,
    }
    assert {subject(30), subject(40)} <= executor.built.keys()
    executor = lab_for(line(60), {}, inert=inert)
    assert search(executor).outcome == "no-difference"
    assert len(set(executor.built.values())) == 4


@pytest.mark.parametrize("scenario", ["quarter", "sparse"])
def test_a_repeated_search_compiles_nothing(scenario: str) -> None:
    dag = kernel_like(500, seed=1)
    for seed in range(2):
        first = SimulatedExecutor(draw_world(scenario, dag, seed))
        search(first)
        world = replace(first.world, noise=draw_world(scenario, dag, seed + 100).noise)
        second = SimulatedExecutor(world, cached=frozenset(one.commit for one in first.built if one.plain))
        assert blamed(search(second, seed=7)) == list(world.effects)
        assert {one for one in second.built if one.plain} <= first.built.keys()


@pytest.mark.parametrize(("latest", "side"), [(3, {1, 2}), (6, {4, 5})])
def test_of_equal_commits_the_nearer_one_is_built(latest: int, side: set[int]) -> None:
    # One commit on each branch is suspect, so either branch halves the doubt.
    history = replace(DIAMOND.history, priors=[1, 1e6, 1, 1, 1e6, 1, 1, 1, 1, 1])
    executor = lab_for(DIAMOND, {1: 0.8})
    planner = Search(history, Goal())
    after_the_ends(executor, planner)
    executor.built[subject(latest)] = "latest"
    executor.unusable.update((subject(3), subject(6)))  # they built, but do not boot
    (request,) = planner.plan(executor.evidence()).requests
    assert number(request.subject.commit) in side


@pytest.mark.parametrize(("culprit", "most_builds"), [(300, 8), (700, 17)])
def test_suspects_come_first_and_exclude_nothing(culprit: int, most_builds: int) -> None:
    dag = line(1000)
    history = replace(dag.history, priors=[1 + 2000 * (commit in (300, 500)) for commit in range(dag.size)])
    executor = lab_for(dag, {culprit: 0.8})
    assert blamed(executor.finish(Search(history, Goal()))) == [culprit]
    assert executor.builds <= most_builds
