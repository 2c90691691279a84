"""The scale on which values are compared: one where changes add up and noise is about even."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import median_high, median_low

import numpy as np

from bisectperf.model import Better
from bisectperf.search.arrays import Floats

TIMEOUT_GAP = math.log(4)  # how far beyond all finite values an end that only times out is put
MOST_UNITS = 1e4  # plain values are cut off here, so that their squares leave room for the noise


@dataclass(frozen=True)
class Scale:
    """Logarithms where both ends are positive; otherwise multiples of `unit`, the size of the larger end."""

    unit: float | None = None

    def relative(self, difference: float, before: float) -> float:
        """A difference on this scale as a fraction of the level before it."""
        if self.unit is None:
            return math.expm1(min(difference, 700.0))
        return difference if self.is_zero(before) else difference / abs(before)

    def is_zero(self, level: float) -> bool:
        """Whether a level is too near zero to take a percentage of. The larger end then stands in."""
        return self.unit is not None and abs(level) < 0.01

    def value(self, level: float) -> float:
        """A level in the metric's own unit."""
        return math.exp(min(level, 700.0)) if self.unit is None else float(level) * self.unit


def rescale(values: Floats, ends: tuple[Floats, Floats], better: Better) -> tuple[Scale, Floats]:
    """Choose the scale by the values of the two ends, and put all values on it, time-outs included."""
    finite = np.isfinite(values)
    middles = [_middle(end) for end in ends]
    known = [middle for middle in middles if math.isfinite(middle)]
    if all(middle > 0 for middle in known):
        scale = Scale()
        positive = values[finite & (values > 0)]
        smallest = positive.min() if len(positive) else 1.0
        levels = np.log(np.where(finite, np.maximum(values, smallest), 1.0)) - math.log(2) * (values <= 0)
        known = [math.log(middle) for middle in known]
    else:
        unit = max(map(abs, known)) or float(np.abs(values[finite]).max()) or 1.0
        scale, levels = Scale(unit), np.clip(values, -MOST_UNITS * unit, MOST_UNITS * unit) / unit
        known = [middle / unit for middle in known]
    if not finite.all():
        levels[~finite] = _timeout_level(levels[finite], known, better)
    return scale, levels


def _middle(values: Floats) -> float:
    """The median, also of numbers whose sum would overflow."""
    low, high = median_low(numbers := values.tolist()), median_high(numbers)
    return float(low if low == high else low / 2 + high / 2)


def _timeout_level(finite: Floats, ends: list[float], better: Better) -> float:
    """A time-out says "slow" and no more: it is given no size that could pass for a change of its own."""
    worse = 1 if better == "lower" else -1
    if len(ends) == 2:
        return worse * max(worse * end for end in ends)
    return worse * (float((worse * finite).max()) + TIMEOUT_GAP) if len(finite) else 0.0
