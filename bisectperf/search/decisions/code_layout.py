"""Whether the placement of code in memory moves the metric, from builds of one commit under several layouts.

A commit that shifts code can change the speed for many commits after it, so no neighbour can clear it.
"""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from bisectperf.model import FIRST_AVERAGED_LAYOUT, Subject
from bisectperf.planning import Request
from bisectperf.search.belief.causes import NO_ACCIDENT
from bisectperf.search.noise.analysis import Analysis

SMALL = NO_ACCIDENT  # a change that layout can cause
MOST_CHECK_LAYOUTS = FIRST_AVERAGED_LAYOUT - 1
MOVED = 2.5  # in standard errors
COMMON = 3  # builds that have moved; fewer may be rare accidents, as in `lumpy`
KEPT = 0.4  # of a step: a rebuilt kernel keeps its level unless it moves this far towards the other side
ACCIDENTS = 0.06  # the share of the builds that are allowed to do so although the step is real
# These are log likelihood ratios. A step that is only layout reaches a ratio of R at most once in R tries.
PROOF_IF_SMALL = math.log(200)  # nine builds that keep their levels; for `flip`
PROOF_IF_LARGE = math.log(20)  # five, as few builds are that far off by accident; for `accidents`
DISPROOF = 4.5  # ends the check of a step that is only layout early (`flip`)
MOST_VISITS = 20  # to one rebuilt kernel
MOST_FAILED_BUILDS = 2
FAR_VISITS = 3  # to a build that seems to have moved, as two slow boots in a row are common in `slow-boots`


@dataclass(frozen=True)
class LayoutCheck:
    """With none of these, the step could not be checked."""

    jobs: tuple[tuple[Request, ...], ...] = ()  # for each build that is still needed
    held: int = 0  # if the step has passed: the number of layouts that have borne it out
    misleading: tuple[Subject, ...] = ()  # if it has failed: the usual builds whose levels were not kept


def proof_of_build(kept: float) -> float:
    """From the probability that a rebuilt kernel has kept its level.

    If the step is only layout, both of its sides have the same levels over all layouts, whatever those are.
    A build of one side and a build of the other then keep their levels at most as often as two coins would.
    """
    return math.log(2 * (ACCIDENTS + (1 - 2 * ACCIDENTS) * kept))


