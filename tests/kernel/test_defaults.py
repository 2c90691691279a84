"""The default settings on each kernel that Debian 12 has the source of, and on another architecture."""

from pathlib import Path

import pytest

from bisectperf.demo import import_source
from bisectperf.journal import State
from tests.support.kernels import kept_folder
from tests.support.program import bisectperf

pytestmark = pytest.mark.defaults


def tree_of(version):
    tarball = Path(f"/usr/src/linux-source-{version}.tar.xz")
    return import_source.import_source(tarball, kept_folder() / f"linux-{version}.git", print).folder


@pytest.mark.parametrize(("version", "arch"), [("6.1", "x86_64"), ("6.12", "x86_64"), ("6.1", "arm64")])
def test_it_builds_boots_and_runs_fio(version, arch, tmp_path):
    flags = ["--tree", tree_of(version), "--set", f"arch={arch}", "--runs", "1"]
    ended = bisectperf("compare", "source", *flags, cwd=tmp_path, timeout_s=7200)
    assert ended.status == 0, ended.err + ended.out
    trail = State(tmp_path / ".bisectperf").read()
    assert trail.samples[0].metrics["read.iops"] > 0
    assert "did not survive" not in ended.err
    dmesg = (tmp_path / ".bisectperf" / trail.boots[0].dmesg).read_text()
    assert f"Linux version {version}." in dmesg and ("aarch64-linux-gnu-gcc" in dmesg) == (arch == "arm64")
