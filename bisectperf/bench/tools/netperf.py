"""netperf. A run prints keys and values if its test can, and otherwise the table of that test."""

from __future__ import annotations

import re
from collections.abc import Sequence

from bisectperf.bench.base import SEVERAL_RUNS, BadOutput, latency, rate, refuse, sign_of
from bisectperf.bench.tools import network
from bisectperf.bench.tools.base import DEFAULT_S, ToolBenchmark, ToolRun
from bisectperf.bench.tools.network import SERVER_ADDRESS, SERVER_PORT, Server
from bisectperf.bench.tools.options import Options
from bisectperf.errors import UsageError

_STREAM = re.compile(r"\w+_(STREAM|MAERTS|SENDFILE)(_MANY)?")
_TRANSACTIONS = re.compile(r"\w+_(RR|CRR|CC)(_MANY)?")
_WITH_KEYS = ("OMNI", "TCP_STREAM", "TCP_MAERTS", "TCP_RR", "TCP_CRR", "UDP_STREAM", "UDP_RR")
_SELECTORS = ("-k", "-o", "-O")
_REPLACED = ("-H", "-L", "-p", "-4", "-6", "-P", "-v", "-f", "-B", "-Z")

_BANNER = r"\b[A-Za-z]+ TEST from \S+ \(|\b(?:STREAM|DG) (?:STREAM|REQUEST/RESPONSE|UNIDIRECTIONAL SEND) TEST"
_SIGN = (
    rf"{_BANNER}|\bTHROUGHPUT_UNITS=|Socket Message Elapsed|Size Request Resp\. Elapsed|,Throughput Units"
    "|establish_control could not"
)
_FAILURE = re.compile(
    r"^.*(remote error|data (send|recv) error|could not establish|netperf: \w+: .*failed).*", re.M
)
_UNITS = {"10^3bits": 1e3 / 8, "10^6bits": 1e6 / 8, "10^9bits": 1e9 / 8}
_UNITS |= {f"{prefix}Bytes": 1024.0**power for power, prefix in enumerate(("", "K", "M", "G"))}
_UNIT = rf"(?P<unit>Trans|{'|'.join(map(re.escape, _UNITS))})"
_N = r"\d{1,20}\.\d\d"  # the two decimals show that a number is whole
_VALUE = rf"(?P<value>{_N})"
_LAYOUTS = (
    rf"secs\. {_UNIT} ?/s\D{{1,40}}(?:-?\d+ ){{3,4}}{_N} {_VALUE} ",
    rf"Elapsed (?P<unit>Trans)\. \D{{1,150}} secs\. per sec\D{{1,40}}(?:-?\d+ ){{4}}{_N} {_VALUE} ",
    # The second row of a datagram test is the receiver's. Beside the CPU columns, it has one decimal.
    rf"secs # # {_UNIT}/sec\D{{1,30}}\d+ \d+ {_N} \d+ \d+(?: -?\d+\.\d+){{1,3}} \d+ {_N} \d+ "
    rf"(?P<value>{_N}|\d{{1,20}}\.\d(?= -?{_N} )) ",
    rf"\bTHROUGHPUT={_VALUE} (?:\S+=\S* )*?THROUGHPUT_UNITS={_UNIT}/s",
    rf"\bTHROUGHPUT_UNITS={_UNIT}/s (?:\S+=\S* )*?THROUGHPUT={_VALUE} ",
    # With -o and -O, the unit must be in the column after the throughput, as it is by default.
    r"(?<!Send )(?<!Recv )Throughput[, ]Throughput\b.{0,500}?\bUnits\b.{0,9000}?"
    rf"[, ]{_VALUE}[, ]{_UNIT}/s",
)


