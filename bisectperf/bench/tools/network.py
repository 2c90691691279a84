"""What a network tool needs: kernel options, and its server for the length of each run."""

from __future__ import annotations

import re
import secrets
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bisectperf.bench.base import BenchmarkContext, ToolLine
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.errors import UsageError
from bisectperf.kernel_requirements import Requirements, enabled
from bisectperf.system.script_programs import Call

# Shell words that a tool may put into its arguments and into its server's command.
SERVER_ADDRESS = '"$BISECTPERF_SERVER"'
SERVER_PORT = '"$BISECTPERF_PORT"'

IPV6_LOOPBACK = "::1"
_LOCAL = re.compile(r"localhost6?|ip6-localhost|127(\.\d+){3}")
_CONGESTION = re.compile(
    r"bbr|bic|cdg|cubic|dctcp|hstcp|htcp|hybla|illinois|lp|nv|scalable|ve(gas|no)|westwood|yeah"
)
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


@dataclass(frozen=True)
class Server:
    """What a network tool talks to. It is started before each run, and ended after it."""

    command: Sequence[str]  # shell words; it stays in the foreground, and listens on TCP
    host: str  # as the line names it
    port: str  # if the line names one
    default_port: str


def server_host(host: str, wants_ipv6: bool) -> str:
    is_ipv6 = wants_ipv6 or host in ("localhost6", "ip6-localhost")
    return IPV6_LOOPBACK if is_ipv6 and _LOCAL.fullmatch(host) else host


def _is_loopback(host: str) -> bool:
    return host == IPV6_LOOPBACK or bool(_LOCAL.fullmatch(host))


def kconfig(host: str, congestion: Iterable[str], *, sctp: bool, mptcp: bool = False) -> str:
    """`congestion` names algorithms. Reno is in every kernel, and those from other trees have no option."""
    names = dict.fromkeys(name.replace("highspeed", "hstcp") for name in congestion)
    options = [f"TCP_CONG_{name.upper()}" for name in names if _CONGESTION.fullmatch(name)]
    needs = {"TCP_CONG_ADVANCED": options, "IPV6": host == IPV6_LOOPBACK, "IP_SCTP": sctp, "MPTCP": mptcp}
    return " ".join([*(option for option, is_needed in needs.items() if is_needed), *options])


def namespace_of(call: Call) -> list[str]:
    """The words that enter the call's network namespace."""
    return [word for one in call.wrapping if "netns" in one[1:2] or one[0] == "nsenter" for word in one]


class NetworkServer:
    def __init__(
        self, server: Server, line: ToolLine, settings: BenchmarkSettings, context: BenchmarkContext
    ) -> None:
        self._server, self._namespace, program = server, namespace_of(line.call), line.call.program
        # The user runs the server on the host that the line names, or in a namespace beside the client's.
        is_beside = line.has_server
        if self._namespace and not (is_beside or _is_loopback(server.host) or line.own_server):
            if not any(server.command[0] in command for command in (*settings.setup, *settings.before_run)):
                raise UsageError(
                    f"the line would connect to {server.host} from a network namespace, and starts no server",
                    "Start it in the line or in `benchmark.setup`, or set `benchmark.own_server: true`.",
                )
            is_beside = True
        self._is_users = is_users = line.own_server or is_beside
        self._is_peer = not (is_users or _is_loopback(server.host))
        if (
            is_users
            and context.is_virtual
            and not (is_beside or self._namespace or _is_loopback(server.host))
        ):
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
