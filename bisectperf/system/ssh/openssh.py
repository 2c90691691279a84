"""Runs commands as root on one of the user's machines: this one, or one that their `ssh` can reach.

OpenSSH itself makes the connection, since fabric does not read all of ~/.ssh/config. It ignores `Include`,
for example.
"""

from __future__ import annotations

import contextlib
import re
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bisectperf.errors import HostError, TransientError
from bisectperf.system import error_lines, host, process
from bisectperf.system.clock import Deadline
from bisectperf.system.process import Result
from bisectperf.system.ssh import keep_trying, shortened_script

# These options go into a file, because those on the command line do not reach jump hosts. The first value
# of an option wins.
_CONFIG = """\
BatchMode yes
StrictHostKeyChecking yes
NoHostAuthenticationForLocalhost no
UpdateHostKeys no
ControlMaster no
ControlPersist no
ClearAllForwardings yes
ForwardAgent no
RemoteCommand none
RequestTTY no
LogLevel ERROR
ConnectTimeout 20
ServerAliveInterval 15
ServerAliveCountMax 8
Include "{user}"
Include /etc/ssh/ssh_config
"""
_REFUSALS = {
    r"IDENTIFICATION HAS CHANGED|[Hh]ost key for \S+ has changed": "a host key has changed",
    r"Host key verification failed": "a host key is not in known_hosts",
    r"Permission denied \(|Too many authentication failures": "the login was refused",
    r"[Bb]ad configuration option|Bad owner or permissions": "the ssh config is not usable",
}
_SSH_FAILED = 255
_ATTEMPT_S = 90.0
_SETUP_TIMEOUT_S = 1800.0


class Unreachable(TransientError):
    """The machine did not answer, or the connection was dropped."""


