"""iperf3. A run prints JSON; saved output may also be text. With --bidir, both directions are added up."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from typing import Any

from bisectperf.bench.base import SEVERAL_RUNS, BadOutput, RunFailed, must_agree, rate, refuse, refuse_several
from bisectperf.bench.tools import network
from bisectperf.bench.tools.base import DEFAULT_S, ToolBenchmark, ToolRun
from bisectperf.bench.tools.network import SERVER_ADDRESS, SERVER_PORT, Server
from bisectperf.bench.tools.options import Options
from bisectperf.errors import UsageError

_REPLACED = (
    *("-c", "--client", "-p", "--port", "-i", "--interval", "-f", "--format", "-T", "--title"),
    *("-B", "--bind", "--bind-dev", "--cport", "-X", "--xbind", "--logfile", "-I", "--pidfile"),
    *("--username", "--rsa-public-key-path"),
)
_DROPPED_FLAGS = (
    *("-4", "--version4", "-6", "--version6", "-J", "--json", "--json-stream", "--json-stream-full-output"),
    *("--timestamps", "-d", "--debug", "--get-server-output", "--use-pkcs1-padding"),
)
_KEPT = (  # other long options keep their value as a word that is no option
    *("-t", "--time", "-n", "--bytes", "-k", "--blockcount", "-O", "--omit", "-C", "--congestion"),
    *("--linux-congestion", "-b", "-l", "-P", "-w", "-M", "-S", "-L", "-F", "-A", "--extra-data"),
)
_SIGN = re.compile(
    r'"version":\s*"iperf\s+3|"test_start":|Connecting\s+to\s+host\s+\S+\s+port|iperf3:\s+(error|interrupt)\s+-'
    r"|(bits|Bytes)/sec\s[^\[]{0,60}\b(sender|receiver)\b|\]\s+Sent\s+\d+\s+datagrams\s+iperf\s+Done"
)
_JSON = re.compile(r'\{ ?"start": ?\{')
_BACK = "_bidir_reverse"
_N = r"\d{1,20}(?:\.\d{1,2})?"
_ROW = re.compile(
    rf"\[ ?(?P<id>\d+|SUM)\](?:\[(?P<way>[TR]X)-[CS]\])? 0\.00-(?P<seconds>{_N}) sec (?P<size>{_N}) "
    rf"(?P<size_prefix>[KMGT]?)Bytes (?P<rate>{_N}) (?P<prefix>[KMGT]?)(?P<unit>bits|Bytes)/sec"
    r"(?: [\d.]+ ms (?:(?P<lost>-?\d{1,20})/(?P<all>\d{1,20}) \(\S+%\)|Unknown/\d+)| \d+)?"
    r"(?: (?P<side>sender|receiver)\b)?"
)


class Iperf3(ToolBenchmark):
    name = program = "iperf3"
    server_line = r"iperf3( .*)? (-[A-Za-z1]*s[A-Za-z1]*|--server)( .*)?"
    sign = _SIGN
    version_flag = "--version"

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun:
        options = Options(words, [*_REPLACED, *_KEPT])
        host = options.value("-c", "--client").partition("%")[0]
        if not host or options.has("-s", "--server"):
            raise UsageError(
                "this is not the line of an iperf3 client",
                "Give the line with -c. Its server is started for you.",
            )
        host = network.server_host(host, options.has("-6", "--version6"))
        dropped, added = [*_REPLACED, *_DROPPED_FLAGS], ["-J", "-i", "0"]
        seconds = options.value("-t", "--time") or "10"
        if options.has("-n", "--bytes", "-k", "--blockcount"):
            seconds = ""
        elif not seconds.strip("0"):
            seconds = str(DEFAULT_S)
            dropped, added = [*dropped, "-t", "--time"], [*added, "-t", seconds]
        times = [seconds, options.value("-O", "--omit") or "0"]
        congestion = options.values("-C", "--congestion", "--linux-congestion")
        return ToolRun(
            ["-c", SERVER_ADDRESS, "-p", SERVER_PORT, *options.without(*dropped), *added],
            [rate("bw", "B/s"), rate("sent.bw", "B/s")],
            kconfig=network.kconfig(
                host, congestion, sctp=options.has("--sctp"), mptcp=options.has("-m", "--mptcp")
            ),
            expected_s=sum(map(float, times)) if all(map(str.isdecimal, times)) else None,
            length_flag="-t",
            server=Server(
                ["iperf3", "-s", "-B", SERVER_ADDRESS, "-p", SERVER_PORT],
                host,
                options.value("-p", "--port"),
                default_port="5201",
                has_one_tcp_port=not options.has("-u", "--udp", "--sctp"),
            ),
        )

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        refuse(r"(?<=iperf3: )(error|interrupt) - .*", text, "iperf3")
        text = " ".join(text.split())
        start = _JSON.search(text)
        received, sent = _of_json(text[start.start() :]) if start else _of_text(text)
        if not 0 < received < math.inf:
            raise BadOutput("iperf3 reports that nothing was received, as it does after an interrupted run")
        return {"bw": received, "sent.bw": sent} if sent else {"bw": received}


def _with_both_directions(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Before version 3.11, the sums of both directions have the same keys."""
    result: dict[str, Any] = {}
    for key, value in pairs:
        result[key + _BACK if key in result else key] = value
    return result


