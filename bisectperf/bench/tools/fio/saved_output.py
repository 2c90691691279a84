"""Reads a saved report of fio in any of its formats, or one of its logs."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Iterator

from bisectperf.bench.base import BadOutput, RunFailed, must_agree
from bisectperf.bench.tools.fio import json_output, text_output, time_logs, totals
from bisectperf.bench.tools.fio.job_file import DIRECTIONS
from bisectperf.bench.tools.fio.totals import IoStats, Latency

_TERSE_ROW = re.compile(
    r"^ *(?:2|[345];fio-[^;\n]*);([^;\n]*);(\d{1,9});(-?\d{1,10});(?=\d+;)(.*)", re.MULTILINE
)
_COUNT, _REAL = r"\d{1,20};", r"\d{1,20}\.\d{6};"
_LATENCY = rf"{_COUNT * 2}(\d{{1,20}}\.\d{{6}});{_REAL}"
_DIRECTION = re.compile(
    r"(\d{1,20});" * 4  # KiB, KiB/s, IOPS, milliseconds
    + _LATENCY * 2
    + r"((?:\d{1,3}(?:\.\d{6})?%=\d{1,20};){20})"
    + _LATENCY
    + rf"{_COUNT * 2}\d+\.\d{{6}}%;{_REAL * 2}"
    + rf"(?:{_COUNT * 3}{_REAL * 2}{_COUNT}(?=\d+;\d+;\d+;\d+;\d+;\d+;\d|\d+\.\d+%))?"  # version 5
)
# The CPU, queue depths and latency buckets; then errors and disks, if any.
_TAIL = re.compile(
    rf"(?:[\d.]+%;){{2}}{_COUNT * 3}(?:[\d.]+%;){{29}}(?:(\d+);-?\d+;)?(?:[^;]+;{_COUNT * 7}[\d.]+%;)*(.*)"
)


def parse_report(text: str) -> dict[str, float]:
    totals.refuse_failed_run(text)
    if '"fio version"' in text:
        return json_output.parse(text)
    if "(groupid=" not in text and re.search(r"\d%=\d+;|;fio-", text):
        return _parse_terse(text)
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


def _parse_terse(text: str) -> dict[str, float]:
    """One row for each job, in versions 2 to 5."""
    rows = list(_TERSE_ROW.finditer(text))
    if len(rows) != sum("%;" in line or line.count(";") > 3 or ";fio" in line for line in text.split("\n")):
        raise BadOutput("a row of fio's terse output is cut short or garbled")
    by_job: dict[tuple[str, int, str], list[IoStats]] = {}
    for row in rows:
        for stat in _stats_of(row):
            by_job.setdefault((row[1], stat.group, stat.direction), []).append(stat)
    for stats in by_job.values():
        if len(stats) > 1 and all(_continues(*pair) for pair in itertools.pairwise(stats)):
            raise BadOutput("these rows look like those of --status-interval; give only the last of each job")
    return totals.metrics([*itertools.chain(*by_job.values())], sorted({int(row[2]) for row in rows}))


def _continues(before: IoStats, after: IoStats) -> bool:
    """Copies of a job are alike in either their time or their amount."""
    grown = after.bw * after.runtime_s / (before.bw * before.runtime_s or 1)
    return (
        after.runtime_s > before.runtime_s + 0.05
        and grown > 1.02
        and after.runtime_s > 1.02 * before.runtime_s
    )


def _stats_of(row: re.Match[str]) -> Iterator[IoStats]:
    by_direction, rest = [], row[4].strip().removesuffix(";") + ";"
    while fields := _DIRECTION.match(rest):
        by_direction.append(fields)
        rest = rest[fields.end() :]
    tail = _TAIL.fullmatch(rest)
    if len(by_direction) not in (2, 3) or not tail or tail[2].count(";") > 1:
        raise BadOutput(f"the row of fio's job {row[1]} is cut short or garbled")
    if int(row[3]) or int(tail[1] or 0):
        raise RunFailed(f"fio's job {row[1]} had error {row[3]}")
    for direction, fields in zip(DIRECTIONS, by_direction, strict=False):
        kib, rate, iops, runtime_ms, slat, clat, table, lat = fields.groups()
        if int(kib) and int(runtime_ms):
            runtime_s = int(runtime_ms) / 1000
            must_agree(f"{direction}.bw", int(rate), int(kib) / runtime_s, 1 + 1 / runtime_s)
            pairs = (field.split("%=") for field in table.split(";")[:-1])
            percentiles = {float(percent): int(value) * 1e3 for percent, value in pairs if float(percent)}
            latencies = {
                "slat": Latency(float(slat) * 1e3),
                "clat": Latency(float(clat) * 1e3, percentiles),
                "lat": Latency(float(lat) * 1e3),
            }
            yield IoStats(int(row[2]), direction, float(iops), int(rate) * 1024.0, runtime_s, latencies)
