"""Reads a saved report of fio in any of its formats, or one of its logs."""

from __future__ import annotations

import re
import statistics

from bisectperf.bench.base import BadOutput
from bisectperf.bench.fio import json_output, terse_output, text_output, time_logs, totals
from bisectperf.bench.fio.job_file import DIRECTIONS


def parse_report(text: str) -> dict[str, float]:
    totals.refuse_failed_run(text)
    if '"fio version"' in text:
        return json_output.parse(text)
    if "(groupid=" not in text and re.search(r"\d%=\d+;|;fio-", text):
        return terse_output.parse(text)
    if "(groupid=" not in text and (complaint := re.search(r"^fio: .*", text, re.MULTILINE)):
        raise BadOutput(complaint[0][:300])
    return text_output.parse(text)


def parse_log(text: str, file_name: str) -> dict[str, float]:
    """The mean of the rows of one job's log. Only the file's name tells what the rows hold."""
    kind = re.search(r"(?:.*[^a-z]|^)(iops|bw|[sc]?lat)(?:log|(?![a-z]))", file_name.lower())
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
