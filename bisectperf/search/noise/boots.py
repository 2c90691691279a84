"""Two things that boots do to runs: the first run of each may be slow, and a whole boot may be."""

from __future__ import annotations

import math

import numpy as np

from bisectperf.search.arrays import Floats, Ints

APART = 6.0  # in spreads within a mode: how far two modes must lie from each other


def first_run_offset(values: Floats, visit: Ints) -> float:
    """The first run of a visit less its later runs, or 0 unless most visits agree on that."""
    runs = np.bincount(visit)
    first, longer = values[np.cumsum(runs) - runs], runs > 1
    if longer.sum() < 3:
        return 0.0
    gaps = (first - (np.bincount(visit, values) - first) / np.maximum(runs - 1, 1))[longer]
    middle = float(np.median(gaps))
    spread = float(np.quantile(np.abs(gaps - middle), 0.75)) / 1.15  # as a standard deviation
    return middle if abs(middle) > (3 + 12 / len(gaps)) * spread / math.sqrt(len(gaps)) else 0.0


def shared_modes(before: Floats, after: Floats) -> tuple[float, float] | None:
    """The lower and the upper mode, where two kernels' visits fall into the same two and one has both."""
    values = np.sort(np.concatenate([before, after]))
    if len(values) < 8:
        return None
    cut = int(np.diff(values)[1:-1].argmax()) + 2  # each mode has at least two visits
    low, high = float(values[:cut].mean()), float(values[cut:].mean())
    squares = np.sum((values[:cut] - low) ** 2) + np.sum((values[cut:] - high) ** 2)
    mixed = any(own.min() < values[cut] <= own.max() for own in (before, after))
    return (low, high) if mixed and high - low > APART * math.sqrt(squares / (len(values) - 2)) else None
