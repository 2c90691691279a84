"""What the lines of iperf3 and netperf have in common."""

from __future__ import annotations

import re
from collections.abc import Iterable

IPV6_LOOPBACK = "::1"
_LOCAL = re.compile(r"localhost6?|ip6-localhost|127(\.\d+){3}")
_CONGESTION = re.compile(
    r"bbr|bic|cdg|cubic|dctcp|hstcp|htcp|hybla|illinois|lp|nv|scalable|ve(gas|no)|westwood|yeah"
)


def server_host(host: str, wants_ipv6: bool) -> str:
    is_ipv6 = wants_ipv6 or host in ("localhost6", "ip6-localhost")
    return IPV6_LOOPBACK if is_ipv6 and _LOCAL.fullmatch(host) else host


def is_loopback(host: str) -> bool:
    return host == IPV6_LOOPBACK or bool(_LOCAL.fullmatch(host))


def kconfig(host: str, congestion: Iterable[str], *, sctp: bool, mptcp: bool = False) -> str:
    """`congestion` names algorithms. Reno is in every kernel, and those from other trees have no option."""
    names = dict.fromkeys(name.replace("highspeed", "hstcp") for name in congestion)
    options = [f"TCP_CONG_{name.upper()}" for name in names if _CONGESTION.fullmatch(name)]
    needs = {"TCP_CONG_ADVANCED": options, "IPV6": host == IPV6_LOOPBACK, "IP_SCTP": sctp, "MPTCP": mptcp}
    return " ".join([*(option for option, is_needed in needs.items() if is_needed), *options])