class Remote:
    def __init__(self, destination: str, ssh_config: Path | None = None) -> None:
        """An empty destination is this machine."""
        self.destination, self.ssh_config = destination, ssh_config
        self.name = destination or "this machine"
        self._stack = contextlib.ExitStack()
        self._master: subprocess.Popen[bytes] | None = None
        self._ssh: list[str] = []
        self._sudo: list[str] | None = None

    @property
    def dropped(self) -> bool:
        return bool(self.destination) and (self._master is None or self._master.poll() is not None)

    def connect(self, patience_s: float = 0.0) -> None:
        """Connects if need be. A refusal raises HostError at once, and silence ends in Unreachable."""
        deadline = Deadline(patience_s)

        def attempt() -> None:
            try:
                if self.dropped:
                    self._open()
                self._check_for_root_or_sudo()
            except Unreachable:
                self.close()
                raise

        keep_trying(attempt, Unreachable, until=lambda: deadline.expired, every_s=1)

    def close(self) -> None:
        self._stack.close()
        self._master = None

    def run(self, script: str, *, timeout_s: float, stdin: bytes | Path = b"") -> Result:
        argv = self._argv(script)
        result = process.run(argv, timeout_s=timeout_s, stdin=stdin, env=process.user_environment())
        if self.destination and result.status == _SSH_FAILED and not result.timed_out:
            self.close()
            raise Unreachable(f"the connection to {self.name} was dropped")
        return result

    def check(
        self, script: str, what: str, *, stdin: bytes | Path = b"", timeout_s: float = _SETUP_TIMEOUT_S
    ) -> str:
        """Runs a script that sets the machine up. A failure raises HostError, since no commit causes it."""
        result = self.run(f"set -e\n{script}", timeout_s=timeout_s, stdin=stdin)
        if result.timed_out:
            self.close()
            raise Unreachable(f"{what} on {self.name} did not end within {timeout_s:.0f} s")
        if not result.ok:
            stderr = result.stderr.decode(errors="replace")
            cause = error_lines.cause_of(stderr) or error_lines.explain(result)
            raise HostError(f"{what} on {self.name} failed: {cause}")
        return result.text

    def missing(self, programs: list[str]) -> list[str]:
        script = (
            f'for name in {shlex.join(programs)}; do command -v "$name" > /dev/null || echo "$name"; done'
        )
        return self.check(script, "looking for programs").split()

    def direct_address(self) -> str:
        """The machine's own address if our connection goes straight to that, or else an empty string."""
        import psutil

        assert self._master
        # Without sudo, which drops the variable.
        argv = [*self._ssh, "--", self.destination, "echo $SSH_CONNECTION"]
        theirs = process.run(argv, timeout_s=_ATTEMPT_S, env=process.user_environment()).text.split()[-2:]
        peers = (one.raddr for one in psutil.net_connections("tcp") if one.pid == self._master.pid)
        return next((peer[0] for peer in peers if peer and [*map(str, peer)] == theirs), "")

    def spawn(self, script: str) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
        return process.spawn(self._argv(script), env=process.user_environment(), merge_stderr=True)

    def interact(self, script: str) -> int:
        return process.interact(self._argv(script, "-t"))

    @contextlib.contextmanager
    def tunnel(self, address: str, port: int) -> Iterator[socket.socket]:
        """Opens a TCP connection from the remote machine, and yields a local socket for it."""
        if not self.destination:
            with socket.create_connection((address, port), timeout=10) as direct:
                yield direct
            return
        ours, theirs = socket.socketpair()
        argv = [*self._ssh, "-W", f"{address}:{port}", "--", self.destination]
        with ours, theirs, process.spawn(argv, env=process.user_environment(), stdio_socket=theirs.fileno()):
            theirs.close()
            yield ours

    def _argv(self, script: str, *options: str) -> list[str]:
        script = shortened_script(script, self) if self.destination else script
        script = f'export PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin" LC_ALL=C; cd /\n{script}'
        argv = [*(self._sudo or []), "sh", "-c", script]
        if not self.destination:
            return argv
        if self.dropped:
            raise Unreachable(f"the connection to {self.name} was dropped")
        # ssh exits with 255 when it fails, so the command's own 255 becomes 254.
        line = f'{shlex.join(argv)}; status=$?; exit "$((status == {_SSH_FAILED} ? 254 : status))"'
        return [*self._ssh, *options, "--", self.destination, line]

    def _open(self) -> None:
        self.close()
        ssh = str(host.require_programs(["ssh"])["ssh"])
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="bisectperf-")))
        (folder / "config").write_text(_CONFIG.format(user=self.ssh_config or Path.home() / ".ssh/config"))
        shared = [ssh, "-F", str(folder / "config")]
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {shlex.join(shared)} "$@"\n')  # for a ProxyCommand
        (folder / "ssh").chmod(0o700)
        env = process.user_environment() | {"PATH": f"{folder}:{process.search_path()}"}
        control = folder / "control"
        argv = [*shared, "-S", str(control), "-o", "ControlMaster=yes", "-N", "--", self.destination]
        master = self._stack.enter_context(process.spawn(argv, env=env, merge_stderr=True))
        Deadline(_ATTEMPT_S).wait_for(lambda: control.exists() or master.poll() is not None, every_s=0.02)
        if not control.exists():
            process.stop(master)
            raise self._explain(master.communicate()[0].decode(errors="replace"))
        # With ProxyCommand=false, ssh cannot silently connect again once the master is gone.
        self._master, self._ssh = master, [*shared, "-S", str(control), "-o", "ProxyCommand=false"]

    def _explain(self, output: str) -> HostError:
        lines = [line.strip() for line in output.splitlines() if line.strip()]
        for pattern, cause in _REFUSALS.items():
            if re.search(pattern, output):
                relevant = [line for line in lines if re.search(r"key (is known )?for|denied|[Bb]ad ", line)]
                return HostError(
                    f"cannot log in to {self.name}: {cause}: {(relevant or lines)[-1]}",
                    f"`ssh {self.destination} true` must work without asking anything.",
                )
        return Unreachable(f"cannot reach {self.name}: {lines[0] if lines else 'no answer'}")

    def _check_for_root_or_sudo(self) -> None:
        if self._sudo is not None:
            return
        if self.check("id -u", "asking who we are", timeout_s=_ATTEMPT_S).split()[-1:] == ["0"]:
            self._sudo = []
            return
        result = self.run("sudo -n true", timeout_s=_ATTEMPT_S)
        if not result.ok:
            raise HostError(
                f"sudo does not work on {self.name}: {error_lines.explain(result)}",
                "Log in as root, or let this user run commands through sudo without a password.",
            )
        self._sudo = ["sudo", "-n"]
