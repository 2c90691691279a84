"""The commits that a queue becomes have the files that quilt makes of it."""

import contextlib
import os
import subprocess

import pytest

from bisectperf.builders.workspace import Checkout
from bisectperf.errors import UsageError
from bisectperf.model import Subject
from bisectperf.patch_input import queues
from bisectperf.progress import Progress
from bisectperf.system.git.own_commits import OwnCommits
from bisectperf.system.git.repository import Repository
from tests.support.repos import git, line, make_repository

LINES = [f"line {number}" for number in range(40)]


def change(number, name="a/file", at=None, first=None):
    before = [first or LINES[number - 3], *LINES[number - 2 : number]]
    rows = [*before, None, *LINES[number + 1 : number + 4]]
    body = "".join(f" {row}\n" if row else f"-{LINES[number]}\n+new {number}\n" for row in rows)
    return f"--- {name}\n+++ {name}\n@@ -{at or number - 2},7 +{at or number - 2},7 @@\n{body}"


class Queued(Progress):
    def __init__(self, folder, stack):
        self.folder, self.notes = folder, []
        files = {"file": "\n".join(LINES), "old name": "text", "untouched": "1"}
        (self.base,) = make_repository(folder / "tree", line(0), lambda _: files)
        self.own = OwnCommits(Repository(folder / "tree"), folder / "kept", stack)

    def note(self, text):
        self.notes.append(text)

    def write(self, patches):
        (folder := self.folder / "patches").mkdir()
        for entry, text in patches.items():
            (folder / entry.split()[0]).write_text(text)
        (folder / "series").write_text("\n".join(patches) + "\n")
        return folder

    def commits(self, path):
        self.patches = queues.read(path, self.own.git)
        tip = queues.commit(self.patches, self.base, "base", self.own, self)
        rows = self.own.repository.rev_list(self.base, tip, "--reverse")
        return self.own.repository.describe([commit for (commit,) in rows])


@pytest.fixture
def queued(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Queued(tmp_path, stack)


def test_the_result_is_that_of_quilt(queued, tmp_path):
    dep3 = "Description: Move it\n Since.\n .\n More.\nAuthor: Dee Bian <dee@example.org>\nForwarded: no\n\n"
    rename = "diff --git a/old name b/new name\nrename from old name\nrename to new name\n"
    undone = "--- a/made\n+++ /dev/null\n@@ -1 +0,0 @@\n-made\n"
    folder = queued.write(
        {
            "offset": dep3 + change(4, at=20),
            "fuzz": "Just prose\n\n" + change(13, first="other"),
            "level -p0": change(22, "file"),
            "empty": "",
            "reversed -R": undone,
            "rename": "From: Ren <ren@example.org>\nDate: Tue, 24 Jul 2012 03:13:10 +0100\n\n" + rename,
        }
    )
    commits = queued.commits(folder)
    assert [one.origin.patch for one in commits] == ["offset", "fuzz", "level", "reversed", "rename"]
    assert (commits[0].message, commits[0].author) == (
        "Move it\n\nSince.\n\nMore.\n",
        "Dee Bian <dee@example.org>",
    )
    assert [one.subject for one in commits[1:3]] == ["Just prose", "level"]
    assert commits[4].date == "2012-07-24T02:13:10+00:00"
    assert queued.notes == ["Applied with fuzz: fuzz.", "Left out, since they hold no diff: empty."]

    (checkout := Checkout(tmp_path / "ours", queued.own.repository)).switch(Subject(commits[-1].id))
    env = {"PATH": os.environ["PATH"], "QUILT_PATCHES": str(folder), "QUILT_PC": str(tmp_path / "pc")}
    subprocess.run(["quilt", "push", "reversed"], cwd=tmp_path / "tree", env=env, check=True)
    git(tmp_path / "tree", "mv", "old name", "new name")
    subprocess.run(["diff", "-r", "-x", ".git", tmp_path / "tree", checkout.folder], check=True)

    queues.save(queued.patches, tmp_path / "copy")
    trees = [
        queued.own.repository.tree_of(one.id) for one in (commits[-1], queued.commits(tmp_path / "copy")[-1])
    ]
    assert trees[0] == trees[1]


def test_a_patch_that_is_there_already_is_left_out(queued):
    commits = queued.commits(queued.write({"first": change(4), "again": change(4), "last": change(20)}))
    assert [one.origin.patch for one in commits] == ["first", "last"]
    assert queued.notes == ["Left out, since the source has them already: again."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (change(20, "a/none"), "second does not apply to base with the patches before it: none"),
        (change(20).replace("-line 20", "-other"), "hunk 1 of file does not match"),
        (change(20).replace("\n line 22", "\nline 22"), "second does not apply.*corrupt patch"),
        ("--- /dev/null\n+++ b/untouched\n@@ -0,0 +1 @@\n+2\n", "untouched: already exists"),
        (
            "*** a/file\n--- b/file\n***************\n*** 1 ****\n! a\n--- 1 ----\n! b\n",
            "cannot read the patch",
        ),
    ],
)
def test_a_patch_that_does_not_apply_is_named(queued, text, message):
    with pytest.raises(UsageError, match=message):
        queued.commits(queued.write({"first": change(4), "second": text}))


def test_a_selection_from_format_patch_is_taken_in_order_and_may_make_no_link(queued, tmp_path):
    def mail(number, diff):
        return f"From 0 Mon Sep 17 00:00:00 2001\nFrom: <a@b.org>\nSubject: [PATCH {number}/9] Do\n\n{diff}\n"

    (mbox := tmp_path / "mbox").write_text(mail(7, change(20)) + mail(2, change(4)))
    assert [one.origin.patch for one in queued.commits(mbox)] == ["[PATCH 2/9] Do", "[PATCH 7/9] Do"]
    link = "diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n@@ -0,0 +1 @@\n+file\n"
    mbox.write_text(mail(1, link))
    with pytest.raises(UsageError, match="a symbolic link"):
        queued.commits(mbox)
