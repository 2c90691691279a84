"""A port that a real QEMU forwards."""

import contextlib
import signal
import socket

import psutil

from bisectperf.guests.qemu import backlog
from bisectperf.system import process
from bisectperf.system.clock import Deadline


def test_many_clients_connect_while_qemu_is_busy():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    forward = f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{address[1]}-:80"
    argv = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-machine", "none", "-netdev", forward]
    with process.spawn(argv, grace_s=0) as qemu, contextlib.ExitStack() as clients:
        assert Deadline(60).wait_for(lambda: address in [one.laddr for one in psutil.net_connections()])
        qemu.send_signal(signal.SIGSTOP)
        backlog.widen(qemu.pid, address[1])
        for _ in range(50):
            assert (
                clients.enter_context(socket.create_connection(address, timeout=10)).getpeername() == address
            )
