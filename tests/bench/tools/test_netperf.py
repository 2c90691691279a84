"""netperf: its lines and its outputs."""

import pytest

from bisectperf.bench import BadOutput
from bisectperf.bench.tools.netperf import Netperf
from bisectperf.bench.tools.network import SERVER_ADDRESS, SERVER_PORT
from bisectperf.errors import UsageError
from tests.bench.tools.output_checks import check_saved_output, plan, sample

MBIT = 1e6 / 8
KEYS = "-k THROUGHPUT,THROUGHPUT_UNITS"
EXPECTED = {
    "netperf-stream.txt": {"bw": 4701.47 * MBIT},
    "netperf-cpu.txt": {"bw": 585.13 * 2**20},
    "netperf-udp.txt": {"bw": 236.08 * MBIT},
    "netperf-udp-cpu.txt": {"bw": 14_100 * MBIT},
    "netperf-dg.txt": {"bw": 12383.43 * MBIT},
    "netperf-omni.txt": {"bw": 4963.82 * MBIT},
    "netperf-keys.txt": {"bw": 277 * MBIT},
    "netperf-rr.txt": {"transactions": 30624.27},
    "netperf-rr-cpu.txt": {"transactions": 32407.98},
    "netperf-cc.txt": {"transactions": 8950.44},
    "netperf-csv.txt": {"transactions": 7570.72},
    "netperf-confidence.txt": {"transactions": 35462.93},
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_saved_output(name):
    check_saved_output(Netperf, name, EXPECTED[name])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (sample("netperf-failed.txt"), "Message too long"),
        (sample("netperf-stream.txt") + "netperf: remote error 4\n", "remote error 4"),
        (sample("netperf-udp.txt").replace("236.08", "0.00"), "nothing was received"),
        (sample("netperf-stream.txt").partition("\n")[0] + "\n4701.47\n", "-v 0"),
        (sample("netperf-csv.txt").replace(",Throughput,", ",Local Send Throughput,"), "missing"),
    ],
)
def test_a_bad_run_is_refused(text, cause):
    with pytest.raises(BadOutput, match=cause):
        Netperf.parse(text)


@pytest.mark.parametrize(
    ("line", "kept", "metric", "expected_s"),
    [
        (
            "-4 -H 127.0.0.1 -t TCP_STREAM -c -C -l 300 -- -m 5K",
            f"-t TCP_STREAM -c -C -l 300 -f k -- -m 5K {KEYS}",
            "bw",
            300,
        ),
        (
            "-t tcp_crr -P 0 -v0 -f m -- -o min_latency -r 1,1",
            f"-t tcp_crr -- -r 1,1 {KEYS},MIN_LATENCY",
            "transactions",
            10,
        ),
        ("-t TCP_CC -l 0 -L 192.0.2.2 -- -H 192.0.2.1", "-t TCP_CC -l 10 --", "transactions", 10),
        ("-t omni -l -1000 -- -d rr -O", f"-t omni -l -1000 -- -d rr {KEYS}", "transactions", None),
        ("-t omni -i 30,3 -- -T udp", f"-t omni -i 30,3 -f k -- -T udp {KEYS}", "bw", None),
        ("-t SCTP_STREAM_MANY -- -N 4", "-t SCTP_STREAM_MANY -f k -- -N 4", "bw", 10),
    ],
)
def test_the_plan(line, kept, metric, expected_s):
    run = plan(Netperf, line)
    assert " ".join(run.arguments) == f"-H {SERVER_ADDRESS} -p {SERVER_PORT} {kept}"
    assert (run.metrics[0].name, run.expected_s) == (metric, expected_s)


@pytest.mark.parametrize(
    ("line", "host", "port", "kconfig"),
    [
        ("", "localhost", "", ""),
        ("-6", "::1", "", "IPV6"),
        ("-H box,6 -p 5000,6000 -t SCTP_RR", "box", "5000", "IP_SCTP"),
        ("-- -K reno,dctcp", "localhost", "", "TCP_CONG_ADVANCED TCP_CONG_DCTCP"),
    ],
)
def test_the_server_and_the_kernel_options(line, host, port, kconfig):
    run = plan(Netperf, line)
    assert (run.server.host, run.server.port, run.kconfig) == (host, port, kconfig)


@pytest.mark.parametrize(("line", "cause"), [("-t LOC_CPU", "no known rate"), ("-N -H box", "-N")])
def test_a_line_without_a_figure_is_refused(line, cause):
    with pytest.raises(UsageError, match=cause):
        plan(Netperf, line)
