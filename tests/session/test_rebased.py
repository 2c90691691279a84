"""Two ends of which neither contains the other."""

import random
import shutil
from functools import partial

import pytest

from bisectperf.spaces import branches
from tests.session.test_partial_clone import make_partial
from tests.session.test_patch_queues import quilt
from tests.support.rebases import Tree, random_rebase
from tests.support.repos import git, line, snapshot

BENCH = """\
echo "$BISECTPERF_COMMIT" >> runs
. ./before-run
true || touch before-run
cat "$BISECTPERF_ARTIFACTS"/src/* | awk -v n="$(wc -l < runs)" '
    FILENAME == "-" { level = (NR == 1 ? 1000 : level) * ($1 == "cost" ? $2 : 1); next }
    FNR == n { print level * $1 }' - noise
"""
SLOW = {"Slow on both": {"a1": "cost 0.5"}}
PATCHES = {f"Patch {number}": {f"b{number}": f"patch{number}();"} for number in range(4)}
BASE = {f"Base {number}": {f"c{number}": f"base{number}();"} for number in range(8)}
FAST, CAUSE = {"Cause": {"d1": "cause();\ncost 2"}}, {"Cause": {"d1": "cause();\ncost 0.5"}}
# The patches of the good end, and the new base and the patches of the bad end.
CASES = {
    "added": (SLOW | PATCHES, BASE, CAUSE | PATCHES | SLOW),
    "dropped": (SLOW | FAST | PATCHES, BASE, PATCHES | SLOW),
    "changed": (SLOW | FAST | PATCHES, BASE, {"Cause": {"d1": "cause();"}} | PATCHES | SLOW),
    "base": (SLOW | PATCHES, {"Base 0": {}} | CAUSE | BASE, PATCHES | SLOW),
}


def limit_differences(most):
    branches.MOST_DIFFERENCES = most


LONG_BASE = partial(limit_differences, 5)  # as if the new base had too many commits to put them in a line


@pytest.fixture
def rebase(project):
    def make(old, base, new):
        planted = project(parents=line(1), culprit=None)
        shutil.rmtree(planted.tree)
        planted.write("bench", BENCH)
        planted.git = tree = Tree(planted.tree)
        planted.good, planted.bad = tree.branch("good", tree.root, old), tree.branch("base", tree.root, base)
        planted.bad |= tree.branch("bad", "base", new)
        planted.ends = ["--good", "good", "--bad", "bad"]
        planted.culprit = planted.bad.get("Cause") or planted.good.get("Cause")
        return planted

    return make


def said(ended):
    return " ".join((ended.out + ended.err).split())


@pytest.mark.parametrize("hook", [None, LONG_BASE], ids=["short base", "long base"])
@pytest.mark.parametrize("kind", CASES)
def test_one_run_finds_the_cause(rebase, kind, hook):
    planted = rebase(*CASES[kind])
    before = snapshot(planted.tree)
    assert "is a rebased version" in said(planted.run("--dry-run", hook=hook))
    assert snapshot(planted.tree) == before
    ended = planted.run(hook=hook)
    planted.assert_found(ended)
    (culprit,) = planted.report()["culprits"]
    assert culprit["dropped"] == (kind == "dropped")
    assert culprit["earlier"] == (planted.good["Cause"] if kind == "changed" else None)
    assert (culprit["change"], culprit["share"]) == pytest.approx((-0.5, 1), abs=0.05)
    assert "good..bad: 9 commits" in ended.err or kind == "base"
    if hook:
        return
    mail = " ".join(planted("report", "--format", "email").out.split())
    assert (f"Fixes: {planted.culprit[:12]}" in mail) == (kind != "dropped")
    assert (f"introduced: {planted.culprit}" in mail) == (kind != "dropped")
    for text in (said(ended), mail, planted("report", "--format", "html").out):
        assert ("was dropped" in text) == (kind == "dropped")
        assert ("-cost 2" in text and planted.good["Cause"][:12] in text) or kind != "changed"
    assert "cannot replay" in planted("log").out


@pytest.mark.parametrize("upstream", ["cost 0.5", "cost 0.5\nreviewed();"])
def test_a_slow_patch_that_went_into_a_long_base_is_not_blamed(rebase, upstream):
    planted = rebase(SLOW | PATCHES, {"Base 0": {}, "Slow on both": {"a1": upstream}} | BASE | CAUSE, {})
    planted.git.branch("topic", "base~1", {"Topic": {"e1": "topic();"}})
    planted.git.branch("base", "base", {})
    planted.git.branch("bad", planted.git.merge("topic"), PATCHES)
    planted.assert_found(planted.run(hook=LONG_BASE))


@pytest.mark.parametrize(("seed", "hook"), [(0, None), (1, LONG_BASE)])
def test_a_random_rebase_blames_no_innocent_commit(rebase, seed, hook):
    planted = rebase({}, {}, {})
    planted.culprit = random_rebase(planted.git, random.Random(seed)).commit
    planted.assert_found(planted.run(hook=hook))


