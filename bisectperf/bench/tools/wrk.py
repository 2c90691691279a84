"""wrk and wrk2, with an nginx that answers every path with one small file."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence

from bisectperf.bench.base import RunFailed, latency, rate, refuse, sign_of
from bisectperf.bench.tools import network
from bisectperf.bench.tools.base import ToolRun
from bisectperf.bench.tools.options import Options
from bisectperf.bench.tools.reports import REQUESTS, TIME, Figures, N, Report, nanoseconds

_WITH_VALUE = (
    *("-c", "--connections", "-d", "--duration", "-t", "--threads", "-s", "--script"),
    *("-H", "--header", "-T", "--timeout", "-R", "--rate"),
)
# An error is answered sooner than a request, and wrk leaves late answers out of its latencies.
_FAILURES = {
    r"Non-2xx or 3xx responses: (\d{1,20})": "the server answered {} requests with an error",
    r", (?:read|write) (\d{1,20})(?=,)": "{} requests ended in a socket error",
    r"\d, timeout (\d{1,20})": "{} answers came later than its --timeout",
}
_FOLDER = '"$BISECTPERF_SCRATCH/nginx"'
# The page is as large as the one that comes with nginx. A guest has no other user than root. Without
# multi_accept, a busy nginx takes seconds to accept all clients, and reuseport spreads them over its workers.
_PREPARE = f"""\
PATH=$PATH:/usr/sbin
mkdir -p {_FOLDER} && printf '%614s\\n' . > {_FOLDER}/index.html && printf %s "
daemon off; user root; pid pid; error_log stderr; worker_processes auto;
events {{ worker_connections 8192; multi_accept on; }}
http {{
    access_log off; sendfile on; keepalive_requests 1000000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen $BISECTPERF_ADDRESS reuseport backlog=4096; root .; try_files /index.html =404; }}
}}" > {_FOLDER}/nginx.conf || exit"""


class Wrk(Report):
    name = "wrk"
    program = "wrk2?"
    line_start = "wrk2? "
    sign = sign_of(r"Thread Stats Avg Stdev|Requests/sec: \S+ Transfer/sec:")

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun | None:
        options = Options(words, _WITH_VALUE)
        word = next((one.words[0] for one in options.all if not one.name and one.value != "--"), "")
        if not (url := network.url_in(word)):
            return None
        length = re.fullmatch(r"(\d{1,9})([smh]?)", options.value("-d", "--duration").lower() or "10")
        is_wrk2, is_plain = options.has("-R", "--rate"), url.scheme == "http"
        shares = ("50", "75", "90", "99", *("99.9", "99.99", "99.999", "100") * is_wrk2)
        latencies = (latency(f"latency.{name}") for name in ("mean", "max", *(f"p{one}" for one in shares)))
        return ToolRun(
            ["--latency", *(url.to_server if one == word else one for one in words)],
            [REQUESTS, rate("bw", "B/s"), *latencies],
            kconfig=network.kconfig(url.host),
            expected_s=int(length[1]) * {"m": 60, "h": 3600}.get(length[2], 1) if length else None,
            length_flag="" if is_wrk2 else "-d",  # wrk2 calibrates for its first 10 s
            server=network.service(
                ["nginx", "-p", f"{_FOLDER}/", "-c", "nginx.conf"] if is_plain else [],
                url.host,
                url.port_or_default,
                prepare=_PREPARE,
            ),
        )

    @classmethod
    def _read(cls, text: str) -> Figures:
        refuse(r"unable to connect to \S+|Socket errors: connect [1-9]\d*", text, "wrk")
        rates = re.findall(rf"Requests/sec: ({N}) ", text)
        answered = sum(map(int, re.findall(r"(\d{1,20}) requests in ", text)))
        for pattern, what in _FAILURES.items():
            if (count := sum(map(int, re.findall(pattern, text)))) * 100 > answered:
                raise RunFailed(f"wrk failed: {what.format(count)}")
        if len(rates) != 1:
            return {REQUESTS: statistics.fmean(map(float, rates))} if rates else {}
        figures = {REQUESTS: float(rates[0])}
        if found := re.search(rf"Transfer/sec: ({N})([KMGT]?)B", text):
            figures[rate("bw", "B/s")] = float(found[1]) * 1024 ** " KMGT".index(found[2] or " ")
        if found := re.search(rf"Latency {TIME} {TIME} {TIME}", text):
            figures |= {
                latency("latency.mean"): nanoseconds(found[1], found[2]),
                latency("latency.max"): nanoseconds(found[5], found[6]),
            }
        for share, *time in re.findall(rf" ({N})% {TIME}", text.partition("Latency Distribution")[2]):
            figures[latency(f"latency.p{float(share):g}")] = nanoseconds(*time)
        return figures
