"""A slow patch amid those of Debian's source package, on the source that the package has for them."""

import difflib
import json
import platform
import random
import subprocess
from pathlib import Path

import pytest
import yaml

from bisectperf.demo.import_source import import_source
from tests.support.kernels import kept_folder
from tests.support.program import bisectperf

pytestmark = pytest.mark.cases

SLOW = "bugfix/all/pipe-wait-a-little.patch"


@pytest.fixture
def source_package(tmp_path):
    """Its folder. apt learns of sources in a folder of the test's, so the host's lists stay as they are."""
    folder = kept_folder() / "debians-source"
    if not any(folder.glob("*.dsc")):
        (parts := tmp_path / "apt").mkdir()
        (tmp_path / "lists/partial").mkdir(parents=True)
        own = Path("/etc/apt/sources.list.d/debian.sources").read_text()
        (parts / "source.sources").write_text(own.replace("Types: deb\n", "Types: deb-src\n"))
        apt = ["apt-get", f"-oDir::Etc::sourceparts={parts}", f"-oDir::State::lists={tmp_path}/lists"]
        apt += ["-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache="]
        subprocess.run([*apt, "update"], check=True)
        name = f"linux/{platform.freedesktop_os_release()['VERSION_CODENAME']}"
        (draft := folder.with_suffix(".draft")).mkdir(exist_ok=True)
        subprocess.run([*apt, "source", "--download-only", "--only-source", name], cwd=draft, check=True)
        draft.rename(folder)
    return folder


def test_the_slow_patch_is_named(source_package, tmp_path):
    git = import_source(next(source_package.glob("*.orig.tar.xz")), source_package / "linux.git", print)
    tarball = next(source_package.glob("*.debian.tar.xz"))
    subprocess.run(["tar", "-xf", tarball, "-C", tmp_path, "debian/patches"], check=True)
    before, anchor = git.output("show", "source:fs/pipe.c"), "\tbool wake_next_writer = false;\n"
    after = before.replace(anchor, f"{anchor}\tvolatile int spins = 1000;\n\n\twhile (spins)\n\t\tspins--;\n")
    diff = difflib.unified_diff(before.splitlines(True), after.splitlines(True), "a/fs/pipe.c", "b/fs/pipe.c")
    patches = tmp_path / "debian/patches"
    (patches / SLOW).write_text("Description: pipe: Wait a little\n\n" + "".join(diff))
    names = [line for line in (patches / "series").read_text().split("\n") if line and line[0] != "#"]
    names.insert(random.Random(29).randrange(len(names)), SLOW)
    (patches / "series").write_text("\n".join(names))

    guest = {"clock": "instructions", "cpus": 1, "memory": "256M", "scratch": {"size": "256M"}}
    settings = {"tree": str(git.folder), "build": {"fragments": ["tiny"]}, "guest": guest}
    (tmp_path / "bisectperf.yaml").write_text(yaml.safe_dump(settings))
    line = str(Path(__file__).with_name("pipe-loop.c"))
    arguments = ("--good", "source", "--patches", "debian/patches", "--bench", line)
    ended = bisectperf("run", *arguments, cwd=tmp_path, timeout_s=7200)
    print(ended.err, ended.out)
    assert ended.status == 0 and f"{len(names)} patches" in ended.err
    (culprit,) = json.loads(bisectperf("report", "--format", "json", cwd=tmp_path).out)["culprits"]
    assert (culprit["patch"], culprit["subject"]) == (SLOW, "pipe: Wait a little")
