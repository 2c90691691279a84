"""Nothing that removes, resets or kills reaches what is the user's, whatever has become of our own files."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bisectperf.errors import HostError
from bisectperf.system import files, process
from bisectperf.system.git.command import Git, PrivateGit
from tests.builders.test_kbuild import Toy, speed
from tests.support.program import is_alive, wait_until
from tests.support.repos import git, line, make_repository, snapshot

LOSSES = {
    "no .git": "rm -rf .git",
    "no files in .git": "find .git -type f -delete",
    "no index": "rm .git/index",
    "a gitdir file": 'rm -rf .git; echo "gitdir: $BISECTPERF_CONFIG_DIR/tree/.git" > .git',
    "a link": 'rm -rf .git; ln -s "$BISECTPERF_CONFIG_DIR/tree/.git" .git',
    "a commondir file": 'echo "$BISECTPERF_CONFIG_DIR/tree/.git" > .git/commondir',
    "git in the build": "rm -rf .git; git reset --hard 2> /dev/null || :",
}


def with_work(tree):
    (tree / "stamp").write_text("my work\n")
    (tree / "notes").write_text("untracked\n")
    return users_files(tree)


def users_files(tree):
    return {name: state for name, state in snapshot(tree).items() if "/inside/" not in name}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_checkout_that_loses_its_repository_leaves_the_users_alone(project, loss):
    planted = project(parents=line(6), culprit=4)
    planted.write("before-build", loss)
    before = with_work(planted.tree)
    assert planted.run("--state", "tree/inside").status == 0
    assert users_files(planted.tree) == before
    assert planted.report("--state", "tree/inside")["culprits"][0]["commit"] == planted.culprit


@pytest.mark.parametrize("command", ['find "$0" -type f -delete', 'rm -rf "$0"'])
def test_a_cache_in_the_tree_is_emptied_between_two_builds(tmp_path, monkeypatch, command):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "tree/inside"))
    toy = Toy(tmp_path, speed(50))
    before = with_work(tmp_path / "tree")
    assert toy.speed(0) == 100
    subprocess.run(["sh", "-c", command, tmp_path / "tree/inside"], check=True)
    assert (toy.speed(1), toy.speed(0)) == (50, 100)
    assert users_files(tmp_path / "tree") == before


@pytest.mark.parametrize("args", [("checkout", "-f"), ("-c", "log=1", "clean", "-fdx"), ("tag", "v1"), ()])
def test_git_that_looks_for_its_repository_runs_nothing_that_writes(tmp_path, args):
    with pytest.raises(ValueError, match="may write"):
        Git(tmp_path).run(*args)


@pytest.mark.parametrize("bare", [False, True])
def test_private_git_never_finds_the_repository_above_it(tmp_path, bare):
    make_repository(tmp_path / "tree", line(1), lambda number: {"stamp": number})
    (tmp_path / "tree/inside").mkdir()
    assert not PrivateGit(tmp_path / "tree/inside", bare=bare).run("update-ref", "-d", "refs/tags/c0").ok
    assert git(tmp_path / "tree", "tag").split() == ["c0", "c1"]


def test_a_folder_with_a_file_called_lock_is_not_taken_for_a_state_folder(project):
    planted = project()
    (planted.folder / "mine/private").mkdir(parents=True)
    planted.write("mine/lock", "of a door")
    planted.write("mine/private/diary", "dear diary")
    before = snapshot(planted.folder / "mine")
    ended = planted.run("--state", "mine")
    assert ended.status == 2 and "holds other files" in ended.err
    assert snapshot(planted.folder / "mine") == before


def test_what_is_mounted_in_a_folder_of_ours_is_not_removed(tmp_path):
    data, point = tmp_path / "data", tmp_path / "our földer/scratch"
    data.mkdir(), point.mkdir(parents=True)
    (data / "precious").touch()
    if subprocess.run(["mount", "--bind", data, point], capture_output=True).returncode:
        pytest.skip("mounting needs root")
    try:
        with pytest.raises(HostError, match=r"still mounted at .*our földer/scratch"):
            files.remove(point.parent)
    finally:
        subprocess.run(["umount", point], check=True)
    files.remove(point.parent)
    assert (data / "precious").exists() and not point.parent.exists()


def test_resuming_a_copy_of_a_running_bisection_kills_nothing_of_it(project):
    planted = project()
    planted.write("before-run", "if mkdir once; then echo $$ > pid; mv pid waiting; sleep 600; fi")
    running = planted.start()
    try:
        wait_until((planted.folder / "waiting").exists)
        shutil.copytree(planted.folder / ".bisectperf", planted.folder / "copy", symlinks=True)
        assert planted("clean", "--dry-run", "--state", "copy").status == 0
        assert is_alive(int((planted.folder / "waiting").read_text()))
    finally:
        running.wait(0)


def test_a_number_that_has_gone_to_another_process_is_not_signalled():
    with process.spawn(["true"]) as ended, process.spawn(["sleep", "600"]) as stranger:
        ended.wait()
        ended.pid = stranger.pid
        process.stop(ended)
        with pytest.raises(subprocess.TimeoutExpired):
            stranger.wait(0.2)


def test_one_bisection_of_a_program_does_not_end_the_processes_of_another():
    with process.killing_owned_processes(), process.spawn(["sleep", "600"]) as child:
        with process.killing_owned_processes():
            pass
        assert child.poll() is None


def test_a_read_only_folder_that_a_build_leaves_is_removed(project):
    planted = project(config={"build": {"incremental": False}})
    planted.write("before-build", "mkdir ro ro/x; touch ro/x/f; chmod -R a-w ro")
    program = [Path(sys.executable).with_name("bisectperf"), "run", *planted.ends]
    # Root is bound by file modes only without these capabilities.
    bound = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    subprocess.run([*bound, *program], cwd=planted.folder, check=True)
    assert planted.blamed() == [planted.culprit]
