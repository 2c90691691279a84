"""What a watched branch makes of the summary of one benchmark."""

from __future__ import annotations

import math
from collections.abc import Iterator

from bisectperf.model import Better, Summary
from bisectperf.watch_records import Check, Result, Step

MAX_FLAT = 0.04  # each pass rules this out, so that it misses few steps of 5%
LEAST_GRADUAL = 0.04  # a smaller change against the reference is left to grow
_EXPLAINS = 0.5  # of a change against the reference; commits that bring less are a few of its many steps


def result_of(summary: Summary, better: Better, check: Check, value: float | None = None) -> Result:
    """The summary is that of a bisection which has ended."""
    if summary.outcome == "no-difference":
        return Result("flat", value, summary.change)
    steps = tuple(_steps(summary, better, check))
    return Result("moved" if steps else "undecided", value, summary.change, steps)


def _steps(summary: Summary, better: Better, check: Check) -> Iterator[Step]:
    def is_worse(change: float) -> bool:
        return (change > 0) != (better == "higher")

    whole, found = summary.change, sum(math.log1p(max(one.change.value, -0.999)) for one in summary.culprits)
    if summary.improved is None or not whole:
        return
    is_explained = found / (math.log1p(max(whole.value, -0.999)) or 1.0) >= _EXPLAINS
    if is_explained or check.kind == "tip":
        yield from (
            Step(one.change.value, is_worse(one.change.value), one.commit) for one in summary.culprits
        )
    if not is_explained and (whole.low > 0 or whole.high < 0):
        rest = (1 + whole.value) / math.exp(found * (check.kind == "tip")) - 1
        within = summary.range_left if check.kind == "tip" and summary.range_left else (check.old, check.new)
        yield Step(rest, is_worse(rest), range=within)
