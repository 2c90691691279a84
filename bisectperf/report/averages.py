"""Averages of any values that a benchmark can print. Those of `statistics` overflow on the largest."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence


def median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    low, high = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
    return (low + high) / 2 if math.isfinite(low + high) else low / 2 + high / 2


def shrunk(values: Sequence[float], among: Sequence[float] = ()) -> list[float]:
    """In a unit in which neither they nor the others pass 1, so that sums and squares stay finite."""
    _, exponent = math.frexp(max(map(abs, (*values, *among))))
    return [math.ldexp(value, -exponent) for value in values]


def spread(values: Sequence[float]) -> float | None:
    """The standard deviation, relative to the mean."""
    if len(values) < 2 or not all(map(math.isfinite, values)):
        return None
    values = shrunk(values)
    return statistics.stdev(values) / abs(mean) if (mean := statistics.fmean(values)) else None
