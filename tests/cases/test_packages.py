"""Debian's own kernels, as it ships them."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.program import bisectperf

pytestmark = pytest.mark.cases

LINE = f"{Path(__file__).parent}/mmap-loop.c 2000"


def download(folder, series, most):
    """The archive lists some versions that it no longer serves. Returns the releases, the oldest first."""
    listed = subprocess.check_output(["apt-cache", "pkgnames", f"linux-image-{series}."], text=True)
    releases = re.findall(r"^linux-image-(\S+-cloud-amd64)$", listed, re.MULTILINE)
    served = []
    for release in sorted(releases, key=lambda one: [*map(int, re.findall(r"\d+", one))], reverse=True):
        command = ["apt-get", "download", f"linux-image-{release}"]
        if len(served) < most and subprocess.run(command, cwd=folder, check=False).returncode == 0:
            served.insert(0, release)
    return served


def test_run_finds_the_first_of_debians_kernels_that_aligns_anonymous_mappings(tmp_path):
    """Since Linux 6.7, such a mapping begins with a huge page, which has to be cleared."""
    (debs := tmp_path / "debs").mkdir()
    older, newer = download(debs, "6.1", 9), download(debs, "6.12", 5)
    assert len(older + newer) >= 12
    ends = ("--good", older[0], "--bad", newer[-1])
    ended = bisectperf("run", *ends, "--between", debs, "--bench", LINE, cwd=tmp_path, timeout_s=7200)
    print(ended.err, ended.out, bisectperf("report", cwd=tmp_path).out)
    report = json.loads(bisectperf("report", "--format", "json", cwd=tmp_path).out)
    assert ended.status == 0 and report["kernels"] == {"last_good": older[-1], "first_bad": newer[0]}
    assert len({boot["image"] for boot in report["boots"]}) <= 7
    assert "vmstat.thp_fault_alloc" in [one["name"] for one in report["profile"]["counters"]]
    assert report["changelog"]
    configs = [one["lines"] for one in report["differences"] if one["kind"] == "config options"]
    assert any("CONFIG_LRU_GEN_ENABLED=y" in lines[:10] for lines in configs)
    assert not any("RETPOLINE" in line for lines in configs for line in lines)
