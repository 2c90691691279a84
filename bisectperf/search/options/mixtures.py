"""From sets of switched options to the subjects that are built, and back."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from bisectperf.model import OptionDifferences, Subject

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
