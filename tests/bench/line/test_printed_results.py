"""Which of the numbers that an unknown program prints is its result."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisectperf.bench import BadOutput
from bisectperf.bench.line import printed_results
from bisectperf.system.process import Result
from tests.bench.tools.output_checks import sample


def read(text):
    return printed_results.read(Result(0, text.encode()))


@pytest.mark.parametrize(
    ("text", "name", "value", "better"),
    [
        ("Laps completed: 48213", "laps_completed", 48213, "higher"),
        ("Loops in 10 seconds: 48213", "loops", 48213, "higher"),
        ("Loops in 10s: 48213", "loops", 48213, "higher"),
        ("Loops (10.01 s) = 48000\nelapsed: 11.73 s", "loops", 48000, "higher"),
        ("Avg loops per 10 s: 87", "avg_loops", 87, "higher"),
        ("Completed in 10 seconds: 48213 loops", "loops", 48213, "higher"),
        ("48213 forks in 10 seconds", "forks", 48213, None),
        ("Finished in 1.734 s: 48213 files", "finished_in_time", 1.734, "lower"),
        ("4711 switches in 25.3 s", "in_time", 25.3, "lower"),
        ("Latency over 10 seconds: 12", "latency", 12, "lower"),
        ("threads: 4\nthroughput: 1.5 GB/s\nerrors: 0\nseed: 77", "throughput", 1.5e9, "higher"),
        ("Did 1000 loops in 1.2 seconds (833 loops/sec)", "loops_per_sec", 833, "higher"),
        ("threads=4 ops=123456 time=10.001", "ops", 123456, "higher"),
        ("loops: 1000000\nelapsed: 1.002 s", "elapsed", 1.002, "lower"),
        ("Processed 48213 files in 1.734 s", "in_time", 1.734, "lower"),
        ("Running for 10 s\n987,654 ops/s\ndone", "ops_per_s", 987654, "higher"),
        ("64.4 kops/s", "ops_per_s", 64400, "higher"),
        ("latency min 1 us avg 12 us max 100 us", "avg_time", 12e-6, "lower"),
        ("getpid: 85.5 ns/call", "getpid", 85.5e-9, "lower"),
        ("Avg latency (us): 12.5", "avg_latency_us", 12.5, "lower"),
        ("99th percentile: 40 us", "99th_percentile", 40e-6, "lower"),
        ("cycles per call: 212", "cycles_per_call", 212, "lower"),
        ('{"threads": 2, "ops_per_sec": 51234.5}', "ops_per_sec", 51234.5, "higher"),
        ("total: 300 MB/s\nthread 1: 100 MB/s", "total", 3e8, "higher"),
        ("rate: 5 ops/s\rrate: 7 ops/s\n", "rate", 7, "higher"),
        ("Target rate: 100/s\nScore: 1432.1", "score", 1432.1, "higher"),
        ("12:30:45 \x1b[1mIOPS: 4.5k\x1b[0m", "iops", 4500, "higher"),
        ("Requests/sec:\t912.50", "requests_sec", 912.5, "higher"),
        ("name threads ops/s\nmutex 4 81234.5", "ops_s", 81234.5, "higher"),
        ("size,latency_us\n64,3.25", "latency_us", 3.25, "lower"),
        ("round-trip min/avg/max = 0.100/0.170/0.300 ms", "round_trip_avg", 170e-6, "lower"),
        ("rtt min/avg/max/mdev = 1/2/3/1 ms, ipg/ewma 0.5/2.1 ms", "rtt_avg", 2e-3, "lower"),
        ("Latency min/mean/max (us): 1 / 2 / 3", "latency_mean_us", 2, "lower"),
        ("min/avg/max 900us/2ms/3ms", "avg", 2e-3, "lower"),
        ("rate min/avg/max: 1/2/3 MB/s", "rate_avg", 2e6, "higher"),
        ("a : xmt/rcv/%loss = 3/3/0%, min/avg/max = 0.03/0.04/0.05", "avg", 0.04, None),
        ("frobs: 17", "frobs", 17, None),
        ("Score (lower is better): 700", "score", 700, "lower"),
        ("Score: 700 (Smaller is better)", "score", 700, "lower"),
        ("threads: 4, score: 700, less is better", "score", 700, "lower"),
        ("Lower is better: threads=4 score=700", "score", 700, "lower"),
        ("threads: 4, penalty [lower = better]: 700\ndone", "penalty", 700, "lower"),
        ("faults/s (fewer is better): 700", "faults_s", 700, "lower"),
        ("cache misses (lower is better): 700", "cache_misses", 700, "lower"),
        ("Idle time (more is better): 7 s", "idle_time", 7, "higher"),
        ("700 (higher is better)", "number", 700, "higher"),
        ("rate: 5 ops/s, score: 700 (lower is better)", "rate", 5, "higher"),
        ("score: 700 (lower is better) rate: 5 ops/s", "rate", 5, "higher"),
    ],
)
def test_the_result(text, name, value, better):
    printed = read(text)
    first = printed.results[0]
    assert (first.name, printed.metrics[first.name], first.better) == (name, pytest.approx(value), better)


@pytest.mark.parametrize(
    "text",
    [
        "done",
        "Errors in 10 seconds: 5",
        "Time: 0.512\nTime: 0.033",
        "------ ------ ----- --\n100.00 0.0012 14 3 total",
        "Using 4 threads, pid: 4711\nchecksum: 99123",
        "myprog 1.2.3, built 2024-01-31 12:30:45\n100% done",
        "8+0 records in\n8+0 records out\n4096 bytes (4.1 kB, 4.0 KiB) copied, 0.001 s, 4.1 MB/s",
        "  49  page-faults   #   60.912 K/sec\n  0.0018 seconds time elapsed\n  0.0012 seconds user",
        "real\t0m1.2s\nuser\t0m0.1s\nsys\t0m1.0s",
        "-rw-r--r-- 1 root root 4096 Jan  2 09:30 file",
    ],
)
def test_what_is_no_result(text):
    assert not read(text).results


def test_every_labelled_number_is_a_metric():
    assert read("threads: 4, faults=17\nrate: 2 KiB/s").metrics == {"threads": 4, "faults": 17, "rate": 2048}


def test_the_average_of_ping_decides():
    printed = read(
        "64 bytes from 127.0.0.1: icmp_seq=10 ttl=64 time=0.120 ms\n\n--- localhost ping statistics ---\n"
        "10 packets transmitted, 10 received, 0% packet loss, time 1000ms\n"
        "rtt min/avg/max/mdev = 0.100/0.170/0.300/0.010 ms"
    )
    assert (printed.results[0].name, printed.results[0].better) == ("rtt_avg", "lower")
    times = [printed.metrics[f"rtt_{label}"] for label in ("min", "avg", "max", "mdev")]
    assert times == pytest.approx([100e-6, 170e-6, 300e-6, 10e-6])


def test_a_name_does_not_change_with_the_unit():
    assert read("wrote 900 MB/s in 800 ms").metrics.keys() == read("wrote 1.1 GB/s in 1.2 s").metrics.keys()


def test_every_known_tool_is_read():
    printed = read(sample("stress-ng.txt") + sample("cyclictest.txt") + sample("will-it-scale.txt"))
    tools = {one.name: one.tool for one in printed.results}
    assert tools.keys() == printed.metrics.keys() and printed.results[0].name == "ops"
    assert (tools["ops"], tools["latency.max"]) == ("stress-ng", "cyclictest")
    assert printed.metrics["will-it-scale.ops"] == read(sample("will-it-scale.txt")).metrics["ops"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (sample("cyclictest-break.txt"), "stopped early"),
        (sample("wrk-404.txt"), "with an error"),
        ("fio: io_u error on file a: Input/output error", "io_u error"),
    ],
    ids=["cyclictest", "wrk", "fio"],
)
def test_an_error_of_any_tool_fails_the_run(text, cause):
    with pytest.raises(BadOutput, match=cause):
        read(sample("stress-ng.txt") + text)


def test_load_that_the_line_kills_is_no_failure_and_no_result():
    killed = f"{sample('hackbench.txt')}Signal 15 caught, longjmp'ing out!\n"
    both = Result(0, (killed + sample("cyclictest.txt")).encode())
    assert {one.tool for one in printed_results.read(both, has_jobs=True).results} == {"cyclictest"}
    assert printed_results.read(Result(0, killed.encode()), has_jobs=True).unread_tool == "hackbench"
    with pytest.raises(BadOutput, match="interrupted"):
        printed_results.read(both)


@given(st.text("ab 19e.,:=/()%-ms\n", max_size=40))
def test_any_output_is_read(text):
    printed = read(text)
    assert {one.name for one in printed.results} <= printed.metrics.keys()
