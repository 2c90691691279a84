"""Profiles, short runs and the cost of rebuilds save time, and never decide."""

from dataclasses import replace
from statistics import mean

import pytest

from benchmarks.simulation.cluster import Cluster
from benchmarks.simulation.executor import Machine, SimulatedExecutor
from benchmarks.simulation.graphs import kernel_like, line, name
from benchmarks.simulation.scenarios import SCENARIOS
from benchmarks.simulation.shortcuts import Shortcuts, draw_shortcuts
from benchmarks.simulation.trials import try_search
from benchmarks.simulation.worlds import draw_world
from bisectperf.model import Sample, Subject
from bisectperf.planning import Costs, Evidence, Goal
from bisectperf.search import Search
from bisectperf.search.decisions.shortcuts import choose_length
from bisectperf.spaces.hints import beginnings
from tests.search.common import blamed, lab_for, remaining, search

DAG = kernel_like(400, seed=0)
ENDS = (Subject("old"), Subject("new"))


def lab_of(scenario, profile=None, seed=0):
    world, case = draw_world(scenario, DAG, seed), SCENARIOS[scenario]
    return SimulatedExecutor(world, case.costs, shortcuts=draw_shortcuts(case, world, profile))


def test_a_profile_saves_builds_if_it_shows_the_culprit_and_costs_few_if_not():
    trials = {
        place: [try_search("easy", DAG, seed, profile=place) for seed in range(6)]
        for place in (None, "function", "unseen")
    }
    assert {trial.verdict for own in trials.values() for trial in own} == {"right"}
    builds = {place: mean(trial.builds for trial in own) for place, own in trials.items()}
    assert builds["function"] + 3 < builds[None] < builds["unseen"] <= builds[None] + 3


@pytest.mark.parametrize(
    ("commits", "run_s", "is_profiled"), [(256, 10, True), (12, 10, False), (256, 1800, False)]
)
def test_a_profile_is_made_only_where_it_pays(commits, run_s, is_profiled):
    lab = lab_for(line(commits), {7: 0.5})
    lab.costs, lab.shortcuts = Costs(build_s=30, boot_s=4, run_s=run_s), Shortcuts(weights={name(3): 0.7})
    assert blamed(search(lab)) == [7] and bool(lab.profiled) == is_profiled


def test_several_machines_wait_for_one_profile_of_each_end():
    lab = lab_of("builds", "function")
    machines = [Machine(f"machine {number}", lab.world.noise) for number in range(3)]
    summary = Cluster(lab, machines).finish(Search(DAG.history, Goal(slots=3)))
    assert blamed(summary) == list(lab.world.effects) and len(lab.profiled) == 2


def on_cluster(lab, speeds, **goal):
    machines = [Machine(f"machine {number}", lab.world.noise, speed) for number, speed in enumerate(speeds)]
    cluster = Cluster(lab, machines)
    return cluster.finish(Search(DAG.history, Goal(slots=len(speeds), **goal))), cluster.clock_s


@pytest.mark.parametrize("speeds", [(1, 1, 1), (1, 2)])
def test_several_machines_share_the_short_runs_and_save_time_by_them(speeds):
    lab, plain = lab_of("tenfold"), replace(lab_of("tenfold"), is_told=False)
    summary, seconds = on_cluster(lab, speeds)
    assert blamed(summary) == list(lab.world.effects)
    assert len({run.machine for run in lab.short_runs if run.purpose == "search"}) == len(speeds)
    assert seconds < on_cluster(plain, speeds)[1] and not plain.short_runs


@pytest.mark.parametrize("scenario", ["late", "misleading", "steps"])
def test_short_runs_on_several_machines_decide_nothing(scenario):
    lab = lab_of(scenario, "file")
    assert sorted(blamed(on_cluster(lab, (1, 2, 1))[0])) == sorted(lab.world.effects) and lab.short_runs


def test_short_runs_on_several_machines_keep_to_the_budget():
    lab = lab_of("tenfold")
    summary, _ = on_cluster(lab, (1, 1, 1), max_builds=7)
    assert summary.outcome == "inconclusive" and lab.builds <= 7
    assert any(run.purpose == "search" for run in lab.short_runs)
    assert set(lab.world.effects) <= remaining(summary)


def test_only_the_ends_and_the_checks_have_whole_runs_and_only_those_give_figures():
    lab = lab_of("tenfold")
    lab.shortcuts.early.effects.update(dict.fromkeys(lab.world.effects, 0.07))
    summary = search(lab)
    assert blamed(summary) == list(lab.world.effects)
    assert {run.purpose for run in lab.samples} <= {"ends", "confirm", "revert", "witness"}
    assert summary.change.value == pytest.approx(-0.9, abs=0.01)
    assert summary.culprits[0].change.value == pytest.approx(-0.9, abs=0.01)
    assert {run.subject.commit for run in lab.short_runs} <= summary.verdicts.keys()


