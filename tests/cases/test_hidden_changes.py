"""Changes of real kinds that the default guest hides, each found with a line and nothing else."""

import json
from pathlib import Path

import pytest

from tests.cases.test_real_regressions import history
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
    report = report_after(linux, tmp_path, "run", "--good", commits[0], "--bad", commits[-1], "--bench", line)
    assert [culprit["commit"] for culprit in report["culprits"]] == [commits[place]]
    (shown_with,) = report["shown_with"]
    assert shown_with.startswith(key)


@pytest.mark.parametrize(
    ("keys", "test"),
    [
        (["guest.scratch.file_system=xfs"], "grep -q '/scratch xfs' /proc/mounts"),
        (["guest.scratch.file_system=btrfs"], "grep -q '/scratch btrfs' /proc/mounts"),
        (
            ["build.fragments=[distribution]", "guest.topology.nodes=2", "guest.cpus=4"],
            "test -e /sys/devices/system/node/node1/cpu3",
        ),
    ],
    ids=["xfs", "btrfs", "nodes"],
)
def test_the_other_guests_that_need_a_build(linux, tmp_path, keys, test):
    flags = [f"--set={key}" for key in keys]
    line = f"{test} && dd if=/dev/zero of=file count=1 conv=fsync"
    report = report_after(linux, tmp_path, "compare", "source", "--runs", "1", "--bench", line, *flags)
    assert len(report["samples"]) == 1 and not report["builds"][0]["warnings"]


def report_after(linux, folder, *arguments):
    ended = bisectperf(*arguments, "--tree", linux, cwd=folder, timeout_s=7200)
    print(ended.err, ended.out)
    assert ended.status == 0
    return json.loads(bisectperf("report", "--format", "json", cwd=folder).out)
