"""The evidence of the runs that were made to confirm a suspect, and had no part in choosing it."""

from __future__ import annotations

import math

from bisectperf.model import Subject
from bisectperf.search.noise.fitted_evidence import Analysis


def fresh_differences(analysis: Analysis, after: Subject, before: Subject, about: str) -> list[float]:
    """One less the other, for neighbouring visits of the confirmation. Unpaired visits are left out."""
    seen = analysis.seen
    differences = []
    waiting: int | None = None
    for place, visit in enumerate(seen.visits):
        if visit.purpose != "confirm" or visit.about != about:
            # Workers that share a machine take turns on it, so a pair can have their runs in between.
            if waiting is not None and place - waiting >= analysis.goal.slots:
                waiting = None
        elif visit.subject in (after, before):
            if (
                waiting is None
                or seen.subject[waiting] == seen.subject[place]
                or seen.period[waiting] != seen.period[place]
            ):
                waiting = place
                continue
            gap = float(seen.value[place] - seen.value[waiting])
            differences.append(gap if visit.subject == after else -gap)
            waiting = None
    return differences


def log_ratio(gap: float, size: float, variance: float, freedom: float = 8.0) -> float:
    """How much better a step of `size` explains the gap than no step does, under Student noise."""
    scale = freedom * variance
    return (freedom + 1) / 2 * (math.log1p(gap**2 / scale) - math.log1p((gap - size) ** 2 / scale))
