"""How long one run may take, where the config sets no limit."""

from __future__ import annotations

import math
from collections.abc import Iterable

from bisectperf.config import Settings
from bisectperf.journal import Trail
from bisectperf.testbed.testbed import Testbed

_FIRST_TIMEOUT_S = 6 * 3600
_FIRST_SLACK_S = 600


def expected_run_s(testbeds: Iterable[Testbed]) -> float:
    """How long the longest run should take. It is infinite if a benchmark's settings do not say."""
    return max(testbed.benchmark.expected_s or math.inf for testbed in testbeds)


def run_timeout_s(trail: Trail, settings: Settings, expected_s: float) -> float:
    if settings.benchmark.timeout is not None:
        return settings.benchmark.timeout
    longest_s = max((sample.seconds for sample in trail.samples), default=0.0)
    if {sample.subject for sample in trail.samples}.issuperset(trail.start.given):
        return round(5 * longest_s + 120)
    if math.isfinite(expected_s):
        return round(max(3 * expected_s, 5 * longest_s) + _FIRST_SLACK_S)
    # A fixed amount of work may take very much longer on the end that has not run yet.
    return round(
        max(5 * longest_s, min(_FIRST_TIMEOUT_S, 200 * longest_s + _FIRST_SLACK_S))
        if longest_s
        else _FIRST_TIMEOUT_S
    )
