"""The SSH wrapper against a real dropbear on loopback."""

import os
import signal
import socket
import threading
from dataclasses import replace

import pytest

from bisectperf.errors import HostError
from bisectperf.system import process
from bisectperf.system.clock import Deadline
from bisectperf.system.ssh import fabric_client
from tests.support.sshd import server


@pytest.fixture
def login(tmp_path):
    key = fabric_client.make_key()
    with server(tmp_path / "server", f"ssh-ed25519 {key.get_base64()}") as (port, host_key):
        yield fabric_client.Login("127.0.0.1", port, "tester", key, host_key)


@pytest.fixture
def runner(login):
    connected = fabric_client.SshRunner(login)
    connected.connect(Deadline(30))
    yield connected
    connected.close()


def server_of(runner):
    return int(runner.run("echo $PPID", timeout_s=30).text)


def test_streams_status_and_binary_input(runner):
    data = os.urandom(200_000)
    result = runner.run(
        "f=$(mktemp -p .); cat > $f; cat $f; echo trouble >&2; exit 3", timeout_s=30, stdin=data
    )
    assert (result.status, result.stdout, result.stderr) == (3, data, b"trouble\n")


def test_a_script_longer_than_dropbear_takes(runner):
    text = "it's $HOME é " * 20_000
    result = runner.run(f"cat; cat <<'END'\n{text}\nEND\nexit 3", timeout_s=30, stdin=b"input ")
    assert (result.status, result.text) == (3, f"input {text}\n")


def test_another_host_key_is_refused(login):
    with pytest.raises(HostError, match="host key"):
        fabric_client.SshRunner(replace(login, host_key=fabric_client.make_key().get_base64())).connect(
            Deadline(30)
        )


def test_a_refused_login_is_the_hosts_fault(login):
    with pytest.raises(HostError, match="refused the SSH key"):
        fabric_client.SshRunner(replace(login, key=fabric_client.make_key())).connect(Deadline(30))


def test_the_users_ssh_config_is_not_used(login, tmp_path, monkeypatch):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text("Host *\n  ProxyCommand false\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    runner = fabric_client.SshRunner(login)
    runner.connect(Deadline(30))
    assert runner.run("echo here", timeout_s=30).text == "here\n"
    runner.close()


def test_a_slow_command_times_out(runner):
    assert runner.run("sleep 3", timeout_s=0.3).timed_out


def test_a_peer_that_is_silent_before_the_command_starts_times_out(runner):
    server = server_of(runner)
    os.kill(server, signal.SIGSTOP)
    try:
        assert runner.run("true", timeout_s=0.3).timed_out
    finally:
        os.kill(server, signal.SIGKILL)


def test_a_dropped_connection_raises_and_is_not_reopened(runner):
    for script in (f"kill -KILL {server_of(runner)}", "true"):
        with pytest.raises(fabric_client.ConnectionLost):
            runner.run(script, timeout_s=30)


def test_the_wait_ends_when_the_peer_is_known_to_be_gone(login):
    gone = threading.Event()
    runner = fabric_client.SshRunner(login, gone.is_set)
    runner.connect(Deadline(30))
    gone.set()
    with pytest.raises(fabric_client.ConnectionLost):
        runner.run("sleep 3", timeout_s=600)


def test_a_port_that_accepts_but_never_speaks(login):
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(fabric_client.ConnectionLost):
        fabric_client.SshRunner(replace(login, port=mute.getsockname()[1])).connect(Deadline(0.3))


def test_a_flood_is_bounded_and_its_end_is_kept(runner):
    result = runner.run("head -c 18000000 /dev/zero; echo 42", timeout_s=60)
    assert len(result.stdout) < process.OUTPUT_LIMIT_BYTES + 2 * process.TAIL_BYTES
    assert result.stdout.endswith(b"42\n")


def test_a_shell_sees_the_end_of_our_input_and_writes_to_our_streams(runner, capfd):
    assert runner.interact("cat; echo out; echo err >&2; exit 7") == 7
    printed = capfd.readouterr()
    assert (printed.out, printed.err) == ("out\n", "err\n")
