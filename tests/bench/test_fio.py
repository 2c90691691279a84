"""Measuring with the real fio. Its jobs are throttled, so they cost no CPU."""

import json
import re
import subprocess

import pytest

from bisectperf.bench import BadOutput, saved_output
from bisectperf.bench.base import Metric
from bisectperf.bench.tools.fio import time_logs
from bisectperf.bench.tools.fio.job_file import read_job
from bisectperf.bench.tools.fio.totals import IoStats
from bisectperf.errors import CommitError, UsageError

IDLE = "ioengine=null\nsize=1g\ntime_based\ndisk_util=0\n"


def jobs_of(bench, sample):
    return json.loads(bench.text(sample.output))["jobs"]


def test_jobs_of_a_group_add_up(bench):
    sample = bench.measure(job="rw=randrw\nsize=256k\nnumjobs=2\ndirectory=below", metric="write.clat.p99")
    jobs, metrics = jobs_of(bench, sample), sample.metrics
    assert metrics["read.iops"] == pytest.approx(sum(job["read"]["iops"] for job in jobs))
    assert metrics["bw"] == sum(job[side]["bw_bytes"] for job in jobs for side in ("read", "write"))
    bins = [job["write"]["clat_ns"]["bins"] for job in jobs]
    each = sorted(int(value) for own in bins for value, count in own.items() for _ in range(count))
    assert metrics["write.clat.p50"] == each[(len(each) - 1) // 2]
    assert bench.benchmark.metric == Metric("write.clat.p99", "lower", "ns")
    assert sample.counters["vmstat.pgfault"] > 0


def test_the_latency_of_syncs(bench):
    sample = bench.measure(job="rw=write\nsize=64k\nfdatasync=1\nnumjobs=2", metric="sync.lat.p99")
    tables = [job["sync"]["lat_ns"] for job in jobs_of(bench, sample)]
    assert sample.value == max(int(value) for table in tables for value in table["bins"])
    assert sample.metrics["sync.lat.mean"] == pytest.approx(sum(table["mean"] for table in tables) / 2)
    assert sample.metrics["iops"] == sample.metrics["write.iops"] and "sync.iops" not in sample.metrics
    assert bench.benchmark.metric == Metric("sync.lat.p99", "lower", "ns")


def test_syncs_in_a_saved_report(tmp_path):
    argv = ["fio", "--name=a", "--rw=write", "--size=1m", "--fsync=8", "--rate_iops=999", "--disk_util=0"]
    both = subprocess.check_output([*argv, "--output-format=json,normal"], cwd=tmp_path, text=True)
    start, end = both.index("{\n"), both.index("\n}\n") + 3
    table = json.loads(both[start:end])["jobs"][0]["sync"]["lat_ns"]
    for text in (both[start:end], both[:start] + both[end:]):
        _, metrics = saved_output.parse(text)
        assert metrics["sync.lat.mean"] == pytest.approx(table["mean"], rel=0.01)
        assert metrics["sync.lat.p99"] == pytest.approx(table["percentile"]["99.000000"], rel=0.02)


@pytest.mark.parametrize(
    ("form", "fine", "failed"),
    [("normal", "err= 0", "err=-512"), ("terse", ";a;0;0;", ";a;0;-512;"), ("json", 'r" : 0', 'r" : -512')],
)
def test_a_negative_error_is_named(tmp_path, form, fine, failed):
    argv = ["fio", "--name=a", "--ioengine=null", "--size=1m", f"--output-format={form}"]
    with pytest.raises(BadOutput, match="had error -512"):
        saved_output.parse(subprocess.check_output(argv, cwd=tmp_path, text=True).replace(fine, failed))


def test_groups_stay_apart(bench):
    sample = bench.measure(job="[global]\nsize=64k\n[a]\nrw=write\n[b]\nstonewall\nrw=read")
    jobs, metrics = jobs_of(bench, sample), sample.metrics
    assert metrics["group1.read.clat.p99"] == jobs[1]["read"]["clat_ns"]["percentile"]["99.000000"]
    assert metrics["iops"] == pytest.approx((jobs[0]["write"]["iops"] * jobs[1]["read"]["iops"]) ** 0.5)


def test_variables_and_includes(bench):
    bench.write("parts/size.fio", "size=${SIZE} ; all of it\ninclude mode.fio")
    bench.write("parts/mode.fio", "rw=write  bs=8k")
    job = "include parts/size.fio\n[a]\nfilename=${BISECTPERF_SCRATCH}/f\nwrite_iops_log=/var/tmp/${UNSET}"
    sample = bench.measure(job=job, env={"SIZE": "64k"}, teardown='cp "$BISECTPERF_SCRATCH/f" .')
    assert jobs_of(bench, sample)[0]["write"]["total_ios"] == 8
    assert (bench.folder / "f").stat().st_size == 65536
    before = bench.benchmark.fingerprint()
    bench.write("parts/mode.fio", "rw=read")
    bench.configure(job=job, env={"SIZE": "64k"})
    assert bench.benchmark.fingerprint() != before
    assert bench.benchmark.describe() == "fio --output-format=json+ --eta=never mine.fio"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"job": "[a]\nsize=${SIZE}"}, r"mine\.fio:2: the variable SIZE is not set"),
        ({"job": "[a]\ninclude mine.fio"}, "include each other"),
        ({"job": "[a]\ninclude other.fio"}, r"cannot read the job file .*other\.fio"),
        ({"job": "[global]\nsize=1m"}, "has only"),
        (
            {"job": "rw=read", "metric": "write.iops"},
            r"no metric 'write\.iops'.* It has: iops, bw, read\.iops",
        ),
        ({"job": "[a]\n[b]\nstonewall", "metric": "read.iops"}, r"group1\.read\.iops"),
        ({"job": "runtime=1m", "window": "2m"}, "longer than the job's runtime"),
        ({"job": "[a]\n[b]\nstartdelay=5", "window": "2m"}, "start together"),
        ({"job": "filename=${BISECTPERF_DISK_FAST}"}, "BISECTPERF_DISK_FAST is not set"),
    ],
)
def test_a_slip_is_named(bench, keys, message):
    with pytest.raises(UsageError) as raised:
        bench.measure(**keys)
    assert re.search(message, f"{raised.value} {raised.value.hint}")


