"""Counts the slow boots of a commit and its parent, where both have the same two modes."""

from __future__ import annotations

import math

import numpy as np

from bisectperf.model import SlowBoots, Subject
from bisectperf.search.arrays import Floats
from bisectperf.search.noise.boots import shared_modes
from bisectperf.search.noise.fitted_evidence import Analysis

_BY_CHANCE = 0.002


def counted(analysis: Analysis, subject: Subject, parent: Subject) -> SlowBoots | None:
    """Only where the commit has changed how often each mode comes, and has left the modes where they were."""
    if analysis.over_layouts:
        return None
    seen, _ = analysis.measured
    visits = [seen.kernels[seen.subject] == seen.kernels[seen.subjects[one]] for one in (parent, subject)]
    period = np.bincount(seen.period[visits[0] | visits[1]]).argmax()  # values compare only within one
    before, after = (seen.value[own & (seen.period == period)] for own in visits)
    if not (len(before) and len(after)):
        return None
    modes = shared_modes(before, after)
    if not modes or seen.scale.unit is not None:
        return None
    slow, fast = modes if analysis.goal.better == "higher" else reversed(modes)
    are_slow = [np.abs(own - slow) < np.abs(own - fast) for own in (after, before)]
    if _fast_mode_has_moved(
        after[~are_slow[0]], before[~are_slow[1]], analysis.difference(subject, parent).value
    ):
        return None  # an ordinary step, and the slow boots are spikes of the host
    counts = [int(own.sum()) for own in are_slow]
    if counts[0] / len(after) > 0.85 and counts[1] / len(before) < 0.15:
        return None  # an ordinary step, with a stray run
    return SlowBoots(counts[0], len(after), counts[1], len(before), math.expm1(slow - fast))


def _fast_mode_has_moved(after: Floats, before: Floats, step: float) -> bool:
    if min(len(after), len(before)) < 3:
        return False
    moved = abs(after.mean() - before.mean())
    error = math.sqrt(after.var(ddof=1) / len(after) + before.var(ddof=1) / len(before))
    return bool(moved > max(4 * error, abs(step) / 2))


def could_be_chance(counts: SlowBoots) -> bool:
    """By Fisher's exact test. The model takes noise for normal, and so trusts a few such boots too much."""
    boots, slow = counts.boots + counts.boots_before, counts.slow + counts.slow_before
    ways = [
        math.comb(counts.boots, own) * math.comb(counts.boots_before, slow - own) for own in range(slow + 1)
    ]
    return min(sum(ways[counts.slow :]), sum(ways[: counts.slow + 1])) / math.comb(boots, slow) > _BY_CHANCE
