"""Gives a network tool its server for the length of each run."""

from __future__ import annotations

import secrets
import shlex

from bisectperf.bench.base import BenchmarkContext
from bisectperf.bench.line import recognise
from bisectperf.bench.line.settings import LineSettings
from bisectperf.bench.tools.base import Server
from bisectperf.bench.tools.network import is_loopback
from bisectperf.errors import UsageError
from bisectperf.kernel_requirements import Requirements, enabled
from bisectperf.system.script_programs import Call

_START = """\
{enter}{command} > "$BISECTPERF_REPORT.server" 2>&1 < /dev/null &
server=$!
trap 'kill $server 2> /dev/null; wait $server' EXIT
listens() {{ grep -qs ":$(printf %04X "$BISECTPERF_PORT") [0:]* 0A" /proc/$server/net/tcp*; }}
until listens; do kill -0 $server 2> /dev/null || break; sleep 0.1; done
if ! kill -0 $server 2> /dev/null; then
    echo "the server did not start: $(tail -n 1 "$BISECTPERF_REPORT.server")" >&2
    exit 1
fi"""


class NetworkServer:
    def __init__(self, server: Server, call: Call, settings: LineSettings, context: BenchmarkContext) -> None:
        self._server, self._namespace, program = server, recognise.namespace_of(call), call.program
        # The user runs the server on the host that the line names, or in a namespace beside the client's.
        is_beside = bool(settings.tool_line and settings.tool_line.has_server)
        if self._namespace and not (is_beside or is_loopback(server.host) or settings.own_server):
            if not any(server.command[0] in command for command in (*settings.setup, *settings.before_run)):
                raise UsageError(
                    f"the line would connect to {server.host} from a network namespace, and starts no server",
                    "Start it in the line or in `benchmark.setup`, or set `benchmark.own_server: true`.",
                )
            is_beside = True
        self._is_users = is_users = settings.own_server or is_beside
        self._is_peer = not (is_users or is_loopback(server.host))
        if is_users and context.is_virtual and not (is_beside or self._namespace or is_loopback(server.host)):
            raise UsageError(
                f"benchmark.own_server: a guest cannot reach {server.host}, or any other machine",
                "Take that key out, and the server runs on a peer across the guest's NIC.",
            )
        if self._is_peer and not context.is_virtual:
            raise UsageError(
                f"the line would connect to {server.host}, which may be the reporter's machine and not yours",
                "Name localhost to measure over loopback. If you run the server on that host, "
                "set `benchmark.own_server: true`.",
            )
        self.command = list(server.command)
        if "/" in program:  # a build of the user's own has both programs in one folder
            self.command[0] = f'PATH="$(dirname {program}):$PATH" {self.command[0]}'

    @property
    def requirements(self) -> Requirements:
        kconfig = enabled("NAMESPACES NET_NS" if self._is_peer else "")
        programs = () if self._is_users or self.command[0] != self._server.command[0] else (self.command[0],)
        return Requirements(kconfig, plain_programs=programs, peer=self._is_peer)

    def script(self) -> str:
        """Sets the variables that the client's arguments use, and starts the server until the script ends."""
        server = self._server
        if self._is_users:
            return _variables(shlex.quote(server.host), server.port or server.default_port)
        address = "127.0.0.1" if server.host.startswith("localhost") else shlex.quote(server.host)
        # The usual port may be taken on a real machine. These lie below those that Linux gives to clients.
        port = server.port or str(20000 + secrets.randbelow(10000))
        enter = ['nsenter -t "$BISECTPERF_PEER_PID" -n'] if self._is_peer else self._namespace
        start = _START.format(
            enter=" ".join([*enter, "env "]),
            command=" ".join(self.command),
        )
        address = '"$BISECTPERF_PEER"' if self._is_peer else address
        return f"{_variables(address, port)}\n{start}"


def _variables(address: str, port: str) -> str:
    return f"export BISECTPERF_SERVER={address} BISECTPERF_PORT={shlex.quote(port)}"
