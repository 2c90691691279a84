"""The whole job on a real kernel, by a bisectperf that is installed outside the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.repos import git

pytestmark = pytest.mark.kernel

ROOT = Path(__file__).parents[2]


def install(folder, source):
    """Into a new environment that borrows only the dependencies of this one."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", source], check=True)
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    script = "from bisectperf.system.known_folders import shipped; print(shipped('kconfigs'))"
    assert subprocess.check_output([folder / "bin/python", "-c", script], cwd=folder, text=True).startswith(
        str(folder)
    )
    return folder / "bin/bisectperf"


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """The project as it stands, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("snapshot")
    for name in ("bisectperf", "configs", "kconfigs", "suites"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "snapshot"]):
        git(folder, *command)
    return folder


def test_the_demo_from_a_wheel_finds_the_planted_commit(demo, snapshot, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, snapshot], check=True
    )
    program = install(tmp_path / "venv", next(tmp_path.glob("*.whl")))

    def call(*args):
        ended = subprocess.run([program, *args], cwd=demo.config_file.parent, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr + ended.stdout
        return ended.stdout

    shutil.rmtree(demo.state_folder, ignore_errors=True)
    assert "emulated" in call("demo", "--folder", ".")
    report = json.loads(call("report", "--format", "json"))
    assert [culprit["commit"] for culprit in report["culprits"]] == [demo.planted]
    assert report["culprits"][0]["revert"] == pytest.approx(1, abs=0.1)
    assert all("demo_type" in row["cause"] for row in report["trail"] if row["verdict"] == "skip")

    top = report["profile"]["functions"][0]
    assert (top["name"], top["touched"]) == ("submit_bio", True) and top["old"] < 0.05 < 0.2 < top["new"]
    mail = call("report", "--format", "email").partition("Bisect log")[0].splitlines()
    assert len(mail) < 90 and "on a CPU in submit_bio" in "".join(mail[:30])

    git(tmp_path, "clone", "-q", "--bare", "--shared", demo.config_file.parent / "linux.git", "replay")
    (tmp_path / "log").write_text(call("log"))
    assert f"{demo.planted} is the first" in git(tmp_path / "replay", "bisect", "replay", tmp_path / "log")


def test_installed_from_a_git_url_it_measures_a_kernel(demo, snapshot, tmp_path):
    program = install(tmp_path / "venv", f"git+{snapshot.as_uri()}")
    flags = ["--tree", demo.config_file.parent / "linux.git", "--runs", "1", "--set", "build.fragments=tiny"]
    ended = subprocess.run(
        [program, "compare", demo.old, *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    report = json.loads(subprocess.check_output([program, "report", "--format", "json"], cwd=tmp_path))
    assert report["samples"][0]["metrics"]["read.iops"] > 0