def _of_json(text: str) -> tuple[float, float]:
    received = sent = 0.0
    try:
        report, length = json.JSONDecoder(object_pairs_hook=_with_both_directions).raw_decode(text)
        if _JSON.search(text, length) or _ROW.search(text, length):
            raise BadOutput(SEVERAL_RUNS)
        if "error" in report:  # the exit status may be 0
            raise RunFailed(f"iperf3 failed: {str(report['error'])[:300]}")
        end = report["end"]
        for way in ("", _BACK) if any(key.endswith(_BACK) for key in end) else ("",):
            if total := end.get(f"sum_received{way}"):
                must_agree("the rate", total["bits_per_second"], total["bytes"] * 8 / total["seconds"])
                received += total["bits_per_second"]
                sent += end[f"sum_sent{way}"]["bits_per_second"]
            else:  # UDP before version 3.11
                total = end[f"sum{way}"]
                received += total["bits_per_second"] * (1 - total["lost_packets"] / total["packets"])
                sent += total["bits_per_second"]
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise BadOutput("iperf3's JSON is cut short, garbled or without results") from error
    return received / 8, sent / 8


def _of_text(text: str) -> tuple[float, float]:
    refuse_several(text, "Connecting to host", "iperf Done")
    text = text.partition("Server output:")[0]
    rows = [row for row in _ROW.finditer(text) if row["side"]]
    summary = text.rpartition("[ ID]")[2]
    if not rows and re.search(r"\] Sent \d+ datagrams", summary):  # UDP before version 3.2
        rows = [row for row in _ROW.finditer(summary) if row["lost"] and int(row["all"])]
    if len({row.group("id", "way", "side") for row in rows}) < len(rows):
        raise BadOutput(SEVERAL_RUNS)
    directions = 2 if re.search(r"\]\[(Role|[TR]X-[CS])\]", text) else 1
    streams = set(re.findall(r"\[ ?(\d+)\]\S* (?:local |[\d.]+-[\d.]+ sec )", text))
    if len(streams) > directions or "[SUM]" in text:
        rows = [row for row in rows if row["id"] == "SUM"]
    received = [
        _bytes_per_second(row) * (1 if row["side"] else 1 - int(row["lost"]) / int(row["all"]))
        for row in rows
        if row["side"] != "sender"
    ]
    if len(received) != directions:
        raise BadOutput("iperf3's summary of what was received is missing, cut short or garbled")
    sent = [_bytes_per_second(row) for row in rows if row["side"] != "receiver"]
    return sum(received), sum(sent) if len(sent) == directions else 0


def _bytes_per_second(row: re.Match[str]) -> float:
    power, size_power = (" KMGT".index(row[name] or " ") for name in ("prefix", "size_prefix"))
    unit: float = 1000**power / 8 if row["unit"] == "bits" else 1024**power
    stated, seconds = float(row["rate"]) * unit, float(row["seconds"])
    rounding = stated * 0.005 * (1 + seconds) + unit * seconds / 10 ** len(row["rate"].partition(".")[2])
    must_agree("the number of bytes", float(row["size"]) * 1024**size_power, stated * seconds, rounding)
    return stated
