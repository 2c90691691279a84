"""What a network tool needs: kernel options, and its server for the length of each run."""

from __future__ import annotations

import re
import secrets
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bisectperf.bench.base import BenchmarkContext, Surroundings, ToolLine
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.errors import UsageError
from bisectperf.kernel_requirements import Requirements, enabled
from bisectperf.system import script_programs
from bisectperf.system.script_programs import Call, call_of

# Shell words that a tool may put into its arguments and into its server's command.
SERVER_ADDRESS = '"$BISECTPERF_SERVER"'
SERVER_PORT = '"$BISECTPERF_PORT"'
# Commands that tell whether a server listens.
ON_TCP = 'grep -qs ":$(printf %04X "$BISECTPERF_PORT") [0:]* 0A" /proc/net/tcp*'
ON_UDP = 'grep -qs ":$(printf %04X "$BISECTPERF_PORT") [0:]* 07" /proc/net/udp*'

IPV6_LOOPBACK = "::1"
_LOCAL = re.compile(r"localhost6?|ip6-localhost|127(\.\d+){3}")
_CONGESTION = re.compile(
    r"bbr|bic|cdg|cubic|dctcp|hstcp|htcp|hybla|illinois|lp|nv|scalable|ve(gas|no)|westwood|yeah"
)
_URL = re.compile(
    r"""(?P<quote>["']?)(?P<scheme>\w+)://(?:(?P<login>[^/@"']*)@)?"""
    r"""(?P<address>(?P<host>\[[\w:.%]+\]|[\w.${}-]+)(?::(?P<port>[\w${}]+))?)(?=[/?"']|$)"""
)
# Any other program that runs before a client may be its server, or may start it.
_STARTS_NO_SERVER = re.compile(
    r"|[:\[]|cd|echo|export|printf|set|test|true|ulimit|sleep|sync|date|seq|nproc|uname|cat|tee|[ef]?grep|awk"
    r"|sed|cut|head|tail|sort|tr|wc|bc|rm|mkdir|chmod|mount|mkfs\S*|swapo(n|ff)|modprobe|sysctl|cpupower"
    r"|ip|tc|ethtool|ip6?tables|nft|ipset|curl|redis-(cli|benchmark)|wrk2?|sockperf (?!sr|server).*"
)
_LOG = '"${BISECTPERF_FILES%/*}/server.log"'
_START = """\
if {listens}; then
    echo "another server is on port $BISECTPERF_PORT; to measure that one, set benchmark.own_server" >&2
    exit 1
fi
ulimit -n "$(ulimit -Hn)" 2> /dev/null
{prepare}
{command} > {log} 2>&1 < /dev/null &
server=$!
trap 'kill $server 2> /dev/null; wait $server 2> /dev/null' EXIT
lives() {{ kill -0 $server 2> /dev/null || {{ echo "the server $1: $(tail -n 1 {log})" >&2; exit 1; }}; }}
until {listens}; do lives "did not start"; sleep 0.1; done"""
AWAIT = """\
tries=600
until {listens}; do
    [ $((tries -= 1)) -gt 0 ] && sleep 0.1 && continue
    echo "no server is on port $BISECTPERF_PORT; benchmark.setup must start one" >&2
    exit 1
done"""


@dataclass(frozen=True)
class Server:
    """What a network tool talks to. It is started before each run, and ended after it."""

    command: Sequence[str]  # shell words; it stays in the foreground. Without any, only the user can start it
    host: str  # as the line names it
    port: str  # if the line names one
    default_port: str
    listens: str = ON_TCP
    prepare: str = ""  # a script that comes before the command
    is_service: bool = False  # users have their own, with settings that matter
    has_one_tcp_port: bool = False  # and all of the load goes through that


def service(command: Sequence[str], host: str, port: str, listens: str = ON_TCP, prepare: str = "") -> Server:
    """It keeps to its port, so that one of the user's is never passed over unnoticed."""
    host = "127.0.0.1" if host in ("", "0.0.0.0") else server_host(host, wants_ipv6=False)
    return Server(
        command, host, port, port, listens, prepare, is_service=True, has_one_tcp_port=listens == ON_TCP
    )


@dataclass(frozen=True)
class Url:
    scheme: str
    login: str
    host: str
    port: str
    to_server: str  # the same shell word, with the server's address

    @property
    def port_or_default(self) -> str:
        return self.port or {"http": "80", "https": "443"}.get(self.scheme, "")


def url_in(word: str) -> Url | None:
    if not (found := _URL.match(word)):
        return None
    (start, end), quote = found.span("address"), found["quote"]
    to_server = f'{word[:start]}{quote}"$BISECTPERF_ADDRESS"{quote}{word[end:]}'
    return Url(
        found["scheme"], found["login"] or "", found["host"].strip("[]"), found["port"] or "", to_server
    )


def variables(host: str, port: str) -> dict[str, str]:
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return {"BISECTPERF_SERVER": host, "BISECTPERF_PORT": port, "BISECTPERF_ADDRESS": address}


def server_host(host: str, wants_ipv6: bool) -> str:
    is_ipv6 = wants_ipv6 or host in ("localhost6", "ip6-localhost")
    return IPV6_LOOPBACK if is_ipv6 and _LOCAL.fullmatch(host) else host


