"""Some hunks of a diff, as real git applies them."""

import itertools
import os
import random
import subprocess

import pytest

from bisectperf.system.git import hunks
from tests.support.repos import git


def diff_of(folder, before, after, renames="--no-renames"):
    """The folder is left with the files of `before`. A content of None is a file that is not there."""
    git(folder, "init", "-q")
    trees = []
    for files in (after, before):
        git(folder, "rm", "-qrf", "--ignore-unmatch", ".")
        for name, data in files.items():
            (folder / name).write_bytes(data)
        git(folder, "add", ".")
        trees.insert(0, git(folder, "write-tree"))
    return subprocess.check_output(["git", "-C", folder, "diff-tree", "-p", "--binary", renames, *trees])


def apply(folder, diff):
    subprocess.run(["git", "-C", folder, "apply", "--index", "--whitespace=nowarn"], input=diff, check=True)


def test_each_hunk_lands_in_its_own_place_though_all_places_look_alike(tmp_path):
    block, chance = b"same\n" * 12, random.Random(5)
    parts = [b"".join(b"new %d\n" % n for _ in range(chance.choice([1, 9, 30]))) for n in range(8)]
    before = b"".join(b"old\n" + block for _ in parts)
    diff = diff_of(tmp_path, {"f": before}, {"f": b"".join(part + block for part in parts)})
    assert len(hunks.split(diff)) == 8
    for _ in range(10):
        places = chance.sample(range(8), chance.randint(1, 7))
        (tmp_path / "f").write_bytes(before)
        git(tmp_path, "add", "f")
        apply(tmp_path, hunks.select(diff, places))
        expected = b"".join((part if n in places else b"old\n") + block for n, part in enumerate(parts))
        assert (tmp_path / "f").read_bytes() == expected


def test_odd_files_are_hunks_too(tmp_path):
    odd = os.fsdecode(b'a "b"\t\xe9.c')
    before = {"binary": b"\0a", "gone": b"x\n", "no end": b"a", odd: b"diff --git a/x b/x\r\n@@ -1 +1 @@\r\n"}
    after = {"binary": b"\0b", "empty": b"", "new": b"y\n", "no end": b"b", odd: b"\xff\r\n"}
    diff = diff_of(tmp_path, before, after)
    names = [os.fsdecode(hunk.path) for hunk in hunks.split(diff)]
    assert names == sorted(before.keys() | after.keys())
    for place, name in enumerate(names):
        apply(tmp_path, hunks.select(diff, [place]))
        assert ((tmp_path / name).read_bytes() if (tmp_path / name).exists() else None) == after.get(name)


def test_a_hunk_is_split_where_a_function_ends(tmp_path):
    def text(changed):
        bodies = [b"\tnew;\n" * number if number in changed else b"\told;\n" for number in range(4)]
        last = b"int added;\n" * (4 in changed)
        return b"\n".join(b"f%d()\n{\n%s}\n" % one for one in enumerate(bodies)) + last

    diff = diff_of(tmp_path, {"f": text(())}, {"f": text(range(5))})
    assert (diff.count(b"\n@@ "), len(hunks.split(diff))) == (1, 5)
    for places in (*itertools.combinations(range(5), 2), range(5)):
        (tmp_path / "f").write_bytes(text(()))
        git(tmp_path, "add", "f")
        apply(tmp_path, hunks.select(diff, places))
        assert (tmp_path / "f").read_bytes() == text(places)


@pytest.mark.parametrize("name", ["a b", 'ä "b"'])
def test_a_rename_and_the_changes_in_that_file_apply_apart(tmp_path, name):
    same = b"same\n" * 30
    diff = diff_of(tmp_path, {name: same + b"old\n"}, {"moved": same + b"new\n"}, "-M")
    parts = [(os.fsdecode(one.path), one.renamed_to) for one in hunks.split(diff)]
    assert parts == [(name, b"moved"), (name, b"")]
    git(tmp_path, "commit", "-qm", "Before")
    for places, path, end in (([0], "moved", b"old"), ([1], name, b"new"), ([0, 1], "moved", b"new")):
        git(tmp_path, "reset", "-q", "--hard")
        apply(tmp_path, hunks.select(diff, places))
        assert {one.name: one.read_bytes() for one in tmp_path.glob("[!.]*")} == {path: same + end + b"\n"}
