"""Reads fio's normal output, in the layouts before and since 2.17."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, replace

from bisectperf.bench.base import SEVERAL_RUNS, BadOutput, RunFailed, must_agree
from bisectperf.bench.tools.fio import totals
from bisectperf.bench.tools.fio.totals import SYNC, IoStats, Latency
from bisectperf.config_fields.units import SECONDS

_N = r"\d{1,20}(?:\.\d+)?"
_SIZE = rf"{_N} ?[kKMGTP]?i?(?:B|bit)"
_JOB = re.compile(r"\(groupid=(\d{1,9}), jobs=(\d{1,9})\): err= ?(-?\d{1,10})(?: \((.{0,200}?)\))?: pid=")
_DIRECTION = re.compile(r" (read|write|trim|mixed) ?: (?=IOPS=|io=)| (?=fsync/fdatasync|cpu :)")
_LAYOUTS = (
    re.compile(
        rf"IOPS=(?P<iops>{_N}[kM]?), BW=(?P<bw>{_SIZE})/s \((?P<twin>{_SIZE})/s\) ?"
        rf"\((?P<io>{_SIZE})/(?P<ms>\d{{1,20}})msec\)"
    ),
    re.compile(
        rf"io=(?P<io>{_SIZE}), bw=(?P<bw>{_SIZE})/s, iops=(?P<iops>{_N}[KM]?) ?, "
        r"runt= ?(?P<ms>\d{1,20})msec"
    ),
)
_MEAN = re.compile(
    rf" ([sc]?lat|sync) \(([num])sec\): min= ?{_N}[kKMG]? ?, max= ?{_N}[kKMG]? ?, avg= ?({_N}), stdev="
)
_PERCENTILE = r"(\d{1,3}\.\d+)th=\[ ?(\d{1,20})\]"
_TABLE = re.compile(
    rf"(?<=[\d\]]) ([sc]?lat|sync) percentiles \(([num])sec\):((?:,? (?:\| )?{_PERCENTILE})+)"
)
_ISSUED = re.compile(r" issued(?: rwts?)? ?: total=(?:r=)?(\d{1,20})[,/w=]+(\d{1,20})[,/d=]+(\d{1,20})[, ]")
_SYNCS = re.compile(r" issued rwts: total=(?:\d+,){3}(\d{1,20}) ")  # some versions always say 0
_STATUS = re.compile(r"Run status group (\d{1,9}) \(all jobs\):")
_TOTAL = re.compile(rf" (READ|WRITE|TRIM|MIXED): (?:bw=[^=]*, )?io=({_SIZE})[^:]*?(?:run|maxt)=[\d-]+msec")
_NANOSECONDS = {prefix: round(SECONDS[f"{prefix}sec"] * 1e9, 0) for prefix in "num"}


@dataclass(frozen=True)
class _Figure:
    value: float
    rounding: float  # how far the printed value may be from the true one


def parse(text: str) -> dict[str, float]:
    text = " ".join(text.split()) + " "  # mail programs wrap lines
    started = re.findall(r"Starting (\d{1,9}) (?:threads?|process(?:es)?)(?: and (\d{1,9}))?", text)
    if len(started) > 1 and "All clients" not in text:
        raise BadOutput(SEVERAL_RUNS)
    jobs, statuses = _last_report(text)
    stats: list[tuple[IoStats, _Figure]] = []
    syncs: list[IoStats] = []
    for job, body in jobs:
        if int(job[3]) or re.search(r" errors ?: total=[1-9]", body):
            raise RunFailed(f"a job of fio had error {job[3]} {job[4] or ''}".strip())
        stats += _stats_of(int(job[1]), body)
        syncs += _syncs(int(job[1]), body)
    if len(started) == 1 and sum(int(job[2]) for job, _ in jobs) != sum(int(n or 0) for n in started[0]):
        raise BadOutput("fio's report does not have all the jobs that were started")
    groups = sorted({int(job[1]) for job, _ in jobs})
    if groups != [int(status[1]) for status, _ in statuses]:
        raise BadOutput("fio's report is cut short or garbled: its jobs and its `Run status` do not match")
    for status, body in statuses:
        _check_totals([pair for pair in stats if pair[0].group == int(status[1])], body)
    return totals.metrics([*(stat for stat, _ in stats), *syncs], groups)


_Block = tuple[re.Match[str], str]  # a heading, and the text up to the next one


def _last_report(text: str) -> tuple[list[_Block], list[_Block]]:
    """Its jobs and its groups. With --status-interval there are several reports."""
    headings = sorted([*_JOB.finditer(text), *_STATUS.finditer(text)], key=re.Match.start)
    ends = [*(heading.start() for heading in headings[1:]), len(text)]
    parts = [
        (heading, text[heading.end() : end])
        for heading, end in zip(headings, ends, strict=False)
        if not text.endswith("All clients: ", 0, heading.start())
    ]
    runs = [list(run) for _, run in itertools.groupby(parts, lambda part: part[0].re is _JOB)]
    if len(runs) < 2 or runs[-1][0][0].re is _JOB or "(groupid" in runs[-1][-1][1]:
        raise BadOutput("fio's report is cut short: it needs its jobs and the `Run status` lines after them")
    processes = {tuple(body.partition(":")[0] for _, body in jobs) for jobs in runs[-2::-2]}
    if len(processes) > 1:
        raise BadOutput(SEVERAL_RUNS)
    return runs[-2], runs[-1]


def _stats_of(group: int, body: str) -> list[tuple[IoStats, _Figure]]:
    """The figures of each direction of a job, with the bytes that it moved."""
    parts = _DIRECTION.split(body)
    by_direction = [(name, text) for name, text in zip(parts[1::2], parts[2::2], strict=True) if name]
    if len(by_direction) > 1:  # with unified_rw_reporting=both, `mixed` repeats the others
        by_direction = [part for part in by_direction if part[0] != "mixed"]
    issued = _ISSUED.findall(body)
    if len(issued) > 1 or len(dict(by_direction)) < len(by_direction):
        raise BadOutput("fio's report is garbled: two jobs run into each other")
    if any(" sync (" in text or " sync percentiles" in text for _, text in by_direction):
        raise BadOutput("fio's report is garbled: a direction and the syncs run into each other")
    counts = dict(zip(("read", "write", "trim"), map(int, issued[0]), strict=True)) if issued else {}
    return [_direction_stats(group, name, text, counts.get(name)) for name, text in by_direction]


def _direction_stats(group: int, direction: str, text: str, count: int | None) -> tuple[IoStats, _Figure]:
    line = next(filter(None, (layout.match(text) for layout in _LAYOUTS)), None)
    if not line or not int(line["ms"]):
        raise BadOutput(f"fio's report is garbled: cannot read `{direction}: {text[:60]}`")
    old, runtime_s = "twin" not in line.groupdict(), int(line["ms"]) / 1000
    iops, bw, moved = _figure(line["iops"], False), _figure(line["bw"], old), _figure(line["io"], old)
    others = [_Figure(moved.value / runtime_s, moved.rounding / runtime_s)]
    others += [] if old else [_figure(line["twin"], old)]
    for other in others:
        must_agree(f"{direction}.bw", bw.value, other.value, bw.rounding + other.rounding)
    if bw.rounding > 0.01 * bw.value:
        bw = min(bw, *others, key=lambda figure: figure.rounding)
    if count is not None:
        must_agree(f"{direction}.iops", iops.value, count / runtime_s, iops.rounding)
        if not line["iops"].isdecimal():  # three digits at best, and the count has them all
            iops = replace(iops, value=count / runtime_s)
    return IoStats(group, direction, iops.value, bw.value, runtime_s, _latencies(text)), moved


def _syncs(group: int, body: str) -> list[IoStats]:
    latency = _latencies(body.partition(" fsync/fdatasync")[2].partition(" cpu :")[0]).get(SYNC)
    if not (latency and latency.mean):
        return []
    count = int(match[1]) if (match := _SYNCS.search(body)) else 0
    return [IoStats(group, SYNC, latencies={"lat": latency}, syncs=count)]


def _latencies(text: str) -> dict[str, Latency]:
    lines, tables = _MEAN.findall(text), _TABLE.findall(text)
    means = {kind: float(value) * _NANOSECONDS[unit] for kind, unit, value in lines}
    percentiles = {
        kind: {
            float(percent): int(value) * _NANOSECONDS[unit]
            for percent, value in re.findall(_PERCENTILE, rows)
        }
        for kind, unit, rows, *_ in tables
    }
    if len(means) < len(lines) or len(percentiles) < len(tables):
        raise BadOutput("fio's report is garbled: two directions run into each other")
    return {kind: Latency(means.get(kind, 0.0), percentiles.get(kind, {})) for kind in [*means, *percentiles]}


def _figure(text: str, old: bool) -> _Figure:
    """A count, or a size in bytes. Before fio 2.17, KB is 1024 bytes."""
    number, prefix, binary, unit = re.findall(rf"({_N}) ?([kKMGTP]?)(i?)(.*)", text)[0]
    scale = (1024.0 if binary or old else 1000.0) ** " KMGTP".index(prefix.upper() or " ")
    scale /= 8 if unit == "bit" else 1
    # Before 3.26, a carry is lost: 11.99 is printed as 11.0.
    return _Figure(
        float(number) * scale, scale * (0.1 if re.search(r"\.\d*[1-9]", number) and not old else 1)
    )


def _check_totals(stats: list[tuple[IoStats, _Figure]], status: str) -> None:
    """A job or a direction that has got lost shows here."""
    stated = {match[1].lower(): _figure(match[2], "aggrb=" in match[0]) for match in _TOTAL.finditer(status)}
    if len(stated) > 1:
        stated.pop("mixed", None)
    if set(stated) != {stat.direction for stat, _ in stats}:
        raise BadOutput("fio's report is cut short or garbled: its jobs and its `Run status` do not match")
    for direction, total in stated.items():
        own = [moved for stat, moved in stats if stat.direction == direction]
        rounding = total.rounding + sum(moved.rounding for moved in own)
        must_agree(f"the amount of {direction}", total.value, sum(moved.value for moved in own), rounding)
