"""Works out medians and spreads, and writes quantities, changes and durations as people read them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence

from bisectperf.model import Estimate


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


_FACTOR_FROM = 3  # a rise to this multiple or more is written as a factor, and not as a percentage
_EXPONENT_FROM = 1e9  # a ratio of this size or more is written with an exponent
_MULTIPLES = {
    "ns": ((1e9, "s"), (1e6, "ms"), (1e3, "us")),
    "s": ((1, "s"), (1e-3, "ms"), (1e-6, "us")),
    "B/s": ((2**30, "GiB/s"), (2**20, "MiB/s"), (2**10, "KiB/s")),
}


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def suitable_unit(value: float, unit: str) -> tuple[float, str]:
    """Returns the size and the name of the multiple of the unit that suits the value."""
    return next(((size, name) for size, name in _MULTIPLES.get(unit, ()) if abs(value) >= size), (1, unit))


def quantity(value: float, unit: str) -> str:
    size, name = suitable_unit(value, unit)
    return f"{number(value / size)} {name}".strip()


def change(ratio_less_one: float) -> str:
    """Gives "-25.0%" for -0.25, and "x5.00" for 4."""
    factor = 1 + ratio_less_one
    if not abs(ratio_less_one) < _EXPONENT_FROM:
        return f"x{factor:.3g}"
    if factor >= _FACTOR_FROM:
        return f"x{factor:,.2f}" if factor < 10 else f"x{factor:,.1f}"
    return f"{ratio_less_one:+.2%}" if abs(ratio_less_one) < 0.01 else f"{ratio_less_one:+.1%}"


def change_in_words(ratio_less_one: float) -> str:
    """Gives "falls by 25.0%" or "rises 5.00-fold", with the same digits as `change`."""
    verb = "rises" if ratio_less_one > 0 else "falls"
    figure = change(ratio_less_one).lstrip("x+-")
    return f"{verb} by {figure}" if figure.endswith("%") else f"{verb} {figure}-fold"


def change_with_interval(estimate: Estimate) -> str:
    return f"{change(estimate.value)} (95% interval {change(estimate.low)} to {change(estimate.high)})"


def ratio(ratio_less_one: float) -> str:
    value = 1 + ratio_less_one
    if not abs(value) < _EXPONENT_FROM:
        return f"{value:.3g}"
    return f"{value:.3f}" if abs(value) < 10 else f"{value:,.1f}"


def percent(fraction: float | None, digits: int = 1) -> str:
    if fraction is None:
        return ""
    return f"{fraction:.{digits}%}" if abs(fraction) < _EXPONENT_FROM else f"{100 * fraction:.3g}%"


def probability(value: float) -> str:
    """Rounds down, so that a report never claims certainty."""
    if not math.isfinite(value):
        return "unknown"
    return "over 99.9%" if value > 0.999 else f"{math.floor(value * 1000) / 10:.1f}%"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def count(how_many: int, noun: str) -> str:
    return f"{how_many:,} {noun}{'' if how_many == 1 else 'es' if noun.endswith('ch') else 's'}"
