"""Halves the candidates between two mixtures, until one is left."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from bisectperf.model import Subject
from bisectperf.search.sets.levels import Levels, NeedsRuns
from bisectperf.search.sets.mixtures import Mixture, Mixtures, Stuck, Switched

LEAST_STEP = 0.12  # of the whole change
_DOUBT = 0.01  # of one decision; a wrong one costs builds, and is put right later
_STAYS = 0.3  # with this part of the step, a half that is already being searched keeps its turn


class Halving:
    def __init__(self, mixtures: Mixtures, levels: Levels) -> None:
        self._mixtures, self._levels, self._analysis = mixtures, levels, levels.analysis
        marks = [mark for mark in self._analysis.evidence.marks if mark.kind != "commit"]
        self._words = {name: mark.word for mark in marks for name in mark.commits}
        visits = dict.fromkeys((run.subject, run.about) for run in self._analysis.seen.visits)
        self._visited = [(mixtures.switched_in(subject) or frozenset(), about) for subject, about in visits]
        self.left: Sequence[int] = mixtures.in_order(mixtures.all.switched)  # those still in question
        self.avoided: set[Subject] = set()  # builds that may be off by accident
        self.discarded: list[float] = []  # the steps within the halves that were left behind
        self._passed: list[Mixture] = []

    def to_one_suspect(self, low: Mixture, high: Mixture) -> tuple[Mixture, Mixture]:
        while True:
            self.left = self._mixtures.in_order(high.switched - low.switched)
            self._require_step(low, high)
            if len(self.left) == 1 or not (middle := self._split(low, high)):
                return low, high
            try:
                first = self._is_in_first_half(low, middle, high)
            except NeedsRuns as needs:
                halves = [(low.switched, middle.switched), (middle.switched, high.switched)]
                splits = (self._mixtures.splits(*half) for half in halves if len(half[1] - half[0]) > 1)
                needs.ahead = [
                    one.subject for own in splits for one in itertools.islice(own, 1) if self._works(one)
                ]
                raise
            self._passed.append(middle)
            other = (middle, high) if first else (low, middle)
            self.discarded.append(self._levels.step(other[0].subject, other[1].subject).value)
            low, high = (low, middle) if first else (middle, high)

    def _works(self, mixture: Mixture) -> bool:
        return self._analysis.usable(mixture.subject) and mixture.subject not in self.avoided

    def _require_step(self, low: Mixture, high: Mixture) -> None:
        step, mixtures = self._levels.step(low.subject, high.subject), self._mixtures
        if step.value < LEAST_STEP:
            if step.error > LEAST_STEP / 3 and not self._levels.has_had_enough(low.subject, high.subject):
                raise self._levels.more([low.subject, high.subject], "search")
            raise Stuck(
                f"The change is spread over many {mixtures.noun}s, and none makes {LEAST_STEP:.0%} of it.",
                mixtures.if_spread,
            )
        mixtures.check_in_question(high.switched - low.switched)

    def _split(self, low: Mixture, high: Mixture) -> Mixture | None:
        """A mixture that an earlier halving has measured costs nothing, so it comes first."""
        mixtures, half = self._mixtures, (len(low.switched) + len(high.switched)) / 2
        known = [one for one in self._passed if low.switched < one.switched < high.switched]
        known.sort(key=lambda one: abs(len(one.switched) - half))
        candidates = itertools.chain(known, mixtures.splits(low.switched, high.switched))
        found = next(filter(self._works, candidates), None)
        if found or mixtures.are_one_suspect(high.switched - low.switched):
            return found
        raise Stuck(
            f"No mixture that would tell the remaining {mixtures.noun}s apart builds and runs.",
            "Some of them may work only together. The trail gives the cause of each failure.",
        )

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
            first: self._mixtures.name(upper - lower)
            for first, (lower, upper) in halves.items()
            if len(upper - lower) == 1
        }
        for switched, about in self._visited:
            for first, (lower, upper) in halves.items():
                if lower < switched < upper or about == names.get(first):
                    return first
        return None