def rebuilds(after: Subject, before: Subject) -> list[Subject]:
    """The two sides of a step in turn. Layout 1 comes last, as a revert has it.

    They get different layouts, since one that is bad for one side may for that reason suit the other.
    """
    return [
        replace(own, layout=1 + (1 + turn + turn // MOST_CHECK_LAYOUTS) % MOST_CHECK_LAYOUTS)
        for turn, own in enumerate([after, before] * MOST_CHECK_LAYOUTS)
    ]


@dataclass(frozen=True)
class Layouts:
    analysis: Analysis

    @cached_property
    def _tried(self) -> list[Subject]:
        return [subject for subject in self.analysis.evidence.built if subject.layout]

    @cached_property
    def _far_visits(self) -> int:
        """More once one build has had a run that far off, since three slow boots in a row happen too."""
        analysis = self.analysis
        return FAR_VISITS * (2 if analysis.seen.worst_outlier > abs(analysis.whole.value) / 3 else 1)

    @property
    def are_possible(self) -> bool:
        """Not where the build ignores the request or fails at it."""
        analysis = self.analysis
        if not analysis.goal.check_layout or analysis.goal.threshold is not None:
            return False
        if not self._tried:
            return not any(subject.layout for subject in analysis.evidence.unusable)
        return not any(analysis.same_kernel(one, replace(one, layout=0)) for one in self._tried)

    @property
    def are_proven(self) -> bool:
        return bool(self._tried) and self.are_possible

    @cached_property
    def _builds(self) -> dict[Subject, list[Subject]]:
        """The measured builds of each subject that has several.

        The usual build of a suspect is left out: it may be a suspect only because that build is off.
        """
        analysis = self.analysis
        builds: dict[Subject, list[Subject]] = {}
        for subject in analysis.seen.subjects if self.are_proven else ():
            if subject.layout or subject in (analysis.old, analysis.new):
                builds.setdefault(replace(subject, layout=0), []).append(subject)
        return {usual: own for usual, own in builds.items() if len(own) > 1}

    @cached_property
    def moved(self) -> int:
        """How many builds have a level unlike the other builds of their commit."""
        return sum(
            min(sum(self._differ(one, other) for other in own) for one in own)
            for own in self._builds.values()
        )

    @property
    def matter(self) -> bool:
        """Whether so many builds move that none can be trusted, or the ends only differ by accident."""
        if not self.moved:
            return False
        rebuilt = sum(len(own) - 1 for own in self._builds.values())
        pairs = [self._differ(*pair) for own in self._builds.values() for pair in combinations(own, 2)]
        most_pairs = rebuilt >= 2 * COMMON and sum(pairs) >= 0.4 * len(pairs)  # for `flip`
        return self.moved >= max(COMMON, rebuilt / 4) or most_pairs or self._ends_are_alike()

    def _ends_are_alike(self) -> bool:
        analysis, levels = self.analysis, []
        for end in (analysis.old, analysis.new):
            others = [one for one in self._builds.get(end, ()) if one.layout]
            if len(others) < COMMON:
                return False
            levels.append(statistics.median(analysis.difference(one, analysis.old).value for one in others))
        return abs(levels[1] - levels[0]) < abs(analysis.whole.value) / 2

    def check(
        self, after: Subject, before: Subject, about: str, proof: float = 0.0, tries: int = 1
    ) -> LayoutCheck:
        """Rebuilds the two sides of a step in turn, until it is clear whether they keep their levels.

        `proof` is what a revert has shown. A search that may put several suspects to this check gives their
        number as `tries`, which raises the bar for each.
        """
        analysis, pair = self.analysis, (after, before)
        if not self.are_possible:
            return LayoutCheck()
        step = analysis.difference(after, before).value
        wanted = (PROOF_IF_SMALL if abs(step) < SMALL else PROOF_IF_LARGE) + math.log(tries)
        jobs, held, misleading, failed = [], set(), [], 0
        for turn, rebuilt in enumerate(rebuilds(after, before)):
            own, towards_other = pair[turn % 2], step if turn % 2 else -step
            if not analysis.usable(rebuilt):
                failed += 1
            elif (kept := self._kept(rebuilt, towards_other)) is None:
                jobs.append(self._next_visits(rebuilt, step, about))
                proof += proof_of_build(1.0)
            else:
                proof += proof_of_build(kept)
                if kept > 0.5:
                    held.add(rebuilt.layout)
                else:
                    misleading.append(own)
            if not -DISPROOF < proof < wanted or failed >= MOST_FAILED_BUILDS or not self.are_proven:
                break
        if jobs or proof >= wanted:
            return LayoutCheck(tuple(jobs), 0 if jobs else len(held))
        return LayoutCheck(misleading=tuple(dict.fromkeys(misleading)) or pair * (not failed))

    def _kept(self, rebuilt: Subject, towards_other: float) -> float | None:
        """The probability that it has kept its level. None while it needs more runs."""
        analysis, visits = self.analysis, self._visits(rebuilt)
        if not analysis.seen.count(rebuilt):
            return 0.5 if visits >= MOST_VISITS else None
        gap = analysis.difference(rebuilt, replace(rebuilt, layout=0))
        below = gap.below(KEPT * towards_other)
        kept = below if towards_other > 0 else 1 - below
        is_clear = not 0.02 < kept < 0.9 or gap.error < abs(towards_other) / 8
        may_be_outlier = kept < 0.5 and visits < self._far_visits
        return kept if (is_clear and not may_be_outlier) or visits >= MOST_VISITS else None

    def _next_visits(self, rebuilt: Subject, step: float, about: str) -> tuple[Request, ...]:
        """Every third visit brings the usual build along, which shows where the host stands (`drift`)."""
        analysis, done = self.analysis, self._visits(rebuilt)
        likely = analysis.fit.visit_variance(analysis.runs_per_visit) / (step / 3 or 1.0) ** 2
        count = max(1, min(round(likely / 2), MOST_VISITS - done)) if self.are_proven else 1
        subjects = [rebuilt, replace(rebuilt, layout=0)]
        return tuple(
            Request(subject, analysis.runs_per_visit, "layout", about)
            for visit in range(done, done + count)
            for subject in subjects[: 1 + (visit % 3 == 1)]
        )

    def _visits(self, subject: Subject) -> int:
        return self.analysis.visits[subject]

    def repeat_far_runs(self) -> list[Request]:
        """A further visit to a rebuilt kernel whose first ones were unlike the usual build (`flips`)."""
        analysis = self.analysis
        for rebuilt in (
            one for one in self._tried if 0 < self._visits(one) < self._far_visits and analysis.usable(one)
        ):
            usual = replace(rebuilt, layout=0)
            if usual in analysis.seen.subjects and analysis.usable(usual) and self._is_far(rebuilt, usual):
                return analysis.rounds([rebuilt, usual], 1, "layout")
        return []

    def test_ends(self, least: int) -> list[Request]:
        """Rebuilds the ends at least so many times in all, and more often while some of those builds move."""
        analysis = self.analysis
        if not self.are_possible:
            return []
        if again := self.repeat_far_runs():
            return again
        wanted = min(least + 2 * self.moved, MOST_CHECK_LAYOUTS)
        for number in range(wanted):
            end = (analysis.new, analysis.old)[number % 2]
            rebuilt = replace(end, layout=1 + number)
            missing = self._visits_wanted() - self._visits(rebuilt)
            if missing > 0 and analysis.usable(rebuilt):
                pair = analysis.rounds([rebuilt, end], 1, "layout")
                more = [Request(rebuilt, analysis.runs_per_visit, "layout")] * (missing - 1)
                return sorted(pair, key=lambda request: request.subject != rebuilt) + more * self.are_proven
        return []

    def _visits_wanted(self) -> int:
        analysis = self.analysis
        error = max(abs(analysis.whole.value), analysis.min_change) / 6
        return min(6, math.ceil(2 * analysis.fit.visit_variance(analysis.runs_per_visit) / error**2))

    def _differ(self, one: Subject, other: Subject) -> bool:
        """A single far run may be an outlier, so such a build must have been run again (`spikes`)."""
        return one != other and self._is_far(one, other) and all(map(self._is_settled, (one, other)))

    def _is_settled(self, subject: Subject) -> bool:
        usual, seen = replace(subject, layout=0), self.analysis.seen
        return seen.count(subject) >= self._far_visits or (
            usual in seen.subjects and not self._is_far(subject, usual)
        )

    def _is_far(self, one: Subject, other: Subject) -> bool:
        analysis, gap = self.analysis, self.analysis.difference(one, other)
        return abs(gap.value) > max(MOVED * gap.error, self._change / 3, analysis.min_change)

    @cached_property
    def _change(self) -> float:
        """The whole change, or what the rebuilt kernels show if that is more, as an end may be off."""
        analysis = self.analysis
        levels = [
            statistics.median(analysis.difference(one, analysis.old).value for one in own if one.layout)
            for own in self._builds.values()
            if len(own) > 2
        ]
        return max(abs(analysis.whole.value), max(levels, default=0) - min(levels, default=0))
