"""The subjects in which some of a commit's hunks are undone, and the choice of those that should build.

What the hunks need of each other is only believed. It decides what is tried first, and rules nothing out.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bisectperf.model import Subject
from bisectperf.planning import Evidence, HunkSet, Need
from bisectperf.search.sets.mixtures import Mixture, Mixtures, Switched

_COSTLY_WEIGHT = 0.2  # a probe among these takes most of a build, so the others are ruled out first
_CUTS = 2  # that are tried for each order
_FORCED_TRIES = 6  # to part hunks that are believed to go together; this is every way to part three
_UNEXPLAINED = 3  # failures that teach nothing; after these, only a few hunks are switched at a time
_MOST_TOGETHER = 30  # more hunks than these are no answer


class _Needs:
    """Follows needs in one direction."""

    def __init__(self, needs: Iterable[Need]) -> None:
        self._next: dict[int, list[frozenset[int]]] = defaultdict(list)
        for users, needed in needs:
            for user in users:
                self._next[user].append(needed)

    def reached(self, places: Iterable[int], free: set[int]) -> list[int]:
        """Those among the free hunks that go with these. They are no longer free afterwards."""
        found = [place for place in places if place in free]
        free.difference_update(found)
        for place in found:
            for needed in self._next.get(place, ()):
                found += (more := free & needed)
                free -= more
        return found


def _both_ways(needs: Sequence[Need]) -> tuple[_Needs, _Needs]:
    return _Needs(needs), _Needs(Need(needed, users) for users, needed in needs)


class _SmallSteps:
    """Among many needs that nothing shows, no half builds. A mixture near one that has built may."""

    def __init__(self, every: Switched, measured: Sequence[Switched], failed: Sequence[Switched]) -> None:
        working = [*dict.fromkeys([frozenset[int](), every, *measured])]
        self._blame = defaultdict[tuple[int, bool], float](float)  # by a hunk and whether it was applied
        lost = []
        for one in failed:
            moved = min((one ^ other for other in working), key=len)
            lost.append(len(moved))
            for place in moved:
                self._blame[place, place in one] += 1 / len(moved)
        steps = (min(len(one ^ other) for other in working[:turn]) for turn, one in enumerate(working[2:], 2))
        won = sum(steps) + len(every) / 16
        # If one in `size` hunks breaks the build when it is switched, a step of that size gains most.
        self._size = max(
            range(1, len(every) // 2 + 2),
            key=lambda size: (
                sum(math.log(-math.expm1(-count / size)) for count in lost if count) - won / size
            ),
        )

    def between(self, low: Switched, order: Sequence[int]) -> Iterator[Switched]:
        size, steps = min(self._size, len(order) // 2), []
        for is_applied in (False, True):
            blame = {place: self._blame[place, is_applied] for place in reversed(order)}
            moved = sorted(blame, key=blame.__getitem__)[:size]
            switched = low.union(moved) if is_applied else low.union(order).difference(moved)
            steps.append((sum(map(blame.__getitem__, moved)), is_applied, switched))
        return (switched for *_, switched in sorted(steps))


class HunkMixtures(Mixtures):
    noun = "hunk"

    def __init__(self, hunks: HunkSet) -> None:
        self._hunks, self._count = hunks, len(hunks.weights)
        super().__init__(self._count)
        costly = {*_Needs(hunks.needs).reached(hunks.costly, set(self.all.switched))}
        self._weights = [one * _COSTLY_WEIGHT ** (place in costly) for place, one in enumerate(hunks.weights)]
        # Those that come first stay as they are in the commit, for as long as that is possible.
        self._order = [(place not in costly, one, place) for place, one in enumerate(hunks.weights)]
        self._measured: list[Switched] = []
        self._failed: list[Switched] = []
        self._steps: _SmallSteps | None = None
        self._beliefs = [_both_ways(hunks.needs)]  # all of them, and then those that the failures bear out

    def _subject_of(self, switched: Switched) -> Subject:
        hunks, undone = self._hunks, sum(1 << place for place in range(self._count) if place not in switched)
        if not (switched and undone):
            return hunks.commit if switched else hunks.parent
        return replace(hunks.commit, patch=hunks.diff, hunks=f"{undone:x}")

    def _places_in(self, subject: Subject) -> Switched:
        is_commit = subject.commit == self._hunks.commit.commit
        return self.all.switched.difference(subject.undone) if is_commit else frozenset()

    def name(self, places: Switched) -> str:
        return f"hunk {min(places) + 1}"

    def learn(self, evidence: Evidence) -> None:
        measured = dict.fromkeys(run.subject for run in evidence.samples)
        self._measured = [one for one in map(self.switched_in, measured) if one]
        self._failed = [one for one in map(self.switched_in, evidence.unusable) if one]
        learnt = [
            Need(named & switched, named - switched)
            for subject, groups in evidence.hunks_in_errors.items()
            if (switched := self.switched_in(subject))
            for named in groups
        ]
        self._beliefs = [_both_ways([*self._hunks.needs, *learnt]), _both_ways(learnt)]
        is_blind = sum(not groups for groups in evidence.hunks_in_errors.values()) >= _UNEXPLAINED
        self._steps = _SmallSteps(self.all.switched, self._measured, self._failed) if is_blind else None

    def in_order(self, places: Switched) -> list[int]:
        return sorted(places, key=self._order.__getitem__)

    def splits(self, low: Switched, high: Switched) -> Iterator[Mixture]:
        """One that was measured keeps its turn, although later failures change what is believed."""
        yield from (self.of(one) for one in self._measured if low < one < high)
        order, believed = self.in_order(high - low), self._beliefs[0]
        tries = _FORCED_TRIES + len(order) // 4 - sum(low < one < high for one in self._failed)
        if self._steps and tries > 0:
            yield from map(self.of, self._steps.between(low, order))
        yield from map(self.of, self._cuts(low, order, *believed))
        forced = itertools.chain(
            self._cuts(low, order, *self._beliefs[-1]),
            (one for place in reversed(order) for one in (high - {place}, low | {place})),
        )
        yield from map(self.of, forced if tries > 0 else ())

    def _cuts(self, low: Switched, order: Sequence[int], needed: _Needs, users: _Needs) -> Iterator[Switched]:
        """Undoes hunks with those that need them, or else applies hunks with those that they need."""
        whole = sum(self._weights[place] for place in order)
        for is_undoing, places in itertools.product((True, False), (order[::-1], order)):
            free, moved, weight, cuts = set(order), list[int](), 0.0, []
            for place in places:
                if (more := (users if is_undoing else needed).reached([place], free)) and free:
                    moved += more
                    weight += sum(self._weights[one] for one in more)
                    cuts.append((abs(weight - whole / 2), len(moved)))
            for _, count in sorted(cuts)[:_CUTS]:
                yield low.union(order).difference(moved[:count]) if is_undoing else low.union(moved[:count])

    def stand_ins(self, switched: Switched, fixed: Switched) -> Iterator[Mixture]:
        """It gets the hunks that it needs, or else loses those whose needs it lacks."""
        every = self.all.switched
        for needed, users in reversed(self._beliefs):
            more = frozenset(needed.reached(switched, set(every)))
            fewer = every.difference(users.reached(every - switched, set(every)))
            for one in (more, fewer):
                if one & fixed == switched & fixed:
                    yield self.of(one)

    def are_one_suspect(self, places: Switched) -> bool:
        return len(places) <= _MOST_TOGETHER
