"""What a watched branch makes of the summary of one benchmark."""

from __future__ import annotations

import math
from collections.abc import Sequence

from bisectperf.model import Better, Estimate, Summary
from bisectperf.watch_records import Check, Result, Step, log_of, margin_of

MAX_FLAT = 0.04  # each pass rules this out, so that it misses few steps of 5%
LEAST_GRADUAL = 0.04  # a smaller change that no commit is named for is left to grow
_EXPLAINS = 0.5  # of a change against the reference; commits that bring less are a few of its many steps
_NEAR_LIMIT = 1.25  # times the limit is still flat, as the runs of a noisy benchmark often end just above it


def result_of(
    summary: Summary, better: Better, check: Check, value: float | None = None, limit: float = MAX_FLAT
) -> Result:
    """The summary is that of a bisection which has ended. `limit` is the change that it had to rule out."""
    whole, culprits, is_tip = summary.change, summary.culprits, check.kind == "tip"
    if summary.outcome == "no-difference":
        if (hidden := summary.detectable or 0.0) > _NEAR_LIMIT * limit:
            return Result("undecided", value, whole, cause=f"the noise hides changes below {hidden:.1%}")
        return Result("flat", value, whole)
    if summary.improved is None or not whole:
        return Result("undecided", value, whole)

    def step(change: float, commit: str = "", within: tuple[str, ...] = ()) -> Step:
        return Step(change, (change > 0) != (better == "higher"), commit, within)

    if (
        not is_tip
        and sum(log_of(one.change.value) for one in culprits) / (log_of(whole.value) or 1.0) < _EXPLAINS
    ):
        culprits = tuple(one for one in culprits if abs(one.change.value) >= LEAST_GRADUAL)
    steps = [step(one.change.value, one.commit) for one in culprits]
    rest, margin = _rest(whole, [one.change for one in culprits])
    # A search against the reference has begun only because the whole is large enough.
    is_large = abs(rest) >= math.log1p(LEAST_GRADUAL) or not (is_tip or culprits)
    if is_large and abs(rest) > margin:
        within = summary.range_left if is_tip and summary.range_left else (check.old, check.new)
        steps.append(step(math.expm1(rest), within=within))
    return Result("moved" if steps else "undecided" if is_large else "flat", value, whole, tuple(steps))


def _rest(whole: Estimate, parts: Sequence[Estimate]) -> tuple[float, float]:
    """What the parts leave of the whole, and how far chance can take that, as differences of logarithms."""
    rest = log_of(whole.value) - sum(log_of(one.value) for one in parts)
    return rest, (2 if parts else 1) * math.hypot(*map(margin_of, (whole, *parts)))
