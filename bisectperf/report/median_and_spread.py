"""Medians and spreads that work for any float. Those of `statistics` overflow on the largest values."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence


def median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    low, high = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
    return (low + high) / 2 if math.isfinite(low + high) else low / 2 + high / 2


def scaled_down(values: Sequence[float], along_with: Sequence[float] = ()) -> list[float]:
    """Scales the values so that none of them or the others exceeds 1, which keeps their squares finite."""
    _, exponent = math.frexp(max(map(abs, (*values, *along_with))))
    return [math.ldexp(value, -exponent) for value in values]


def spread(values: Sequence[float]) -> float | None:
    """Returns the standard deviation divided by the mean."""
    if len(values) < 2 or not all(map(math.isfinite, values)):
        return None
    values = scaled_down(values)
    return statistics.stdev(values) / abs(mean) if (mean := statistics.fmean(values)) else None
