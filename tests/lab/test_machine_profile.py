"""`explain` through the ssh back end, with the two ends of the demo as ready-built images."""

import json

import pytest
import yaml

from bisectperf import config
from bisectperf.system.host import tsc_khz
from tests.support.kernels import build
from tests.support.program import bisectperf

pytestmark = pytest.mark.lab

JOB = "[null]\nfilename=/dev/nullb0\ndirect=1\nrw=randread\nbs=4k\nsize=1g\nruntime=8\ntime_based=1\n"


def test_the_planted_function_heads_the_profile(host, demo, tmp_path):
    images = [kernel.image for kernel in build(config.load(demo.config_file), tmp_path, demo.old, demo.new)]
    guest = {"kind": "ssh", "host": "lab", "ssh_config": str(host.ssh_config), "boot_timeout": "10m"}
    guest["cmdline"] = f"tsc=reliable tsc_early_khz={tsc_khz()}"  # `tiny` has no other clock on this machine
    (tmp_path / "job.fio").write_text(JOB)
    keys = {"guest": guest, "benchmark": {"job": "job.fio"}, "compare": {"runs": 1}}
    (tmp_path / "bisectperf.yaml").write_text(yaml.safe_dump(keys))
    with host.running(*host.linux()):
        ended = bisectperf("explain", *images, "--runs", "2", cwd=tmp_path, timeout_s=7200)
        assert ended.status == 0, ended.err
        assert not host.run("find /var/lib -name bisectperf")
    print(ended.out)
    profile = json.loads(bisectperf("report", "--format", "json", cwd=tmp_path).out)["profile"]
    assert profile["functions"][0]["name"] == "submit_bio"
