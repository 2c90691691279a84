"""redis-benchmark, with an empty redis-server that saves nothing."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from bisectperf.bench.base import RunFailed, latency, refuse, sign_of
from bisectperf.bench.tools import network
from bisectperf.bench.tools.base import ToolRun
from bisectperf.bench.tools.network import SERVER_ADDRESS, SERVER_PORT
from bisectperf.bench.tools.reports import REQUESTS, Figures, N, Report, nanoseconds, of_cases
from bisectperf.errors import UsageError
from bisectperf.system.shell import unquoted

_WITH_VALUE = re.compile(
    r"-[hpsaucndkrPt]|--(user|dbnum|threads|precision|seed|sni|cacert(dir)?|cert|key|tls-cipher\w+)"
)
_TESTS = """PING_INLINE PING_MBULK SET GET INCR LPUSH RPUSH LPOP RPOP SADD HSET SPOP ZADD ZPOPMIN
    LRANGE_100 LRANGE_300 LRANGE_500 LRANGE_600 MSET XADD"""
_LATENCIES = [latency(f"latency.{name}") for name in ("mean", "min", "p50", "p95", "p99", "max")]
_SERVER = (
    *("redis-server", "--bind", SERVER_ADDRESS, "--port", SERVER_PORT, "--protected-mode", "no"),
    *("--dir", '"$BISECTPERF_SCRATCH"', "--save", "''"),
)


class RedisBenchmark(Report):
    name = program = "redis-benchmark"
    line_start = "(redis|valkey)-benchmark "
    sign = sign_of(
        r'parallel clients \d+ bytes payload|"test","rps"|requests per second, p50=|: rps=\S+ \(overall'
        r"|\b[A-Z_\d]{3,30}: \d+\.\d\d requests per second"
    )

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun | None:
        options, command = _split(words)
        if options.keys() & {"--help", "--version"}:
            return None
        if "-I" in options:
            raise UsageError("with -I, redis-benchmark measures nothing", "Take -I out of the line.")
        options.pop("-l", None)  # it would never end
        host, port = unquoted(options.pop("-h", "")), unquoted(options.pop("-p", "6379"))
        user, password = options.get("--user", ""), options.get("-a", "")
        needs_more = bool(options.keys() & {"--cluster", "--tls"})
        if "-u" in options:
            if not (url := network.url_in(options["-u"])):
                return None
            host, port, options["-u"] = url.host, url.port or port, url.to_server
            needs_more |= url.scheme != "redis"
            if url.login:
                user, _, password = (one and shlex.quote(one) for one in url.login.rpartition(":"))
        start = [*_SERVER, *(["--requirepass", password] if password else [])]
        if user and unquoted(user) != "default":
            start += ["--user", user, "on", "nopass", "'~*'", "+@all"]
        server = network.service([] if needs_more else start, host, port)
        if path := options.get("-s"):
            server = network.service([*start, "--unixsocket", path], "", port, listens=f"test -S {path}")
            server = replace(server, prepare=f'mkdir -p "$(dirname {path})"')
        wanted = tuple(unquoted(options.get("-t", "")).upper().split(","))
        tests = [] if command else [name for name in _TESTS.split() if name.startswith(wanted)]
        metrics = [REQUESTS, *_LATENCIES]
        if tests[1:]:
            metrics[1:] = [replace(one, name=f"{test}.{one.name}") for test in tests for one in metrics]
        kept = [word for option in options.items() for word in option if word]
        return ToolRun(
            ["-h", SERVER_ADDRESS, "-p", SERVER_PORT, "--csv", *kept, *command],
            metrics,
            other_metrics=r".+\.requests",
            kconfig=network.kconfig(server.host),
            server=server,
        )

    @classmethod
    def _read(cls, text: str) -> Figures:
        refuse(r"Error from server: .{0,80}|Could not connect to Redis at \S+", text, "redis-benchmark")
        if re.search(r'\binf requests per second|","inf"', text):
            raise RunFailed("redis-benchmark failed to time a test, which needs a larger -n")
        rows = []
        for name, cells in re.findall(r'(?<!\S)"((?:(?!",").){1,200})"((?:,"[^"]*")+) ', text):
            if re.fullmatch(rf'(,"{N}")+', cells, re.ASCII):
                requests, *times = re.findall(N, cells)
                rows.append((name, requests, dict(zip(_LATENCIES, times, strict=False))))
            elif name != "test" and '"test","rps"' in text:
                return {}
        parts = re.split(r"====== (.{1,200}?) ======", text)
        for name, part in zip(parts[1::2], parts[2::2], strict=True):
            if found := re.search(rf"(?<!\S)({N}) requests per second", part):
                summary = re.search(rf"p99 max ((?:{N} ){{6}})", part)
                times = summary[1].split() if summary else []
                rows.append((name, found[1], dict(zip(_LATENCIES, times, strict=False))))
        test = r"(?:\b([A-Z][A-Z\d_]{1,30})( \([^()]{1,40}\))?)?"
        quiet = rf"{test}: ({N}) requests per second(?:, p50=({N}) msec)?"
        for name, note, requests, median in () if rows else re.findall(quiet, text):
            rows.append((name + note, requests, {_LATENCIES[2]: median} if median else {}))
        return of_cases(
            (
                name.split(" (")[0],
                {REQUESTS: float(requests)} | {one: nanoseconds(ms, "ms") for one, ms in times.items()},
            )
            for name, requests, times in rows
            if "needed to benchmark" not in name
        )


def _split(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The options with their values, and the command that follows them. It does not use getopt."""
    options, rest = {}, list(words)
    while rest and rest[0].startswith("-"):
        name = rest.pop(0)
        options[name] = rest.pop(0) if rest and _WITH_VALUE.fullmatch(name) else ""
    return options, rest
