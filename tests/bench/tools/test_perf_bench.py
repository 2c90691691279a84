"""`perf bench`: its lines and its outputs."""

import os
import re
import shutil
import subprocess

import pytest

from bisectperf.bench import BadOutput
from bisectperf.bench.tools.perf_bench import PerfBench
from bisectperf.errors import UsageError
from tests.bench.tools.output_checks import check_saved_output, plan, sample

EXPECTED = {
    "perf-pipe.txt": {"ops": 52641, "time.total": 0.037},
    "perf-messaging.txt": {"time.total": 0.134},
    "perf-memcpy.txt": {"bw": 26.393581 * 2**30},
    "perf-futex-hash.txt": {"ops": 487424},
    "perf-futex-wake.txt": {"time.total": 68e-6},
    "perf-futex-wake-parallel.txt": {"time.total": 5.5e-6},
    "perf-futex-requeue.txt": {"time.total": 7.5e-6},
    "perf-epoll-ctl.txt": {"ops": 3 * 115840},
    "perf-numa.txt": {"bw": 1.655e9, "time.total": 0.023},
    "perf-numa-quiet.txt": {"bw": 1.603e9, "time.total": 0.024},
    "perf-breakpoint.txt": {"time.total": 0.062804},
    "written-perf-seccomp-de.txt": {"ops": 1_250_000, "time.total": 0.8},
    "written-perf-3.10-memcpy.txt": {"bw": 2 * 2**30},
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_saved_output(name):
    check_saved_output(PerfBench, name, EXPECTED[name])


_MEMSET = "# Running 'mem/memset' benchmark:\n# Copying 1KB bytes ...\n\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (sample("perf-pipe.txt").replace("52641", "5264"), "garbled"),
        (sample("perf-futex-hash.txt").replace("for 1 secs", "for 10 secs"), "interrupted after 1 of 10 s"),
        (sample("perf-futex-hash.txt").replace("487424", "48742"), "garbled"),
        (sample("perf-messaging.txt").replace("0.134", "0.000"), "too short"),
        (sample("perf-memcpy.txt").partition("GB/sec")[2], "which is first"),
        (_MEMSET + "inf GB/sec\n", "too short"),
        (_MEMSET + "0.250000 cycles/byte\n", "--cycles"),
        (_MEMSET + "# Memory allocation failed - maybe size (1TB) is too large?\n", "allocation failed"),
        ("Skipping perf bench breakpoint thread: No hardware support\n", "No hardware support"),
    ],
)
def test_a_bad_run_is_refused(text, cause):
    with pytest.raises(BadOutput, match=cause):
        PerfBench.parse(text)


def test_kilobytes_have_a_stray_letter():
    assert PerfBench.parse(_MEMSET + "2.000000d KB/sec\n") == {"bw": 2048}


@pytest.mark.parametrize(
    ("line", "arguments", "metric", "kconfig", "expected_s"),
    [
        ("-f simple -r 5 futex wake -t $N", "-r 5 futex wake -t $N", "time.total", "", None),
        ("--format=simple futex hash -f 8 -r 3", "futex hash -f 8 -r 3", "ops", "", 3),
        ("epoll ctl", "epoll ctl", "ops", "", 8),
        ("mem memcpy -f default -s1GB --cycles", "mem memcpy -f default -s1GB", "bw", "", None),
        ("mem mmap -p 2MB", "mem mmap -p 2MB", "bw", "HUGETLBFS", None),
        ("numa mem -p 2 -zZq", "numa mem -p 2 -zZq", "bw", "SMP NUMA", None),
        ("numa mem -p 2 -zZ0qcm", "numa mem -p 2 -zZ0qcm", "time.total", "SMP NUMA", None),
        ("sched seccomp-notify", "sched seccomp-notify", "ops", "SECCOMP SECCOMP_FILTER", None),
        ("breakpoint enable", "breakpoint enable", "time.total", "PERF_EVENTS", None),
    ],
)
def test_the_plan(line, arguments, metric, kconfig, expected_s):
    run = plan(PerfBench, f"bench {line}")
    assert " ".join(run.arguments) == f"bench {arguments}"
    assert (run.metrics[0].name, run.kconfig, run.expected_s) == (metric, kconfig, expected_s)


@pytest.mark.parametrize(
    "line", ["", "stat true", "bench", "bench -r", "bench mem find_bit", "bench uprobe empty"]
)
def test_other_uses_have_no_plan(line):
    assert plan(PerfBench, line) is None


@pytest.mark.parametrize("line", ["all", "sched all", "numa mem -a"])
def test_all_is_refused(line):
    with pytest.raises(UsageError, match="several"):
        plan(PerfBench, f"bench {line}")


@pytest.mark.skipif(not shutil.which("perf"), reason="perf is not installed")
@pytest.mark.parametrize(
    ("line", "printed", "scale"),
    [
        ("-f simple sched pipe -l 500", r"(\d+) ops/sec", 1),
        ("syscall basic -l 10000", r"(\d+) ops/sec", 1),
        ("sched messaging -g 1 -l 20", r"Total time: (\S+)", 1),
        ("-r 2 futex wake -t 8", r"(\S+) ms \(", 1e-3),
        ("futex lock-pi -r 1 -t 2", r"Averaged (\d+)", 1),
        ("epoll wait -r 1 -t 1", r"Averaged (\d+)", 1),
    ],
)
def test_a_real_run(line, printed, scale):
    run = plan(PerfBench, f"bench {line}")
    script, env = " ".join(["perf", *run.arguments]), os.environ | {"LC_ALL": "C"}
    text = subprocess.check_output(["sh", "-c", script], text=True, env=env, timeout=60)
    metrics = PerfBench.parse(text)
    assert list(metrics) == [metric.name for metric in run.metrics]
    assert metrics[run.metrics[0].name] == pytest.approx(float(re.search(printed, text)[1]) * scale)
