"""Forwards to `labels`, `number_format` and `sanitize` for the callers that do not import those yet."""

from __future__ import annotations

from bisectperf.journal import Trail
from bisectperf.report.labels import cite, is_release, listing, name, title
from bisectperf.report.labels import direction as direction_of
from bisectperf.report.labels import revision_range as span
from bisectperf.report.labels import work_left as outlook
from bisectperf.report.number_format import change, count, duration
from bisectperf.report.sanitize import one_line
from bisectperf.report.sanitize import printable as harmless

__all__ = [
    "change",
    "cite",
    "count",
    "direction",
    "direction_of",
    "duration",
    "harmless",
    "is_release",
    "listing",
    "name",
    "one_line",
    "outlook",
    "span",
    "title",
]


def direction(trail: Trail) -> str:
    return direction_of(trail.start)
