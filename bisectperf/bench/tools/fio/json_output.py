"""Reads fio's JSON output."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from bisectperf.bench.base import SEVERAL_RUNS, BadOutput, RunFailed, must_agree
from bisectperf.bench.tools.fio import job_file, totals
from bisectperf.bench.tools.fio.totals import SYNC, IoStats, Latency

# A tool such as jq may have sorted the keys.
_START = re.compile(r'\{\s*"(fio version|client_stats|disk_util|global options|jobs)"')
_FIGURES = {"groupid", "error", "io_bytes", "bw", "bw_bytes", "iops", "total_ios", "mean"}
# With one of these, a job may rightly end before its time.
_EARLY_ENDS = re.compile(r"steadystate|ss|io_(size|limit)|number_ios|read_iolog|latency_target|fill_\w+")
_NO_GROUP = (-1, 2**32 - 1)  # the empty row that fio 3.33 prints for a job with stats=0
_NO_ETA = 2**31 - 1  # in the first seconds


def parse(text: str) -> dict[str, float]:
    return totals.metrics(*read(text))


def read(text: str) -> tuple[list[IoStats], list[int]]:
    """What the jobs did, and the numbers of all groups."""
    totals.refuse_failed_run(text)
    try:
        document = _last_document(text)
        rows = document["client_stats"] if "client_stats" in document else document["jobs"]
        jobs = [job for job in rows if job["groupid"] not in _NO_GROUP and job["jobname"] != "All clients"]
        for job in jobs:
            if job["error"] or job.get("total_err"):
                error = job["error"] or job.get("first_error")
                raise RunFailed(f"fio's job {job['jobname']} had error {error}")
            if 0 < job.get("eta", 0) < _NO_ETA:
                raise BadOutput(f"fio's report is from the middle of a run, with {job['eta']} s to go")
        _check_time(jobs, document.get("global options", {}))
        stats = [stat for job in jobs for stat in _stats_of(job)]
        return stats, sorted({int(job["groupid"]) for job in jobs})
    except KeyError as error:
        raise BadOutput(f"fio's JSON lacks the key {error}") from error
    except (IndexError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise BadOutput(f"fio's JSON is not as expected: {error!r}") from error


def _last_document(text: str) -> Any:
    """Notes can come before the brace, and with --status-interval there are several documents."""
    documents, end = [], 0
    while start := _START.search(text, end):
        try:
            document, end = json.JSONDecoder(object_pairs_hook=_object).raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise BadOutput(f"fio's JSON is cut short or garbled: {error}") from error
        documents.append(document)
    if not documents:
        raise BadOutput("fio printed no JSON report")
    if re.match(r'\s*[{}\],"]', text[end:]) or '"jobname"' in text[end:]:
        raise BadOutput("fio's JSON is cut short or garbled: a part of a report follows the last whole one")
    if len(documents) > 1:
        began = [one.get("timestamp", math.nan) - one["jobs"][0].get("elapsed", 0) for one in documents]
        if not all(abs(time - began[0]) <= 2 for time in began):
            raise BadOutput(SEVERAL_RUNS)
    return documents[-1]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """fio itself repeats options and unused percentiles. Any other repeat means that lines got lost."""
    found = dict(pairs)
    if found.keys().isdisjoint({"jobname", "io_bytes", "mean"}):
        return found
    if len(found) < len(pairs):
        raise ValueError("two parts of the report run into each other")
    for key in sorted(_FIGURES.intersection(found)):
        if not isinstance(found[key], int | float):
            raise ValueError(f'"{key}" is {json.dumps(found[key])[:40]}, which is no number')
    return found


def _check_time(jobs: list[Any], shared: dict[str, str]) -> None:
    """With `exitall`, the first job to end stops the others, so only the shortest time is certain."""
    times_s = []
    for job in jobs:
        options = {**shared, **job.get("job options", {})}
        timed = options.get("time_based", "0") != "0" and not any(map(_EARLY_ENDS.fullmatch, options))
        times_s.append((job_file.seconds(options.get("runtime", "")) or 0) if timed else 0)
    elapsed_s = max((job.get("elapsed", math.inf) for job in jobs), default=math.inf)
    if elapsed_s < min(times_s, default=0) - 1:
        raise BadOutput(f"fio ended after {elapsed_s} of its {min(times_s):g} s")


def _stats_of(job: Any) -> Iterator[IoStats]:
    # With unified_rw_reporting=both, `mixed` repeats the others.
    only_mixed = "mixed" in job and "read" not in job
    for direction in ("mixed",) if only_mixed else ("read", "write", *({"trim"} & set(job))):
        figures = job[direction]
        if not (figures["io_bytes"] or figures["iops"]):
            continue
        latencies = {kind: _latency(figures, kind) for kind in totals.LATENCIES}
        bw = figures["bw_bytes"] if "bw_bytes" in figures else figures["bw"] * 1024.0
        runtime_s = figures["runtime"] / 1000
        stat = IoStats(job["groupid"], direction, figures["iops"] * 1.0, bw * 1.0, runtime_s, latencies)
        if runtime_s and figures.get("total_ios"):
            must_agree(f"{direction}.iops", stat.iops, figures["total_ios"] / runtime_s, 1)
        if runtime_s and "io_kbytes" in figures and "bw_bytes" in figures:
            must_agree(f"{direction}.bw", stat.bw, figures["io_bytes"] / runtime_s, 1)
        yield stat
    if (table := job.get("sync", {}).get("lat_ns", {})).get("mean"):
        syncs = int(table.get("N") or job["sync"].get("total_ios", 0))
        yield IoStats(job["groupid"], SYNC, latencies={"lat": _latency(job["sync"], "lat")}, syncs=syncs)


def _latency(figures: Any, kind: str) -> Latency:
    """Before fio 2.99, latency is in microseconds and the bins are by index."""
    in_ns = f"{kind}_ns" in figures
    table, scale = (figures[f"{kind}_ns"], 1.0) if in_ns else (figures[kind], 1e3)
    mean, listed = table["mean"] * scale, table.get("percentile", {}).items()
    percentiles = {float(percent): value * scale for percent, value in listed if float(percent)}
    bins = {float(value): int(count) for value, count in table.get("bins", {}).items()} if in_ns else {}
    return Latency(mean, percentiles, bins)
