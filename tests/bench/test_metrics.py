"""A benchmark declares every metric that its runs report."""

import pytest

from bisectperf.bench import Metric

JOB = "size=1m\nrw=randrw\nfsync=8\ntime_based\nruntime=2\nlat_percentiles=1"


@pytest.mark.parametrize(
    "keys",
    [
        {"job": JOB},
        {"job": JOB, "window": 1},
        {"kind": "sysbench", "args": "memory --time=1"},
        {"kind": "sysbench", "args": "fileio --file-test-mode=rndrw --file-total-size=2M --time=1"},
        {"command": "echo 1"},
    ],
)
def test_all_that_a_run_reports_is_declared(bench, keys):
    reported = bench.measure(**keys).metrics
    assert set(reported) <= {metric.name for metric in bench.benchmark.metrics()}


def test_the_selected_metric_comes_first_with_the_users_direction(bench):
    bench.configure(kind="pgbench", metric="latency.mean", better="higher")
    assert bench.benchmark.metrics() == [
        Metric("latency.mean", "higher", "ns"),
        Metric("transactions", "higher", "transactions/s"),
        Metric("latency.stddev", "lower", "ns"),
    ]