def _is_loopback(host: str) -> bool:
    return host == IPV6_LOOPBACK or bool(_LOCAL.fullmatch(host))


def kconfig(host: str, congestion: Iterable[str] = (), *, sctp: bool = False, mptcp: bool = False) -> str:
    """`congestion` names algorithms. Reno is in every kernel, and those from other trees have no option."""
    names = dict.fromkeys(name.replace("highspeed", "hstcp") for name in congestion)
    options = [f"TCP_CONG_{name.upper()}" for name in names if _CONGESTION.fullmatch(name)]
    needs = {"TCP_CONG_ADVANCED": options, "IPV6": host == IPV6_LOOPBACK, "IP_SCTP": sctp, "MPTCP": mptcp}
    return " ".join([*(option for option, is_needed in needs.items() if is_needed), *options])


def namespace_of(call: Call) -> list[str]:
    """The words that enter the call's network namespace."""
    return [word for one in call.wrapping if "netns" in one[1:2] or one[0] == "nsenter" for word in one]


def _may_start_server(scripts: Iterable[str]) -> bool:
    calls = (call_of(command) for script in scripts for command in script_programs.commands(script))
    names = ([call.name, *call.arguments[: call.name == "sockperf"]] for call in calls)
    return not all(_STARTS_NO_SERVER.fullmatch(" ".join(name)) for name in names)


class NetworkServer:
    def __init__(
        self, server: Server, line: ToolLine, settings: BenchmarkSettings, context: BenchmarkContext
    ) -> None:
        self._server, self._is_on_host, program = server, line.on_host, line.call.program
        self._namespace = [] if line.on_host else namespace_of(line.call)
        hooks, is_local = (*settings.setup, *settings.before_run), line.on_host or _is_loopback(server.host)
        is_started = server.is_service and _may_start_server([line.before, *hooks])
        # The user runs the server on the host that the line names, or in a namespace beside the client's.
        is_beside = line.has_server or (is_started and bool(self._namespace))
        if self._namespace and not (is_beside or is_local or line.own_server):
            if not any(name in command for name in server.command[:1] for command in hooks):
                raise UsageError(
                    f"the line would connect to {server.host} from a network namespace, and starts no server",
                    "Start it in the line or in `benchmark.setup`, or set `benchmark.own_server: true`.",
                )
            is_beside = True
        self.is_users = line.own_server or is_beside or is_started
        self._is_awaited = is_started and is_local and not (line.own_server or is_beside)
        self.is_peer = not (self.is_users or is_local)
        if not (is_local or is_beside):
            if line.own_server and context.is_virtual and not (is_started or self._namespace):
                raise UsageError(
                    f"benchmark.own_server: a guest cannot reach {server.host}, or any other machine",
                    "Take that key out, and the server runs on a peer across the guest's NIC.",
                )
            if not (line.own_server or context.is_virtual):
                raise UsageError(
                    f"the line would connect to {server.host}, which may be the reporter's machine and not "
                    "yours",
                    "Name localhost to measure over loopback. If you run the server on that host, "
                    "set `benchmark.own_server: true`.",
                )
        if not (self.is_users or server.command):
            raise UsageError(
                "the line needs a server for TLS, a cluster or multicast, and bisectperf starts none",
                "Start yours in `benchmark.setup`, or set `benchmark.own_server: true` if it is running.",
            )
        # A build of the user's own may have both programs in one folder.
        self._path = [f'PATH="$(dirname {program}):$PATH"'] * ("/" in program and not line.on_host)

    @property
    def requirements(self) -> Requirements:
        kconfig = enabled("NAMESPACES NET_NS" if self.is_peer else "")
        programs = () if self.is_users else (self._server.command[0],)
        if self._path:
            return Requirements(kconfig, optional_programs=programs, peer=self.is_peer)
        return Requirements(kconfig, plain_programs=programs, peer=self.is_peer)

    def surroundings(self) -> Surroundings:
        """Sets the variables that the client's arguments use, and starts the server until the script ends."""
        server = self._server
        if self.is_users and self._is_on_host:
            return Surroundings()
        if self.is_users:
            wait = AWAIT.format(listens=server.listens) if self._is_awaited else ""
            return Surroundings(before=_exports(server.host, server.port or server.default_port) + wait)
        host = "127.0.0.1" if server.host.startswith("localhost") else server.host
        # The usual port may be taken on a real machine. These lie below those that Linux gives to clients.
        port = server.port or str(20000 + secrets.randbelow(10000))
        enter = ['nsenter -t "$BISECTPERF_PEER_PID" -n'] if self.is_peer else self._namespace
        start = _START.format(
            listens=" ".join([*enter, server.listens]),
            prepare=server.prepare,
            command=" ".join([*enter, "env", *self._path, *server.command]),
            log=_LOG,
        )
        exports = "" if self._is_on_host else _exports("$BISECTPERF_PEER" if self.is_peer else host, port)
        return Surroundings(before=exports + start, after='lives "ended during the run"')


def _exports(host: str, port: str) -> str:
    """The line may give either in a variable."""
    values = variables(host, port).items()
    words = (
        f'{name}="{value}"' if "$" in value else f"{name}={shlex.quote(value)}" for name, value in values
    )
    return f"export {' '.join(words)}\n"
