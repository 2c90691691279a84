"""sockperf. It exits with 0 whatever happens."""

from __future__ import annotations

import re
from collections.abc import Sequence

from bisectperf.bench.base import RunFailed, latency, rate, refuse, refuse_several, sign_of
from bisectperf.bench.tools import network
from bisectperf.bench.tools.base import ToolRun
from bisectperf.bench.tools.network import SERVER_ADDRESS, SERVER_PORT
from bisectperf.bench.tools.options import Options
from bisectperf.bench.tools.reports import Figures, N, Report, nanoseconds

_REPLACED = ("-i", "--ip", "--addr", "-p", "--port", "-t", "--time")
_WITH_VALUE = (*_REPLACED, "-a", "-A", "-b", "-f", "-F", "-m", "-n", "-r")
_SHARES = ("25", "50", "75", "90", "99", "99.9", "99.99", "99.999")
_LATENCIES = [latency("latency.mean"), *(latency(f"latency.p{share}") for share in _SHARES)]
_RATES = [rate("messages", "messages/s"), rate("bw", "B/s")]
_METRICS = dict.fromkeys(("ping-pong", "pp", "under-load", "ul"), _LATENCIES)
_METRICS |= dict.fromkeys(("throughput", "tp"), _RATES)
_MULTICAST = re.compile(r"2(2[4-9]|3\d)(\.\d+){3}")
_MOST_SILENCE_S = 1.0


class Sockperf(Report):
    name = program = "sockperf"
    line_start = "sockperf (?!sr|server)"
    sign = sign_of(r"sockperf: (Starting test|Summary:|ERROR:)")

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun | None:
        options = Options(words[1:], _WITH_VALUE)
        host = options.value("-i", "--ip", "--addr")
        if not (words and words[0] in _METRICS) or options.has("-f", "--file") or host.startswith("/"):
            return None
        tcp, address = ["--tcp"] * options.has("--tcp"), ["-i", SERVER_ADDRESS, "-p", SERVER_PORT]
        server = network.service(
            [] if _MULTICAST.fullmatch(host) else ["sockperf", "server", *address, *tcp],
            host,
            options.value("-p", "--port") or "11111",
            listens=network.ON_TCP if tcp else network.ON_UDP,
        )
        length = [word for one in options.all if one.name in ("-t", "--time") for word in one.words]
        seconds = options.value("-t", "--time") or ("" if options.has("-n", "--number-of-packets") else "1")
        length = ["-t", seconds] if seconds.isdecimal() else length
        return ToolRun(
            [words[0], *address, *options.without(*_REPLACED), *length],
            _METRICS[words[0]],
            kconfig=network.kconfig(server.host),
            expected_s=float(seconds) if seconds.isdecimal() else None,
            length_flag="-t",
            server=server,
        )

    @classmethod
    def _read(cls, text: str) -> Figures:
        refuse(r"No messages were received from the server|sockperf: ERROR: .{0,100}", text, "sockperf")
        if "interrupted by timer" not in text:  # after the timer, under-load signals its own second thread
            refuse(r"Test end \(interrupted by \w+", text, "sockperf")
        refuse_several(text, "Starting test...")
        _check_answers(text)
        figures: Figures = {}
        if found := re.search(rf"Summary: (?:Latency|Round trip) is ({N}) usec", text):
            figures[latency("latency.mean")] = nanoseconds(found[1], "us")
            for share, value in re.findall(rf"percentile ({N}) = ({N}) ", text):
                figures[latency(f"latency.p{float(share):g}")] = nanoseconds(value, "us")
        if found := re.search(rf"Summary: Message Rate is ({N}) \[", text):
            figures[rate("messages", "messages/s")] = float(found[1])
            if found := re.search(rf"BandWidth is ({N}) ([MG])Bps", text):
                figures[rate("bw", "B/s")] = float(found[1]) * (2**20 if found[2] == "M" else 2**30)
        return figures


def _check_answers(text: str) -> None:
    """The latency is that of the messages that came back. After a lost one, ping-pong sends no more."""
    whole = re.search(rf"Total Run\] RunTime=({N}) sec; Warm up time=(\d{{1,9}}) msec", text)
    valid = re.search(rf"Valid Duration\] RunTime=({N}) sec; \S+ ReceivedMessages=(\d{{1,20}})", text)
    lost = sum(map(int, re.findall(r"dropped messages = (\d{1,20})", text)))
    if not valid:
        return
    if lost * 100 > int(valid[2]):
        raise RunFailed(f"sockperf failed: {lost} messages were lost, and {valid[2]} were answered")
    allowed_s = _MOST_SILENCE_S + 4 * float(valid[1]) / max(int(valid[2]), 1)  # the line may set a low rate
    if whole and float(whole[1]) - int(whole[2]) / 1000 - float(valid[1]) > allowed_s:
        raise RunFailed(f"sockperf failed: it got answers for only {valid[1]} s of {whole[1]} s")
