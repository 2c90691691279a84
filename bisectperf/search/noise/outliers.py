"""Weights that take the say away from runs that are far from the other runs of their subject."""

from __future__ import annotations

import numpy as np

from bisectperf.search.arrays import Floats, Ints

FAR = 3.0  # standard deviations
WINDOW = 7  # runs over which the host's level is followed
LEAST_WEIGHT = 1e-8
MODE_SHARE = 0.75  # of the far runs; scattered ones, as in the scenario `spikes`, rarely agree so well
MOST_REJECTED = 0.3  # beyond this share they are not outliers but the noise itself


def medians(values: Floats, groups: Ints) -> Floats:
    """The median of each group. Groups are numbered from 0, and none is empty."""
    counts = np.bincount(groups)
    starts = np.cumsum(counts) - counts
    ordered = values[np.lexsort((values, groups))]
    return (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2


def successive_gaps(values: Floats, groups: Ints) -> Floats:
    """The sizes of the differences between one run of a group and its next."""
    order = np.argsort(groups, kind="stable")
    return np.asarray(np.abs(np.diff(values[order]))[np.diff(groups[order]) == 0])


def run_weights(values: Floats, groups: Ints, visits: Ints, harmless: float) -> Floats:
    """A weight up to 1 for each run. Deviations of up to `harmless` always keep their full weight.

    Of two runs that disagree, both lose their weight; the search then finds it worth while to run a third.
    """
    gaps = successive_gaps(values, groups)
    ties, gaps = bool((gaps == 0).any()), gaps[gaps > 0]  # from rounding, or a metric that rests at zero
    residuals = plain = values - medians(values, groups)[groups]
    if len(gaps) < 3 or np.mean(plain == 0) > 0.85:
        return _lone_values(values, plain, harmless) if ties else np.ones(len(values))
    if len(values) > 2 * WINDOW:
        detrended = values - _running_median(residuals)
        residuals = detrended - medians(detrended, groups)[groups]
    distances = np.abs(residuals)
    spread = max(_middle(gaps) / 0.954, _middle(distances) / 0.674)
    limit = max(FAR * spread * (1 + 3 / len(gaps)), harmless)  # a spread from few gaps is often too small
    if _host_jumps(plain, 1.5 * limit) or _has_second_mode(values, groups, visits, limit, spread):
        return np.ones(len(values))
    weights: Floats = np.maximum((limit / np.maximum(distances, limit)) ** 6, LEAST_WEIGHT)
    return weights if np.mean(weights < 0.5) <= MOST_REJECTED else np.ones(len(values))


def _lone_values(values: Floats, residuals: Floats, harmless: float) -> Floats:
    """Without noise, an outlier is a value that occurs once and is unlike the rest of its group."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.where((counts[which] == 1) & (np.abs(residuals) > harmless), LEAST_WEIGHT, 1.0)


def _has_second_mode(values: Floats, groups: Ints, visits: Ints, limit: float, spread: float) -> bool:
    """Whether the far runs are all equally far. A commit can change how often such a mode comes."""
    counts = np.bincount(groups)
    typical = values[np.lexsort((values, groups))][np.cumsum(counts) - (counts + 1) // 2]
    distances = np.abs(values - typical[groups])
    far = distances > 1.5 * limit
    if len(np.unique(visits[far])) < 2:
        return False
    alike = np.abs(distances[far] - distances[far, None]) < FAR * spread
    return bool(alike.mean(axis=1).max() >= MODE_SHARE)


def _host_jumps(residuals: Floats, limit: float) -> bool:
    """Whether far runs come in stretches. Dropping those would hide how unsteady the host is."""
    far = np.sign(residuals) * (np.abs(residuals) > limit)
    followed = int(np.sum(far[1:] * far[:-1] > 0))
    return followed >= 3 and followed > 0.25 * int(np.count_nonzero(far))


def _middle(values: Floats) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])


def _running_median(values: Floats) -> Floats:
    count = len(values)
    starts = np.clip(np.arange(count) - WINDOW // 2, 0, count - WINDOW)
    return np.sort(values[starts[:, None] + np.arange(WINDOW)], axis=1)[:, WINDOW // 2]
