"""Changes that came and went, slow boots, code layout, warm-up and rare events."""

from __future__ import annotations

import random
from dataclasses import replace

import pytest

from benchmarks.simulation import hosts
from benchmarks.simulation.executor import SimulatedExecutor
from benchmarks.simulation.graphs import line, name
from benchmarks.simulation.other_changes import OtherChanges
from benchmarks.simulation.scenarios import SlowBoots
from benchmarks.simulation.worlds import World
from bisectperf.model import Summary
from bisectperf.planning import Costs, Evidence, Goal, Plan
from bisectperf.search import Search
from tests.search.common import blamed, told

ANY_LAYOUT = [1 + step / 100 for step in range(-5, 6)]


def lab(effects, boot_s=0.3, **world) -> SimulatedExecutor:
    noise = hosts.steady(0.01)(random.Random(1))
    return SimulatedExecutor(World(line(100), effects, noise, **world), Costs(boot_s=boot_s))


def search(executor: SimulatedExecutor, **goal) -> Summary:
    return executor.finish(Search(executor.world.history, Goal(**goal)))


def came_and_went(summary: Summary) -> list[tuple[str, str]]:
    return [(one.commit, one.undone_by) for one in summary.transient]


@pytest.mark.parametrize("reverts_apply", [0, 1])
@pytest.mark.parametrize("culprit", [10, 50, 90])
def test_a_larger_regression_that_was_fixed_is_not_blamed(culprit: int, reverts_apply: float) -> None:
    others = OtherChanges(undone=[(30, 70, 0.6)])
    summary = search(lab({culprit: 0.9}, others=others, reverts_apply=reverts_apply))
    assert blamed(summary) == [culprit]
    assert came_and_went(summary) == [(name(30), name(70))]
    assert summary.transient[0].change.value == pytest.approx(-0.4, abs=0.02)
    assert summary.culprits[0].share == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("announced", "reverts_apply"), [(True, 0), (True, 1), (False, 1)])
def test_the_second_landing_is_blamed_however_soon_it_came(announced: bool, reverts_apply: float) -> None:
    others = OtherChanges(undone=[(20, 78, 0.5)], announced=announced)
    summary = search(lab({81: 0.5}, others=others, reverts_apply=reverts_apply))
    assert blamed(summary) == [81]
    assert came_and_went(summary) == [(name(20), name(78))]


def test_the_first_culprit_has_the_sign_of_the_whole_change() -> None:
    summary = search(lab({30: 1.3, 60: 0.8, 80: 0.8}))
    assert sorted(blamed(summary)[:2]) == [60, 80]


def test_a_change_in_how_often_boots_are_slow_is_told_as_such() -> None:
    summary = search(lab({40: 1.0}, slow_boots=SlowBoots(0.8, 0.1, 0.6)))
    assert blamed(summary) == [40]
    boots = summary.culprits[0].slow_boots
    assert boots.slow / boots.boots > 0.4 > boots.slow_before / boots.boots_before
    assert boots.change == pytest.approx(-0.2, abs=0.02)


def test_a_step_amid_slow_boots_is_an_ordinary_step() -> None:
    summary = search(lab({40: 0.5}, slow_boots=SlowBoots(0.8, 0.3, 0.3)))
    assert blamed(summary) == [40]
    assert summary.culprits[0].slow_boots is None


def test_a_commit_that_only_moves_the_code_is_not_blamed() -> None:
    differing = 0
    for seed in map(str, range(8)):
        executor = lab({}, others=OtherChanges(movers=[40], offsets=ANY_LAYOUT), has_layouts=True, seed=seed)
        summary = search(executor)
        assert summary.outcome == "no-difference"
        if any(sample.purpose == "search" for sample in executor.samples):
            differing += 1
            assert told(summary, "As they are built", "code layout")
    assert differing >= 3


@pytest.mark.parametrize(("factor", "rebuilt"), [(0.95, 8), (0.85, 8), (0.5, 0)])
def test_only_a_small_change_is_rebuilt_with_other_layouts(factor: float, rebuilt: int) -> None:
    executor = lab({40: factor}, has_layouts=True)
    summary = search(executor)
    assert blamed(summary) == [40]
    assert sum(bool(one.layout and not one.reverts) for one in executor.built) == rebuilt
    assert bool(summary.culprits[0].layouts) == bool(rebuilt)


@pytest.mark.parametrize(("check_layout", "wasted"), [(True, 1), (False, 0)])
def test_no_layout_is_claimed_where_the_build_ignores_it(check_layout: bool, wasted: int) -> None:
    executor = lab({40: 0.9})
    summary = search(executor, check_layout=check_layout)
    assert (blamed(summary), summary.culprits[0].layouts) == ([40], 0)
    assert told(summary, "not checked under other code layouts")
    assert sum(bool(subject.layout) for subject in executor.built) == wasted


@pytest.mark.parametrize("reverts_apply", [0, 1])
def test_a_commit_that_flips_between_two_layouts_is_not_blamed(reverts_apply: float) -> None:
    others = OtherChanges(movers=[40], offsets=[1, 0.92], flips=True)
    # With these seeds, the first four layouts all bear the step out.
    seeds = map(str, range(300))
    lucky = [seed for seed in seeds if all(others.factor(set(), seed, n) == 1 for n in range(1, 5))]
    assert len(lucky) > 2
    for seed in lucky[:3]:
        executor = lab({}, others=others, has_layouts=True, seed=seed, reverts_apply=reverts_apply)
        assert blamed(search(executor)) == []


@pytest.mark.parametrize("reverts_apply", [0, 1])
def test_builds_that_are_far_off_just_before_the_culprit_are_not_blamed(reverts_apply: float) -> None:
    odd = dict.fromkeys([25, 37, 50], 0.5)
    for culprit in (27, 39, 52):
        executor = lab({culprit: 0.5}, offsets=odd, has_layouts=True, reverts_apply=reverts_apply)
        assert blamed(search(executor)) == [culprit]


def test_a_search_over_layouts_resumes_as_it_would_have_gone_on() -> None:
    others = OtherChanges(movers=range(5, 100, 10), offsets=[0.97, 1.03])
    executor = lab({40: 0.92}, others=others, has_layouts=True)
    running = Search(executor.world.history, Goal())

    class Both:
        def plan(self, evidence: Evidence) -> Plan:
            plan = running.plan(evidence)
            assert Search(executor.world.history, Goal()).plan(evidence) == plan
            return plan

    summary = executor.finish(Both())
    assert blamed(summary) == [40]
    assert told(summary, "averages")


def test_a_slow_first_run_of_each_boot_costs_few_runs() -> None:
    executor = lab({40: 0.9}, boot_s=5, warm_up=0.8)
    executor.costs = replace(executor.costs, build_s=60)  # so that a boot gets several runs
    summary = search(executor)
    assert blamed(summary) == [40]
    assert len(executor.samples) < 100
    assert told(summary, "first run of a boot", "benchmark.warmup")


def test_equal_values_are_not_taken_for_a_quiet_host() -> None:
    executor = lab({40: 1.0}, events=0.4)
    executor.costs = replace(executor.costs, boot_s=0)
    assert blamed(search(executor, better="lower")) == [40]
