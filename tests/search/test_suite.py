"""Many benchmarks in one search, and the gate."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.simulation import hosts, suites
from benchmarks.simulation.cluster import Cluster
from benchmarks.simulation.executor import Machine
from benchmarks.simulation.graphs import kernel_like, line, name
from benchmarks.simulation.suite_worlds import WholeSuite
from benchmarks.simulation.worlds import World
from bisectperf.model import Subject
from bisectperf.planning import Goal, Request
from bisectperf.search import Search
from bisectperf.search.planners.compare import ComparePlanner
from bisectperf.search.planners.suite import goal_in_suite, share_boots
from tests.search.common import blamed, subject, told

DAG = line(64)


def lab_for(dag=DAG, noise=0.01, layout=0.0, **effects):
    worlds = {
        one: World(
            dag, own, hosts.steady(noise)(random.Random(one)), layout=layout, seed=one, has_layouts=True
        )
        for one, own in effects.items()
    }
    lab = suites.lab_for(worlds)
    lab.world.reverts_apply = 1.0
    return lab


def search(lab, **goal):
    plan = lab.measure_all(suites.searching(lab, Goal(**goal)))
    return plan.summary, {one.benchmark: one for one in plan.of_benchmarks}


def test_each_benchmark_gets_its_culprit_and_the_suite_has_each_once_with_regressions_first():
    lab = lab_for(a={20: 0.7}, b={20: 0.4}, c={20: 5.0}, d={45: 8.0}, flat={})
    whole, own = search(lab)
    assert {one: blamed(own[one]) for one in own} == {"a": [20], "b": [20], "c": [20], "d": [45], "flat": []}
    assert (whole.outcome, blamed(whole), own["flat"].outcome) == ("found", [20, 45], "no-difference")
    assert whole.culprits[0] == own["b"].culprits[0]
    checked = {(run.benchmark, run.purpose) for run in lab.samples}
    assert checked >= set(itertools.product("abcd", ("confirm", "revert")))


def test_a_plain_change_is_confirmed_long_before_many_noisy_benchmarks_are_flat():
    lab = lab_for(noise=0.05, moved={20: 0.1}, **{f"flat{number}": {} for number in range(20)})
    lab.costs = replace(lab.costs, build_s=10.0)
    assert blamed(search(lab)[0]) == [20]
    last = max(place for place, run in enumerate(lab.samples) if run.benchmark == "moved")
    assert last < len(lab.samples) / 4


def test_benchmarks_that_one_commit_moves_need_no_more_builds_than_one():
    one, many = lab_for(a={20: 0.5}), lab_for(a={20: 0.5}, b={20: 2.0}, c={20: 0.3}, d={20: 0.6})
    search(one), search(many)
    assert many.builds <= one.builds + 1


def test_confirming_runs_have_their_boots_to_themselves_and_others_share_them_in_any_order():
    lab = lab_for(a={20: 0.5}, b={20: 2.0}, c={})
    search(lab)
    boots = [[*runs] for _, runs in itertools.groupby(lab.samples, key=lambda run: run.boot)]
    company = [(tuple(dict.fromkeys(run.benchmark for run in runs)), runs) for runs in boots]
    assert {len(names) for names, runs in company if any(run.purpose == "confirm" for run in runs)} == {1}
    assert len({names for names, _ in company if len(names) == 3}) > 1


def test_sharing_boots_keeps_the_order_of_each_benchmark():
    orders = {"a": [0, 1, 1, 0], "b": [1, 0, 0, 1], "c": [0, 1, 0, 1]}
    wanted = {one: [Request(subject(commit), 1, "ends") for commit in own] for one, own in orders.items()}
    merged = share_boots(wanted, random.Random(0))
    for one, requests in wanted.items():
        assert [replace(asked, benchmark="") for asked in merged if asked.benchmark == one] == requests


def test_a_late_benchmark_tries_the_culprit_of_another_first():
    lab = lab_for(a={20: 0.5}, b={20: 2.0})
    goal = goal_in_suite(Goal(), 2, is_min_change_stated=False)
    lab.measure_all(WholeSuite({"a": Search(DAG.history, goal)}, goal))
    builds = lab.builds
    assert blamed(search(lab)[1]["b"]) == [20]
    probes = {run.subject for run in lab.samples if (run.benchmark, run.purpose) == ("b", "search")}
    assert lab.builds == builds
    assert probes <= {subject(19), subject(20)}


def test_a_small_step_at_a_commit_with_a_large_one_takes_fewer_layouts():
    (known,), (unknown,) = (
        search(lab_for(a={20: other}, b={20: 0.9}))[1]["b"].culprits for other in (0.5, 0.9)
    )
    assert 3 <= known.layouts < unknown.layouts


def test_a_new_planner_makes_the_same_plans_and_a_concluded_benchmark_is_left_alone():
    lab, goal = lab_for(a={20: 0.5}, b={45: 0.5}, flat={}), goal_in_suite(Goal(), 3, False)
    outcomes = {one: [] for one in lab.worlds}

    class Counting(Search):
        def plan(self, evidence):
            plan = super().plan(evidence)
            outcomes[next(one for one in planners if planners[one] is self)].append(plan.summary.outcome)
            return plan

    planners = {one: Counting(DAG.history, goal) for one in lab.worlds}
    kept = WholeSuite(planners, goal)
    while True:
        plan = kept.plan(lab.evidence())
        assert plan == suites.searching(lab, Goal()).plan(lab.evidence())
        if not plan.requests:
            break
        list(lab.carry_out(plan.requests, Machine("lab", iter(()))))
    assert [len(own) - own.count("unfinished") for own in outcomes.values()] == [1, 1, 1]


def test_a_search_that_goes_astray_leaves_builds_for_the_others():
    dag = line(1000)
    lab = lab_for(dag, astray=dict.fromkeys(range(10, 700, 100), 0.5), plain={900: 0.7})
    whole, own = search(lab, max_builds=30, max_culprits=7)
    assert blamed(own["plain"]) == [900]
    assert lab.builds <= 30
    assert told(whole, "budget of 30 builds")


def test_the_budget_of_time_ends_all_that_are_open():
    whole, own = search(lab_for(a={20: 0.5}, b={45: 0.5}), max_seconds=600)
    assert {whole.outcome, own["a"].outcome, own["b"].outcome} == {"inconclusive"}
    assert told(whole, "600 seconds")


def test_a_noisy_benchmark_is_flat_within_its_noise_unless_the_user_has_stated_what_matters():
    labs = [lab_for(noise=0.025, a={}) for _ in range(2)]
    goals = [goal_in_suite(Goal(), 30, is_stated) for is_stated in (False, True)]
    early, late = (
        lab.measure_all(WholeSuite({"a": Search(DAG.history, goal)}, goal)).of_benchmarks[0]
        for lab, goal in zip(labs, goals, strict=True)
    )
    assert early.outcome == late.outcome == "no-difference"
    assert late.detectable < 0.015 < early.detectable < 0.04
    assert 24 <= len(labs[0].samples) < len(labs[1].samples) / 2


def test_machines_share_the_work_of_a_suite():
    clocks = []
    for slots in (1, 4):
        lab = lab_for(a={20: 0.5}, b={20: 2.0}, c={45: 0.5}, flat={})
        cluster = Cluster(lab, [Machine(str(one), iter(()), 1 + one / 10) for one in range(slots)])
        assert sorted(blamed(cluster.finish(suites.searching(lab, Goal(slots=slots))))) == [20, 45]
        clocks.append(cluster.clock_s)
    assert clocks[1] < 0.5 * clocks[0]


def test_the_simulation_finds_three_culprits_and_raises_nothing_without_a_change():
    dag = kernel_like(100, 0)
    assert suites.try_culprits(dag, 0, 10)["% with each benchmark's culprits right"] == 100
    assert suites.try_none(dag, 0, 10)['% that do not end with "no difference"'] == 0


def gate(lab, **goal):
    plan = lab.measure_all(suites.gating(lab, Goal(**goal)))
    return {one.benchmark: one.comparisons[0] for one in plan.of_benchmarks}, plan.summary


def test_a_gate_confirms_what_is_worse_and_rebuilds_only_for_a_small_change():
    lab = lab_for(line(1), large={1: 0.5}, small={1: 0.95}, better={1: 1.05}, flat={})
    found, whole = gate(lab)
    assert (whole.outcome, [one.real for one in found.values()]) == ("compared", [True, True, True, False])
    assert [bool(one.layouts) for one in found.values()] == [False, True, False, False]
    assert {run.benchmark for run in lab.samples if run.purpose == "confirm"} == {"large", "small"}
    assert found["flat"].within and Counter(run.benchmark for run in lab.samples)["flat"] >= 24


class OffByLayout(World):
    def level(self, subject):
        return super().level(subject) * (0.95 if subject == Subject(name(1)) else 1.0)


def test_a_difference_that_layout_explains_passes_the_gate():
    lab = suites.lab_for({"a": OffByLayout(line(1), {}, hosts.steady(0.005)(random.Random(0)))})
    found = gate(lab)[0]["a"]
    assert (found.is_layout, found.real, found.verdict) == (True, False, "same")


def test_a_regression_that_is_still_there_over_many_layouts_fails_the_gate():
    found = gate(lab_for(line(1), layout=0.02, **{one: {1: 0.93} for one in "abcdef"}))[0]
    assert {(one.real, one.is_layout) for one in found.values()} == {(True, False)}


@pytest.mark.parametrize("lacking", ["builder", "setting"])
def test_without_layouts_a_small_difference_stands(lacking):
    lab = lab_for(line(1), a={1: 0.95})
    lab.world.has_layouts = lab.worlds["a"].has_layouts = lacking != "builder"
    found = gate(lab, check_layout=lacking != "setting")[0]["a"]
    assert (found.real, found.layouts) == (True, 0)
    assert lab.builds == 2 + (lacking == "builder")


def test_a_gate_without_builds_for_its_check_is_undecided():
    found, whole = gate(lab_for(line(1), a={1: 0.95}), max_builds=4)
    assert found["a"].verdict == "undecided"
    assert told(whole, "budget of 4 builds")


def test_a_difference_that_only_a_neighbour_makes_does_not_fail_the_gate():
    lab, goal = lab_for(line(1), a={1: 0.5}), goal_in_suite(Goal(), 2, False)
    one = ComparePlanner([subject(0), subject(1)], 5, 0.01, until_decided=True, goal=goal, is_gate=True)
    planner = WholeSuite({"a": one}, goal)
    while (plan := planner.plan(lab.evidence())).requests:
        if plan.requests[0].alone:
            lab.worlds["a"].effects = {}
        list(lab.carry_out(plan.requests, Machine("lab", iter(()))))
    assert plan.of_benchmarks[0].comparisons[0].verdict == "undecided"
    assert told(plan.of_benchmarks[0], "boots of its own")
