"""Output that someone has saved or mailed: which tool wrote it, and what it measured."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable

from bisectperf.bench import pgbench
from bisectperf.bench.base import BadOutput
from bisectperf.bench.fio import json_output, terse_output, text_output, time_logs, totals
from bisectperf.bench.fio.job_file import DIRECTIONS
from bisectperf.bench.sysbench import text_output as sysbench_output
from bisectperf.system import error_lines, pasted_text

_SIGNS = {
    "fio": re.compile(r'"fio version"|\(groupid=|\(g=\d+\):|Run status group|^fio: |\d%=\d+;|^\d;fio-', re.M),
    "sysbench": re.compile(r"^ *sysbench \d|Threads fairness|Threads started|total number of events", re.M),
    "pgbench": re.compile(r"^ *pgbench(:| \()|transaction type:|transactions actually|^ *tps = ", re.M),
}
_LOG_ROW = re.compile(r"\d+, *\d+, *[012], *\d+(, *\w+){0,3}")


def parse(text: str, name: str = "") -> tuple[str, dict[str, float]]:
    """The tool and the metrics. Only its file's `name` tells what a log of fio holds."""
    text = pasted_text.unquoted(text)
    if _LOG_ROW.fullmatch(text.strip().partition("\n")[0]):
        return "fio", _log(text, name)
    tools = [tool for tool, sign in _SIGNS.items() if sign.search(text)]
    if len(tools) > 1:
        raise BadOutput(f"this is output of both {tools[0]} and {tools[1]}; give one at a time")
    if not tools:
        ending = f"; it says: {error_lines.cause_of(text, 1)}" if text.strip() else ": it is empty"
        raise BadOutput(f"this is no report of fio, sysbench or pgbench{ending}")
    readers: dict[str, Callable[[str], dict[str, float]]]
    readers = {"fio": _fio, "sysbench": sysbench_output.parse, "pgbench": pgbench.parse}
    return tools[0], readers[tools[0]](text)


def _fio(text: str) -> dict[str, float]:
    totals.refuse_trouble(text)
    if '"fio version"' in text:
        return json_output.parse(text)
    if "(groupid=" not in text and re.search(r"\d%=\d+;|;fio-", text):
        return terse_output.parse(text)
    if "(groupid=" not in text and (complaint := re.search(r"^fio: .*", text, re.MULTILINE)):
        raise BadOutput(complaint[0][:300])
    return text_output.parse(text)


def _log(text: str, name: str) -> dict[str, float]:
    """The mean of the rows of one job's log."""
    kind = re.search(r"(?:.*[^a-z]|^)(iops|bw|[sc]?lat)(?:log|(?![a-z]))", name.lower())
    if not kind:
        raise BadOutput("this is a log of fio; its file's name must say of what: _iops, _bw or _lat")
    rows = time_logs.rows_of(re.sub(r"\n\s*\n", "\n", text))
    is_rate = kind[1] in ("iops", "bw")
    if is_rate and rows[:, 3].any():
        raise BadOutput("this log of fio has a row for each I/O; a rate needs log_avg_msec")
    metrics = {}
    for number, direction in enumerate(DIRECTIONS):
        own = rows[rows[:, 2] == number]
        if (own[1:, 0] < own[:-1, 0]).any():
            raise BadOutput("this log of fio holds several jobs or runs; give one at a time")
        if len(own):
            mean = statistics.fmean(own[:, 1]) * (1024 if kind[1] == "bw" else 1)
            metrics[f"{direction}.{kind[1]}{'' if is_rate else '.mean'}"] = mean
    return {kind[1]: sum(metrics.values()), **metrics} if is_rate else metrics
