"""The search among options, in simulated worlds."""

import pytest

from benchmarks.simulation.options import SCENARIOS, planner_for, search, verdict
from bisectperf.planning import Goal
from tests.search.common import told


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(
    "name",
    [
        "one",
        "together",
        "either",
        "added",
        "conflicts",
        "spikes",
        "lumpy",
        "commits",
        "with-commit",
        "beside-commit",
    ],
)
def test_it_finds_exactly_the_causes(name, workers):
    for seed in (1000, 1001):
        world, executor, summary = search(SCENARIOS[name], 60, seed, workers)
        assert verdict(world, summary) == "right"
        resumed = planner_for(SCENARIOS[name], world, Goal(seed=seed, slots=workers))
        assert resumed.plan(executor.evidence()).summary == summary


def test_an_accident_of_layout_is_not_blamed():
    summaries = [search(SCENARIOS["layout-only"], 30, seed)[2] for seed in (1000, 1001, 1002)]
    assert not any(summary.options for summary in summaries)
    assert any(told(summary, "accident of code layout") for summary in summaries)


def test_spikes_of_the_host_are_not_taken_for_slow_boots():
    for seed in (1, 4):
        _, executor, _ = search(SCENARIOS["spikes"], 100, seed)
        assert sum(run.purpose == "confirm" for run in executor.samples) < 40
