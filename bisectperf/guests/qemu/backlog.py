"""Lets many clients connect to a forwarded port at once."""

from __future__ import annotations

import contextlib
import os
import socket

_PIDFD_GETFD = 438  # on every architecture, from Linux 5.6


def widen(pid: int, port: int) -> None:
    """QEMU listens with a backlog of 1 and has no setting for it, so most clients would wait for seconds.

    A second `listen` on a copy of its socket changes the backlog. Where that is not allowed, it stays.
    """
    import ctypes

    import psutil

    for one in psutil.net_connections("tcp4"):
        if (one.pid, one.status, one.laddr) == (pid, psutil.CONN_LISTEN, ("127.0.0.1", port)):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, qemu := os.pidfd_open(pid))
                if (copy := ctypes.CDLL(None).syscall(_PIDFD_GETFD, qemu, one.fd, 0)) >= 0:
                    stack.enter_context(socket.socket(fileno=copy)).listen(socket.SOMAXCONN)
