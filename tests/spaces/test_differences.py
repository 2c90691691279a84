"""In the line of differences between two branches, only the cause changes the speed."""

import contextlib
import random
from itertools import pairwise

import pytest

from bisectperf.model import Origin
from bisectperf.spaces.branches import Branches
from bisectperf.system.git.own_commits import OwnCommits
from bisectperf.system.git.repository import Repository
from tests.support.rebases import Tree, random_rebase, speed
from tests.support.repos import git

SLOW = {"Slow on both": {"a1": "cost 0.5"}}


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "tree")


def compare(tree):
    """Returns what each commit of the line stands for, and the same for those that change the speed."""
    with contextlib.ExitStack() as stack:
        repository = Repository(tree.folder)
        own = OwnCommits(repository, tree.folder.parent / "kept", stack)
        old, new = map(repository.resolve, ("good", "bad"))
        line = Branches(repository, own, old, new).line()
        assert repository.tree_of(line.commits[-1]) == repository.tree_of(new)
        steps = [
            set(line.joined[one.id].commits) if one.id in line.joined else one.origin
            for one in repository.describe(line.commits)
        ]
        speeds = pairwise(speed(repository.git, commit) for commit in (old, *line.commits))
        return steps, [step for step, (a, b) in zip(steps, speeds, strict=True) if a != pytest.approx(b)]


def test_patches_that_were_reordered_reworded_split_squashed_or_merged_upstream_take_no_step(tree):
    parts = {"First": {"b1": "cost 0.6"}, "Second": {"c1": "cost 0.7"}}
    fixed = {"Draft": {"d1": "draft();\ncost 0.1"}, "Fix the draft": {"d1": "draft();\ncost 0.8"}}
    both, upstream = {"e1": "cost 0.3", "f1": "cost 0.4"}, {"Upstream": {"a5": "cost 0.9"}}
    tree.branch("good", tree.root, SLOW | parts | fixed | {"Both": both} | upstream)
    again = {
        "Both": {"e1": both["e1"]},
        "The other half": {"f1": both["f1"]},
        "Draft": fixed["Fix the draft"],
        "First and second": parts["First"] | parts["Second"],
        "Other words": SLOW["Slow on both"],
    }
    bad = tree.branch("bad", tree.root, upstream | again | {"New": {"d7": "cost 0.5"}})
    assert compare(tree)[0] == [Origin(commit=bad["New"])]


def test_a_base_commit_that_changes_the_context_of_a_patch(tree):
    tree.branch("good", tree.root, SLOW)
    git(tree.folder, "checkout", "-q", "-B", "bad", tree.root)
    path = tree.folder / "src/a"
    path.write_text(path.read_text().replace("end1();", "cost 0.8\nend1();"))
    base = tree.commit("Base")
    tree.commit("Slow on both", a1="cost 0.5\ncost 0.8")
    assert compare(tree)[0] == [Origin(commit=base)]


def test_a_hunk_that_has_landed_elsewhere_is_a_changed_patch(tree):
    good = tree.branch("good", tree.root, SLOW)
    bad = tree.branch("bad", tree.root, {"Slow on both": {"a8": "cost 0.5"}})
    assert compare(tree)[0] == [Origin("", bad["Slow on both"], "changed", good["Slow on both"])]


def test_a_second_copy_of_a_commit_that_both_ends_have_takes_no_step(tree):
    tree.branch("shared", tree.root, SLOW)
    tree.branch("copy", tree.root, {"Copy": SLOW["Slow on both"]})
    tree.branch("good", "shared", {})
    tree.merge("copy")
    bad = tree.branch("bad", "shared", {"New": {"b1": "cost 0.5"}})
    assert compare(tree)[0] == [Origin(commit=bad["New"])]


def test_a_conflict_that_was_resolved_otherwise(tree):
    merges = []
    for name, resolution in (("good", "left();\nright();"), ("bad", "left();\ncost 0.5\nright();")):
        tree.branch(name, tree.root, {f"Start {name}": {"f1": f"{name}();"}})
        tree.branch("topic", name, {"Right": {"a1": "right();"}})
        tree.branch(name, name, {"Left": {"a1": "left();"}})
        git(tree.folder, "merge", "-q", "topic", check=False)
        merges.append(tree.commit("Merge topic", a1=resolution))
    assert compare(tree)[1] == [Origin("", merges[1], "changed", merges[0])]


def test_merges_that_are_redone_each_day(tree):
    """As in linux-next: one branch stays, one grows, and one is rebased. There are several merge bases."""
    tree.branch("stays", tree.root, SLOW)
    tree.branch("grows", tree.root, {"Grow": {"a3": "cost 2"}})
    old = tree.branch("moves", tree.root, {"Keep": {"a5": "cost 3"}, "Lose": {"a7": "lose();"}})
    for name in ("good", "bad"):
        tree.branch(name, tree.root, {})
        for branch in ("stays", "grows", "moves"):
            tree.merge(branch)
        if name == "good":
            new = tree.branch("grows", "grows", {"Cause": {"a9": "cost 0.5"}})
            tree.branch("moves", "stays", {"Keep": {"a5": "cost 3"}})
    cause = Origin(commit=new["Cause"])
    assert compare(tree) == ([Origin(commit=old["Lose"], change="dropped"), cause], [cause])


def test_binary_files_modes_odd_names_and_a_file_in_the_place_of_a_folder(tree):
    tree.branch("good", tree.root, SLOW)
    (tree.folder / "x").mkdir()
    (tree.folder / "x/y").write_bytes(b"\0one")
    dropped = tree.commit("Add a folder")
    tree.branch("bad", tree.root, SLOW)
    (tree.folder / "x").write_bytes(b"\0two")
    (tree.folder / 'ä "\n\udcff').write_bytes(b"\xff\r\nno end")
    added = tree.commit("Add files")
    (tree.folder / "src/a").chmod(0o755)
    (tree.folder / "link").symlink_to("x")
    expected = [
        Origin(commit=dropped, change="dropped"),
        Origin(commit=added),
        Origin(commit=tree.commit("Mode")),
    ]
    assert compare(tree)[0] == expected


@pytest.mark.parametrize("seed", range(12))
def test_no_innocent_commit_of_a_random_rebase_changes_the_speed(tree, seed):
    cause = random_rebase(tree, random.Random(seed))
    (step,) = compare(tree)[1]
    assert step == cause or cause.commit in step


def test_a_dropped_patch_is_no_version_of_a_commit_that_has_its_line_elsewhere(tree):
    good = tree.branch("good", tree.root, SLOW | {"Speed up": {"b1": "cost 2"}})
    bad = tree.branch("bad", tree.root, SLOW | {"Other": {"b8": "one();\ntwo();\ncost 2\ncost 0.5"}})
    dropped = Origin(commit=good["Speed up"], change="dropped")
    assert compare(tree) == ([dropped, Origin(commit=bad["Other"])], [dropped])


def test_a_commit_that_was_reverted_is_undone_at_its_revert(tree):
    tree.branch("good", tree.root, SLOW)
    base = {"Try": {"b1": "cost 0.5"}, "Revert the try": {"b1": ""}, "Cause": {"c1": "cost 0.5"}}
    bad = tree.branch("bad", tree.root, base | SLOW)
    assert compare(tree)[0] == [Origin(commit=bad[subject]) for subject in base]