def test_short_runs_that_mislead_leave_no_wrong_verdict():
    lab = lab_of("misleading")
    summary = search(lab)
    (culprit,) = lab.world.effects
    assert blamed(summary) == [culprit] and len(lab.short_runs) > 8
    after = {name(commit) for commit in range(DAG.size) if DAG.descendants(culprit)[commit]}
    assert all((commit in after) == (side == "new") for commit, side in summary.verdicts.items())


@pytest.mark.parametrize("scenario", ["tenfold", "steps", "misleading", "headers"])
def test_a_new_planner_decides_as_the_one_that_has_seen_all(scenario):
    lab, planner = lab_of(scenario, "file"), Search(DAG.history, Goal())
    while (plan := planner.plan(lab.evidence())).requests:
        assert Search(DAG.history, Goal()).plan(lab.evidence()) == plan
        for request in plan.requests:
            lab.measure(request)
    assert plan.summary.outcome == "found"


def test_reverts_on_the_new_end_save_most_full_builds():
    with_reverts, without = (
        [try_search("headers", DAG, seed, profile="file", is_told=is_told) for seed in range(8)]
        for is_told in (True, False)
    )
    assert {trial.verdict for trial in with_reverts} == {"right"}
    assert mean(trial.objects for trial in with_reverts) < 0.85 * mean(trial.objects for trial in without)


LONG = kernel_like(4000, seed=0)


def lab_of_long_range(seed):
    """It has too many commits to revert them all on the new end, and the profiles miss the culprit."""
    world, case = draw_world("headers", LONG, seed), SCENARIOS["headers"]
    return SimulatedExecutor(world, case.costs, shortcuts=draw_shortcuts(case, world, "unseen"))


def has_reverts_on_a_probe(lab):
    return any(run.purpose == "reverts" and run.subject.commit != LONG.history.new for run in lab.samples)


def test_in_a_long_range_reverts_on_a_probe_save_full_builds():
    labs, without = (
        [replace(lab_of_long_range(seed), is_told=told) for seed in range(4)] for told in (True, False)
    )
    for lab in (*labs, *without):
        assert blamed(lab.finish(Search(LONG.history, Goal()))) == [*lab.world.effects]
        purposes = [run.purpose for run in lab.samples]
        assert ("reverts" in purposes[purposes.index("search") :]) == lab.is_told
    assert any(map(has_reverts_on_a_probe, labs))  # it is the new end again while all probes are good
    assert mean(lab.objects for lab in labs) < 0.85 * mean(lab.objects for lab in without)


@pytest.mark.parametrize("machine", ["lab", "another"])
def test_reverts_on_a_probe_go_on_in_a_new_process_and_on_another_machine(machine):
    lab, planner = lab_of_long_range(0), Search(LONG.history, Goal())
    while not has_reverts_on_a_probe(lab):
        all(map(lab.measure, planner.plan(lab.evidence()).requests))
    assert Search(LONG.history, Goal()).plan(lab.evidence()) == planner.plan(lab.evidence())
    lab.samples = [replace(run, machine=machine) if run.purpose == "ends" else run for run in lab.samples]
    assert blamed(lab.finish(Search(LONG.history, Goal()))) == [*lab.world.effects]


def test_reverts_on_a_probe_begin_although_each_build_takes_forty_minutes():
    lab, planner = lab_of_long_range(0), Search(LONG.history, Goal())
    while (plan := planner.plan(lab.evidence())).requests and not has_reverts_on_a_probe(lab):
        done = len(lab.samples)
        all(map(lab.measure, plan.requests))
        lab.samples[done:] = [replace(run, time=1 + lab.objects * 2.0) for run in lab.samples[done:]]
    assert has_reverts_on_a_probe(lab)


@pytest.mark.parametrize("scenario", ["kept", "hidden"])
def test_reverts_that_mislead_blame_no_innocent_commit(scenario):
    assert {try_search(scenario, DAG, seed).verdict for seed in range(4)} == {"right"}
    assert {try_search(scenario, LONG, seed).verdict for seed in range(2)} == {"right"}


def test_the_search_goes_on_if_the_runs_of_an_end_are_withdrawn_after_the_reverts():
    lab, planner = lab_of("headers", "file"), Search(DAG.history, Goal())
    while not any(run.purpose in ("search", "confirm") for run in lab.samples):
        all(map(lab.measure, planner.plan(lab.evidence()).requests))
    assert any(run.purpose == "reverts" for run in lab.samples)
    lab.samples = [run for run in lab.samples if run.subject != Subject(DAG.history.old)]
    assert blamed(lab.finish(planner)) == [*lab.world.effects]


@pytest.mark.parametrize(("factor", "purposes"), [(0.5, {"witness"}), (0.1, set())])
def test_a_huge_change_whose_revert_does_not_apply_needs_no_further_builds(factor, purposes):
    lab = lab_for(line(64), {20: factor}, reverts_apply=0, has_layouts=True)
    assert blamed(search(lab)) == [20]
    assert {run.purpose for run in lab.samples} & {"witness", "layout"} == purposes


