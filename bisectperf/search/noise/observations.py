"""Samples as the statistics need them: on an even scale, weighted, and gathered into visits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bisectperf.model import Better, Sample, Subject
from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.noise.boots import first_run_offset
from bisectperf.search.noise.outliers import medians, run_weights, successive_gaps
from bisectperf.search.noise.scale import Scale, rescale

OLD, NEW = 0, 1  # the ends' places among the subjects
VERDICT_NOISE = 0.15  # granted to runs that are reduced to a side of the threshold
FARTHEST = 30.0  # from its kernel's median; a run beyond would swamp the noise even with the least weight


@dataclass(frozen=True)
class Observations:
    """A visit is the runs of one boot, or a single run where nothing is booted.

    A period is an unbroken stretch of time on one machine. Values compare only within a period.
    """

    scale: Scale
    subjects: dict[Subject, int]
    kernels: Ints  # of each subject; equal hashes have equal numbers
    medians: Floats  # of each subject, over all runs of its kernel
    visits: Sequence[Sample]  # the first run of each, period by period; the latest is last
    subject: Ints  # this and the next four: of each visit
    period: Ints
    value: Floats
    weight: Floats  # how many runs its value is worth
    runs: Floats
    latest: Ints  # each machine's latest visit; that of all is last
    within_squares: float  # of runs about the mean of their visit
    freedom: float  # runs that count, less one for each period
    rounding: float  # noise that the values cannot show
    warm_up: float  # how much the first run of a boot differs from the later ones; it is taken off
    timeouts: int
    outliers: int  # runs that have all but lost their weight

    def count(self, subject: Subject) -> int:
        """How many visits to the subject's kernel count."""
        if subject not in self.subjects:
            return 0
        same = self.kernels[self.subject] == self.kernels[self.subjects[subject]]
        return int(np.sum(same & (self.weight > 0.5)))


def observe(
    samples: Sequence[Sample],
    ends: tuple[Subject, Subject],
    better: Better,
    pause_s: float,
    threshold: float | None = None,
    built: Mapping[Subject, str] | None = None,
    drop_outliers: bool = True,
) -> Observations:
    """Both ends must have samples. With a threshold, only a run's side of it is kept, as 0 or 1.

    A subject in `built` that has no samples counts as measured if its kernel has some.
    Without `drop_outliers`, outliers keep their weight.
    """
    subjects, kernels = _number(samples, ends, built or {})
    samples, period = _by_period(samples, pause_s)
    subject = np.array([subjects[sample.subject] for sample in samples])
    raw = np.array([sample.value for sample in samples], np.float64)
    if threshold is None:
        scale, values = rescale(raw, (raw[subject == OLD], raw[subject == NEW]), better)
    else:
        scale, values = Scale(1.0), (raw > threshold).astype(np.float64)

    opens = [True] + [not b.boot or b.boot != a.boot or b.subject != a.subject for a, b in pairwise(samples)]
    first = np.flatnonzero(opens)
    visit = np.cumsum(opens) - 1
    booted = np.array([bool(samples[place].boot) for place in first.tolist()])
    warm_up = first_run_offset(values, visit) if threshold is None else 0.0
    values[first[booted]] -= warm_up
    group = np.unique(period * len(subjects) + kernels[subject], return_inverse=True)[1]
    middles = medians(values, kernels[subject])[kernels]
    values = np.clip(values, middles[subject] - FARTHEST, middles[subject] + FARTHEST)
    harmless = abs(middles[NEW] - middles[OLD]) / 10
    weights = run_weights(values, group, visit, harmless) if drop_outliers else np.ones(len(values))
    if _one_end_has_the_outliers(weights < 0.1, subject):
        weights = np.ones(len(values))
    kept = weights > 0.01

    weight = np.bincount(visit, weights).astype(np.float64)
    value = np.bincount(visit, weights * values) / weight

    visits = [samples[place] for place in first.tolist()]
    return Observations(
        scale=scale,
        subjects=subjects,
        kernels=kernels,
        medians=middles,
        visits=visits,
        subject=subject[first],
        period=period[first],
        value=value,
        weight=weight,
        runs=np.bincount(visit).astype(np.float64),
        latest=np.array(sorted({run.machine: place for place, run in enumerate(visits)}.values())),
        within_squares=float(weights @ (values - value[visit]) ** 2),
        freedom=float(kept.sum() - period[-1] - 1),
        rounding=_rounding(values[kept], group[kept]) if threshold is None else VERDICT_NOISE,
        outliers=int(np.sum(weights < 0.1)),
        warm_up=warm_up,
        timeouts=int(np.isinf(raw).sum()),
    )


def _one_end_has_the_outliers(far: Flags, subject: Ints) -> bool:
    """Then they are the change itself: an event that is rare, or a stall."""
    (fewer, their_runs), (more, runs) = sorted(
        (far[subject == end].sum(), np.sum(subject == end)) for end in (OLD, NEW)
    )
    return bool(more >= 5 and more / runs > 5 * (fewer + 0.5) / their_runs)


def _number(
    samples: Sequence[Sample], ends: tuple[Subject, Subject], built: Mapping[Subject, str]
) -> tuple[dict[Subject, int], Ints]:
    """The place of each subject, and the number of the kernel at each place."""
    hashes = dict.fromkeys(ends, "")
    for sample in samples:
        hashes[sample.subject] = sample.kernel or hashes.get(sample.subject, "")
    measured = set(hashes.values()) - {""}
    hashes |= {twin: kernel for twin, kernel in built.items() if kernel in measured and twin not in hashes}
    numbers: dict[str | Subject, int] = {}
    kernels = [numbers.setdefault(kernel or subject, len(numbers)) for subject, kernel in hashes.items()]
    return {subject: place for place, subject in enumerate(hashes)}, np.array(kernels)


def _by_period(samples: Sequence[Sample], pause_s: float) -> tuple[list[Sample], Ints]:
    periods: list[list[Sample]] = []
    current: dict[str, list[Sample]] = {}
    for sample in samples:
        period = current.get(sample.machine)
        if period is None or sample.time - period[-1].time > pause_s:
            period = current[sample.machine] = []
            periods.append(period)
        period.append(sample)
    periods.sort(key=lambda period: period[-1] is samples[-1])
    numbers = np.repeat(np.arange(len(periods)), [len(period) for period in periods])
    return [sample for period in periods for sample in period], numbers


def _rounding(values: Floats, groups: Ints) -> float:
    """A metric that is printed in coarse steps repeats itself, and so looks steadier than it is."""
    gaps = successive_gaps(values, groups)
    steps = gaps[gaps > 0]
    if len(steps) in (0, len(gaps)):
        return 0.0
    return float(steps.min()) / math.sqrt(12)
