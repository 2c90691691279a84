"""Each benchmark whose length can be set, ended early for real."""

import pytest

JOB = "[job]\nioengine=null\nsize=1g\nruntime=50\ntime_based=1\n"


@pytest.mark.parametrize(
    "keys",
    [
        {"job": JOB},
        {"job": "[job]\nioengine=null\nsize=1g\nrate_iops=1000\n"},
        {"kind": "sysbench", "args": "cpu --max-time=50"},
        {"line": "fio --name=a --ioengine=null --size=1g --runtime=50 --time_based"},
        {"line": "stress-ng --pipe 1 -t 50"},
        {"line": "iperf3 -c localhost --time 50"},
        {"command": "sleep $BISECTPERF_LENGTH; echo 1", "length": "50s"},
    ],
)
def test_a_short_run_ends_long_before_a_whole_one(bench, keys):
    sample = bench.measure(length_s=1, **keys)
    assert sample.value > 0 and 1 <= sample.seconds < 40


def test_pgbench(bench, postgres):
    bench.write("one.sql", "SELECT 1;")
    args = "-n -T 50 -f $BISECTPERF_FILES/one.sql template1"
    sample = bench.measure(length_s=1, kind="pgbench", args=args, files="one.sql", env=postgres)
    assert "duration: 1 s" in bench.text(sample.output)


def test_netperf_gets_the_length_before_the_options_of_its_test(bench):
    bench.configure(line="netperf -l 50 -t TCP_RR -- -r 1")
    assert " -l 4 -- -r 1" in bench.benchmark.shortened(4).describe()


@pytest.mark.parametrize(
    "keys",
    [
        {"job": JOB, "window": "10s"},
        {"job": f"[fill]\nioengine=null\nsize=1m\n{JOB}stonewall\n"},
        {"job": f"{JOB}startdelay=5\n"},
        {"kind": "sysbench", "args": "cpu --events=100"},
        {"kind": "pgbench", "args": "-t 100"},
        {"line": "stress-ng --pipe 1 --pipe-ops 100"},
        {"line": "sleep 50"},
        {"command": "echo 1"},
    ],
)
def test_others_stay_whole(bench, keys):
    bench.configure(**keys)
    assert bench.benchmark.shortened(1) is None
