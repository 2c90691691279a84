"""The alerts of a watched branch, and what it compares next, from made-up results."""

import random
from dataclasses import replace

import pytest

from benchmarks.simulation import nights
from benchmarks.simulation.suite_worlds import heavy_tailed
from bisectperf.journal.history import History
from bisectperf.model import Commit, Culprit, Estimate, Sample, Subject, Summary
from bisectperf.search.noise.fit import fit_noise
from bisectperf.search.noise.observations import observe
from bisectperf.search.planners.watch import result_of
from bisectperf.watch_records import Check, Result, Step

FLAT = Result("flat")


def about(change, margin=0.005):
    return Estimate(change, change - margin, change + margin)


def moved(dropped=False, **changes):
    return Result(
        "moved", steps=tuple(Step(size, size < 0, id, dropped=dropped) for id, size in changes.items())
    )


class Watched(History):
    """It has the benchmarks `read` and `write`, and begins at the tip `t0`."""

    def __init__(self):
        super().__init__()
        self.night("t0")

    def night(self, tip, old="", reference=None, **results):
        """What is not given is flat. `old` stands in for the last tip. Returns what was compared."""
        tried, asked = set(), []
        while check := self.next_check(tip, ["read", "write"], tried):
            given = {"tip": results, "reference": reference or {}, "first": {}}[check.kind]
            usual = FLAT if check.old else Result("measured")
            check = replace(check, old=old) if old and check.kind == "tip" else check
            self.add(replace(check, results={one: given.get(one, usual) for one in check.results}))
            tried.update(self.keys_of(check))
            asked.append((check.kind, check.old, check.new, *check.results))
        return asked

    def states(self):
        return [(one.commit, one.fixed_by) for one in self.alerts]


@pytest.fixture
def watched():
    return Watched()


def test_a_gain_fixes_no_regression_that_came_after_it(watched):
    watched.night("t0.5"), watched.night("t1")
    gradual = Result("moved", steps=(Step(0.05, False, range=("t0", "t1")),))
    asked = watched.night("t2", read=moved(slow=-0.05), reference={"read": gradual})
    assert ("reference", "t0", "t1", "read") in asked
    watched.night("t3", write=moved(fast=0.3, worse=-0.2))
    assert watched.states() == [("slow", None), ("worse", None)]


def test_no_comparison_is_made_twice(watched):
    watched.night("t1")
    assert watched.night("t2", read=moved(slow=-0.1)) == [("tip", "t1", "t2", "read", "write")]


def test_noise_in_a_large_fix_does_not_fix_a_small_alert(watched):
    watched.night("t1", read=moved(small=-0.05))
    watched.night("t2", read=moved(large=-0.5))
    watched.night("t3", read=moved(fix=1.08))
    assert watched.states() == [("small", None), ("large", "fix")]


@pytest.mark.parametrize(("gain", "fixed_by"), [(0.03, "fix"), (0.0, None)])
def test_a_small_loss_that_is_gone_keeps_no_alert_open(watched, gain, fixed_by):
    watched.night("t1", read=moved(slow=-0.3), write=moved(slow=-0.04))
    watched.night("t2", read=moved(fix=0.43), write=Result("flat", change=about(gain, 0.03)))
    assert watched.states() == [("slow", fixed_by)]


def test_a_patch_that_is_dropped_twice_is_fixed_by_the_tip_of_that_night(watched):
    for back, gone in (("t1", "t2"), ("t3", "t4")):
        watched.night(back, read=moved(slow=-0.5))
        watched.night(gone, read=moved(dropped=True, slow=1.0))
    assert watched.states() == [("slow", "t2"), ("slow", "t4")]
    assert [one.better for one in watched.changes if one.better] == [{"read": 1.0}] * 2


def test_a_dropped_patch_that_comes_back_is_new_also_if_the_last_tip_is_gone(watched):
    watched.commits |= {id: Commit(id, "Check twice", author="A") for id in ("v1", "v2", "v3")}
    watched.night("t1", read=moved(v1=-0.5))
    watched.night("t2", read=moved(dropped=True, v1=1.0))
    watched.night("t3", old="t0", read=moved(v2=-0.5))
    watched.night("t4", old="t0", read=moved(v3=-0.5))
    assert watched.states() == [("v1", "t2"), ("v2", None)]


def test_the_reference_makes_up_for_a_benchmark_that_fails_on_the_last_tip(watched):
    watched.night("t1")
    asked = watched.night("t2", read=Result("old-failed"), reference={"read": moved(slow=-0.1)})
    assert asked[1:] == [("first", "", "t2", "read"), ("reference", "t0", "t2", "read")]
    assert watched.states() == [("slow", None)] and watched.night("t2") == []


@pytest.mark.parametrize(
    ("kind", "whole", "culprits", "outcome", "steps"),
    [
        ("tip", -0.02, {}, "flat", {}),  # as by code layout
        ("tip", -0.2, {}, "moved", {"": -0.2}),
        ("tip", -0.51, {"a": -0.5}, "moved", {"a": -0.5}),
        ("tip", -0.6, {"a": -0.5}, "moved", {"a": -0.5, "": -0.2}),
        ("tip", 0.35, {"a": 0.5}, "moved", {"a": 0.5, "": -0.1}),
        ("reference", -0.035, {}, "moved", {"": -0.035}),
        ("reference", -0.06, {"a": -0.01}, "moved", {"": -0.06}),
        ("reference", -0.28, {"a": -0.1}, "moved", {"a": -0.1, "": -0.2}),
    ],
)
def test_what_the_culprits_leave_is_a_change_in_the_range(kind, whole, culprits, outcome, steps):
    found = tuple(Culprit(id, 1.0, about(change)) for id, change in culprits.items())
    summary = Summary(
        "found" if found else "inconclusive", improved=whole > 0, change=about(whole), culprits=found
    )
    result = result_of(summary, "higher", Check(2, kind, "t0", "t1", {}))
    assert result.outcome == outcome
    assert {one.commit: one.change for one in result.steps} == pytest.approx(steps)


@pytest.mark.parametrize(
    ("detectable", "limit", "outcome"),
    [(None, 0.04, "flat"), (0.045, 0.04, "flat"), (0.06, 0.04, "undecided"), (0.06, 0.1, "flat")],
)
def test_flat_means_that_the_limit_is_ruled_out(detectable, limit, outcome):
    summary = Summary("no-difference", detectable=detectable)
    assert result_of(summary, "higher", Check(2, "tip", "t0", "t1", {}), limit=limit).outcome == outcome


def test_some_simulated_weeks():
    branch = nights.Branch(seed=3, nights=40, count=3)
    found = nights.figures(branch, *branch.watch())
    assert found["named in their pass"] == found["planted steps"] >= 3
    assert found["fixes named"] == found["fixes of named steps"] >= 1
    assert (found["false alerts"], found["alerts for the small steps"]) == (0, 1)


def test_heavy_tails_on_both_sides_are_outliers_and_no_second_mode():
    ends, runs = (Subject("old"), Subject("new")), heavy_tailed(0.05, random.Random(1))
    samples = [Sample(ends[n % 2], "", str(n), "lab", n, "ends", next(runs)) for n in range(400)]
    seen = observe(samples, ends, "higher", pause_s=3600)
    assert fit_noise(seen, guess=0.01).difference(1, 0).error < 0.008  # 0.005 without the tails
