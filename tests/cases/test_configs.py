"""The small variant of every example config, in a real guest."""

import pytest

from bisectperf.journal import State
from bisectperf.system.known_folders import shipped
from tests.support.kernels import marker, plant
from tests.support.program import bisectperf

pytestmark = pytest.mark.cases

# One kernel serves them all.
ONE_KERNEL = ["--set", "build.fragments=[tiny, cases]"]
# With room in the cache, promotions show within seconds. In a full one they take a minute to begin.
QUICK = {"lvmcache": ["--set", "benchmark.env.RUNTIME=20", "--set", "benchmark.env.FILL=1"]}
ELSEWHERE = {"demo": "scripts/test kernel", "lvmcache-xen": "scripts/test xen"}
CASES = [path.stem for path in sorted(shipped("configs").glob("*.yaml")) if path.stem not in ELSEWHERE]


def small(name, linux):
    config = shipped("configs") / f"{name}.yaml"
    return ["-c", config, "--variant", "small", "--tree", linux, *ONE_KERNEL, *QUICK.get(name, [])]


@pytest.mark.parametrize("name", CASES)
def test_small_variant(name, linux, tmp_path):
    ended = bisectperf("compare", "source", "--runs", "1", *small(name, linux), cwd=tmp_path, timeout_s=3600)
    assert ended.status == 0, ended.err + ended.out
    trail = State(tmp_path / ".bisectperf").read()
    assert {sample.subject for sample in trail.samples} == set(trail.start.subjects)
    assert all(sample.value > 0 and sample.counters for sample in trail.samples)
    mounts = {boot.subject.variant: boot.mounts.get("/mnt/data", "") for boot in trail.boots}
    if name == "fileio":
        assert mounts["xfs"].startswith("xfs") and "nobarrier" in mounts["nobarrier"]
        assert "nobarrier" not in mounts["ext4"]


def test_a_bisection_by_sysbench(demo, linux, tmp_path):
    spin = (
        "fs/read_write.c",
        "ssize_t vfs_read(struct file *file, char __user *buf, size_t count, loff_t *pos)\n{\n",
        "\tudelay(5);\n",
    )
    slow = [spin, ("fs/read_write.c", "#include <linux/slab.h>\n", "#include <linux/delay.h>\n")]
    commits = [(f"lib: set the marker to {n}", [marker(n), *slow * (n > 3)]) for n in range(7)]
    commits[3] = ("fs: wait in every read", [marker(2), *slow])
    ids = plant(linux, "sysbench", commits)
    args = (
        "fileio --file-num=1 --file-total-size=4M --file-test-mode=rndrd --file-block-size=4K --events=20000"
    )
    flags = ["-c", demo.config_file, "--good", ids[0], "--bad", ids[-1], "--sysbench", args]
    ended = bisectperf("run", *flags, cwd=tmp_path, timeout_s=3600)
    assert ended.status == 0 and f"first bad commit is {ids[4]}" in ended.out, ended.err


def test_a_bisection_of_lvmcache_finds_the_fix(linux, tmp_path):
    never = (
        "drivers/md/dm-cache-policy-smq.c",
        "int data_dir, bool fast_promote)\n{\n",
        "\tif (data_dir == READ)\n\t\treturn PROMOTE_NOT;\n",
    )
    commits = [(f"lib: set the marker to {n}", [marker(n), *[never] * (n < 5)]) for n in range(9)]
    commits[5] = ("dm cache policy smq: promote on reads too", [marker(4)])
    ids = plant(linux, "lvmcache", commits)[1:]
    flags = [*small("lvmcache", linux), "--good", ids[0], "--bad", ids[-1]]
    ended = bisectperf("run", *flags, cwd=tmp_path, timeout_s=7200)
    assert ended.status == 0 and f"first fixed commit is {ids[5]}" in ended.out, ended.err
    assert "broken then fixed" in " ".join(ended.err.split())
