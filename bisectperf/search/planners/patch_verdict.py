"""Decides how much of a change a patch takes back, from rounds in which each of three kernels runs once.

On a scale of shares, the unpatched kernel is at 0 and the good one at 1. The interval of the patched one
holds however often it is looked at, so rounds are added until it is narrow enough for a verdict.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import covariance, fmean, median, variance
from typing import NamedTuple

from bisectperf.model import Estimate, Subject
from bisectperf.patch_records import PatchVerdict
from bisectperf.search.belief.causes import NO_ACCIDENT
from bisectperf.search.planners.compare import limit_at_any_time

LAYOUTS = 6  # the usual one and five others, where the placement of code could explain the change
_PATCHED_LAYOUTS = 1000  # is added to the number of a layout for the patched kernel

_ALPHA = 0.05
_TOLERANCE = (
    0.1  # of the change, and at most of the metric: a smaller rest, or a smaller gain, does not count
)
_MOST_TOLERANCE = 0.2  # where `min_change` raises it
_PROVEN = 3  # in tolerances: how far from 0 or 1 the interval may reach for `no-effect` or `fixed`
_WIDEST_PART = 0.5
# If boots are fast or slow by chance, a round looks like a fix at most once in four times. That leaves one in
# 1,000 after five rounds. Three are as safe once six earlier boots of each side have all been on their side.
_ROUNDS, _ROUNDS_IF_STEADY, _BOOTS_TO_BE_STEADY = 5, 3, 6
_LUCK = 0.001  # for the scenario `rare-count`
_ROUNDS_TO_TRIM = 12  # this and the next are for the scenarios `spikes` and `slow-boots`
_WORTH_TRIMMING = 2
_LAYOUT_MATTERS = 2  # a ratio of variances; for `aligned`
_PRIOR_WEIGHT = 4  # at most, in degrees of freedom, for the noise that the bisection has seen


class Round(NamedTuple):
    good: float
    unpatched: float
    patched: float


def with_layout(subject: Subject, layout: int, is_patched: bool) -> Subject:
    """The patched kernel has layouts of its own, for `flips`.

    If the patch only moves code, a layout that is bad for the unpatched kernel may be good for it every time.
    """
    return replace(subject, layout=layout and layout + _PATCHED_LAYOUTS * is_patched)


@dataclass(frozen=True)
class Judgement:
    verdict: PatchVerdict | None  # None asks for another round
    recovered: Estimate | None = None
    change: Estimate | None = None


@dataclass(frozen=True)
class PatchJudge:
    good_is_higher: bool
    min_change: float
    good_boots: Sequence[float] = ()  # this and the next: the bisection's results for the boots of each side
    bad_boots: Sequence[float] = ()
    check_layout: bool = True

    @property
    def _known_gap(self) -> float | None:
        """As a difference of logarithms."""
        sides = (self.good_boots, self.bad_boots)
        if not all(boots and all(0 < value < math.inf for value in boots) for boots in sides):
            return None
        return abs(math.log(median(self.good_boots) / median(self.bad_boots)))

    @property
    def varies_layout(self) -> bool:
        """Any patch moves code, and that alone may be worth as much as a small change."""
        gap = self._known_gap if self.good_boots and self.bad_boots else 0.0
        return self.check_layout and gap is not None and gap < NO_ACCIDENT

    def next_layout(self, rounds: Sequence[Round]) -> int:
        """Builds are used again, unless these rounds vary more than the bisection's boots did."""
        if not self.varies_layout:
            return 0
        if len(rounds) < LAYOUTS:
            return len(rounds)
        spread = fmean(map(variance, zip(*_levels(rounds)[0], strict=True)))
        return len(rounds) if spread > _LAYOUT_MATTERS * self._noise[0] else len(rounds) % LAYOUTS

    def judge(self, rounds: Sequence[Round]) -> Judgement:
        if len(rounds) < self._least_rounds():
            return Judgement(None)
        levels, relative = _levels(rounds)
        sign = 1 if self.good_is_higher else -1
        gains = [sign * (one.patched - one.unpatched) for one in levels]
        gaps = [sign * (one.good - one.unpatched) for one in levels]
        # The bisection's boots do not show what other layouts add to the noise.
        pairs = _Pairs(gains, gaps, self._noise if relative and not self.varies_layout else (0.0, 0))
        if len(rounds) >= _ROUNDS_TO_TRIM:
            trimmed = _Pairs(gains, gaps, (0.0, 0), trimmed=len(rounds) // 4)
            pairs = trimmed if trimmed.vagueness < pairs.vagueness / _WORTH_TRIMMING else pairs
        gain, gap = pairs.gain(), pairs.gap()
        has_ratio = relative and all(math.isfinite(value) for one in rounds for value in one[1:])
        change = Estimate(*(math.expm1(sign * one) for one in _ordered(gain, sign))) if has_ratio else None
        least = math.log1p(self.min_change) if relative else 0.0
        if gap.low <= 0:
            if gain.high < 0 and gain.value < -max(least, _TOLERANCE * abs(gap.value)):
                return Judgement("worse", None, change)
            no_gap = gap.high <= max(least, (self._known_gap or 0) / 3 if relative else 0)
            return Judgement("undecided" if no_gap else None, None, change)
        tolerance = _TOLERANCE
        if relative:
            tolerance = max(_TOLERANCE / max(gap.value, 1), min(least / gap.value, _MOST_TOLERANCE))
        share = pairs.ratio()
        verdict = _verdict(share, tolerance)
        return Judgement(None if verdict == "fixed" and _may_be_luck(gains, gaps) else verdict, share, change)

    def _least_rounds(self) -> int:
        if self.varies_layout:
            return LAYOUTS
        if min(len(self.good_boots), len(self.bad_boots)) < _BOOTS_TO_BE_STEADY:
            return _ROUNDS
        good, bad = median(self.good_boots), median(self.bad_boots)
        near = abs(good - bad) / 3
        sides = ((good, self.good_boots), (bad, self.bad_boots))
        is_steady = all(abs(value - level) < near for level, boots in sides for value in boots)
        return _ROUNDS_IF_STEADY if is_steady else _ROUNDS

    @property
    def _noise(self) -> tuple[float, int]:
        """The variance of the bisection's boots, and its weight."""
        sides = [boots for boots in (self.good_boots, self.bad_boots) if len(boots) > 1]
        if self._known_gap is None or not sides:
            return 0.0, 0
        weights = [len(boots) - 1 for boots in sides]
        pooled = fmean([variance(map(math.log, boots)) for boots in sides], weights)
        return pooled, min(sum(weights), _PRIOR_WEIGHT)


def _verdict(share: Estimate, tolerance: float) -> PatchVerdict | None:
    if share.value >= 1 - tolerance:
        return "fixed" if share.low >= max(1 - _PROVEN * tolerance, 0.5) else None
    if abs(share.value) <= tolerance:
        return "no-effect" if max(share.high, -share.low) <= min(_PROVEN * tolerance, 0.5) else None
    if share.value < 0:
        return "worse" if share.high < 0 else None
    return "partly" if share.low > 0 and share.high < 1 and share.high - share.low <= _WIDEST_PART else None


def _may_be_luck(gains: Sequence[float], gaps: Sequence[float]) -> bool:
    """If the unpatched kernel is sometimes as fast as the good one, so is a uselessly patched one.

    Rounds without a regression then say nothing, so the patch must pass a sign test on the others.
    """
    if min(gaps) > fmean(gaps) / 3:
        return False
    wins, losses = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    as_good = sum(math.comb(wins + losses, fewer) for fewer in range(losses + 1))
    return bool(as_good / 2 ** (wins + losses) > _LUCK)


def _levels(rounds: Sequence[Round]) -> tuple[list[Round], bool]:
    """Logarithms where all values allow it, and whether they do.

    A run that counts as slow has an infinite value. Its level is put well beyond those of all others.
    """
    finite = [value for one in rounds for value in one if math.isfinite(value)] or [1.0]
    relative, largest = min(finite) > 0, max(map(abs, finite)) or 1.0

    def level(value: float) -> float:
        if math.isinf(value):
            return level(max(finite) if value > 0 else min(finite)) + math.copysign(1, value)
        return math.log(value) if relative else value / largest

    return [Round(*map(level, one)) for one in rounds], relative


def _ordered(estimate: Estimate, sign: int) -> tuple[float, float, float]:
    value, low, high = (max(-100.0, min(one, 100.0)) for one in (estimate.value, estimate.low, estimate.high))
    return (value, low, high) if sign > 0 else (value, high, low)


class _Pairs:
    """Each round's gain by the patch, and its gap between good and unpatched. They share one run."""

    def __init__(
        self, gains: Sequence[float], gaps: Sequence[float], prior: tuple[float, int], trimmed: int = 0
    ) -> None:
        """`trimmed` values are cut off at each end of both lists, as in Yuen's t-test."""
        (noise, weight), count = prior, len(gains)
        kept = count - 2 * trimmed
        middles = [sorted(values)[trimmed : count - trimmed] for values in (gains, gaps)]
        self._gain, self._gap = map(fmean, middles)
        gains, gaps = (
            [max(middle[0], min(value, middle[-1])) for value in values]
            for values, middle in zip((gains, gaps), middles, strict=True)
        )
        factor = limit_at_any_time(kept + weight, _ALPHA) ** 2 / (kept * (kept - 1 + weight))

        def scaled(one: Sequence[float], other: Sequence[float], common_runs: int) -> float:
            return factor * ((count - 1) * covariance(one, other) + common_runs * weight * noise)

        # The squared half widths of their intervals, and what corresponds to that for their covariance.
        self._of_gain, self._of_gap = scaled(gains, gains, 2), scaled(gaps, gaps, 2)
        self._shared = scaled(gains, gaps, 1)

    @property
    def vagueness(self) -> float:
        return (self._of_gain + self._of_gap) / self._gap**2 if self._gap > 0 else math.inf

    def gain(self) -> Estimate:
        return _around(self._gain, self._of_gain)

    def gap(self) -> Estimate:
        return _around(self._gap, self._of_gap)

    def ratio(self) -> Estimate:
        """Fieller's interval. The gap's own must lie above zero."""
        square, cross = self._gap**2 - self._of_gap, self._gain * self._gap - self._shared
        reach = math.sqrt(max(cross**2 - square * (self._gain**2 - self._of_gain), 0.0))
        return Estimate(self._gain / self._gap, (cross - reach) / square, (cross + reach) / square)


def _around(value: float, squared_reach: float) -> Estimate:
    return Estimate(value, value - math.sqrt(squared_reach), value + math.sqrt(squared_reach))
