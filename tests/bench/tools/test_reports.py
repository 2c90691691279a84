"""The tools that are known by what they print."""

import math

import pytest

from bisectperf.bench import BadOutput, saved_output
from bisectperf.bench.line import printed_results
from bisectperf.system.process import Result
from tests.bench.test_parse import FORMS
from tests.bench.tools.output_checks import sample

EXPECTED = {
    "go.txt": ("Go", "latency.mean", math.sqrt(208.05 * 1175)),
    "google.txt": ("Google Benchmark", "latency.mean", math.sqrt(213 * 173_000)),
    "google-repeated.txt": ("Google Benchmark", "latency.mean", 195.5),
    "google.csv": ("Google Benchmark", "latency.mean", 147.798),
    "google.json": ("Google Benchmark", "latency.mean", 196.45664),
    "hyperfine.txt": ("hyperfine", "time.mean", 0.0114),
    "hyperfine-once.txt": ("hyperfine", "time.mean", 0.0151),
    "hyperfine-two.txt": ("hyperfine", "time.mean", math.sqrt(0.0116 * 0.0232)),
    "openssl.txt": ("openssl speed", "bw", 993_315_910),
    "openssl-keys.txt": ("openssl speed", "ops", (45739.3 * 790498.4 * 75991 * 25946 * 45682.8) ** 0.2),
    "openssl-mr.txt": ("openssl speed", "bw", 529_111_948.39),
    "openssl-multi.txt": ("openssl speed", "bw", math.sqrt(226_087_760 * 320_914_180)),
    "redis.txt": ("redis-benchmark", "requests", 26315.79),
    "redis-csv.txt": ("redis-benchmark", "requests", math.sqrt(31250 * 33333.34)),
    "redis-quiet.txt": ("redis-benchmark", "requests", (50632.91 * 53475.93 * 38986.36) ** (1 / 3)),
    "schbench.txt": ("schbench", "requests", 172),
    "schbench-2020.txt": ("schbench", "latency.p99", 15_000),
    "schbench-pipe.txt": ("schbench", "ops", 7147.5),
    "sockperf-ping-pong.txt": ("sockperf", "latency.mean", 6422),
    "sockperf-throughput.txt": ("sockperf", "messages", 131_961),
    "sockperf-under-load.txt": ("sockperf", "latency.mean", 28_322),
    "wrk.txt": ("wrk", "requests", 1102.75),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_the_figure_that_decides(name):
    tool, metric, value = EXPECTED[name]
    for form in FORMS.values():
        found, metrics = saved_output.parse(form(sample(name)))
        assert (found, next(iter(metrics.items()))) == (tool, (metric, pytest.approx(value)))
    first = printed_results.read(Result(0, stderr=sample(name).encode())).results[0]
    better = "lower" if metric.startswith(("time", "latency")) else "higher"
    assert (first.tool, first.name, first.better) == (tool, metric, better)


def test_each_case_has_metrics_of_its_own():
    assert saved_output.parse(sample("redis-csv.txt"))[1]["GET.latency.p99"] == 3_767_000
    assert saved_output.parse(sample("openssl.txt"))[1]["sha256/64.bw"] == 538_557_540
    assert saved_output.parse(sample("schbench.txt"))[1]["wakeup.latency.p99"] == 387_000


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("google-error.txt", "no device"),
        ("sockperf-no-server.txt", "No messages were received"),
        ("wrk-404.txt", "988 requests with an error"),
    ],
)
def test_a_run_that_failed_and_exited_with_0_is_refused(name, cause):
    with pytest.raises(BadOutput, match=cause):
        printed_results.read(Result(0, sample(name).encode()))
