"""The subjects that lie between two ends which differ in a set of candidates, such as options or hunks."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bisectperf.model import Option, OptionDifferences, Subject
from bisectperf.planning import Evidence

Switched = frozenset[int]  # the places of the candidates that are as on the new end


class Mixture(NamedTuple):
    switched: Switched
    subject: Subject  # if that set does not build or boot, one that stands in for it


class Stuck(Exception):
    """The candidates between two mixtures cannot be narrowed down."""

    def __init__(self, finding: str, advice: str = "") -> None:
        super().__init__(f"{finding}\n{advice}".strip())


class Mixtures:
    """What the search must know of one kind of candidate."""

    noun: str
    if_spread = ""  # advice for a change that no candidate makes much of

    def __init__(self, count: int) -> None:
        self._subjects: dict[Switched, Subject] = {}
        self._sets: dict[Subject, Switched | None] = {}
        self.none, self.all = self.of(frozenset()), self.of(frozenset(range(count)))

    def of(self, switched: Switched) -> Mixture:
        if switched not in self._subjects:
            self._subjects[switched] = self._subject_of(switched)
        return Mixture(switched, self._subjects[switched])

    def switched_in(self, subject: Subject) -> Switched | None:
        """None if it is not one of these mixtures, under any layout."""
        if subject not in self._sets:
            switched = self._places_in(subject)
            is_ours = self.of(switched).subject == replace(subject, layout=0)
            self._sets[subject] = switched if is_ours else None
        return self._sets[subject]

    def _subject_of(self, switched: Switched) -> Subject:
        raise NotImplementedError

    def _places_in(self, subject: Subject) -> Switched:
        raise NotImplementedError

    def name(self, places: Switched) -> str:
        raise NotImplementedError

    def moves_code(self, places: Switched) -> bool:
        return True

    def learn(self, evidence: Evidence) -> None:
        """Takes the hints from which the next methods work."""

    def in_order(self, places: Switched) -> list[int]:
        """In which they are switched."""
        raise NotImplementedError

    def splits(self, low: Switched, high: Switched) -> Iterator[Mixture]:
        """Mixtures between the two, the best first."""
        raise NotImplementedError

    def stand_ins(self, switched: Switched, fixed: Switched) -> Iterator[Mixture]:
        """For a mixture that does not work. They leave those that are `fixed` as they are."""
        raise NotImplementedError

    def check_in_question(self, places: Switched) -> None:
        """Raises Stuck if the user has ruled all of them out."""

    def are_one_suspect(self, places: Switched) -> bool:
        """Whether they may be named together, once no mixture has parted them."""
        return False


_STAND_INS = 3
_RANDOM_HALVES = 5  # for options that do not build without each other (`conflicts`)
_UNUSED_WEIGHT = 1e-5
# The options are split in this order.
_SUSPECTED, _NO_BUILD, _ORDINARY, _UNUSED, _CLEARED = range(5)


class OptionMixtures(Mixtures):
    noun = "option"
    if_spread = "`bisectperf compare --each` measures the groups of options that you suspect."

    def __init__(self, commit: str, differences: OptionDifferences) -> None:
        self.options = differences.options
        self._commit, self._differences = commit, differences
        self._places = {option: place for place, option in enumerate(self.options)}
        self._ranks: list[int] = []
        super().__init__(len(self.options))

    def _subject_of(self, switched: Switched) -> Subject:
        settings = self._differences.settings_for(self.options[place] for place in sorted(switched))
        return Subject(self._commit, settings=settings)

    def _places_in(self, subject: Subject) -> Switched:
        return frozenset(map(self._places.__getitem__, self._differences.switched_in(subject.settings)))

    def name(self, places: Switched) -> str:
        return self.options[min(places)].name

    def moves_code(self, places: Switched) -> bool:
        return self.options[min(places)].kind == "kconfig"

    def learn(self, evidence: Evidence) -> None:
        words = {name: mark.word for mark in evidence.marks if mark.kind != "commit" for name in mark.commits}

        def rank(option: Option) -> int:
            if word := words.get(option.name):
                return _SUSPECTED if word == "new" else _CLEARED
            if option.kind != "kconfig":
                return _NO_BUILD
            return _UNUSED if option.name in evidence.unused_options else _ORDINARY

        self._ranks = [*map(rank, self.options)]

    def in_order(self, places: Switched) -> list[int]:
        return sorted(sorted(places), key=self._ranks.__getitem__)

    def splits(self, low: Switched, high: Switched) -> Iterator[Mixture]:
        """After the first half come other halves, which part the options that cannot be parted elsewhere."""
        places = self.in_order(high - low)
        count = self._size_of_first_half(places)
        chance = random.Random(sum(places))
        halves = [places[:count], places[count:]]
        others = (chance.sample(places, len(places) // 2) for _ in range(_RANDOM_HALVES))
        yield from (self.of(low.union(half)) for half in itertools.chain(halves, others))
        for half in halves:
            yield from self.stand_ins(low.union(half), fixed=high - low)

    def _size_of_first_half(self, places: Sequence[int]) -> int:
        ranks = [self._ranks[place] for place in places]
        if ranks[0] < _ORDINARY and ranks[0] != ranks[-1]:
            return ranks.count(ranks[0])
        sums = [*itertools.accumulate(_UNUSED_WEIGHT if rank >= _UNUSED else 1.0 for rank in ranks)]
        return min(range(1, len(places)), key=lambda count: abs(sums[count - 1] - sums[-1] / 2))

    def stand_ins(self, switched: Switched, fixed: Switched) -> Iterator[Mixture]:
        """Each differs from it in a single option."""
        free = sorted(self.all.switched - fixed)
        for other in random.Random(sum(fixed)).sample(free, min(len(free), _STAND_INS)):
            yield Mixture(switched, self.of(switched ^ {other}).subject)

    def check_in_question(self, places: Switched) -> None:
        if all(self._ranks[place] == _CLEARED for place in places):
            raise Stuck(
                "The change comes with options that a mark has ruled out.",
                "`bisectperf mark unknown` withdraws such a mark.",
            )
