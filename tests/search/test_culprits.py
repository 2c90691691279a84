"""What is found, and what is said about it."""

from __future__ import annotations

from dataclasses import replace

import pytest

from benchmarks.simulation.graphs import Dag, kernel_like, line, name, number
from bisectperf.model import Subject
from bisectperf.planning import Goal
from bisectperf.search import Search
from tests.search.common import DIAMOND, blamed, lab_for, search, shaped, short, subject, told


@pytest.mark.parametrize(("size", "culprit"), [(1, 1), (2, 1), (2, 2), (40, 1), (40, 39), (40, 40)])
def test_any_place_in_any_range(size: int, culprit: int) -> None:
    summary = search(lab_for(line(size), {culprit: 0.8}))
    assert (summary.outcome, blamed(summary)) == ("found", [culprit])


def test_a_merge_at_the_new_end() -> None:
    dag = Dag(list(DIAMOND.parents[:8]), outside=1)
    assert blamed(search(shaped(dag, {7: 0.9}))) == [7]


def test_figures_of_a_culprit() -> None:
    executor = lab_for(line(30), {12: 0.75})
    summary = search(executor)
    (culprit,) = summary.culprits
    assert culprit.probability >= 0.99
    assert culprit.change.low < -0.25 < culprit.change.high < -0.2
    assert list(culprit.parents) == [name(11)]
    assert culprit.revert and 0.8 < culprit.revert.low < 1 < culprit.revert.high
    assert (culprit.share, culprit.interaction, summary.improved) == (1, False, False)
    assert summary.noise == pytest.approx(0.01, rel=0.5)
    assert summary.candidates == ()
    fresh = [sample.subject for sample in executor.samples if sample.purpose == "confirm"]
    assert fresh.count(subject(12)) >= 3 <= fresh.count(subject(11))


def test_verdicts_follow_the_largest_culprit() -> None:
    dag = kernel_like(80, seed=1)
    executor = lab_for(dag, {20: 0.9, 50: 0.7})
    summary = search(executor)
    assert blamed(summary) == [50, 20]
    assert [culprit.share for culprit in summary.culprits] == pytest.approx([0.77, 0.23], abs=0.05)
    assert set(summary.verdicts) == {sample.subject.commit for sample in executor.samples}
    for commit, side in summary.verdicts.items():
        assert (side == "new") == dag.descendants(50)[number(commit)]


@pytest.mark.parametrize(
    "effects",
    [{10: 8, 11: 6}, {10: 0.85, 11: 0.85}, {8: 0.6, 30: 1.25}, {5: 0.9, 20: 0.8, 33: 0.9}],
    ids=["adjacent fixes", "adjacent regressions", "opposite", "three"],
)
def test_several_culprits(effects: dict[int, float]) -> None:
    assert sorted(blamed(search(lab_for(line(40), effects)))) == sorted(effects)


def test_a_culprit_is_announced_before_the_search_ends() -> None:
    executor = lab_for(line(200), {30: 0.8, 150: 0.8})
    planner = Search(executor.world.dag.history, Goal())
    while not (plan := planner.plan(executor.evidence())).summary.culprits:
        for request in plan.requests:
            executor.measure(request)
    assert plan.requests
    assert (plan.summary.outcome, len(plan.summary.culprits)) == ("unfinished", 1)


def test_limit_on_culprits_leaves_a_part_unexplained() -> None:
    summary = search(lab_for(line(200), {30: 0.8, 150: 0.8}), max_culprits=1)
    assert blamed(summary) in ([30], [150])
    assert summary.culprits[0].share == pytest.approx(0.5, abs=0.1)
    assert told(summary, "unexplained")


def test_threshold_picks_the_step_that_crosses_it() -> None:
    summary = search(lab_for(line(40), {10: 0.5, 30: 0.8}), threshold=450)
    assert blamed(summary) == [30]
    assert summary.culprits[0].change.value == pytest.approx(-0.2, abs=0.03)


def test_interaction() -> None:
    summary = search(shaped(DIAMOND, dict.fromkeys([7, 8, 9], 0.8)))
    assert blamed(summary) == [7]
    assert summary.culprits[0].interaction
    assert set(summary.culprits[0].parents) == {name(3), name(6)}
    assert told(summary, short(7), "interaction")


def test_same_patch_on_two_branches_does_not_blame_their_merge() -> None:
    summary = search(shaped(DIAMOND, dict.fromkeys([2, 3, 5, 6, 7, 8, 9], 0.8)))
    assert blamed(summary)
    assert set(blamed(summary)) <= {2, 5}


def test_without_a_revert_other_builds_bear_witness() -> None:
    executor = lab_for(line(30), {12: 0.8}, reverts_apply=0)
    summary = search(executor)
    assert blamed(summary) == [12]
    assert summary.culprits[0].revert is None
    assert Subject(name(30), reverts=(name(12),)) in executor.unusable
    assert {subject(13), subject(14)} <= set(executor.built)
    assert told(summary, short(12), "could not be reverted")


def test_witnesses_have_other_kernels_than_the_suspect() -> None:
    executor = lab_for(line(30), {12: 0.8}, reverts_apply=0)
    executor.built.update({subject(commit): "same" for commit in (12, 13, 14)})
    assert blamed(search(executor)) == [12]
    assert (
        len(
            {
                executor.built[sample.subject]
                for sample in executor.samples
                if 12 < number(sample.subject.commit) < 22
            }
        )
        >= 2
    )


@pytest.mark.parametrize("reverts_apply", [0, 1])
def test_a_build_that_is_slow_by_accident_is_not_blamed(reverts_apply: int) -> None:
    probe = lab_for(line(64), {55: 0.9})
    search(probe)
    first = next(number(sample.subject.commit) for sample in probe.samples if sample.purpose == "search")
    summary = search(lab_for(line(64), {55: 0.9}, offsets={first: 0.9}, reverts_apply=reverts_apply))
    assert blamed(summary) == [55]
    assert told(summary, short(first), "set aside")


def test_side_branch_that_predates_the_bug_is_not_the_fix() -> None:
    # 0 is a fork point from before the bug, 1 the old end; 2-31 fork from 0, and 42 merges them.
    parents = [[], [], [0], *([c] for c in range(2, 31)), [1], *([c] for c in range(32, 41)), [41, 31]]
    dag = Dag([*parents, *([c] for c in range(42, 50))], outside=2)
    summary = search(shaped(dag, dict.fromkeys([0, *range(2, 32), *range(46, 51)], 5.0)))
    assert (blamed(summary), summary.improved) == ([46], True)
    assert told(summary, "forked before")


# 0 is the merge base and 1 the old end, on a stable branch.
STABLE = Dag([[], [], [0], *([commit] for commit in range(2, 20))], outside=2)


@pytest.mark.parametrize("changed", [range(9, 21), [0, *range(2, 21)]], ids=["on mainline", "at the base"])
def test_old_end_on_a_stable_branch(changed: range | list[int]) -> None:
    executor = shaped(STABLE, dict.fromkeys(changed, 0.8))
    summary = executor.finish(Search(replace(STABLE.history, bases=[name(0)]), Goal()))
    assert subject(0) in executor.built
    if 0 in changed:
        assert (summary.outcome, len(executor.built)) == ("inconclusive", 3)
        assert told(summary, "merge base", f"--old {short(0)} --new {short(1)}")
    else:
        assert blamed(summary) == [9]
