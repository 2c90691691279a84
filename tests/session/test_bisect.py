"""Whole bisections through the command line, on real repositories."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest

from tests.support.program import bisectperf
from tests.support.repos import braid, git, line, snapshot


def replay(project):
    """The commit on which git ends with our log."""
    log = project.write("trail.log", project("log").out)
    said = git(project.tree, "bisect", "replay", log)
    git(project.tree, "bisect", "reset")
    return re.findall(r"^(\w{40,}) is the first", said, re.MULTILINE)


@pytest.mark.parametrize("culprit", [1, 2, 9, 12, 20, 21])
def test_finds_the_culprit_anywhere_in_a_merge_graph(project, culprit):
    planted = project(culprit=culprit)
    ended = planted.run()
    planted.assert_found(ended)
    assert f"The first bad commit is {planted.culprit}" in ended.out
    assert replay(planted) == [planted.culprit]


@pytest.mark.parametrize(
    ("factor", "better", "flags", "terms"),
    [
        (0.5, "higher", [], ["good", "bad"]),
        (8, "higher", [], ["broken", "fixed"]),
        (8, "lower", [], ["good", "bad"]),
        (0.5, "lower", [], ["broken", "fixed"]),
        (0.5, "higher", ["--term-old", "fast", "--term-new=slow"], ["fast", "slow"]),
        (8, "higher", ["--term-old", "fixed"], ["fixed", "new"]),
    ],
)
def test_terms(project, factor, better, flags, terms):
    planted = project(factor=factor, config={"benchmark": {"better": better}})
    planted.assert_found(planted.run(*flags))
    report = planted.report()
    assert list(report["terms"].values()) == terms
    assert report["culprits"][0]["change"] == pytest.approx(factor - 1, rel=0.05)
    assert replay(planted) == [planted.culprit]


def test_swapped_ends_find_the_same_commit(project):
    planted = project(factor=8)
    planted.assert_found(planted("run", "--good", "c21", "--bad", "c0"))


def test_json_lists_every_run(project):
    planted = project()
    planted.assert_found(planted.run())
    report = planted.report()
    assert (report["format"], report["outcome"], report["candidates"]) == (1, "found", [])
    assert [sample["commit"] for sample in report["samples"]] == planted.counted("runs")
    assert report["culprits"][0]["probability"] >= 0.99
    assert report["culprits"][0]["revert"] == pytest.approx(1, abs=0.1)
    assert any(sample["reverts"] == [planted.culprit] for sample in report["samples"])


def test_equal_ends_stop_with_3_and_say_what_was_measured(project):
    planted = project(culprit=None)
    ended = planted.run()
    assert ended.status == 3
    assert re.search(r"do not differ.* at c0 .* at c21", " ".join(ended.out.split()))
    assert planted.report()["outcome"] == "no-difference"


def test_commits_that_do_not_build_are_skipped(project):
    planted = project(parents=line(30), culprit=24, broken=range(10, 20))
    ended = planted.run()
    planted.assert_found(ended)
    assert "core.c:7:1: error: does not compile" in planted("report").out
    assert "git bisect skip" in planted("log").out
    assert replay(planted) == [planted.culprit]


def test_a_culprit_among_unbuildable_commits_gives_the_range(project):
    planted = project(parents=line(20), culprit=9, broken=range(8, 12))
    assert planted.run().status == 4
    report = planted.report()
    assert report["culprits"] == []
    assert {left["commit"] for left in report["candidates"] if left["probability"] > 0.01} == set(
        planted.ids[8:13]
    )


def test_first_parent_blames_the_merge(project):
    planted = project(culprit=11)
    assert planted.run("--first-parent").status == 0
    assert planted.blamed() == [planted.ids[13]] == replay(planted)


def test_paths_narrow_the_search(project):
    planted = project()
    planted.assert_found(planted.run("--", "speed"))
    assert "c0..c21, 1 commit" in planted("status").out
    assert replay(planted) == [planted.culprit]


def test_old_end_on_a_stable_branch(project):
    planted = project(parents=[[], [0], [1], [0], [3], [4], [5], [6]], culprit=5)
    planted.assert_found(planted("run", "--good", "c2", "--bad", "c7"))
    assert planted.ids[0] in planted.counted("runs")
    assert replay(planted) == [planted.culprit]


def test_side_branch_from_before_the_old_end(project):
    planted = project(parents=braid(4), culprit=2)
    planted.assert_found(planted("run", "--good", "c1", "--bad", "c17"))
    assert replay(planted) == [planted.culprit]


def test_the_users_repository_is_only_read(project):
    planted = project()
    git(planted.tree, "bisect", "start", "c21", "c0")
    (planted.tree / "stamp").write_text("an edit in progress")
    before = snapshot(planted.tree)
    planted.assert_found(planted.run())
    after = snapshot(planted.tree)
    assert {name: digest for name, (digest, _) in after.items()} == {
        name: digest for name, (digest, _) in before.items()
    }
    assert all(after[name] == before[name] for name in before if "/objects/" not in name)


@pytest.mark.parametrize("kind", ["bare", "worktree", "sha256", "shallow"])
def test_kinds_of_repository(project, kind):
    planted = project(
        parents=line(12), culprit=9, init=["--object-format=sha256"] if kind == "sha256" else []
    )
    other = planted.folder / "other"
    if kind == "worktree":
        git(planted.tree, "worktree", "add", "--detach", other, "c3")
    else:
        how = ["--depth=9"] if kind == "shallow" else ["--bare"]
        git(planted.folder, "clone", "-q", *how, planted.tree.as_uri(), other)
    planted.assert_found(planted("run", "--good", "c5", "--bad", "c12", "--tree", "other"))


def test_state_inside_the_tree_is_hidden_from_git(project):
    planted = project()
    ended = bisectperf("run", *planted.ends, "-c", "../bisectperf.yaml", cwd=planted.tree)
    assert ended.status == 0
    assert git(planted.tree, "status", "--porcelain") == ""


def test_reports_need_no_repository(project):
    planted = project()
    planted.run()
    planted.tree.rename(planted.folder / "gone")
    for command in ("status", "log", "report"):
        assert planted.culprit in planted(command).out


def test_real_fio_on_this_host(project):
    planted = project(parents=line(1), culprit=1)
    planted.write("job.fio", "\ufeff[read]\r\nrw=read\r\nsize=64k\r\n")
    planted.run("--fio", "job.fio", "--metric", "read.bw", "--set", "search.max_runs=2")
    samples = planted.report()["samples"]
    assert len(samples) == 2
    assert all(sample["value"] == sample["metrics"]["read.bw"] > 0 for sample in samples)
    assert json.loads((planted.folder / ".bisectperf" / samples[0]["output"]).read_text())["jobs"]


def test_live_display_on_a_terminal_keeps_subjects_as_text(project):
    planted = project(subject_of=lambda number: f"[drm] [/dev/vda] \x1b]0;owned\x07{number}")
    planted.write(
        "before-build", 'if [ "$(wc -l < "$BISECTPERF_CONFIG_DIR/builds")" = 4 ]; then sleep 1.5; fi'
    )
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    command = [sys.executable, "-m", "bisectperf", "run", *planted.ends]
    with subprocess.Popen(
        command, cwd=planted.folder, stdout=subprocess.DEVNULL, stderr=theirs, env=env
    ) as child:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # how a terminal ends
            while True:
                shown += terminal.read(1 << 16)
    assert child.returncode == 0
    for part in (b"[drm] [/dev/vda]", b"commits left", b"build, ", b"verdict"):
        assert part in shown
    assert b"owned" not in shown
