"""What follows the demo on real kernels: patches with their replies, and further profiles."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bisectperf import config
from tests.support.kernels import build
from tests.support.program import bisectperf
from tests.support.repos import git

pytestmark = pytest.mark.cases


def call(folder, *args, status=0):
    ended = bisectperf(*args, cwd=folder, timeout_s=7200)
    assert ended.status == status, ended.err + ended.out
    return ended.out


def report(folder):
    return json.loads(call(folder, "report", "--format", "json"))


@pytest.fixture
def bisected(demo, tmp_path):
    """The demo resumes at once if an earlier test has run it."""
    call(demo.config_file.parent, "demo", "--folder", ".")
    shutil.copytree(demo.state_folder, tmp_path / ".bisectperf", ignore=shutil.ignore_patterns("private"))
    return tmp_path


@pytest.mark.kernel
def test_a_revert_half_a_fix_and_two_unrelated_patches(demo, linux, bisected):
    work = bisected / "maintainer"
    git(bisected, "clone", "-q", "--shared", "--no-checkout", linux, work)
    git(work, "sparse-checkout", "set", "block", "lib")

    def edit(path, old, new):
        (work / path).write_text((work / path).read_text().replace(old, new, 1))
        git(work, "commit", "-qam", f"{path}: change it")

    cases = {
        "revert.eml": (lambda: git(work, "revert", "--no-edit", demo.planted), 0, "fixed"),
        "half.eml": (lambda: edit("block/blk-core.c", "spins < 1500", "spins < 600"), 4, "partly"),
        "other.eml": (
            lambda: edit("lib/ctype.c", "EXPORT_", "const int other = 1;\nEXPORT_"),
            3,
            "no-effect",
        ),
        "readme.eml": (lambda: edit("README", "Linux", "The Linux"), 3, "no-effect"),
    }
    for name, (commit, status, _) in cases.items():
        git(work, "checkout", "-q", demo.new)
        commit()
        git(work, "format-patch", "-1", "--thread", "--to=list@example.org", f"--output={bisected / name}")
        print(call(bisected, "test-patch", name, status=status))
        print(reply := call(bisected, "report", "--format", "reply"))
        assert bool(re.search("^Tested-by: ", reply, re.MULTILINE)) == (name == "revert.eml")
    found = report(bisected)
    assert [(one["name"], one["verdict"], one["same_binary"]) for one in found["patch_tests"]] == [
        (name, verdict, name == "readme.eml") for name, (_, _, verdict) in cases.items()
    ]
    assert found["patch_tests"][1]["recovered"] == pytest.approx(0.5, abs=0.1)
    assert [culprit["commit"] for culprit in found["culprits"]] == [demo.planted]


def test_a_kernel_against_itself_shows_no_change(demo, tmp_path):
    call(tmp_path, "explain", demo.new, demo.new, "-c", demo.config_file, "--set", "guest.clock=host")
    profile = report(tmp_path)["profile"]
    assert profile["functions"] == profile["waits"] == profile["counters"] == []


def test_a_comparison_of_two_ready_built_images(demo, tmp_path):
    images = [kernel.image for kernel in build(config.load(demo.config_file), tmp_path, demo.old, demo.new)]
    call(tmp_path, "compare", *images, "-c", demo.config_file, "--runs", "2")
    call(tmp_path, "explain", "--runs", "2")
    profile = report(tmp_path)["profile"]
    assert (profile["functions"][0]["name"], profile["shows_change"]) == ("submit_bio", True)


def test_the_walk_through_works_as_it_is_written(demo, tmp_path):
    page = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    (tmp_path / "bisectperf-demo").symlink_to(demo.config_file.parent)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert "on a CPU in submit_bio" in (tmp_path / "walkthrough/report.eml").read_text()
    assert "\nTested-by: " in (tmp_path / "walkthrough/reply.eml").read_text()