class Netperf(ToolBenchmark):
    name = program = "netperf"
    server_line = "netserver( .*)?"
    sign = sign_of(_SIGN)
    version_flag = "-V"

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun:
        split = words.index("--") if "--" in words else len(words)
        options = Options(words[:split], [f"-{letter}" for letter in "AabBDfFHiIkKlLnOoPpstTvWwyYZ"])
        own = Options(words[split + 1 :], [f"-{letter}" for letter in "bdeGHijKlLmMpPqrRsStTuwW"], _SELECTORS)
        test = options.value("-t").upper() or "TCP_STREAM"
        if not (test == "OMNI" or _STREAM.fullmatch(test) or _TRANSACTIONS.fullmatch(test)):
            raise UsageError(
                f"netperf's test {test} gives no known rate", "Name one such as TCP_STREAM or TCP_RR."
            )
        if options.has("-N"):
            raise UsageError("with -N, netperf does not learn what was received", "Take -N out of the line.")
        counts_transactions = _omni_has_transactions(own) if test == "OMNI" else _TRANSACTIONS.fullmatch(test)

        host, _, family = options.value("-H").partition(",")
        host = network.server_host(host or "localhost", options.has("-6") or own.has("-6") or "6" in family)
        added = ["-6"] * (host == network.IPV6_LOOPBACK)
        added += [] if counts_transactions else ["-f", "k"]  # the default unit leaves a slow run few digits
        dropped, seconds = list(_REPLACED), options.value("-l") or "10"
        if not seconds.strip("0"):
            seconds = str(DEFAULT_S)
            dropped, added = [*dropped, "-l"], [*added, "-l", seconds]
        # Their values are optional, separate words.
        selection = ("", *_SELECTORS) if own.has(*_SELECTORS) else ()
        own_words = own.without("-H", "-L", "-4", "-6", *selection)
        asked = re.findall(r"\b(MIN|MEAN|MAX|P\d\d)_LATENCY\b", " ".join(words[split:]).upper())
        latencies = [*dict.fromkeys(asked)] if test in _WITH_KEYS else []
        keys = ",".join(["THROUGHPUT", "THROUGHPUT_UNITS", *(f"{name}_LATENCY" for name in latencies)])
        own_words += ["-k", keys] if test in _WITH_KEYS else []
        congestion = [name for value in own.values("-K") for name in value.split(",")]
        sctp = test.startswith("SCTP") or own.value("-T").lower() == "sctp"
        return ToolRun(
            ["-H", SERVER_ADDRESS, "-p", SERVER_PORT, *options.without(*dropped), *added, "--", *own_words],
            [
                rate("transactions", "transactions/s") if counts_transactions else rate("bw", "B/s"),
                *(latency(f"latency.{name.lower()}") for name in latencies),
            ],
            kconfig=network.kconfig(host, congestion, sctp=sctp),
            expected_s=float(seconds) if seconds.isdecimal() and not options.has("-i", "-I") else None,
            length_flag="-l",
            server=Server(
                ["netserver", "-D", "-N", "-L", SERVER_ADDRESS, "-p", SERVER_PORT],
                host,
                options.value("-p").partition(",")[0],
                default_port="12865",
            ),
        )

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        refuse(_FAILURE, text, "netperf")
        text = " ".join(text.split()) + " "
        results = {found.span("value"): found for layout in _LAYOUTS for found in re.finditer(layout, text)}
        if len(results) > 1 or len(re.findall(_BANNER, text)) > 1:
            raise BadOutput(SEVERAL_RUNS)
        if not results:
            raise BadOutput(
                "netperf's result is missing or cut short, or lacks its unit, as it does with -v 0"
            )
        (result,) = results.values()
        value, unit = float(result["value"]), result["unit"]
        if not value:
            raise BadOutput("netperf's rate is 0: nothing was received, or the unit of -f is too large")
        rates = {"transactions": value} if unit == "Trans" else {"bw": value * _UNITS[unit]}
        # They are in microseconds, and -1 unless netperf has timed each transaction.
        found = re.findall(r"\b(MIN|MEAN|MAX|P\d\d)_LATENCY=(\d{1,12}(?:\.\d+)?) ", text)
        return rates | {f"latency.{name.lower()}": float(value) * 1000 for name, value in found}


def _omni_has_transactions(own: Options) -> bool:
    if direction := own.value("-d").lower():
        return direction in ("rr", "6") or "|" in direction
    return own.has("-r") or (own.has("-c") and not own.has("-m", "-M"))
