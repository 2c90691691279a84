"""The search among hunks, in simulated worlds."""

import pytest

from benchmarks.simulation.hunks import SCENARIOS, search, verdict
from bisectperf.planning import Goal
from bisectperf.search.planners.set_search import HunkSearch


@pytest.mark.parametrize("name", ["one", "together", "either", "unseen", "silent", "misled", "layout-only"])
def test_it_finds_exactly_the_causes(name):
    for seed in (1000, 1001):
        world, executor, summary = search(SCENARIOS[name], 100, seed)
        assert verdict(world, summary) == "right"
        assert HunkSearch(world.hunks, Goal(seed=seed)).plan(executor.evidence()).summary == summary


def test_needs_across_files_that_no_error_names():
    for seed in (1000, 1001):
        world, _, summary = search(SCENARIOS["blind"], 100, seed)
        assert verdict(world, summary) == "right"


def test_a_profile_saves_builds():
    builds = {name: search(SCENARIOS[name], 500, 1000)[1].built for name in ("one", "profiled")}
    assert len(builds["profiled"]) <= 7 < len(builds["one"])
