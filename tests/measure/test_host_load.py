"""A line on the host, with this host's loopback standing in for the guest's network."""

import contextlib
import socket
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from bisectperf import config
from bisectperf.config import command_files
from bisectperf.errors import CommitError, MissingPrograms, UsageError
from bisectperf.guests import GUESTS
from bisectperf.guests.local import LocalGuest
from bisectperf.measure import host_load
from bisectperf.system.machine import Port
from tests.bench.line.test_running import for_guest


@pytest.fixture
def measure(bench, monkeypatch):
    """Whatever port the line names, the server has a free one."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    class Guest(LocalGuest):
        @contextlib.contextmanager
        def boot(self, *arguments):
            with super().boot(*arguments) as machine:
                yield replace(
                    machine, port=Port.direct("127.0.0.1", port), env={**machine.env, "AT": "guest"}
                )

    monkeypatch.setitem(GUESTS, "qemu", replace(GUESTS["qemu"], create=Guest))

    def run(line, own=False, **keys):
        setup = [f"{sys.executable} -m http.server -b 127.0.0.1 {port} &"] * own
        return bench.measure(guest="qemu", line=line, on_host=True, setup=setup, **keys)

    return run


def test_a_known_tool_gets_its_server_for_each_run(bench, measure):
    sample = measure("wrk -t1 -c2 -d9 http://localhost:8080/", runs=2, length_s=1)
    assert sample.value == sample.metrics["requests"] > 0 and 0 < sample.guest_busy <= 1
    assert "Running 1s test @ http://127.0.0.1:" in bench.text(sample.output)
    assert bench.benchmark.requirements.port == 8080
    assert bench.benchmark.requirements.plain_programs == ("nginx",)
    assert "program wrk of the host" in bench.benchmark.fingerprint()


def test_any_line_reaches_the_users_server_by_a_url_or_by_variables(bench, measure):
    assert measure("curl -so /dev/null -w '%{http_code}' 'http://localhost:81/no'", own=True).value == 404
    bench.write("load.sh", 'curl -sf "http://$BISECTPERF_ADDRESS/" > /dev/null\necho "${AT:-7}"\n')
    assert measure("./load.sh", own=True, port=81).value == 7


def test_a_line_that_misses_the_guest_gives_no_sample(bench, measure, monkeypatch):
    # Other tests connect on this host too, so the guest gets counters that stand still.
    counters = bench.write("snmp", Path("/proc/net/snmp").read_text())
    monkeypatch.setattr(host_load, "_SERVE", host_load._SERVE.replace("/proc/net/snmp", f"'{counters}'"))
    with pytest.raises(CommitError, match="no connection reached the guest"):
        measure("echo $BISECTPERF_PORT", own=True, port=81)


def test_a_timeout_ends_all_that_the_line_has_started(bench, measure):
    bench.write("load.sh", 'curl -s "http://$BISECTPERF_ADDRESS/"; sleep 987 & echo $! > pid; wait\n')
    with pytest.raises(CommitError, match="did not end within"):
        measure("./load.sh", own=True, port=81, timeout_s=1)
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((bench.folder / "pid").read_text())).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("line", "port"),
    [
        ("wrk http://192.0.2.9/", 80),
        ("redis-benchmark -h 192.0.2.9", 6379),
        ("iperf3 -c 192.0.2.9", 5201),
        ("sockperf pp --tcp -i 192.0.2.9 -p 7", 7),
        ("ab -n 9 https://192.0.2.9/a | tail -n 1", 443),
        ("sh -c 'ab http://192.0.2.9:81/'", 81),
    ],
)
def test_the_lines_host_and_port_become_the_guests(bench, line, port):
    benchmark = for_guest(bench, line, on_host=True)
    assert benchmark.requirements.port == port and not benchmark.requirements.peer
    assert "192.0.2.9" not in benchmark.describe()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sysctl -w a=1; wrk http://localhost/", "several commands"),
        ("hackbench", "names no server"),
        ("memtier_benchmark -p $BISECTPERF_PORT", "which one port"),
        ("curl http://localhost:1/ http://localhost:2/", "which one port"),
        ("curl -o /dev/sdzz http://localhost/", "this host's own /dev/sdzz"),
        ("sockperf pp", "needs UDP or other sockets"),
        ("netperf", "needs UDP or other sockets"),
    ],
)
def test_a_line_that_cannot_work_is_refused_at_once(bench, line, cause):
    with pytest.raises(UsageError, match=cause):
        for_guest(bench, line, on_host=True)


def test_what_the_line_takes_from_the_host_is_watched(bench, monkeypatch):
    monkeypatch.setenv("CLIENTS", "7")
    inner = bench.write("inner.sh", "wrk -c $CLIENTS http://$BISECTPERF_ADDRESS/")
    bench.write("load.sh", "sh inner.sh")
    keys = {"line": "sh load.sh", "on_host": True, "port": 80, "setup": "nginx -c $OF_THE_GUEST"}
    search = command_files.Search(config.load(None, {"benchmark": keys}, bench.folder))
    assert inner in search.files and search.inherited_variables("benchmark") == {"CLIENTS": "7"}


def test_it_needs_a_program_a_server_and_a_guest(bench):
    with pytest.raises(UsageError, match="nothing starts a server on port 80"):
        for_guest(bench, "curl http://localhost/", on_host=True).check()
    with pytest.raises(MissingPrograms, match="no-such-client"):
        for_guest(bench, "no-such-client http://localhost/", on_host=True).fingerprint()
    with pytest.raises(UsageError, match="a guest that boots"):
        bench.configure(line="wrk http://localhost/", on_host=True)
