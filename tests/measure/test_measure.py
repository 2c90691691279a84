"""What happens around the runs."""

import pytest

from bisectperf.errors import CommitError, UsageError
from tests.support.program import is_alive, wait_until


def test_the_steps_come_in_order_and_warm_ups_do_not_count(bench):
    bench.measure(
        runs=2,
        warmup=1,
        setup=["echo setup > trace", "echo more >> trace"],
        before_run="echo before >> trace",
        command="echo run >> trace; grep -c run trace",
        teardown="echo teardown >> trace",
    )
    assert [sample.value for sample in bench.samples] == [2, 3]
    assert (bench.folder / "trace").read_text().split() == [
        "setup",
        "more",
        *["before", "run"] * 3,
        "teardown",
    ]


def test_variables_files_and_the_directory(bench):
    bench.write("tools/count", '#!/bin/sh\ntest "$PWD" = "$PLACE" && cat "$BISECTPERF_FILES/n.txt"').chmod(
        0o700
    )
    bench.write("n.txt", "42")
    sample = bench.measure(
        env={"PLACE": "$BISECTPERF_SCRATCH/a b", "PATH": "$BISECTPERF_FILES/tools:$PATH"},
        files=["tools", "n.txt"],
        setup='mkdir "$PLACE"',
        directory="$PLACE",
        command="count",
    )
    assert (sample.value, sample.counters) == (42, {})


def test_the_contents_of_files_are_inputs(bench):
    def inputs(text):
        bench.write("tools/a", text)
        bench.configure(command="true", files="tools")
        return bench.benchmark.fingerprint()

    assert inputs("1") == inputs("1") != inputs("2")
    bench.configure(command="true", files="missing")
    with pytest.raises(UsageError, match=r"cannot read the file .*missing"):
        bench.benchmark.fingerprint()


def test_a_daemon_of_the_setup_lives_as_long_as_the_boot(bench):
    sample = bench.measure(
        setup="sleep 600 & echo $! > pid", command="grep -q '(sleep) S' /proc/$(cat pid)/stat && cat pid"
    )
    assert wait_until(lambda: not is_alive(int(sample.value)))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"setup": "ls /no/such\ntrue"}, r"benchmark\.setup .* failed: ls: .*/no/such"),
        ({"setup": "sleep 600", "setup_timeout": 0.3}, "did not end within 0.3 s"),
        ({"before_run": "false"}, r"benchmark\.before_run `false` failed"),
        ({"directory": "unmounted"}, "there is no folder .*unmounted"),
        ({"warmup": 1, "command": "mkdir second 2> /dev/null || echo 1"}, "not a number"),
        ({"metric_command": "echo 73%"}, "'73%', is not a number"),
        ({"metric_command": "false; echo 1"}, "metric_command failed"),
        ({"metric_command": "echo 1", "command": "exit 3"}, "exit status 3"),
    ],
)
def test_a_failed_step_gives_no_sample_and_is_torn_down(bench, keys, cause):
    with pytest.raises(CommitError, match=cause):
        bench.measure(**{"command": "echo 1", "teardown": "touch down", **keys})
    assert not bench.samples
    assert (bench.folder / "down").exists()


def test_a_failed_teardown_is_told_and_the_rest_of_it_runs(bench):
    assert bench.measure(command="echo 1", teardown=["false", "touch down"]).value == 1
    assert "benchmark.teardown `false` failed" in bench.notes[0]
    assert (bench.folder / "down").exists()


def test_a_command_of_the_users_decides(bench):
    keys = {"job": "size=64k", "metric_command": "echo misses:; echo 0.25"}
    sample = bench.measure(**keys, metric="miss rate", better="lower")
    assert (sample.value, bench.benchmark.metric.better) == (0.25, "lower")
    assert sample.metrics["read.iops"] > 0
    sample = bench.measure(**keys, metric="read.iops")
    assert (sample.value, sample.metrics["value"]) == (sample.metrics["read.iops"], 0.25)


@pytest.mark.parametrize(
    "job",
    [
        "rw=randwrite\nfilename=/dev/absent9",
        "[global]\nreadwrite=rw\n[a]\nfilename=/tmp/../dev/absent9",
        "[a]\nrw=trim\ndirectory=/dev\nfilename=absent9",
        "[a]\nrw=read\n[b]\nrw=write\nfilename=file:${DISK}",
        "fio --name=/dev/absent9 --rw=write",
        "[absent9]\nrw=write\nfilename_format=/dev/$jobname",
        "rw=write\ndirectory=/dev\nfilename=/absent9",
        "read_iolog=log\nreplay_redirect=//dev/absent9",
    ],
)
def test_a_job_may_write_only_to_the_devices_that_are_listed(bench, job):
    keys = {"job": job, "env": {"DISK": "/dev/absent9"}}
    with pytest.raises(UsageError, match="would write to /dev/absent9"):
        bench.configure(**keys, may_destroy="/dev/absent8")
    bench.configure(**keys, may_destroy="/dev/absent9")
    bench.configure(**keys, guest="qemu")
    bench.configure(job="rw=randread\nfilename=/dev/absent9")


def test_a_link_to_a_device_is_seen_through(bench):
    (bench.folder / "disk").symlink_to("/dev/absent9")
    with pytest.raises(UsageError, match=r"would write to .*/disk"):
        bench.configure(job=f"rw=write\nfilename={bench.folder}/disk")
