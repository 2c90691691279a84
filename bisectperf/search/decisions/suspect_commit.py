"""What the graph adds to the checks of a suspect, when that is a commit.

1. It is checked against each of its parents.
2. It is reverted on the new end.
3. Where neither the revert nor other layouts back it up, its descendants are measured. They tell a change in
   the source from an accident of one binary (`accidents`). Other layouts do that where they cost less, and
   no accident is as large as a huge change.
4. A large change that the revert does not back up gets other layouts too, if some builds are off by accident.
5. The later commits that say that they revert or fix it, or that take its diff back, are measured
   (`reverted`).

Of the commits that pass, `sort_out` tells those whose step holds at the new end from those that were undone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, takewhile

from bisectperf.model import Subject
from bisectperf.planning import Request
from bisectperf.search.belief.causes import BACKING, ODD_BUILD, STEP
from bisectperf.search.belief.posterior import Belief
from bisectperf.search.decisions.checks import HUGE, Check, Suspect
from bisectperf.search.decisions.code_layout import SMALL, proof_of_build
from bisectperf.search.noise.observations import NEW, OLD

MOST_FOLLOW_UPS = 3
MOST_DESCENDANTS = 7
MANY_OBJECTS = 300  # they take as long as the links of a check under other layouts
# Few commits move the code to a worse place, so one that has a real effect on another benchmark is far more
# likely to have one on this too. It leaves four builds that must keep their levels, of nine.
KNOWN_PROOF = math.log(20)


class SuspectCommit(Suspect):
    def __init__(self, belief: Belief, suspect: int) -> None:
        self.belief, self.analysis, self.graph = belief, belief.analysis, belief.graph
        self.suspect = suspect
        self.levels = belief.posterior.levels_given(belief.step(suspect))
        parents = list(dict.fromkeys(map(self._baseline, self.graph.parents[suspect])))
        super().__init__(
            belief.analysis,
            self.graph.ids[suspect],
            self.graph.subject(suspect),
            baselines=parents or [belief.analysis.old],
            size=float(belief.posterior.size[belief.step(suspect)]),
        )

    def _checks(self) -> Iterator[Check]:
        if self.changes_nothing():
            # A merge that equals one parent may still be where two copies of a change meet.
            yield Check("overlap" if self._overlaps() else "failed")
        if self.analysis.usable(self.subject) and all(self._fresh_pairs.values()) and self._overlaps():
            yield Check("overlap")
        yield from super()._checks()
        yield self._check_follow_ups()

    def _check_doubt(self) -> Check:
        """The posterior gives a commit's doubt, and `decide` goes on searching until that is small."""
        return Check("passed")

    def _checks_before_layouts(self) -> Iterator[Check]:
        if self._wants_layouts and not self._layouts.are_proven:
            yield self._check_layouts()  # one build shows whether it can be done at all
        if self.revert.state == "open":
            yield self.revert

    def _checks_on_other_builds(self) -> Iterator[Check]:
        # A large step whose revert does nothing is first taken for one that was undone (see `sort_out`).
        # Its descendants prove nothing then, and nor do those of a step that may be undone again soon.
        is_backed = any(run.about == self.id and run.purpose in BACKING for run in self.analysis.seen.visits)
        is_backed = is_backed or self.id in self.analysis.evidence.shown_by_reverts
        is_exempt = (self.revert_does_nothing or is_backed) and abs(self.size) > SMALL
        is_exempt = is_exempt or abs(self.size) > HUGE or self.analysis.over_layouts
        if self.revert.state == "failed" and not is_exempt:
            if self._descendants_compile_much():
                yield self._check_layouts()  # which compiles nothing
            if not self.layouts_passed:
                yield self._check_descendants()
        if self._may_be_large_accident():
            yield self._check_layouts()

    @cached_property
    def _reverts(self) -> list[Subject]:
        """For a small change it has another layout, or it would take back an accident of layout as well."""
        usual = Subject(self.analysis.new.commit, reverts=(self.id,))
        is_moved = self._wants_layouts and self._layouts.are_proven
        return [replace(usual, layout=1), usual] if is_moved else [usual]

    @cached_property
    def _revert(self) -> tuple[Subject, Check]:
        """One build may be slow by accident, so the other is tried if the first one fails (`lumpy`)."""
        analysis, result = self.analysis, (self._reverts[0], Check("failed"))
        for subject in takewhile(analysis.usable, self._reverts if self.suspect != self.graph.new else ()):
            result = subject, self.check_gap(subject, analysis.new, -self.size, 0.0, "revert")
            if result[1].state != "failed":
                break
        return result

    @property
    def share(self) -> float:
        """Of the whole change, as the model has it: from all builds, and without accidents of the ends."""
        return self.size / (float(self.levels[NEW] - self.levels[OLD]) or self.size)

    @property
    def reverted(self) -> Subject:
        return self._revert[0]

    @property
    def revert(self) -> Check:
        return self._revert[1]

    @property
    def revert_does_nothing(self) -> bool:
        if self.revert.state != "failed" or self.reverted not in self.analysis.seen.subjects:
            return False
        return self.analysis.difference(self.analysis.new, self.reverted).value / self.size < 0.3

    @cached_property
    def follow_ups(self) -> list[int]:
        graph = self.graph
        ids = (*self.analysis.evidence.undoing.get(self.id, ()), *graph.history.follow_ups.get(self.id, ()))
        named = (graph.index[one] for one in dict.fromkeys(ids) if one in graph.index)
        return [commit for commit in named if graph.ancestors(commit)[self.suspect]][:MOST_FOLLOW_UPS]

    @property
    def is_undone_by_follow_up(self) -> bool:
        """Whether one of them measures like the suspect's parent, while its own parent does not."""
        analysis, graph = self.analysis, self.graph
        pairs = ((graph.subject(graph.parents[one][0]), graph.subject(one)) for one in self.follow_ups)
        measured = (pair for pair in pairs if all(one in analysis.seen.subjects for one in pair))
        return any(analysis.difference(*pair).value / self.size > 0.75 for pair in measured)

    def later(self) -> Iterator[tuple[Request, ...]]:
        """Requests that need not wait for the check against the parents."""
        if not self.size or self.changes_nothing():
            return
        if self.revert.state == "open" and (self._layouts.are_proven or not self._wants_layouts):
            yield self.revert.requests
        if not (self._measured() and self.differing()):
            return
        if self._wants_layouts:
            yield from self._rebuilt.jobs
        elif self.revert.state == "failed" and abs(self.size) <= HUGE:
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

    def _may_be_large_accident(self) -> bool:
        """Where some builds are far off, a few descendants can agree with an innocent commit by chance."""
        if self._wants_layouts or abs(self.size) > HUGE or self.revert.state == "passed":
            return False
        posterior, visits = self.belief.posterior, self.analysis.seen.visits
        if any(run.purpose == "layout" and run.about == self.id for run in visits):
            return True
        signs = posterior.causes.kind == ODD_BUILD
        if not self.analysis.usable(self.reverted):  # what looks like further steps may be such builds too
            signs = signs | (posterior.causes.kind == STEP)
            signs[self.belief.step(self.suspect)] = False
        return posterior.chance_of_any(signs, abs(self.size) / 2) > 0.5

    def check_other_builds(self) -> Check:
        """For a step whose revert does nothing, although no commit that undoes it was found."""
        if self.layouts_passed:
            return Check("passed")
        descendants = self._check_descendants()
        return (
            self._check_layouts() if descendants.state == "passed" and abs(self.size) < HUGE else descendants
        )

    def _proof_from_other_builds(self) -> float:
        """A revert with another layout that takes the step back saves one of the builds (`plain`)."""
        moved = replace(self.reverted, layout=1)
        counts = self.revert.state == "passed" and moved in self.analysis.seen.subjects
        proof = proof_of_build(self.reverted == moved) if counts and self._layouts.are_proven else 0.0
        is_known = self.may_be_layout and self.id in self.analysis.evidence.large_steps
        return proof + KNOWN_PROOF * is_known

    def _check_follow_ups(self) -> Check:
        """If one of them measures like the suspect's parent, its own parent is needed too."""
        analysis, graph = self.analysis, self.graph
        for commit in self.follow_ups:
            later, parent = graph.subject(commit), graph.subject(graph.parents[commit][0])
            if not analysis.usable(later):
                continue
            check = self.check_gap(later, self.subject, 0.0, -self.size, "follow-up")
            if check.state == "open":
                return check
            asked = any(run.purpose == "undo" and run.about == later.commit for run in analysis.seen.visits)
            if check.state == "failed" and not asked and analysis.usable(parent):
                return Check("open", tuple(analysis.rounds([later, parent], 1, "undo", later.commit)))
        return Check("passed")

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
        for commit in islice(others, MOST_DESCENDANTS if analysis.goal.check_neighbours else 0):
            descendant = graph.subject(commit)
            control = self._control(commit)
            known = descendant in analysis.seen.subjects and control in analysis.seen.subjects
            expected = self._expected(descendant, control) if known else self.size
            telling = expected / self.size >= 0.5
            yield self.check_gap(descendant, control, expected, expected - self.size, "witness"), telling
            if telling:
                kernels.add(analysis.built.get(descendant))

    def _descendants(self) -> Iterator[int]:
        """The nearest ones that work, then at doubling distances, as neighbours build alike (`reverted`)."""
        near = self.graph.near_descendants(self.suspect, self.belief.commit_groups.priors.inert)
        usable = (commit for commit in near if self.analysis.usable(self.graph.subject(commit)))
        return (commit for rank, commit in enumerate(usable) if rank.bit_count() <= 1)

    def _descendants_compile_much(self) -> bool:
        graph, rebuilds = self.graph, self.analysis.evidence.rebuilds
        wide = [graph.index[commit] for commit, count in rebuilds.items() if count > MANY_OBJECTS]
        own = graph.ancestors(self.suspect)[wide]
        return any((graph.ancestors(one)[wide] != own).any() for one in islice(self._descendants(), 2))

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


