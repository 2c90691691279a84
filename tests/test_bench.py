"""The benchmarks, with the real fio."""

import json

import pytest

from bisectperf import config
from bisectperf.bench import BENCHMARKS, BadOutput
from bisectperf.bench.command import read_number
from bisectperf.bench.fio_job import read_job
from bisectperf.system.capture import Result
from bisectperf.system.runner import LocalRunner, Machine


def fio(folder, job, wrapper="{}"):
    (folder / "mine.fio").write_text(job)
    benchmark = BENCHMARKS["fio"](config.load(None, {"benchmark.job": "mine.fio"}, folder).benchmark, folder)
    machine = Machine(LocalRunner(), str(folder), str(folder), str(folder))
    benchmark.prepare(machine)
    return benchmark, machine.run(wrapper.format(benchmark.command(machine)), timeout_s=60)


def test_jobs_of_a_group_add_up(tmp_path):
    benchmark, result = fio(tmp_path, "rw=randrw\nsize=256k\nnumjobs=2\ndirectory=below")
    jobs, metrics = json.loads(result.text)["jobs"], benchmark.parse(result)
    assert metrics["read.iops"] == pytest.approx(sum(job["read"]["iops"] for job in jobs))
    assert metrics["bw"] == sum(job[side]["bw_bytes"] for job in jobs for side in ("read", "write"))


def test_groups_stay_apart(tmp_path):
    benchmark, result = fio(tmp_path, "[global]\nsize=64k\n[a]\nrw=write\n[b]\nstonewall\nrw=read")
    jobs, metrics = json.loads(result.text)["jobs"], benchmark.parse(result)
    assert metrics["group1.read.clat.p99"] == jobs[1]["read"]["clat_ns"]["percentile"]["99.000000"]
    assert metrics["iops"] == pytest.approx((jobs[0]["write"]["iops"] * jobs[1]["read"]["iops"]) ** 0.5)


@pytest.mark.parametrize(
    ("job", "wrapper"),
    [
        ("size=64k\ntime_based\nruntime=60\nthread", "({}) & sleep 1.5; kill $!; wait; true"),
        (
            "rw=write\nsize=1m\nfallocate=none\ncontinue_on_error=all",
            "trap '' XFSZ; ulimit -f 64; ({}) || true",
        ),
        ("size=64k", "({}) | head -c 2000"),
    ],
    ids=["killed", "ignored error", "cut short"],
)
def test_a_failed_run_is_refused_whatever_its_exit_status(tmp_path, job, wrapper):
    benchmark, result = fio(tmp_path, job, wrapper)
    with pytest.raises(BadOutput):
        benchmark.parse(result)


def test_what_a_job_needs_of_the_guest(tmp_path):
    (tmp_path / "job").write_text(
        "[a]\nioengine=io_uring\ndirectory=/mnt/a:/mnt/b/\n"
        "[b]\nfilename=/dev/nullb0 ; fast\n[c]\nfilename=/srv/x/file"
    )
    needs = read_job(tmp_path / "job").requirements()
    assert (needs.directories, needs.devices) == (("/mnt/a", "/mnt/b", "/srv/x"), ("/dev/nullb0",))
    assert needs.kconfig["IO_URING"] == needs.kconfig["BLK_DEV_NULL_BLK"] == "y"


@pytest.mark.parametrize(
    ("output", "pattern", "value"),
    [
        (b"1\n 2.5e3 \r\n\n", "", 2500),
        (b"-0.5", "", -0.5),
        (b"ops: 1\nops: 7 per s\ndone", r"^ops: (\d+)", 7),
        (b"1,234", "", None),
        (b"1_000", "", None),
        (b"1e999", "", None),
        (b"12 ops", "", None),
        (b"", "", None),
        (b"done", r"ops: (\d+)", None),
    ],
)
def test_a_commands_number(output, pattern, value):
    if value is None:
        with pytest.raises(BadOutput):
            read_number(Result(0, output), pattern)
    else:
        assert read_number(Result(0, output), pattern) == value
