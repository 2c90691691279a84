"""wrk, redis-benchmark and sockperf: their lines, their servers, and the runs that only look fast."""

import socket
import sys

import pytest

from bisectperf.bench import BadOutput, saved_output
from bisectperf.errors import CommitError, UsageError
from tests.bench.line.test_running import for_guest
from tests.bench.test_parse import FORMS
from tests.bench.tools.output_checks import sample


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_served(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(
    ("line", "metric", "printed"),
    [
        ("wrk -t1 -c2 -d1m 'http://localhost:{}/any/path?a=1&b'", "requests", "Running 1s test"),
        ("sockperf ping-pong -i 127.0.0.1 --tcp --time=60 -p {}", "latency.mean", "# TCP"),
        ("sockperf tp -t60 -p {}", "messages", "# UDP"),
    ],
)
def test_a_short_run_gets_its_server_and_leaves_none(bench, port, line, metric, printed):
    run = bench.measure(line=line.format(port), length_s=1)
    assert run.value == run.metrics[metric] > 0 and printed in bench.text(run.output)
    assert bench.benchmark.expected_s == 60 and not is_served(port)
    assert run.metrics.keys() <= {one.name for one in bench.benchmark.metrics()}


@pytest.mark.parametrize(
    ("arguments", "metric", "better"),
    [
        ("-p {} -n 500 -t set,get -q -l", "GET.latency.p99", "lower"),
        ("-p {} -n 500 -a secret --user me lrange list 0 -10", "requests", "higher"),
        ("-u redis://secret@localhost:{}/2 -n 500 -t get", "latency.p50", "lower"),
        ("-p {} -s s -n 500 -t ping", "PING_MBULK.requests", "higher"),
    ],
)
def test_redis(bench, port, arguments, metric, better):
    run = bench.measure(line=f"redis-benchmark {arguments.format(port)}", metric=metric)
    assert run.value == run.metrics[metric] > 0 and bench.benchmark.metric.better == better


def test_several_commands_share_one_server_that_is_empty_in_each_run(bench, port):
    line = f"redis-benchmark -p {port} -n 300 -t lpush -q; redis-cli -p {port} llen mylist"
    assert bench.measure(line=line, runs=2).value == 300


def test_the_users_own_server_is_waited_for_and_measured(bench, port):
    setup = f"(sleep 0.5; exec {sys.executable} -m http.server -b 127.0.0.1 {port}) &"
    with pytest.raises(CommitError, match=r"answered \d+ requests with an error"):
        bench.measure(line=f"wrk -t1 -c1 -d1 http://127.0.0.1:{port}/missing", setup=setup)


def test_a_server_that_was_there_before_gets_no_load_unasked(bench):
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        with pytest.raises(CommitError, match="another server is on port"):
            bench.measure(line=f"redis-benchmark -p {theirs.getsockname()[1]}")
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()


@pytest.mark.parametrize(
    ("line", "keys", "programs"),
    [
        ("wrk http://localhost/", {}, {"wrk", "nginx"}),
        ("wrk http://0.0.0.0/", {"setup": "sysctl -w net.core.somaxconn=9"}, {"nginx"}),
        ("wrk http://localhost/", {"pattern": r"sec: +(\S+)"}, {"wrk", "nginx"}),
        ("wrk https://localhost/", {"setup": "./start.sh"}, set()),
        ("redis-benchmark", {"own_server": True}, {"redis-benchmark"}),
        ("redis-server --io-threads 4 & sleep 1; redis-benchmark; kill $!", {}, {"redis-server"}),
        ("sockperf sr --tcp & sleep 1; sockperf pp --tcp", {}, {"sockperf"}),
    ],
)
def test_who_starts_the_server(bench, line, keys, programs):
    benchmark = for_guest(bench, line, **keys)
    benchmark.check()
    assert set(benchmark.requirements.plain_programs) == programs
    assert ("server.log" in benchmark.describe()) == ("nginx" in programs)


@pytest.mark.parametrize(
    "line",
    [
        "wrk -H 'Host: a' http://192.0.2.9:8080/",
        "redis-benchmark -h 192.0.2.9",
        "redis-benchmark -u redis://192.0.2.9",
        "sockperf ul --ip=192.0.2.9",
    ],
)
def test_another_host_is_never_contacted_unasked(bench, line):
    for text, keys in ((line, {}), (line, {"setup": "./start.sh"}), (f"sync; {line} | awk 1", {})):
        with pytest.raises(UsageError, match=r"would connect to 192\.0\.2\.9"):
            bench.configure(line=text, **keys)
    benchmark = for_guest(bench, line)
    assert benchmark.requirements.peer and "192.0.2.9" not in benchmark.describe()
    with pytest.raises(UsageError, match=r"cannot reach 192\.0\.2\.9"):
        for_guest(bench, f"sync; {line}")


@pytest.mark.parametrize(
    "line", ["wrk https://localhost/", "redis-benchmark --cluster", "sockperf pp -i 224.4.4.4"]
)
def test_a_server_that_only_the_user_can_start(bench, line):
    with pytest.raises(UsageError, match="bisectperf starts none"):
        for_guest(bench, line)


def with_errors(counts):
    return sample("wrk.txt").replace("Requests/sec", f"  Socket errors: {counts}\nRequests/sec")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (with_errors("connect 1, read 0, write 0, timeout 0"), "connect 1"),
        (with_errors("connect 0, read 8, write 9, timeout 0"), "17 requests ended in a socket error"),
        (with_errors("connect 0, read 0, write 0, timeout 40"), "40 answers came later"),
        (sample("redis-csv.txt").replace("31250.00", "inf"), "needs a larger -n"),
        (sample("redis-csv.txt").replace("31250.00", "31,250.00"), "garbled"),
        (sample("sockperf-server-died.txt"), r"only 0\.384 s of 3\.000 s"),
        (sample("sockperf-under-load.txt").replace("dropped messages = 0", "dropped messages = 9"), "9 mess"),
        (sample("sockperf-under-load.txt").replace("by timer", "by signal 2"), "interrupted by signal"),
    ],
    ids=lambda value: value[:30],
)
def test_a_run_that_only_looks_fast_is_refused(text, cause):
    for form in FORMS.values():
        with pytest.raises(BadOutput, match=cause):
            saved_output.parse(form(text))


def test_a_rare_error_costs_no_run():
    assert saved_output.parse(with_errors("connect 0, read 2, write 0, timeout 1"))[1]["requests"] == 1102.75