def test_a_speed_up_that_only_the_stable_branch_has(rebase):
    planted = rebase(PATCHES | FAST, BASE, {})
    ended = planted.run()
    planted.assert_found(ended)
    assert "The merge base behaves like the new end" in said(ended)
    runs = planted.counted("runs")
    planted.assert_found(planted("resume"))
    assert planted.counted("runs") == runs


def test_a_backport_whose_cost_the_stable_branch_makes_up_for_is_not_blamed(rebase):
    planted = rebase(SLOW | FAST, {"Base 0": {}} | SLOW | BASE, {})
    planted.git.branch("topic", planted.git.root, PATCHES)
    planted.git.branch("bad", "bad", {})
    planted.git.merge("topic")
    ended = planted.run(hook=LONG_BASE)
    planted.assert_found(ended)
    assert f"The old end has a version of {planted.bad['Slow on both'][:12]} too" in said(ended)


def test_differences_that_cannot_be_applied_apart_remain_as_candidates(rebase):
    around = "\n".join(f"line{number}();" for number in range(3))
    old = {"Add": {"a1": f"fast();\n{around}"}, "Keep": {"a1": f"fast();\nkept();\n{around}"}}
    new = {"Add": {"a1": f"cost 0.5\n{around}"}, "Keep": {"a1": f"cost 0.5\nkept();\n{around}"}}
    old |= {
        "Tune": {"a1": f"fast();\nkept();\ntuned();\n{around}"},
        "Last": {"a1": f"fast();\nkept();\ntuned();\nlast();\n{around}"},
    }
    new |= {"Last": {"a1": f"cost 0.5\nkept();\nlast();\n{around}"}}
    planted = rebase(old, BASE, new)
    ended = planted.run()
    report = planted.report()
    assert (ended.status, report["culprits"]) == (4, [])
    assert {planted.bad["Add"], planted.good["Tune"]} <= {one["commit"] for one in report["candidates"]}
    assert "The change lies in src/a" in said(ended)


def test_a_killed_run_resumes_and_takes_marks_and_patches(rebase):
    planted = rebase(*CASES["dropped"])
    planted.write("before-run", 'if [ "$(wc -l < runs)" = 9 ]; then sleep 600; fi')
    planted.start().kill_when(lambda: len(planted.counted("runs")) == 9)
    kept = planted.report()["samples"]
    assert planted("mark", "skip", planted.bad["Base 7"]).status == 0
    refused = planted("mark", "new", planted.bad["Patch 1"])
    assert refused.status == 2 and "is none of the differences" in said(refused)
    planted.assert_found(planted("resume"))
    assert planted.report()["samples"][:8] == kept

    patch = planted.write(
        "again.patch", git(planted.tree, "format-patch", "-1", "--stdout", planted.culprit) + "\n"
    )
    assert planted("test-patch", patch).status == 0
    assert planted.report()["patch_tests"][0]["verdict"] == "fixed"


def test_a_journal_that_has_begun_with_real_commits_goes_on_with_them(rebase):
    planted = rebase(PATCHES, BASE, CAUSE | PATCHES)
    as_before = partial(limit_differences, -1)
    assert planted.run("--set", "search.max_builds=4", hook=as_before).status == 4
    planted.assert_found(planted("resume", "--set", "search.max_builds=100"))
    assert set(planted.counted("builds")) <= {planted.git.root, *planted.good.values(), *planted.bad.values()}


def test_a_queue_on_the_new_end_does_not_turn_a_resume_to_the_differences(rebase):
    planted = rebase(PATCHES, BASE | CAUSE, {})
    planted.assert_found(planted.run("--patches", quilt(planted.folder / "queue", ["one.patch"])))
    runs = planted.counted("runs")
    planted.assert_found(planted("resume"))
    assert planted.counted("runs") == runs


@pytest.mark.parametrize("cost", ["cost 0.5", "cost 2"], ids=["added", "dropped"])
def test_a_hunk_has_its_line_in_the_commit_that_is_named(rebase, cost):
    later, cause = {"Later": {"d0": "one();\ntwo();"}}, {"Cause": {"d5": cost, "e3": "other();"}}
    old, new = (later, cause | later) if cost == "cost 0.5" else (cause | later, later)
    planted = rebase(old, {}, new)
    planted.assert_found(planted.run("--narrow"))
    (hunk,) = planted.report()["culprits"][0]["hunks"]
    assert git(planted.tree, "show", f"{planted.culprit}:src/d").split("\n")[hunk["line"] - 1] == cost


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_partial_clone(rebase, kind):
    planted = rebase(*CASES["changed"])
    git(planted.tree, "checkout", "-q", "main")
    make_partial(planted.tree, kind)
    planted.ends = ["--good", "upstream/good", "--bad", "upstream/bad"]
    planted.assert_found(planted.run())
