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
from bisectperf.search.noise.fitted_evidence import Analysis

SMALL = NO_ACCIDENT  # a change that layout can cause
VERY_SMALL = 0.08  # and often does
MOST_CHECK_LAYOUTS = FIRST_AVERAGED_LAYOUT - 1
MOVED = 2.5  # in standard errors
COMMON = 3  # builds that have moved; fewer may be rare accidents, as in `lumpy`
ONE_BUILD = 0.85  # the log likelihood ratio of a rebuilt kernel that keeps its level
DISPROOF = 3.0
MOST_VISITS = 20  # to one rebuilt kernel


@dataclass(frozen=True)
class Layouts:
    analysis: Analysis

    @cached_property
    def _tried(self) -> list[Subject]:
        return [subject for subject in self.analysis.evidence.built if subject.layout]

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
        most_pairs = rebuilt >= 2 * COMMON and sum(pairs) >= 0.4 * len(pairs)
        return self.moved >= max(COMMON, rebuilt / 4) or most_pairs or self._ends_are_alike()

    def _ends_are_alike(self) -> bool:
        analysis, levels = self.analysis, []
        for end in (analysis.old, analysis.new):
            others = [one for one in self._builds.get(end, ()) if one.layout]
            if len(others) < COMMON:
                return False
            levels.append(statistics.median(analysis.difference(one, analysis.old).value for one in others))
        return abs(levels[1] - levels[0]) < abs(analysis.whole.value) / 2

    def proof_wanted(self, size: float, is_partial: bool) -> float:
        """That of three builds, or of four for a very small step.

        It takes more if builds are cheap, if several have moved, or if such a step is not all that changes.
        """
        analysis, is_very_small = self.analysis, abs(size) < VERY_SMALL
        more = self.moved > 1 or analysis.costs.build_s <= 2 * analysis.costs.run_s
        return ONE_BUILD * (2.02 + is_very_small * (1 + 3 * is_partial) + 2 * more)

    def is_measured(self, rebuilt: Subject, size: float) -> bool:
        analysis, visits = self.analysis, self._visits(rebuilt)
        if visits >= MOST_VISITS or not analysis.seen.count(rebuilt):
            return visits >= MOST_VISITS
        gap = analysis.difference(rebuilt, replace(rebuilt, layout=0))
        if abs(gap.value) < abs(size) / 3:
            return gap.error < abs(size) / 2.7
        return gap.error < abs(size) / 3.5 and visits > 1  # a single run that is far off may be an outlier

    def next_visits(self, rebuilt: Subject, size: float) -> list[Request]:
        """Every third visit brings the usual build along, which shows where the host stands."""
        analysis, done = self.analysis, self._visits(rebuilt)
        likely = analysis.fit.visit_variance(analysis.runs_per_visit) / (size / 3) ** 2
        count = max(1, min(round(likely / 2), MOST_VISITS - done)) if self.are_proven else 1
        subjects = [rebuilt, replace(rebuilt, layout=0)]
        return [
            Request(subject, analysis.runs_per_visit, "layout")
            for visit in range(done, done + count)
            for subject in subjects[: 1 + (visit % 3 == 1)]
        ]

    def _visits(self, subject: Subject) -> int:
        return self.analysis.visits[subject]

    def proof_from(self, rebuilt: Subject, own: Subject, other: Subject) -> float:
        """How much likelier the rebuilt kernel's level is if the step between the two others is real.

        Then it lies with its own commit, but for rare accidents. Otherwise it can lie anywhere.
        """
        analysis = self.analysis
        step = analysis.difference(own, other).value or 1e-12
        gap = analysis.difference(rebuilt, own)
        away, spread = -gap.value / step, math.hypot(gap.error / step, 0.15)  # in steps towards the other
        near_own, near_other = (_density(away - place, spread) for place in (0, 1))
        real = 0.88 * near_own + 0.06 * near_other + 0.06 * _density(away, 1 + spread)
        layout = 0.3 * near_own + 0.3 * near_other + 0.4 * _density(away - 0.5, 0.6 + spread)
        return min(ONE_BUILD, math.log((real + 1e-4) / (layout + 1e-4)))

    def repeat_far_runs(self) -> list[Request]:
        """A second visit to a rebuilt kernel whose only one was unlike the usual build."""
        analysis = self.analysis
        for rebuilt in (one for one in self._tried if self._visits(one) == 1 and analysis.usable(one)):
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
        """A single run that is far off may be an outlier, so such a build must have been run again."""
        return one != other and self._is_far(one, other) and all(map(self._is_settled, (one, other)))

    def _is_settled(self, subject: Subject) -> bool:
        usual, seen = replace(subject, layout=0), self.analysis.seen
        return seen.count(subject) > 1 or (usual in seen.subjects and not self._is_far(subject, usual))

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


def _density(distance: float, spread: float) -> float:
    return statistics.NormalDist(0, spread).pdf(distance)
