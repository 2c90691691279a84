"""A profile of a real kernel that only waits. test_demo.py has one that burns."""

import json

import pytest

from tests.support.kernels import plant
from tests.support.program import bisectperf

pytestmark = pytest.mark.kernel

SLEEP = (
    "block/blk-core.c",
    "void submit_bio(struct bio *bio)\n{\n",
    "\tif (bio->bi_bdev->bd_disk->disk_name[0] == 'n')\n\t\tmsleep(1);\n",  # null_blk alone
)
LINE = "fio --name=null --filename=/dev/nullb0 --direct=1 --rw=randread --size=1g --io_size=1m"


def test_the_function_that_waits_heads_waits(linux, tmp_path):
    old, new = plant(linux, "sleeps", [("block: sleep in submit_bio()", [SLEEP])])
    flags = ["--set", "build.fragments=tiny", "--set", "guest.clock=instructions", "--set", "compare.runs=1"]
    ended = bisectperf(
        "explain",
        old,
        new,
        "--tree",
        linux,
        "--bench",
        LINE,
        "--runs",
        "2",
        *flags,
        cwd=tmp_path,
        timeout_s=3600,
    )
    assert ended.status == 0, ended.err
    profile = json.loads(bisectperf("report", "--format", "json", cwd=tmp_path).out)["profile"]
    top = profile["waits"][0]
    assert (top["name"], top["through"], top["touched"], top["old"]) == ("submit_bio", "msleep", True, 0)
    assert not [one for one in profile["functions"] if one["new"] > one["old"] + top["new"] / 4]
    assert "stat.context_switches" in [one["name"] for one in profile["counters"]]
