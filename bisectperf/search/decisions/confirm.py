"""The checks that a suspect must pass before it is blamed, whatever the posterior says.

1. Fresh interleaved runs against each parent: the search's own runs chose the suspect, so they are biased.
2. A revert on the new end.
3. Where the revert is impossible or takes too little back, descendants: other builds just after the suspect.
   They tell a change in the source from an accident of one binary.

How far the checks have come is read from the samples, so they survive any interruption.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from bisectperf.model import Subject
from bisectperf.planning import Request
from bisectperf.search.belief.causes import ODD_BUILD
from bisectperf.search.belief.commit_probability import Belief

PROOF = 3.0  # log likelihood ratio at which a check is decided
PAIR_LIMIT = 1.2  # what one pair can add, so that it takes three
FEW_RUNS_PAIR_LIMIT = 1.6  # two
MOST_ROUNDS = 150
MOST_DESCENDANTS = 7


@dataclass(frozen=True)
class Check:
    """`overlap` is a merge that joins two copies of one change: the sum is off, yet it equals its parents."""

    state: Literal["open", "passed", "failed", "overlap"]
    requests: tuple[Request, ...] = ()


class Confirmation:
    def __init__(self, belief: Belief, suspect: int) -> None:
        self.belief, self.analysis, self.graph = belief, belief.analysis, belief.graph
        self.suspect = suspect
        self.id = self.graph.ids[suspect]
        self.subject = self.graph.subject(suspect)
        self.reverted = Subject(self.analysis.new.commit, reverts=(self.id,))
        self.baselines = list(dict.fromkeys(map(self._baseline, self.graph.parents[suspect]))) or [
            self.analysis.old
        ]
        self.size = float(belief.posterior.size[belief.step(suspect)])
        self.levels = belief.posterior.levels_given(belief.step(suspect))

    def check(self) -> Check:
        if self.changes_nothing():
            # A merge that equals one parent may still be where two copies of a change meet.
            return Check("overlap" if self._overlaps() else "failed")
        parents = self._check_parents()
        if parents.state != "passed":
            return parents
        revert = self._check_revert()
        return self._check_descendants() if revert.state == "failed" else revert

    def later(self, in_case: bool) -> Iterator[tuple[Request, ...]]:
        """Requests that need not wait for the check against the parents. `in_case` adds the descendants even
        while the revert may make them needless."""
        if not self.size or self.changes_nothing():
            return
        revert = self._check_revert()
        if revert.state == "open":
            yield revert.requests
        wanted = revert.state == "failed" or (in_case and revert.state == "open")
        if wanted and self._measured() and self.differing():
            checks = (check for check, telling in self._descendant_checks() if telling)
            yield from (check.requests for check in islice(checks, 2) if check.state == "open")

    def changes_nothing(self) -> bool:
        return any(self.analysis.same_kernel(self.subject, parent) for parent in self.baselines)

    def differing(self) -> list[Subject]:
        """The parents that should differ from the suspect. One of a merge may have the change already."""
        if len(self.baselines) == 1:
            return self.baselines
        return [parent for parent in self.baselines if self._expected(self.subject, parent) / self.size > 0.5]

    def _baseline(self, commit: int) -> Subject:
        """The parent, or the nearest commit before it that works."""
        while not self.analysis.usable(self.graph.subject(commit)):
            if not self.graph.parents[commit]:
                return self.analysis.old
            commit = self.graph.parents[commit][0]
        return self.graph.subject(commit)

    def _expected(self, after: Subject, before: Subject) -> float:
        places = self.analysis.seen.subjects
        return float(self.levels[places[after]] - self.levels[places[before]])

    def _measured(self) -> bool:
        return all(subject in self.analysis.seen.subjects for subject in (self.subject, *self.baselines))

    def _overlaps(self) -> bool:
        if not self.size or not self._measured():
            return False
        differing = len(self.differing())
        return not differing or (
            differing < len(self.baselines) and self.size * self.analysis.whole.value < 0
        )

    def _check_parents(self) -> Check:
        analysis = self.analysis
        if not analysis.usable(self.subject) or not self.size:
            return Check("failed")
        pairs = {parent: self._fresh_differences(parent) for parent in self.baselines}
        wanted = [parent for parent in self.baselines if not pairs[parent]]
        limit = (
            PROOF
            if analysis.long_runs
            else FEW_RUNS_PAIR_LIMIT
            if analysis.few_runs_suffice(self.size)
            else PAIR_LIMIT
        )
        if wanted:
            return self._ask([self.subject, *wanted], math.ceil(PROOF / limit), "confirm")
        if self._overlaps():
            return Check("overlap")
        variance = 2 * analysis.fit.visit_variance(analysis.runs_per_visit)
        proofs = {
            parent: sum(
                max(-limit, min(limit, _log_ratio(gap, self.size, variance))) for gap in pairs[parent]
            )
            for parent in self.differing()
        }
        wanted = [parent for parent, proof in proofs.items() if proof < PROOF]
        if not wanted:
            return Check("passed")
        weakest = min(proofs.values())
        if weakest < -3 * PROOF or max(len(pairs[parent]) for parent in wanted) >= MOST_ROUNDS:
            return Check("failed")
        count = self._rounds_for(min(PROOF - weakest, PROOF), variance)
        return self._ask([self.subject, *wanted], count, "confirm")

    def _fresh_differences(self, parent: Subject) -> list[float]:
        """Suspect less parent, for neighbouring visits of the confirmation. Unpaired visits are left out."""
        seen = self.analysis.seen
        differences = []
        waiting: int | None = None
        for place, visit in enumerate(seen.visits):
            if visit.purpose != "confirm" or visit.about != self.id:
                # Workers that share a machine take turns on it, so a pair can have their runs in between.
                if waiting is not None and place - waiting >= self.analysis.goal.slots:
                    waiting = None
            elif visit.subject in (self.subject, parent):
                if (
                    waiting is None
                    or seen.subject[waiting] == seen.subject[place]
                    or seen.period[waiting] != seen.period[place]
                ):
                    waiting = place
                    continue
                gap = float(seen.value[place] - seen.value[waiting])
                differences.append(gap if visit.subject == self.subject else -gap)
                waiting = None
        return differences

    def _check_revert(self) -> Check:
        if self.suspect == self.graph.new or not self.analysis.usable(self.reverted):
            return Check("failed")
        return self._check_gap(self.reverted, self.analysis.new, -self.size, 0.0, "revert")

    def _check_descendants(self) -> Check:
        posterior = self.belief.posterior
        wanted = 2 + (posterior.chance_of_any(posterior.causes.kind == ODD_BUILD) > 0.5)
        agreed = disagreed = 0
        for check, telling in self._descendant_checks():
            if check.state == "open":
                return check
            agreed += telling and check.state == "passed"
            disagreed += telling and check.state == "failed"
            if agreed >= wanted + 2 * disagreed:
                return Check("passed")
        return Check("passed" if agreed >= 2 * disagreed else "failed")

    def _descendant_checks(self) -> Iterator[tuple[Check, bool]]:
        """Each one's check, and whether it tells of the suspect: not if its control has the change too."""
        analysis, graph = self.analysis, self.graph
        kernels = {analysis.built.get(self.subject)}
        others = (commit for commit in self._descendants() if not self._builds_one_of(commit, kernels))
        for commit in islice(others, MOST_DESCENDANTS):
            descendant = graph.subject(commit)
            control = self._control(commit)
            known = descendant in analysis.seen.subjects and control in analysis.seen.subjects
            expected = self._expected(descendant, control) if known else self.size
            telling = expected / self.size >= 0.5
            yield self._check_gap(descendant, control, expected, expected - self.size, "witness"), telling
            if telling:
                kernels.add(analysis.built.get(descendant))

    def _descendants(self) -> Iterator[int]:
        """The nearest ones that work, then at doubling distances, as neighbours build alike."""
        near = self.graph.near_descendants(self.suspect, self.belief.commit_groups.priors.inert)
        usable = (commit for commit in near if self.analysis.usable(self.graph.subject(commit)))
        return (commit for rank, commit in enumerate(usable) if rank.bit_count() <= 1)

    def _builds_one_of(self, commit: int, kernels: set[str | None]) -> bool:
        """Whether its kernel is among these. It need not be built if it lies between two with one of them."""
        graph, built = self.graph, self.analysis.built
        if graph.subject(commit) in built:
            return built[graph.subject(commit)] in kernels
        for kernel in kernels:
            twins = [graph.index[one.commit] for one in built if one.plain and built[one] == kernel]
            if any(graph.ancestors(twin)[commit] for twin in twins) and graph.ancestors(commit)[twins].any():
                return True
        return False

    def _control(self, descendant: int) -> Subject:
        """A build without the suspect. For a merge, its other side, which could bring the change as well."""
        for parent in self.graph.parents[descendant]:
            other = self.graph.subject(parent)
            if not self.graph.ancestors(parent)[self.suspect] and self.analysis.usable(other):
                return other
        return self.differing()[0]

    def _check_gap(
        self, subject: Subject, reference: Subject, guilty: float, innocent: float, purpose: str
    ) -> Check:
        """Whether the subject differs from the reference as the suspect's guilt predicts."""
        analysis = self.analysis
        done = min(analysis.seen.count(subject), analysis.seen.count(reference))
        least = 1 if analysis.long_runs or analysis.few_runs_suffice(self.size) else 2
        asked = sum(visit.subject == subject for visit in analysis.seen.visits)
        if asked >= MOST_ROUNDS:
            return Check("failed")
        if done < least:
            alone = analysis.long_runs and analysis.goal.slots == 1 and analysis.seen.count(reference) > 0
            return self._ask([subject] if alone else [subject, reference], least - done, purpose)
        gap = analysis.difference(subject, reference)
        proof = _log_ratio(gap.value - innocent, guilty - innocent, gap.error**2)
        if abs(proof) >= PROOF or gap.error < abs(self.size) / 8:
            return Check("passed" if proof > 0 else "failed")
        variance = 2 * analysis.fit.visit_variance(analysis.runs_per_visit)
        return self._ask([subject, reference], self._rounds_for(PROOF - abs(proof), variance), purpose)

    def _rounds_for(self, proof: float, variance: float) -> int:
        """Half of the rounds that should bring this much proof; then it is time to look again."""
        return max(1, min(8, round(proof * variance / self.size**2)))

    def _ask(self, subjects: list[Subject], rounds: int, purpose: str) -> Check:
        requests = self.analysis.rounds(subjects, rounds, purpose, self.id)
        # What may not build goes first, so that no run of the others is wasted.
        built = self.analysis.evidence.built
        requests[: len(subjects)] = sorted(requests[: len(subjects)], key=lambda ask: ask.subject in built)
        return Check("open", tuple(requests))


def _log_ratio(gap: float, size: float, variance: float, freedom: float = 8.0) -> float:
    """How much better a step of `size` explains the gap than no step does, under Student noise."""
    scale = freedom * variance
    return (freedom + 1) / 2 * (math.log1p(gap**2 / scale) - math.log1p((gap - size) ** 2 / scale))
