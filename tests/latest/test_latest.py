"""Debian sid's kernel source, compilers, QEMU, git and Python. scripts/in-sid provides them."""

import json
import os
import shutil

import pytest

from bisectperf import config
from tests.support.contract import booted
from tests.support.program import bisectperf

pytestmark = pytest.mark.latest


def report_after(*args, cwd):
    ended = bisectperf(*args, cwd=cwd, timeout_s=7200)
    assert ended.status == 0, ended.err + ended.out
    assert "Warning" not in ended.err
    return json.loads(bisectperf("report", "--format", "json", cwd=cwd).out)


def test_the_demo(demo):
    shutil.rmtree(demo.state_folder, ignore_errors=True)
    report = report_after("demo", "--folder", ".", cwd=demo.config_file.parent)
    assert [culprit["commit"] for culprit in report["culprits"]] == [demo.planted]
    assert int(report["environment"]["release"].partition(".")[0]) >= 7
    assert report["environment"]["preemption"] in ("lazy", "full")


def test_pinning_and_no_complaint_from_qemu(demo, tmp_path):
    cpu = max(os.sched_getaffinity(0))
    settings = config.load(demo.config_file, {"guest.pin": f"{cpu},0"})
    with booted(settings, demo.old, tmp_path) as machine:
        assert [os.sched_getaffinity(thread) for thread in machine.vcpu_threads] == [{cpu}]
    assert "qemu-system" not in (tmp_path / "console.log").read_text()


def test_llvm_builds_a_kernel_that_boots(demo, tmp_path):
    flags = ["-c", demo.config_file, "--set", "build.make.LLVM=1", "--runs", "1"]
    report = report_after("compare", demo.old, *flags, cwd=tmp_path)
    assert report["samples"][0]["value"] > 0
    dmesg = (tmp_path / ".bisectperf" / report["boots"][0]["dmesg"]).read_text()
    assert "clang version" in dmesg and "LLD" in dmesg
