"""Endings without a culprit, budgets, and the forecast."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import pytest

from benchmarks.simulation.graphs import kernel_like, line, number
from bisectperf.planning import Costs, Goal
from bisectperf.search import Search
from tests.search.common import (
    after_the_ends,
    blamed,
    lab_for,
    remaining,
    search,
    shaped,
    short,
    subject,
    told,
)


def test_no_difference_says_what_it_could_have_seen() -> None:
    summary = search(lab_for(line(50), {}))
    assert summary.outcome == "no-difference"
    assert summary.detectable and 0.003 < summary.detectable < 0.012


@pytest.mark.parametrize(("outlier", "runs"), [(1.003, range(12, 20)), (1.3, range(30, 40))])
def test_only_an_outlier_that_matters_delays_no_difference(outlier: float, runs: range) -> None:
    executor = lab_for(line(50), {}, noise=0.0001)
    executor.world.noise = itertools.chain(
        itertools.islice(executor.world.noise, 15), [outlier], executor.world.noise
    )
    assert search(executor).outcome == "no-difference"
    assert sum(run.subject == subject(0) for run in executor.samples) in runs


def test_noise_that_hides_small_changes_is_named() -> None:
    executor = lab_for(line(50), {}, noise=0.3)
    summary = search(executor)
    assert summary.outcome == "no-difference"
    assert summary.detectable and summary.detectable > 0.05
    assert told(summary, "noise still hides")
    assert len(executor.samples) < 500


def test_ends_that_probably_differ_are_not_called_equal() -> None:
    executor = lab_for(line(50), {20: 0.95})
    executor.world.noise = itertools.cycle([1.2, 1.2, 0.8, 0.8, 0.8, 0.8, 1.2, 1.2])
    summary = search(executor)
    assert (summary.outcome, summary.culprits) == ("inconclusive", ())
    assert summary.change.high < 0 and told(summary, "noise still hides")


@pytest.mark.parametrize(
    ("factor", "goal", "outcome"),
    [
        (0.97, {"min_change": 0.1}, "no-difference"),
        (0.997, {}, "no-difference"),
        (0.997, {"min_change": 0.001}, "found"),
        (0.8, {"threshold": 500}, "no-difference"),
    ],
)
def test_changes_that_matter(factor: float, goal: dict[str, Any], outcome: str) -> None:
    assert search(lab_for(line(20), {7: factor}, noise=0.0005), **goal).outcome == outcome


def test_offsets_that_cancel_a_change_at_the_ends_are_noticed() -> None:
    summary = search(shaped(line(20), dict.fromkeys(range(7, 20), 0.95)))
    assert summary.outcome == "inconclusive"
    assert told(summary, f"--old {short(1)} --new {short(19)}")


def test_culprit_among_unbuildable_commits() -> None:
    summary = search(lab_for(line(60), {25: 0.8}, unbuildable=frozenset(range(20, 30))))
    assert (summary.outcome, remaining(summary)) == ("inconclusive", set(range(20, 31)))
    assert sum(candidate.probability for candidate in summary.candidates) > 0.99
    assert told(summary, "11 commits", short(20), short(30))


@pytest.mark.parametrize("builds", [5, 7, 9])
@pytest.mark.parametrize("culprit", [30, 200, 370])
def test_the_range_that_is_left_holds_all_candidates_amid_merges(culprit: int, builds: int) -> None:
    dag = kernel_like(400, seed=2)
    summary = search(lab_for(dag, {culprit: 0.5}), max_builds=builds)
    first, last = map(number, summary.range_left)
    inside = dag.ancestors(last) & ~dag.ancestors(first)
    assert summary.outcome == "inconclusive" and culprit in remaining(summary)
    assert inside[list(remaining(summary))].all() and inside.sum() < 0.6 * dag.size


def test_unbuildable_parent_leaves_two_commits() -> None:
    summary = search(lab_for(line(20), {8: 0.8}, unbuildable=frozenset({7})))
    assert (summary.outcome, remaining(summary)) == ("inconclusive", {7, 8})


def test_a_long_unbuildable_stretch_is_not_tried_to_its_end() -> None:
    executor = lab_for(line(500), {250: 0.8}, unbuildable=frozenset(range(50, 450)))
    summary = search(executor)
    assert summary.outcome == "inconclusive"
    assert told(summary, "do not build")
    assert executor.builds < 75


def test_gradual_change() -> None:
    summary = search(lab_for(line(200), dict.fromkeys(range(5, 200, 10), 0.995), noise=0.004))
    assert (summary.outcome, summary.culprits) == ("inconclusive", ())
    assert told(summary, "gradual", "% at ")


@pytest.mark.parametrize(("culprit", "found"), [(20, [20]), (23, [])])
def test_paths(culprit: int, found: list[int]) -> None:
    dag = line(60)
    history = replace(dag.history, priors=[float(commit % 10 == 0) for commit in range(dag.size)])
    summary = lab_for(dag, {culprit: 0.8}).finish(Search(history, Goal()))
    assert blamed(summary) == found
    assert told(summary, "none of the given paths") == (not found)


@pytest.mark.parametrize("goal", [{"max_builds": 5}, {"max_runs": 13}, {"max_runs": 3}, {"max_seconds": 60}])
def test_budget_ends_the_search_and_a_larger_one_resumes_it(goal: dict[str, Any]) -> None:
    executor = lab_for(line(100), {37: 0.8})
    summary = search(executor, **goal)
    assert summary.outcome == "inconclusive"
    assert told(summary, "budget")
    assert 37 in remaining(summary)
    assert executor.builds <= goal.get("max_builds", 100)
    assert len(executor.samples) <= goal.get("max_runs", 2000)
    assert executor.spent_s <= goal.get("max_seconds", 1e6) + 15
    assert blamed(search(executor)) == [37]


@pytest.mark.parametrize("confidence", [0.6, 0.9999])
def test_confidence(confidence: float) -> None:
    summary = search(lab_for(line(30), {12: 0.95}), confidence=confidence)
    assert blamed(summary) == [12]
    assert summary.culprits[0].probability >= confidence


def test_forecast_after_the_ends() -> None:
    executor = lab_for(line(500), {123: 0.8})
    executor.costs = Costs(build_s=300, boot_s=20, run_s=30)
    planner = Search(executor.world.dag.history, Goal())
    forecast, spent_s = after_the_ends(executor, planner).summary, executor.spent_s
    assert set(executor.built) == {subject(0), subject(500)}
    assert forecast.change and forecast.change.low < -0.2 < forecast.change.high
    assert forecast.commits_left == pytest.approx(500, abs=25)
    executor.finish(planner)
    assert forecast.builds_left == pytest.approx(executor.builds - 2, abs=2)
    assert forecast.seconds_left == pytest.approx(executor.spent_s - spent_s, rel=0.3)