@pytest.mark.parametrize("metric", ["read.clat.p50", "read.clat.mean"])
def test_only_the_window_counts_and_the_series_has_it_all(bench, metric):
    job = f"[global]\n{IDLE}[early]\nruntime=1\nrate_iops=400\n[steady]\nruntime=3\nrate_iops=50\nnumjobs=2"
    sample = bench.measure(job=job, window=1, metric=metric)
    assert sample.metrics["read.iops"] == pytest.approx(100, rel=0.25)
    assert sample.metrics["read.bw"] == pytest.approx(4096 * sample.metrics["read.iops"], rel=0.1)
    assert sample.metrics["whole.read.iops"] == pytest.approx(500, rel=0.25)
    assert 0.01 < sample.value / sample.metrics[f"whole.{metric}"] < 100
    series = bench.series(sample, "iops")
    done = sum(job["read"]["total_ios"] for job in jobs_of(bench, sample))
    assert sum(value for _, value in series) * series[0][0] == pytest.approx(done, rel=0.15)
    assert ("lat" in sample.series) == metric.endswith("mean")


def test_a_window_after_a_short_group_and_beside_a_background_load(bench):
    job = f"[fill]\nsize=64k\nrw=write\n[test]\nstonewall\n{IDLE}runtime=2\nrate_iops=50\ngtod_reduce=1\n"
    job += f"[load]\n{IDLE}runtime=2\nrate_iops=500\nstats=0\n"
    sample = bench.measure(job=job, window=1, metric="group1.iops")
    assert sample.value == pytest.approx(50, rel=0.25)
    assert sample.metrics["group0.iops"] == sample.metrics["whole.group0.iops"]


def test_a_run_that_is_shorter_than_the_window_is_no_sample(bench):
    with pytest.raises(CommitError, match="window"):
        bench.measure(job="size=64k", window=30)


@pytest.mark.parametrize(
    ("times_s", "total", "expected"),
    [
        ((1, 2, 3, 4, 5, 9, 10), 700, 40),
        ((1, 2, 3, 4, 5, 9, 10), 1000, 100),
        ((1, 2, 3, 4, 5, 6), 600, 20),
    ],
    ids=["a stall", "a late timer", "a stall to the end"],
)
def test_a_gap_in_the_log(bench, times_s, total, expected):
    job = read_job(bench.write("job", "log_avg_msec=2000"))
    logs = time_logs.TimeLogs(job, Metric("iops", "higher"), 10)
    rows = "".join(f"{time * 2000 - back}, 100, 0, 0, 0\n" for time in times_s for back in (1000, 0))
    listing = f"==> 0_iops.1.log <==\n{rows}\n==> 0_bw.1.log <==\n{rows}"
    _, (stat,) = logs.read(listing, [IoStats(0, "read", iops=total / 10, bw=1, runtime_s=20)])
    assert stat.iops == pytest.approx(expected)


@pytest.mark.parametrize(
    ("job", "wrapper"),
    [
        (f"{IDLE}rate_iops=10\nruntime=60\nthread", '"$@" & sleep 1.5; kill $!; wait; true'),
        (
            f"{IDLE}rate_iops=10\nruntime=60\nthread",
            '"$@" --output=o & sleep 1.5; kill $!; wait; sed -n "/^{/,\\$p" o',
        ),
        (
            "rw=write\nsize=1m\nfallocate=none\ncontinue_on_error=all",
            "trap '' XFSZ; ulimit -f 64; \"$@\" || true",
        ),
        ("size=64k", '"$@" | head -c 2000'),
    ],
    ids=["killed", "killed without a word", "ignored error", "cut short"],
)
def test_a_failed_run_is_refused_whatever_its_exit_status(bench, job, wrapper):
    script = f'#!/bin/sh\nPATH=${{PATH#*:}}\n[ $1 = --version ] && exec fio $1\nset -- fio "$@"\n{wrapper}'
    bench.write("bin/fio", script).chmod(0o755)
    with pytest.raises(CommitError, match=r"signal|ended after|error|cut short"):
        bench.measure(job=job, env={"PATH": f"{bench.folder}/bin:$PATH"})
    assert not bench.samples
