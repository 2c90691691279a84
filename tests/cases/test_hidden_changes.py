"""Changes of real kinds that the default guest hides, each found with a line and nothing else."""

import json
from pathlib import Path

import pytest

from bisectperf.journal import State
from tests.cases.test_real_regressions import history
from tests.support.kernels import marker, plant
from tests.support.program import bisectperf

pytestmark = pytest.mark.cases

FDATASYNC_COMMITS_THE_JOURNAL = (
    "fs/ext4/fsync.c",
    "\ttid_t commit_tid = datasync ? ei->i_datasync_tid : ei->i_sync_tid;\n",
    "\tcommit_tid = ei->i_sync_tid;\n",
)
RECLAIM_IS_THROTTLED = ("mm/vmscan.c", "\tbool stalled = false;\n", "\tusleep_range(3000, 3000);\n")
APPARMOR_CHECKS_EACH_READ = (
    "security/apparmor/lsm.c",
    "static int apparmor_file_permission(struct file *file, int mask)\n{\n",
    "\tudelay(20);\n",
)


@pytest.mark.parametrize(
    ("name", "change", "place", "line", "key"),
    [
        (
            "slow-disk",
            FDATASYNC_COMMITS_THE_JOURNAL,
            11,
            str(Path(__file__).with_name("steady-commits.c")),
            "guest.scratch.iops",
        ),
        (
            "little-memory",
            RECLAIM_IS_THROTTLED,
            23,
            "truncate -s 280M big && cat big > /dev/null && rm big",
            "guest.memory",
        ),
        (
            "distribution",
            APPARMOR_CHECKS_EACH_READ,
            6,
            "dd if=/dev/zero of=/dev/null bs=1 count=100000",
            "build.",
        ),
    ],
    ids=["slow-disk", "little-memory", "distribution"],
)
def test_a_line_alone_finds_it(linux, tmp_path, name, change, place, line, key):
    commits = history(linux, name, change, place, count=30)
    report = run(linux, tmp_path, commits, "--bench", line)
    assert [culprit["commit"] for culprit in report["culprits"]] == [commits[place]]
    (shown_with,) = report["shown_with"]
    assert shown_with.startswith(key)


def test_equal_kernels_are_measured_in_every_guest(linux, tmp_path):
    commits = plant(linux, "equal", [("lib: marker 1", [marker(1)])])
    line = "dd if=/dev/zero of=numa-test bs=64k count=60 oflag=dsync"  # the name brings the NUMA nodes
    report = run(linux, tmp_path, commits, "--bench", line, "--set", "search.min_change=20%")
    assert report["outcome"] == "no-difference"
    assert len(report["tried"]) == 7 and all(one["change"] is not None for one in report["tried"])
    trail = State(tmp_path / ".bisectperf").read()
    boots = [boot for one in trail.follow_ups.values() for boot in one.boots]
    assert {boot.mounts["/scratch"].split()[0] for boot in boots} == {"ext4", "xfs", "btrfs"}


def run(linux, folder, commits, *flags):
    ends = ["--tree", linux, "--good", commits[0], "--bad", commits[-1]]
    ended = bisectperf("run", *ends, *flags, cwd=folder, timeout_s=7200)
    print(ended.err, ended.out)
    return json.loads(bisectperf("report", "--format", "json", cwd=folder).out)
