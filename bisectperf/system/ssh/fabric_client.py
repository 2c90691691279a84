"""The SSH client for our own guests. Every operation has a deadline, and it never reconnects by itself."""

from __future__ import annotations

import base64
import contextlib
import io
import logging
import os
import select
import shutil
import socket
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import fabric
import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from bisectperf.errors import HostError
from bisectperf.system.clock import Deadline
from bisectperf.system.process import Capture, Result
from bisectperf.system.ssh import keep_trying, shortened_script

# paramiko prints a traceback for every refused banner, and those are routine while a guest boots.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

_DROPPED = (paramiko.SSHException, EOFError, OSError)
_ATTEMPT_S = 30.0

Key = paramiko.PKey


class ConnectionLost(Exception):
    """The server went away. The code that started the server has to decide whose fault that is."""


def make_key() -> Key:
    """Makes a temporary ed25519 key that exists in memory only."""
    text = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return paramiko.Ed25519Key(file_obj=io.StringIO(text.decode()))


@dataclass(frozen=True)
class Login:
    host: str
    port: int
    user: str
    key: Key
    host_key: str  # the server's ed25519 public key in base64; no other is accepted
    # This opens a tunnel to a server that cannot be reached directly.
    dial: Callable[[], contextlib.AbstractContextManager[socket.socket]] | None = None


class SshRunner:
    """A connection that uses nothing of the user's: no agent, no ~/.ssh/config, no known_hosts."""

    def __init__(self, login: Login, peer_is_gone: Callable[[], bool] = lambda: False) -> None:
        self._login = login
        self._peer_is_gone = peer_is_gone
        self._tunnel = contextlib.ExitStack()
        self._connection = fabric.Connection(
            login.host,
            user=login.user,
            port=login.port,
            config=fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig()),
            connect_timeout=_ATTEMPT_S,
            connect_kwargs={
                "pkey": login.key,
                "allow_agent": False,
                "look_for_keys": False,
                "banner_timeout": _ATTEMPT_S,
                "auth_timeout": _ATTEMPT_S,
            },
        )
        client = self._connection.client
        client.set_missing_host_key_policy(paramiko.RejectPolicy())
        name = login.host if login.port == 22 else f"[{login.host}]:{login.port}"
        client.get_host_keys().add(
            name, "ssh-ed25519", paramiko.Ed25519Key(data=base64.b64decode(login.host_key))
        )

    def connect(self, deadline: Deadline) -> None:
        """Tries until the server answers. A forwarded port accepts connections before the guest listens."""
        keep_trying(
            lambda: self._open(deadline),
            ConnectionLost,
            until=lambda: deadline.expired or self._peer_is_gone(),
            every_s=0.2,
        )

    def _open(self, deadline: Deadline) -> None:
        where = f"{self._login.user}@{self._login.host}:{self._login.port}"
        try:
            if self._login.dial:
                self._connection.connect_kwargs["sock"] = self._tunnel.enter_context(self._login.dial())
            with self._disconnecting_at(deadline):
                self._connection.open()
        except paramiko.BadHostKeyException as error:
            raise HostError(f"{where} answered with a host key that is not the guest's") from error
        except _DROPPED as error:
            transport = self._connection.client.get_transport()
            answered = transport is not None and transport.is_active() and "timeout" not in str(error)
            self.close()
            if isinstance(error, paramiko.AuthenticationException) and answered:
                raise HostError(f"{where} refused the SSH key") from error
            raise ConnectionLost(str(error) or "no answer") from error

    def run(self, script: str, *, timeout_s: float, stdin: bytes = b"") -> Result:
        script = shortened_script(script, self)
        deadline, out, err = Deadline(timeout_s), Capture(), Capture()
        transport = self._connection.client.get_transport()
        status, cause = -1, "the connection was dropped"
        try:
            if transport is not None:
                with self._disconnecting_at(deadline), transport.open_session(timeout=timeout_s) as channel:
                    status = _run_on_channel(channel, script, stdin, out, err)
        except _DROPPED as error:
            cause = str(error) or cause
        if status == -1 and not deadline.expired:
            if transport is None or not transport.is_active():
                raise ConnectionLost(cause)
            err.add(b"\nthe command was killed by a signal")
        return Result(status, out.finish(), err.finish(), timed_out=status == -1 and deadline.expired)

    def interact(self, script: str) -> int:
        script = shortened_script(script, self)
        with self._connection.client.get_transport().open_session(timeout=_ATTEMPT_S) as channel:
            if os.isatty(0):
                channel.get_pty(os.environ.get("TERM", "vt100"), *shutil.get_terminal_size())
            channel.exec_command(script)
            with _raw_terminal():
                _connect_to_terminal(channel)
            if (status := int(channel.recv_exit_status())) == -1:
                raise ConnectionLost("the connection was dropped")
            return status

    def close(self) -> None:
        self._connection.client.close()
        self._tunnel.close()

    @contextlib.contextmanager
    def _disconnecting_at(self, deadline: Deadline) -> Iterator[None]:
        """paramiko waits for ever on a silent peer. Closing the transport from a thread releases it."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(0.1):
                if deadline.expired or self._peer_is_gone():
                    transport = self._connection.client.get_transport()
                    if transport:
                        transport.close()

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def _pass_output_on(
    channel: paramiko.Channel, out: Callable[[bytes], None], err: Callable[[bytes], None]
) -> Iterator[None]:
    """Goes on until the output ends, and yields whenever the caller should wait for more."""
    while True:
        ended = channel.closed or channel.eof_received
        if channel.recv_ready():
            out(channel.recv(1 << 20))
        elif channel.recv_stderr_ready():
            err(channel.recv_stderr(1 << 20))
        elif ended:
            return
        else:
            yield


def _run_on_channel(channel: paramiko.Channel, script: str, stdin: bytes, out: Capture, err: Capture) -> int:
    channel.exec_command(script)
    with contextlib.suppress(OSError):  # the command may end without reading its input
        channel.sendall(stdin)
        channel.shutdown_write()
    for _ in _pass_output_on(channel, out.add, err.add):
        select.select([channel], [], [], 0.5)
    return channel.recv_exit_status()


def _connect_to_terminal(channel: paramiko.Channel) -> None:
    sources, size = [0], shutil.get_terminal_size()
    for _ in _pass_output_on(channel, partial(_write_all, 1), partial(_write_all, 2)):
        if 0 in select.select([channel.fileno(), *sources], [], [], 0.5)[0]:
            if data := os.read(0, 1 << 16):
                channel.sendall(data)
            else:
                channel.shutdown_write()
                sources = []
        elif os.isatty(0) and size != (size := shutil.get_terminal_size()):
            channel.resize_pty(*size)


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    """Passes every key on as it is, including Ctrl-C."""
    if not os.isatty(0):
        yield
        return
    before = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
