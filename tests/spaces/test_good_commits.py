"""`--good`, given more than once."""

import shlex

import pytest

from bisectperf import api
from tests.session.test_bisect import replay
from tests.support.repos import git, line

# A main line 0-4, a side branch 5-9 from 0, their merge 10, then 11-14. 15 branches off the side at 8.
PARENTS = [*line(4), [0], [5], [6], [7], [8], [4, 9], [10], [11], [12], [13], [8]]


def flags(*goods):
    return [*(word for good in goods for word in ("--good", good)), "--bad", "c14"]


@pytest.mark.parametrize("goods", [("c4", "c15"), ("c15", "c4"), ("c0", "c8", "c4", "c2")])
def test_nothing_that_a_good_commit_contains_is_searched(project, goods):
    planted = project(parents=PARENTS, culprit=12)
    preview = planted("run", *flags(*goods), "--dry-run").out
    assert "6 commits could be" in preview and all(f" {good}: " in preview for good in goods)
    planted.assert_found(planted("run", *flags(*goods)))
    assert set(planted.counted("builds")).isdisjoint(planted.ids[n] for n in (0, 1, 2, 3, 5, 6, 7, 15))
    named = {git(planted.tree, "rev-parse", good) for good in goods}
    assert all(f"git bisect good {commit}\n" in planted("log").out for commit in named)
    assert replay(planted) == [planted.culprit]

    runs = planted.counted("runs")
    git(planted.tree, "tag", "--force", goods[0], "c13")
    planted.assert_found(planted("resume"))
    assert planted.counted("runs") == runs
    repeat = shlex.split(planted.report()["repeat"][1].replace("$TREE", "tree"))
    assert "6 commits could be" in planted(*repeat[1:], "--dry-run").out


@pytest.mark.parametrize("more", [[], ["--first-parent"]])
def test_the_range_is_the_one_that_git_gives(project, more):
    planted = project(parents=[*PARENTS, [11]], culprit=13)
    count = git(planted.tree, "rev-list", "--count", *more, "c14", "^c2", "^c16")
    assert f"{count} commits could be" in planted("run", *flags("c16", "c2"), *more, "--dry-run").out


def test_a_wrong_good_commit_gets_nothing_blamed_and_can_be_dropped(project):
    planted = project(parents=PARENTS, culprit=6)
    ended = planted("run", *flags("c4", "c15"))
    assert ended.status == 4 and not planted.blamed() and "mark" in ended.out
    planted.assert_found(planted("run", *flags("c4")))
    assert planted.ids[15] not in planted("log").out


@pytest.mark.parametrize(("culprit", "blamed"), [(10, [10]), (6, [])])
def test_a_merge_of_two_good_commits_is_blamed_only_if_both_measure_good(project, culprit, blamed):
    planted = project(parents=PARENTS, culprit=culprit)
    planted("run", "--good", "c4", "--good", "c9", "--bad", "c10")
    assert planted.blamed() == [planted.ids[number] for number in blamed]


def test_a_good_commit_can_be_added_later(project):
    planted = project(parents=PARENTS, culprit=12)
    assert planted("run", *flags("c2"), "--set", "search.max_builds=2").status == 4
    planted.assert_found(planted("run", *flags("c2", "c10")))
    found = planted.report()
    assert (found["ends"]["old"]["name"], [one["name"] for one in found["also_old"]]) == ("c2", ["c10"])
    assert len(found["samples"]) == len(planted.counted("runs"))


def test_step_and_the_api_take_several(project):
    planted = project(parents=PARENTS, culprit=12)
    for commit, status in (("c8", 0), ("c11", 0), ("c13", 1)):
        git(planted.tree, "checkout", commit)
        assert planted("step", *flags("c4", "c15")).status == status
    places = {"config": planted.folder / "bisectperf.yaml", "state": planted.folder / ".bisectperf"}
    trail = api.bisect(["c4", "c15"], "c14", **places)
    assert [one.commit for one in trail.summary.culprits] == [planted.culprit] and trail.start.commits == 6
    with pytest.raises(api.UsageError, match="one bad commit"):
        api.bisect("c4", ["c13", "c14"], **places)