CANCELS = 0.25  # of a step: what its undoing may leave of it
TOO_LARGE = 1.4  # of the whole change: something else must take back a part of such a step


@dataclass(frozen=True)
class Steps:
    holding: list[SuspectCommit]  # nothing suggests that they were undone
    undone: list[tuple[SuspectCommit, SuspectCommit]]  # each with the step that undoes it
    unsettled: list[SuspectCommit]  # there are signs that a step which has not been found undoes them
    whole: float = 0.0

    @property
    def culprits(self) -> list[SuspectCommit]:
        """The steps with the sign of the whole change, the largest first.

        A step against it follows only if it helps to explain that change. Otherwise it is probably the
        fix of a regression that has not been found.
        """
        by_size = sorted(self.holding, key=lambda step: -abs(step.size))
        found = [step for step in by_size if step.size * self.whole > 0]
        for step in (step for step in by_size if step not in found and found):
            rest = self.whole - sum(one.size for one in found)
            if abs(rest - step.size) < abs(rest):
                found.append(step)
        return found


def sort_out(confirmed: Sequence[SuspectCommit], whole: float) -> Steps:
    left, undone = list(confirmed), []
    pairs = [(step, undo) for step in confirmed for undo in confirmed if _undoes(undo, step, confirmed)]
    # Of several equal steps before it, a commit undoes the one that it names, or else the latest.
    pairs.sort(
        key=lambda pair: (
            pair[1].suspect not in pair[0].follow_ups,
            not pair[0].revert_does_nothing,
            pair[1].suspect,
            -pair[0].suspect,
        )
    )
    for step, undo in pairs:
        if step in left and undo in left:
            undone.append((step, undo))
            left = [one for one in left if one not in (step, undo)]
    total = sum(step.size for step in left)
    unsettled = [
        step
        for step in left
        if step.revert_does_nothing
        or step.is_undone_by_follow_up
        or (step.revert.state != "passed" and min(step.share, step.share * total / step.size) > TOO_LARGE)
    ]
    return Steps([step for step in left if step not in unsettled], undone, unsettled, whole)


def _undoes(undo: SuspectCommit, step: SuspectCommit, confirmed: Sequence[SuspectCommit]) -> bool:
    graph = step.graph
    if not _cancels(undo, step) or not graph.ancestors(undo.suspect)[step.suspect]:
        return False
    if step.revert.state != "passed" or undo.suspect in step.follow_ups:
        return True
    # A revert of the first landing takes the second one out as well, if the patch is the same.
    return any(_cancels(undo, again) and graph.ancestors(again.suspect)[undo.suspect] for again in confirmed)


def _cancels(one: SuspectCommit, other: SuspectCommit) -> bool:
    return abs(one.size + other.size) < CANCELS * abs(other.size)
