"""Which way of a command's number is taken to be better while nobody has said."""

from __future__ import annotations

import re

from bisectperf.model import Better

_TIMES = re.compile(
    r"(run|wall|real|cpu|sys|user)?times?|elapsed|duration|delay|rtt|[sc]?lat|latency|latencies"
    r"|(milli|micro|nano)?seconds?|[mun]?secs?|[mun]s"
)


def guess(metric: str) -> Better:
    """Less of a time is better. In a rate, such as ops_per_second or MB/sec, the time is not what counts."""
    words = re.findall(r"[a-z]+|/", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", metric).lower())
    counted = words[: min((words.index(word) for word in ("per", "/") if word in words), default=len(words))]
    if counted[1:] and counted[-1] in ("sec", "second") and counted[-2].endswith(("s", "b")):
        counted.pop()  # ops_sec and MB_sec, but not boot_sec
    return "lower" if any(map(_TIMES.fullmatch, counted)) else "higher"
