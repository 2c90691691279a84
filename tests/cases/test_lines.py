"""Each tool gives, in a real guest and from its line alone, the figure that it printed."""

import gzip
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from bisectperf.journal import State
from bisectperf.system import libraries
from tests.support.other_hosts import build_own_program

pytestmark = pytest.mark.cases

HERE = Path(__file__).parent
NUMBER = r"([\d.]+)"
RECEIVED = rf'"sum_received":[^}}]*"bits_per_second":\s*{NUMBER}'
# Each has its line, where its output has the figure, and the factor from there to the metric.
TOOLS = {
    "fio": ("$ sudo fio --name=a --filename=/dev/sdb --direct=1 --size=4m", rf'"iops" : {NUMBER}', 1),
    "sysbench": ("sysbench cpu --time=2 run", rf"events per second: +{NUMBER}", 1),
    "pgbench": ("pgbench -c 2 -S -T 3 -h db.example.org -U me mine", rf"tps = {NUMBER}", 1),
    "oltp": ("sysbench oltp_read_only --table-size=100 --time=3 run", rf"transactions: .*\({NUMBER} per", 1),
    "stress-ng": ("stress-ng --pipe 1 -t 2", rf"bogo-ops-per-second-real-time: {NUMBER}", 1),
    "fs_mark": ("./fs_mark -d /fs/sda1/1 -n 200 -s 4096", rf"200 +4096 +{NUMBER}", 1),
    "hackbench": ("taskset -c 0 hackbench -g 1 -l 20", rf"Time: {NUMBER}", 1),
    "perf-ops": ("perf bench sched pipe -l 3000", rf"{NUMBER} ops/sec", 1),
    "perf-time": ("perf bench sched messaging -g 1 -l 20", rf"Total time: {NUMBER}", 1),
    "iperf3": ("iperf3 -c localhost -t 2", RECEIVED, 1 / 8),
    "iperf3-peer": ("iperf3 -c 192.0.2.7 -t 2", RECEIVED, 1 / 8),
    "wrk": ("wrk -t2 -c16 -d3s http://localhost:8080/", rf"Requests/sec: +{NUMBER}", 1),
    "wrk-peer": ("wrk -t1 -c4 -d2s http://192.0.2.7/index.html", rf"Requests/sec: +{NUMBER}", 1),
    "redis": ("redis-benchmark -t get -n 3000 -q", rf'"GET","{NUMBER}', 1),
    "sockperf": ("sockperf ping-pong -i 127.0.0.1 --tcp -t 2", rf"Latency is {NUMBER}", 1000),
    "cyclictest": ("cyclictest -m -p 80 -D 2", rf"Max: *{NUMBER}", 1000),
}


@pytest.fixture
def run_once(with_line, tmp_path):
    def run(line, **guest):
        with_line("compare", "source", "--runs", "1", line=line, **guest)
        trail = State(tmp_path / ".bisectperf").read()
        return trail.samples[0], (trail.folder / trail.samples[0].output).read_text()

    return run


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool(run_once, tool):
    line, pattern, factor = TOOLS[tool]
    sample, output = run_once(line)
    assert sample.value == pytest.approx(float(re.search(pattern, output)[1]) * factor, rel=0.005)
    assert sample.metrics["time.elapsed"] > 0
    assert ("198.18.0.2" in output) == tool.endswith("-peer")


def test_wrk_on_the_host_loads_nginx_in_the_guest(with_line, tmp_path):
    line = "wrk -t1 -c16 -d3s http://localhost:8080/"
    report = with_line("compare", "source", "--runs", "2", "--on-host", line=line)
    for sample in report["samples"]:
        output = (tmp_path / ".bisectperf" / sample["output"]).read_text()
        assert sample["value"] == float(re.search(rf"Requests/sec: +{NUMBER}", output)[1])
        assert re.search(r"@ http://127\.0\.0\.1:(?!8080)", output)
        assert sample["guest_busy"] > 0.2 and sample["qemu_load"]["vcpus"] > 0
    assert len(report["samples"]) == 2


def test_a_c_file_finds_its_cgroups_and_a_script_its_debugfs(run_once):
    assert run_once(f"{HERE}/cgroup-move.c")[0].metrics["value"] > 0
    assert run_once("sudo ls /sys/kernel/debug /dev/shm | wc -l")[0].value > 3


def test_an_own_build_brings_its_libraries(run_once, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_own_program(tmp_path)[1]))
    assert run_once("./own")[0].value == 42


def test_an_initramfs_carries_the_benchmark_and_takes_an_own_build(run_once, tmp_path, monkeypatch):
    busybox, root = Path(shutil.which("busybox")), tmp_path / "root"
    for name, source in {"bin/busybox": busybox, **libraries.needed_by([busybox])}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    (root / "bin/theirs").write_text("#!/bin/sh\necho 7\n")
    (root / "bin/theirs").chmod(0o755)
    packed = subprocess.check_output("find . | busybox cpio -o -H newc", shell=True, cwd=root)
    (tmp_path / "initramfs.gz").write_bytes(gzip.compress(packed))
    assert run_once("theirs", initramfs="initramfs.gz")[0].value == 7
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_own_program(tmp_path)[1]))
    assert run_once("./own", initramfs="initramfs.gz")[0].value == 42
