"""iperf3: its lines and its outputs."""

import json
import os
import shutil
import socket
import subprocess

import pytest

from bisectperf.bench import BadOutput
from bisectperf.bench.tools.iperf3 import Iperf3
from bisectperf.bench.tools.network import SERVER_ADDRESS, SERVER_PORT
from bisectperf.errors import UsageError
from tests.bench.tools.output_checks import check_saved_output, plan, sample

EXPECTED = {
    "iperf3-tcp.txt": {"bw": 3.89e9 / 8, "sent.bw": 3.93e9 / 8},
    "iperf3-parallel.txt": {"bw": 546073 * 1024, "sent.bw": 546433 * 1024},
    "iperf3-udp.txt": {"bw": 1.13e9 / 8, "sent.bw": 9.73e9 / 8},
    "iperf3-bidir.txt": {"bw": (1.05e9 + 2.94e9) / 8, "sent.bw": (1.15e9 + 3.08e9) / 8},
    "iperf3-server-output.txt": {"bw": 6.74e9 / 8, "sent.bw": 6.75e9 / 8},
    "iperf3-udp.json": {"bw": 2971993018 / 8, "sent.bw": 8591868555 / 8},
    "iperf3-bidir.json": {"bw": (3144233711 + 2854715161) / 8, "sent.bw": (3183198646 + 2910951393) / 8},
    "written-iperf3-3.1-udp.txt": {"bw": 7.5e6, "sent.bw": 1e7},
    "written-iperf3-3.9-udp-bidir.json": {"bw": 2500, "sent.bw": 3000},
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_saved_output(name):
    check_saved_output(Iperf3, name, EXPECTED[name])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (sample("iperf3-interrupted.txt"), "the client has terminated"),
        (sample("iperf3-interrupted.txt").partition("\n")[2], "nothing was received"),
        ('{"start": {}, "end": {}, "error": "unable to connect to server"}', "unable to connect"),
        (sample("iperf3-tcp.txt").replace("3.89 G", "3.8 M"), "garbled"),
        (sample("iperf3-udp.json").replace("2971993018", "297199301"), "garbled"),
    ],
)
def test_a_bad_run_is_refused(text, cause):
    with pytest.raises(BadOutput, match=cause):
        Iperf3.parse(text)


@pytest.mark.parametrize(
    ("line", "kept", "host", "port", "kconfig", "expected_s"),
    [
        ("-c box -p5202 -t 30 -O 2 -P $N", "-t 30 -O 2 -P $N -J -i 0", "box", "5202", "", 32),
        ("--client=box%eth0 -B 192.0.2.2 --logfile x -i1 -6Z", "-Z -J -i 0", "box", "", "", 10),
        ("-c localhost -6 -t 0", "-J -i 0 -t 10", "::1", "", "IPV6", 10),
        ("-c box -n 1G -C bbr", "-n 1G -C bbr -J -i 0", "box", "", "TCP_CONG_ADVANCED TCP_CONG_BBR", None),
        ("-c box --sctp --fq-rate 1G --json-stream", "--sctp --fq-rate 1G -J -i 0", "box", "", "IP_SCTP", 10),
    ],
)
def test_the_plan(line, kept, host, port, kconfig, expected_s):
    run = plan(Iperf3, line)
    assert " ".join(run.arguments) == f"-c {SERVER_ADDRESS} -p {SERVER_PORT} {kept}"
    assert (run.server.host, run.server.port, run.kconfig, run.expected_s) == (
        host,
        port,
        kconfig,
        expected_s,
    )


@pytest.mark.parametrize("line", ["-s", "-sD -p 5201", ""])
def test_a_line_without_a_client_is_refused(line):
    with pytest.raises(UsageError, match="client"):
        plan(Iperf3, line)


@pytest.mark.skipif(not shutil.which("iperf3"), reason="iperf3 is not installed")
@pytest.mark.parametrize("options", ["-n 4M -P 2 -R", "-u -b 10M -t 1 -O 1"])
def test_a_real_run(options):
    run = plan(Iperf3, f"-c localhost -p 1 {options}")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        env = os.environ | {"BISECTPERF_SERVER": "127.0.0.1", "BISECTPERF_PORT": str(free.getsockname()[1])}
    serve, script = (
        " ".join(["exec", *run.server.command, "--forceflush"]),
        " ".join(["iperf3", *run.arguments]),
    )
    with subprocess.Popen(["sh", "-c", serve], env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("listening" in line for line in server.stdout)
            text = subprocess.check_output(["sh", "-c", script], env=env, text=True, timeout=60)
        finally:
            server.kill()
    assert Iperf3.parse(text)["bw"] == json.loads(text)["end"]["sum_received"]["bits_per_second"] / 8
