"""The subjects that are built from sets of switched options, and the halving of the options between two."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bisectperf.model import Option, OptionDifferences, Subject
from bisectperf.search.options.levels import Levels, NeedsRuns

Switched = frozenset[int]  # the places of the options that have the new end's value

_STAND_INS = 3


class Mixture(NamedTuple):
    switched: Switched
    subject: Subject  # if that set does not build or boot, one that differs from it in an unrelated option


class Mixtures:
    def __init__(self, commit: str, differences: OptionDifferences) -> None:
        self.options = differences.options
        self._commit, self._differences = commit, differences
        self._places = {option: place for place, option in enumerate(self.options)}
        self._subjects: dict[Switched, Subject] = {}
        self._sets: dict[Subject, Switched | None] = {}
        self.none, self.all = self.of(frozenset()), self.of(frozenset(range(len(self.options))))

    def of(self, switched: Switched) -> Mixture:
        if switched not in self._subjects:
            settings = self._differences.settings_for(self.options[place] for place in sorted(switched))
            self._subjects[switched] = Subject(self._commit, settings=settings)
        return Mixture(switched, self._subjects[switched])

    def switched_in(self, subject: Subject) -> Switched | None:
        """None if it is not one of these mixtures, under any layout."""
        if subject not in self._sets:
            switched = frozenset(
                map(self._places.__getitem__, self._differences.switched_in(subject.settings))
            )
            self._sets[subject] = (
                switched if self.of(switched).subject == replace(subject, layout=0) else None
            )
        return self._sets[subject]

    def stand_ins(self, switched: Switched, fixed: Switched) -> Iterator[Mixture]:
        """Mixtures that differ from this one in a single option, which is none of those that are `fixed`."""
        free = sorted(self.all.switched - fixed)
        for other in random.Random(sum(fixed)).sample(free, min(len(free), _STAND_INS)):
            yield Mixture(switched, self.of(switched ^ {other}).subject)


LEAST_STEP = 0.12  # of the whole change
_DOUBT = 0.01  # of one decision; a wrong one costs builds, and is put right later
_STAYS = 0.3  # with this part of the step, a half that is already being searched keeps its turn
_RANDOM_HALVES = 5  # for options that do not build without each other (`conflicts`)
_UNUSED_WEIGHT = 1e-5
# The options are split in this order.
_SUSPECTED, _NO_BUILD, _ORDINARY, _UNUSED, _CLEARED = range(5)


class Stuck(Exception):
    """The options between two mixtures cannot be narrowed down."""

    def __init__(self, finding: str, advice: str) -> None:
        super().__init__(f"{finding}\n{advice}")


class Narrowing:
    def __init__(self, mixtures: Mixtures, levels: Levels) -> None:
        self._mixtures, self._levels, self._analysis = mixtures, levels, levels.analysis
        marks = [mark for mark in self._analysis.evidence.marks if mark.kind != "commit"]
        self._words = {name: mark.word for mark in marks for name in mark.commits}
        self._ranks = [self._rank(option) for option in mixtures.options]
        visits = dict.fromkeys((run.subject, run.about) for run in self._analysis.seen.visits)
        self._visited = [(mixtures.switched_in(subject) or frozenset(), about) for subject, about in visits]
        self.left: Sequence[int] = self._in_order(mixtures.all.switched)  # the options still in question
        self.avoided: set[Subject] = set()  # builds that may be off by accident
        self.discarded: list[float] = []  # the steps within the halves that were left behind
        self._passed: list[Mixture] = []

    def to_one_option(self, low: Mixture, high: Mixture) -> tuple[Mixture, Mixture]:
        while True:
            self.left = self._in_order(high.switched - low.switched)
            self._require_step(low, high)
            if len(self.left) == 1:
                return low, high
            middle = self._split(low, high)
            try:
                first = self._is_in_first_half(low, middle, high)
            except NeedsRuns as needs:
                halves = [(low.switched, middle.switched), (middle.switched, high.switched)]
                later = (next(self._candidates(*half)) for half in halves if len(half[1] - half[0]) > 1)
                needs.ahead = [one.subject for one in later if self.works(one)]
                raise
            self._passed.append(middle)
            other = (middle, high) if first else (low, middle)
            self.discarded.append(self._levels.step(other[0].subject, other[1].subject).value)
            low, high = (low, middle) if first else (middle, high)

    def works(self, mixture: Mixture) -> bool:
        return self._analysis.usable(mixture.subject) and mixture.subject not in self.avoided

    def _rank(self, option: Option) -> int:
        if word := self._words.get(option.name):
            return _SUSPECTED if word == "new" else _CLEARED
        if option.kind != "kconfig":
            return _NO_BUILD
        return _UNUSED if option.name in self._analysis.evidence.unused_options else _ORDINARY

    def _in_order(self, places: Switched) -> list[int]:
        return sorted(sorted(places), key=self._ranks.__getitem__)

    def _require_step(self, low: Mixture, high: Mixture) -> None:
        step = self._levels.step(low.subject, high.subject)
        if step.value < LEAST_STEP:
            if step.error > LEAST_STEP / 3 and not self._levels.has_had_enough(low.subject, high.subject):
                raise self._levels.more([low.subject, high.subject], "search")
            raise Stuck(
                f"The change is spread over many options, and none makes {LEAST_STEP:.0%} of it.",
                "`bisectperf compare --each` measures the groups of options that you suspect.",
            )
        if self._ranks[self.left[0]] == _CLEARED:
            raise Stuck(
                "The change comes with options that a mark has ruled out.",
                "`bisectperf mark unknown` withdraws such a mark.",
            )

    def _split(self, low: Mixture, high: Mixture) -> Mixture:
        """A mixture that an earlier narrowing has measured costs nothing, so it comes first."""
        half = (len(low.switched) + len(high.switched)) / 2
        known = [one for one in self._passed if low.switched < one.switched < high.switched]
        known.sort(key=lambda one: abs(len(one.switched) - half))
        candidates = itertools.chain(known, self._candidates(low.switched, high.switched))
        if found := next(filter(self.works, candidates), None):
            return found
        raise Stuck(
            "No mixture that would tell the remaining options apart builds and runs.",
            "Some of them may work only together. The trail gives the cause of each failure.",
        )

    def _candidates(self, low: Switched, high: Switched) -> Iterator[Mixture]:
        """After the first half come other halves, which part the options that cannot be parted elsewhere."""
        places = self._in_order(high - low)
        count = self._size_of_first_half(places)
        chance = random.Random(sum(places))
        halves = [places[:count], places[count:]]
        others = (chance.sample(places, len(places) // 2) for _ in range(_RANDOM_HALVES))
        yield from (self._mixtures.of(low.union(half)) for half in itertools.chain(halves, others))
        for half in halves:
            yield from self._mixtures.stand_ins(low.union(half), fixed=high - low)

    def _size_of_first_half(self, places: Sequence[int]) -> int:
        ranks = [self._ranks[place] for place in places]
        if ranks[0] < _ORDINARY and ranks[0] != ranks[-1]:
            return ranks.count(ranks[0])
        sums = [*itertools.accumulate(_UNUSED_WEIGHT if rank >= _UNUSED else 1.0 for rank in ranks)]
        return min(range(1, len(places)), key=lambda count: abs(sums[count - 1] - sums[-1] / 2))

    def _is_in_first_half(self, low: Mixture, middle: Mixture, high: Mixture) -> bool:
        levels, trio = self._levels, [middle.subject, low.subject, high.subject]
        word = self._words and self._words.get(middle.subject.id)
        levels.measure(middle.subject, trio[1:], "search")
        if word in ("old", "new"):
            return word == "new"
        step, offset = levels.step(low.subject, high.subject).value, levels.above_middle(*trio)
        begun = self._half_begun(low.switched, middle.switched, high.switched)
        if begun is not None and 0.5 + (offset.value if begun else -offset.value) / step > _STAYS:
            return begun
        doubt = min(offset.below(0), 1 - offset.below(0))
        if doubt < _DOUBT or offset.error < step / 10 or levels.has_had_enough(*trio):
            return offset.value > 0
        raise levels.more(trio, "search")

    def _half_begun(self, low: Switched, middle: Switched, high: Switched) -> bool | None:
        """Whether the search went on in the first half. With a cause in each, it stays there (`added`)."""
        halves = {True: (low, middle), False: (middle, high)}
        names = {
            first: self._mixtures.options[min(upper - lower)].name
            for first, (lower, upper) in halves.items()
            if len(upper - lower) == 1
        }
        for switched, about in self._visited:
            for first, (lower, upper) in halves.items():
                if lower < switched < upper or about == names.get(first):
                    return first
        return None
