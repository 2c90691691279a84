"""Reads fio's JSON output."""

from __future__ import annotations

import json
import re
import statistics
from collections import defaultdict
from typing import Any

from bisectperf.bench.base import BadOutput

DIRECTIONS = ("read", "write", "trim")
_TROUBLE = re.compile(
    r"^fio: (terminating on signal.*|pid=\d+, (err=|got signal).*|io_u error.*)", re.MULTILINE
)


def parse(text: str) -> dict[str, float]:
    # A failed run can look fast, and one that was killed reports error 0 and a plausible rate.
    if trouble := _TROUBLE.search(text):
        raise BadOutput(trouble[0].strip())
    try:
        groups = defaultdict(list)
        for job in _last_document(text)["jobs"]:
            if job["error"] or job.get("total_err"):
                raise BadOutput(
                    f"fio's job {job['jobname']} had error {job['error'] or job.get('first_error')}"
                )
            groups[job["groupid"]].append(job)
        by_group = {number: _add_up(jobs) for number, jobs in groups.items()}
    except (KeyError, TypeError, AttributeError) as error:
        raise BadOutput(f"fio's JSON is not as expected: {error!r}") from error
    active = [metrics for metrics in by_group.values() if metrics]
    if not active:
        raise BadOutput("fio did no I/O")
    if len(by_group) == 1:
        return active[0]
    merged = {
        f"group{number}.{name}": value for number, group in by_group.items() for name, value in group.items()
    }
    for name in ("iops", "bw"):
        values = [metrics[name] for metrics in active]
        merged[name] = statistics.geometric_mean(values) if all(values) else 0.0
    return merged


def _last_document(text: str) -> Any:
    """Notes can come before the brace, and with --status-interval there are several documents."""
    starts = [match.start() for match in re.finditer(r'\{\s*"fio version"', text)]
    if not starts:
        raise BadOutput("fio printed no JSON report")
    try:
        return json.JSONDecoder().raw_decode(text, starts[-1])[0]
    except (ValueError, RecursionError) as error:
        raise BadOutput(f"fio's JSON is cut short or garbled: {error}") from error


def _add_up(jobs: list[Any]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for direction in DIRECTIONS:
        sides = [job[direction] for job in jobs if job.get(direction, {}).get("io_bytes")]
        if not sides:
            continue
        rates = {"iops": sum(side["iops"] for side in sides), "bw": sum(side["bw_bytes"] for side in sides)}
        for name, value in rates.items():
            metrics[f"{direction}.{name}"] = float(value)
            metrics[name] = metrics.get(name, 0.0) + value
        weights = [side["total_ios"] for side in sides]
        for kind in ("slat", "clat", "lat"):
            if mean := statistics.fmean([side[f"{kind}_ns"]["mean"] for side in sides], weights):
                metrics[f"{direction}.{kind}.mean"] = mean
        if len(sides) == 1:  # percentiles of several jobs cannot be averaged
            for percent, value in sides[0]["clat_ns"].get("percentile", {}).items():
                metrics[f"{direction}.clat.p{float(percent):g}"] = float(value)
    return metrics