def test_other_layouts_stand_in_for_descendants_that_would_compile_much():
    lab = lab_for(line(64), {20: 0.5}, reverts_apply=0, has_layouts=True)
    lab.shortcuts = Shortcuts(outdated={name(21): range(900)})
    assert blamed(search(lab)) == [20]
    assert {run.purpose for run in lab.samples} & {"witness", "layout"} == {"layout"}


def length_for(folder, old, new):
    """Each end has two whole runs, whose IOPS are given for every 20 s."""
    samples = []
    for end, rates in zip(ENDS * 2, (old, new) * 2, strict=True):
        rows = "".join(f"{second + 1},{rates[second // 20]}\n" for second in range(20 * len(rates)))
        (folder / end.commit).write_text(f"time_s,value\n{rows}")
        run = Sample(end, "", "", "", 0, "ends", mean(rates), seconds=20 * len(rates))
        samples.append(replace(run, series={"iops": end.commit}))
    short = [one for run in samples for one in beginnings(run, folder)]
    costs = Costs(build_s=30, boot_s=5, run_s=samples[0].seconds, length_s=samples[0].seconds)
    return choose_length(Evidence(samples, short_runs=short, costs=costs), ENDS, probes=10)


def test_a_steady_change_needs_no_trial_runs(tmp_path):
    length = length_for(tmp_path, [1000] * 10, [100] * 10)
    assert (length.length_s, length.requests) == (4, ())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param([903, 1418, *[1450] * 8], [301, 1148, 4015, *[6000] * 7], id="lvmcache"),
        pytest.param([1000] * 10, [100, 1000, *[10] * 8], id="alike only at first"),
        pytest.param([1000] * 10, [900] * 10, id="small"),
    ],
)
def test_runs_stay_whole_unless_their_beginning_shows_all_of_a_large_change(tmp_path, old, new):
    length = length_for(tmp_path, old, new)
    assert (length.length_s, length.requests) == (0, ())


def test_a_probe_spares_a_rebuild_where_a_neighbour_teaches_nearly_as_much():
    def first_probe(header):
        lab = lab_for(line(200), {150: 0.5})
        lab.costs = Costs(build_s=15, link_s=15, object_s=0.6)
        lab.shortcuts = Shortcuts(outdated={name(header): range(900), name(199): range(900)})
        lab.measure(
            replace(
                Search(lab.world.history, Goal()).plan(lab.evidence()).requests[0], subject=Subject(name(200))
            )
        )
        search(lab)
        return next(run.subject for run in lab.samples if run.purpose == "search")

    assert first_probe(header=90) in [Subject(name(commit)) for commit in range(70, 90)]


def test_a_weight_never_decides_between_a_commit_and_a_parent_that_does_not_build():
    lab = lab_for(line(2000), {700: 0.5}, unbuildable=frozenset({700}), reverts_apply=0)
    lab.shortcuts = Shortcuts(weights={name(701): 0.5})
    summary = search(lab)
    assert lab.profiled and not blamed(summary) and remaining(summary) == {700, 701}


def test_whole_runs_take_over_when_short_ones_keep_failing():
    lab, planner = lab_of("tenfold"), Search(DAG.history, Goal())
    while (request := planner.plan(lab.evidence()).requests[0]).purpose != "search" or request.length_s:
        if request.purpose == "search":
            lab.short_failures.append(request.subject)
        else:
            for one in planner.plan(lab.evidence()).requests:
                lab.measure(one)
    assert len(lab.short_failures) == 3


def test_a_budget_that_ends_amid_short_runs_keeps_what_they_have_shown():
    lab = lab_of("tenfold")
    summary = search(lab, max_builds=8)
    assert summary.outcome == "inconclusive" and len(summary.verdicts) > 6
    assert set(lab.world.effects) <= remaining(summary) and summary.commits_left < 40


def test_a_weight_on_the_culprits_child_leaves_no_doubt():
    lab = lab_for(line(1000), {700: 0.75}, noise=0.03, reverts_apply=0)
    lab.costs, lab.shortcuts = Costs(600, 5, 10), Shortcuts(weights={name(701): 0.6})
    assert blamed(search(lab)) == [700] and lab.profiled


def test_weights_that_have_missed_one_step_do_not_lead_the_search_for_the_next():
    lab, planner, compared = lab_of("relanded", "unseen"), Search(DAG.history, Goal()), 0
    while requests := planner.plan(evidence := lab.evidence()).requests:
        if any(run.purpose == "confirm" for run in lab.samples):
            assert requests == Search(DAG.history, Goal()).plan(replace(evidence, weights={})).requests
            compared += requests[0].purpose == "search"
        for request in requests:
            lab.measure(request)
    assert lab.profiled and compared > 3


def test_a_huge_change_takes_as_few_runs_where_a_build_costs_a_little_more_than_a_run():
    runs = {}
    for build_cost in (0.9, 1.5, 3.0):
        trials = [try_search("tenfold", DAG, seed, build_cost) for seed in range(6)]
        assert {trial.verdict for trial in trials} == {"right"}
        runs[build_cost] = mean(trial.runs for trial in trials)
    assert runs[1.5] <= runs[0.9] + 1 < runs[3.0]
