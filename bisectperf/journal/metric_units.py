"""The unit of each metric in a journal. Journals of earlier releases store only the deciding metric's."""

from __future__ import annotations

import re

from bisectperf.model import Start


def unit_of(start: Start, metric: str) -> str:
    if metric == start.metric:
        return start.unit
    return start.units.get(metric, "") if start.units else _unit_in_earlier_releases(metric)


def _unit_in_earlier_releases(metric: str) -> str:
    """The tools that those releases knew all named their metrics in this way."""
    if re.search(r"(^|\.)([sc]?lat|latency)(\.|$)", metric):
        return "ns"
    return {"bw": "B/s", "iops": "IOPS"}.get(metric.rpartition(".")[2], "")
