"""The evidence, made ready for one decision."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from bisectperf.model import Estimate, Sample, Subject
from bisectperf.planning import Evidence, Goal, Request
from bisectperf.search.noise.fit import Contrast, Fit, fit_noise
from bisectperf.search.noise.observations import NEW, OLD, Observations, observe

PAUSE_S = 3600.0  # after a break of this length the host's level is learnt anew
EXPENSIVE = 1 / 15  # of a build: a run that costs more is not made lightly
PLAIN = 9.0  # in standard deviations of a visit: a change that one run shows beyond doubt


class Analysis:
    """Decisions rest on `seen` and `fit`. Figures for the user rest on `measured`."""

    def __init__(
        self,
        ends: tuple[Subject, Subject],
        goal: Goal,
        evidence: Evidence,
        samples: Sequence[Sample],
        built: Mapping[Subject, str],
        over_layouts: bool = False,
    ) -> None:
        """`samples` and `built` are the parts of the evidence that count.

        `over_layouts` says that each visit is to a build of its own, with the code placed otherwise.
        """
        self.over_layouts = over_layouts
        self.old, self.new = ends
        self.goal = goal
        self.evidence = evidence
        self.costs = evidence.costs
        self.samples = [sample for sample in samples if not math.isnan(sample.value)]
        self.random = random.Random(f"{goal.seed}/{len(evidence.samples)}/{len(evidence.unusable)}")
        self.min_change = max(math.log1p(goal.min_change), 1e-6)
        self.built = built
        machines = [{sample.machine for sample in self.samples if sample.subject == end} for end in ends]
        self.has_ends = not machines[0].isdisjoint(machines[1])
        self._differences: dict[tuple[int, int], Contrast] = {}
        self.pending = dict.fromkeys(request.subject for request in evidence.pending)
        self.parallel = goal.slots > 1 or bool(self.pending)

    @cached_property
    def seen(self) -> Observations:
        return self._observe(self.goal.threshold)

    @cached_property
    def visits(self) -> Counter[Subject]:
        return Counter(visit.subject for visit in self.seen.visits)

    @cached_property
    def fit(self) -> Fit:
        return self._fit(self.seen)

    @cached_property
    def whole(self) -> Contrast:
        """The new end less the old end."""
        return self.fit.difference(NEW, OLD)

    @cached_property
    def measured(self) -> tuple[Observations, Fit]:
        """The values themselves, even where decisions go by a threshold."""
        if self.goal.threshold is None:
            return self.seen, self.fit
        seen = self._observe(None)
        return seen, self._fit(seen)

    @property
    def long_runs(self) -> bool:
        """Whether a run costs more than a build, so that no run is made just to be safe."""
        return self.costs.run_s > self.costs.build_s

    def few_runs_suffice(self, size: float) -> bool:
        """Whether runs are expensive, none has been an outlier, and one shows a change of this size."""
        if self.costs.run_s <= EXPENSIVE * self.costs.build_s or self.seen.worst_outlier:
            return False
        return size**2 > PLAIN**2 * self.fit.visit_variance(1)

    def same_kernel(self, one: Subject, other: Subject) -> bool:
        built = self.evidence.built
        return bool(built.get(one)) and built[one] == built.get(other)

    @cached_property
    def runs_per_visit(self) -> int:
        """For interleaved runs: enough to be worth a boot, few enough to stay close in time."""
        if not self.has_ends or self.few_runs_suffice(self.whole.value):
            return 1
        wanted = round(math.sqrt(2 * self.costs.boot_s / max(self.costs.run_s, 1e-9)))
        return max(1, min(wanted, 6, self.costs.runs_per_boot or 6))

    def usable(self, subject: Subject) -> bool:
        return subject not in self.evidence.unusable

    def difference(self, after: Subject, before: Subject) -> Contrast:
        pair = self.seen.subjects[after], self.seen.subjects[before]
        if pair not in self._differences:
            self._differences[pair] = self.fit.difference(*pair)
        return self._differences[pair]

    def change(self, after: Subject, before: Subject) -> Estimate:
        """One subject's metric over another's, minus 1."""
        seen, fit = self.measured
        contrast = fit.difference(seen.subjects[after], seen.subjects[before])
        base = float(seen.medians[seen.subjects[before]])
        value, margin = contrast.value, contrast.margin()
        return Estimate(*(seen.scale.relative(value + side * margin, base) for side in (0, -1, 1)))

    def part(self, after: Subject, before: Subject) -> Estimate:
        """A step as a part of the whole change. The interval allows for the errors of both."""
        seen, fit = self.measured
        whole = fit.difference(NEW, OLD).value or 1.0
        places = seen.subjects[after], seen.subjects[before]
        part, terms = fit.difference(*places).value / whole, dict[int, float]()
        for place, factor in zip((*places, NEW, OLD), (1.0, -1.0, -part, part), strict=True):
            terms[place] = terms.get(place, 0.0) + factor
        margin = fit.contrast(terms).margin() / abs(whole)
        return Estimate(part, part - margin, part + margin)

    def rounds(self, subjects: Sequence[Subject], count: int, purpose: str, about: str = "") -> list[Request]:
        """Visit the subjects in turn, in random order, so that no rhythm of the host favours one."""
        return [
            Request(subject, self.runs_per_visit, purpose, about)
            for _ in range(count)
            for subject in self.random.sample(subjects, len(subjects))
        ]

    def rounds_unbuilt_first(
        self, subjects: Sequence[Subject], count: int, purpose: str, about: str
    ) -> list[Request]:
        """What may not build goes first, so that no run of the others is wasted."""
        requests = self.rounds(subjects, count, purpose, about)
        first = sorted(requests[: len(subjects)], key=lambda request: request.subject in self.evidence.built)
        return first + requests[len(subjects) :]

    def _observe(self, threshold: float | None) -> Observations:
        pause_s = PAUSE_S + 3 * (self.costs.build_s + self.costs.boot_s + self.costs.run_s)
        return observe(self.samples, (self.old, self.new), self.goal.better, pause_s, threshold, self.built)

    def _fit(self, seen: Observations) -> Fit:
        return fit_noise(seen, guess=min(self.min_change, 0.01))
