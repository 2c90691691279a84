"""The checks that any suspect must pass before it is blamed, from a subject without it and one with it.

1. Fresh interleaved runs of the two. The search's own runs chose the suspect, so they are biased.
2. All their runs together must leave no more doubt than the user allows.
3. For a small change, the two again with their code placed otherwise.
4. Other pairs of builds that differ in the suspect, where there are any.
5. If only the number of slow boots differs, it must differ by more than chance.

How far the checks have come is read from the samples, so they survive any interruption.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from bisectperf.model import SlowBoots, Subject
from bisectperf.planning import Request
from bisectperf.search.arrays import Floats
from bisectperf.search.decisions.code_layout import SMALL, LayoutCheck, Layouts
from bisectperf.search.noise.analysis import Analysis
from bisectperf.search.noise.observations import shared_modes

PROOF = 3.0  # log likelihood ratio at which a check is decided
# An innocent commit that is slow in half of its boots looks guilty in one pair of four (`slow-chance`).
PAIR_LIMIT = 1.2  # what one pair can add, so that it takes three
PAIR_LIMIT_AMID_OUTLIERS = 0.8  # four
HUGE = math.log(3)  # no slow boot does this much, so fewer pairs will do where they are expensive
MOST_ROUNDS = 150
LEAST_DOUBT = 1e-4  # the noise model is not to be trusted further


@dataclass(frozen=True)
class Check:
    """`overlap` is a merge that joins two copies of one change: the sum is off, yet it equals its parents."""

    state: Literal["open", "passed", "failed", "overlap"]
    requests: tuple[Request, ...] = ()
    ahead: tuple[Subject, ...] = ()  # builds that it is likely to ask for next


class Suspect:
    """It can be used as it is. A subclass adds the checks on other builds that its candidates allow."""

    tries = 1  # how many suspects its search may check in turn

    def __init__(
        self,
        analysis: Analysis,
        name: str,
        subject: Subject,
        baselines: list[Subject],
        size: float,
        moves_code: bool = True,
    ) -> None:
        """`subject` has the suspect and `baselines` lack it. `size` is the step that the search has seen."""
        self.analysis, self.id, self.size = analysis, name, size
        self.subject, self.baselines = subject, baselines
        self.may_be_layout = moves_code and abs(size) < SMALL
        self._layouts = Layouts(analysis)
        self._wants_layouts = self.may_be_layout and self._layouts.are_possible
        self.layouts_passed = 0  # once it has been checked
        self.misleading: Sequence[Subject] = ()  # likewise: the builds whose level another layout changed

    def check(self) -> Check:
        """The first check that it has not passed."""
        return next((check for check in self._checks() if check.state != "passed"), Check("passed"))

    @property
    def is_layout(self) -> bool:
        """Whether the change went away under another layout."""
        return bool(self.misleading)

    @property
    def doubt(self) -> float:
        """The probability that less than a quarter of its step is real, in the direction of the change."""
        below = self.analysis.difference(self.subject, self.differing()[0]).below(self.size / 4)
        return max(below if self.analysis.whole.value > 0 else 1 - below, LEAST_DOUBT)

    def differing(self) -> list[Subject]:
        """The baselines that should differ from the subject."""
        return self.baselines

    def _checks(self) -> Iterator[Check]:
        yield self._check_fresh_pairs()
        yield self._check_doubt()
        yield from self._checks_before_layouts()
        if self._wants_layouts:
            yield self._check_layouts()
        yield from self._checks_on_other_builds()
        yield self._check_slow_boots()

    def _checks_before_layouts(self) -> Iterator[Check]:
        """Checks on other builds whose results the check of layouts can use."""
        return iter(())

    def _proof_from_other_builds(self) -> float:
        """What those checks have shown of layouts, as a log likelihood ratio."""
        return 0.0

    def _checks_on_other_builds(self) -> Iterator[Check]:
        return iter(())

    @cached_property
    def _fresh_pairs(self) -> dict[Subject, list[float]]:
        return {one: fresh_differences(self.analysis, self.subject, one, self.id) for one in self.baselines}

    def _check_fresh_pairs(self) -> Check:
        analysis, pairs = self.analysis, self._fresh_pairs
        if not analysis.usable(self.subject) or not self.size:
            return Check("failed")
        limit = self._pair_limit()
        if wanted := [baseline for baseline in self.baselines if not pairs[baseline]]:
            return self._ask([self.subject, *wanted], math.ceil(PROOF / limit), "confirm")
        variance = 2 * analysis.fit.visit_variance(analysis.runs_per_visit)
        proofs = {
            one: sum(max(-limit, min(limit, log_ratio(gap, self.size, variance))) for gap in pairs[one])
            for one in self.differing()
        }
        enough = PROOF / 2 if self._wants_layouts else PROOF  # the runs of the rebuilt kernels are fresh too
        wanted = [baseline for baseline, proof in proofs.items() if proof < enough]
        if not wanted:
            return Check("passed")
        weakest = min(proofs.values())
        if weakest < -3 * PROOF or max(len(pairs[baseline]) for baseline in wanted) >= MOST_ROUNDS:
            return Check("failed")
        count = self._rounds_for(min(enough - weakest, PROOF), variance)
        return self._ask([self.subject, *wanted], count, "confirm")

    def _pair_limit(self) -> float:
        analysis = self.analysis
        more_follow = self._wants_layouts
        if analysis.seen.worst_outlier:
            return PAIR_LIMIT if more_follow else PAIR_LIMIT_AMID_OUTLIERS
        if abs(self.size) > HUGE and self._runs_are_spared():
            return PROOF
        return PROOF / 1.9 if self._is_huge_and_plain() or more_follow else PAIR_LIMIT

    def _is_huge_and_plain(self) -> bool:
        return abs(self.size) > HUGE and self.analysis.few_runs_suffice(self.size)

    def _runs_are_spared(self) -> bool:
        """Whether a run that could only repeat what is known costs too much to be made (`long`)."""
        costs = self.analysis.costs
        return self.analysis.long_runs or (self._is_huge_and_plain() and 2 * costs.run_s > costs.build_s)

    def _check_doubt(self) -> Check:
        if self.doubt <= max(1 - self.analysis.goal.confidence, LEAST_DOUBT):
            return Check("passed")
        baseline = self.differing()[0]
        if (done := len(self._fresh_pairs[baseline])) >= MOST_ROUNDS:
            return Check("failed")
        return self._ask([self.subject, baseline], 1 + min(done // 4, 7), "confirm")

    @cached_property
    def _rebuilt(self) -> LayoutCheck:
        proof = self._proof_from_other_builds()
        return self._layouts.check(self.subject, self.differing()[0], self.id, proof, self.tries)

    def _check_layouts(self) -> Check:
        """It also passes if that cannot be done."""
        rebuilt = self._rebuilt
        if rebuilt.jobs:
            return Check("open", rebuilt.jobs[0], tuple(job[0].subject for job in rebuilt.jobs[1:]))
        self.layouts_passed, self.misleading = rebuilt.held, rebuilt.misleading
        return Check("failed" if self.is_layout else "passed")

    def _check_slow_boots(self) -> Check:
        pair = [self.subject, self.differing()[0]]
        counts = count_slow_boots(self.analysis, *pair)
        if not (counts and could_be_chance(counts)):
            return Check("passed")
        return Check("failed") if counts.boots >= MOST_ROUNDS else self._ask(pair, 2, "confirm")

    def check_gap(
        self, subject: Subject, reference: Subject, guilty: float, innocent: float, purpose: str
    ) -> Check:
        """Whether the subject differs from the reference as the suspect's guilt predicts."""
        analysis = self.analysis
        done = min(analysis.seen.count(subject), analysis.seen.count(reference))
        least = 1 if analysis.long_runs or analysis.few_runs_suffice(self.size) else 2
        if done < least and analysis.visits[subject] < MOST_ROUNDS:
            alone = (
                self._runs_are_spared() and analysis.goal.slots == 1 and analysis.seen.count(reference) > 0
            )
            return self._ask([subject] if alone else [subject, reference], least - done, purpose)
        return self.check_measured_gap(subject, reference, guilty, innocent, purpose)

    def check_measured_gap(
        self, subject: Subject, reference: Subject, guilty: float, innocent: float, purpose: str
    ) -> Check:
        """The same, for two subjects that have had their first runs."""
        analysis = self.analysis
        done = min(analysis.seen.count(subject), analysis.seen.count(reference))
        if analysis.visits[subject] >= MOST_ROUNDS:
            return Check("failed")
        gap = analysis.difference(subject, reference)
        proof = log_ratio(gap.value - innocent, guilty - innocent, gap.error**2)
        if proof < 0 and done < 2 and not analysis.long_runs:  # one bad run must not clear a suspect
            return self._ask([subject, reference], 1, purpose)
        if abs(proof) >= PROOF or gap.error < abs(self.size) / 8:
            return Check("passed" if proof > 0 else "failed")
        variance = 2 * analysis.fit.visit_variance(analysis.runs_per_visit)
        return self._ask([subject, reference], self._rounds_for(PROOF - abs(proof), variance), purpose)

    def _rounds_for(self, proof: float, variance: float) -> int:
        """Half of the rounds that should bring this much proof; then it is time to look again."""
        return max(1, min(8, round(proof * variance / self.size**2)))

    def _ask(self, subjects: list[Subject], rounds: int, purpose: str) -> Check:
        return Check("open", tuple(self.analysis.rounds_unbuilt_first(subjects, rounds, purpose, self.id)))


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


_BY_CHANCE = 0.002


def count_slow_boots(analysis: Analysis, subject: Subject, parent: Subject) -> SlowBoots | None:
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
        return None  # an ordinary step, and the slow boots are spikes of the host (`spikes`)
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
