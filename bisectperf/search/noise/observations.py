"""Samples as the statistics need them: on an even scale, with outliers weighted down, and in visits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high, median_low

import numpy as np

from bisectperf.model import Better, Sample, Subject
from bisectperf.search.arrays import Flags, Floats, Ints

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
    middles = [_safe_median(end) for end in ends]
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


def _safe_median(values: Floats) -> float:
    """The median, also of numbers whose sum would overflow."""
    low, high = median_low(numbers := values.tolist()), median_high(numbers)
    return float(low if low == high else low / 2 + high / 2)


def _timeout_level(finite: Floats, ends: list[float], better: Better) -> float:
    """A time-out says "slow" and no more: it is given no size that could pass for a change of its own."""
    worse = 1 if better == "lower" else -1
    if len(ends) == 2:
        return worse * max(worse * end for end in ends)
    return worse * (float((worse * finite).max()) + TIMEOUT_GAP) if len(finite) else 0.0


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


FAR = 3.0  # standard deviations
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
    residuals = values - medians(values, groups)[groups]
    if len(gaps) < 3 or np.mean(residuals == 0) > 0.85:
        return _lone_values(values, residuals, harmless) if ties else np.ones(len(values))
    distances = np.abs(residuals)
    spread = max(_low_median(gaps) / 0.954, _low_median(distances) / 0.674)
    limit = max(FAR * spread * (1 + 3 / len(gaps)), harmless)  # a spread from few gaps is often too small
    if _host_jumps(residuals, 1.5 * limit) or _has_second_mode(values, groups, visits, limit, spread):
        return np.ones(len(values))
    weights: Floats = np.maximum((limit / np.maximum(distances, limit)) ** 6, LEAST_WEIGHT)
    return weights if np.mean(weights < 0.5) <= MOST_REJECTED else np.ones(len(values))


def _lone_values(values: Floats, residuals: Floats, harmless: float) -> Floats:
    """Without noise, an outlier is a value that occurs once and is unlike the rest of its group."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.where((counts[which] == 1) & (np.abs(residuals) > harmless), LEAST_WEIGHT, 1.0)


def _has_second_mode(values: Floats, groups: Ints, visits: Ints, limit: float, spread: float) -> bool:
    """Whether the far runs are all equally far. A commit can change how often that is (`slow-chance`).

    A group has them on one side. Heavy tails lie on both, and most of them are about equally far too.
    """
    counts = np.bincount(groups)
    typical = values[np.lexsort((values, groups))][np.cumsum(counts) - (counts + 1) // 2]
    distances = values - typical[groups]
    far = np.abs(distances) > 1.5 * limit
    if len(np.unique(visits[far])) < 2:
        return False
    distances *= np.where(np.bincount(groups, np.sign(distances) * far) < 0, -1, 1)[groups]
    alike = np.abs(distances[far] - distances[far, None]) < FAR * spread
    return bool(alike.mean(axis=1).max() >= MODE_SHARE)


def _host_jumps(residuals: Floats, limit: float) -> bool:
    """Whether far runs come in stretches. Dropping those would hide how unsteady the host is."""
    far = np.sign(residuals) * (np.abs(residuals) > limit)
    followed = int(np.sum(far[1:] * far[:-1] > 0))
    return followed >= 3 and followed > 0.25 * int(np.count_nonzero(far))


def _low_median(values: Floats) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])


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
    worst_outlier: float  # how far off it is, of the runs that have all but lost their weight; or 0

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
) -> Observations:
    """Both ends must have samples. With a threshold, only a run's side of it is kept, as 0 or 1.

    A subject in `built` that has no samples counts as measured if its kernel has some.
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
    weights = run_weights(values, group, visit, harmless)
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
        worst_outlier=float(np.abs(values - medians(values, group)[group])[weights < 0.1].max(initial=0)),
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
