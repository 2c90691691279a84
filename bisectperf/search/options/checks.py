"""The checks that an option must pass before it is blamed.

1. Fresh interleaved runs of the two mixtures that differ in it alone.
2. For a small change by a kconfig option, the two mixtures again with their code placed otherwise.
3. Switching it on the old end and back on the new end, alone and beside the options that were found before.
   One of these must show the step, or else more layouts.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from scipy.special import stdtrit

from bisectperf.model import OptionCulprit, Subject
from bisectperf.search.decisions import slow_boots
from bisectperf.search.decisions.code_layout import MOST_CHECK_LAYOUTS, SMALL
from bisectperf.search.decisions.confirm import MOST_ROUNDS, PAIR_LIMIT, PAIR_LIMIT_AMID_OUTLIERS, PROOF
from bisectperf.search.decisions.fresh_pairs import fresh_differences, log_ratio
from bisectperf.search.options.levels import Levels, NeedsRuns
from bisectperf.search.options.mixtures import Mixture, Mixtures, Switched

Pair = tuple[Subject, Subject]  # without an option, and with it

_LAYOUTS, _LAYOUTS_ALONE = 2, 5  # at least; the second holds if no other pair of mixtures shows the step
_LAYOUT_DOUBT = 0.001  # strict, as it is tested after every layout
_LEAST_DOUBT = 1e-4  # the noise model is not to be trusted further


class Suspect:
    def __init__(self, mixtures: Mixtures, levels: Levels, low: Mixture, high: Mixture, found: Switched):
        """`found` are the options that have passed their checks already."""
        self._mixtures, self._levels, self._analysis = mixtures, levels, levels.analysis
        (self.place,) = high.switched - low.switched
        self.option, self.pair, self._found = mixtures.options[self.place], (low.subject, high.subject), found
        self.size = levels.step(*self.pair).value
        self.layouts = 0
        self.is_layout = False
        self.off = [*self.pair]  # the builds that have misled the search, if the checks fail
        self.notes: list[str] = []

    def passes(self) -> bool:
        if not self._check_fresh_pairs() or (rebuilt := self._check_layouts(_LAYOUTS)) is False:
            return False
        showing, could_be_checked = self._switch_on_ends()
        if rebuilt and set(showing) <= {self.pair}:
            return self._check_layouts(_LAYOUTS_ALONE) is not False
        return bool(showing) or not could_be_checked

    def as_culprit(self) -> OptionCulprit:
        levels, (before, after) = self._levels, self.pair
        share = levels.estimate(before, after).value
        alone, revert = (pair and levels.estimate(*pair) for pair in self._on_ends(frozenset()))
        return OptionCulprit(
            option=self.option,
            probability=1 - self._doubt(),
            change=self._analysis.change(after, before),
            before=before,
            after=after,
            share=1.0 if abs(share - 1) < 0.05 else share,
            alone=alone,
            revert=revert,
            layouts=self.layouts,
        )

    def _doubt(self) -> float:
        return max(self._levels.step(*self.pair).below(self.size / 4), _LEAST_DOUBT)

    def _check_fresh_pairs(self) -> bool:
        analysis, (before, after) = self._analysis, self.pair
        gaps = fresh_differences(analysis, after, before, self.option.name)
        limit = PAIR_LIMIT_AMID_OUTLIERS if analysis.seen.outliers else PAIR_LIMIT
        limit = PROOF / 1.9 if analysis.long_runs and not analysis.seen.outliers else limit
        size, variance = (
            self.size * self._levels.whole,
            2 * analysis.fit.visit_variance(analysis.runs_per_visit),
        )
        proof = sum(max(-limit, min(limit, log_ratio(gap, size, variance))) for gap in gaps)
        if proof >= PROOF and self._doubt() <= max(1 - analysis.goal.confidence, _LEAST_DOUBT):
            counts = slow_boots.counted(analysis, after, before)
            if not (counts and slow_boots.could_be_chance(counts)):
                return True
        if proof < -3 * PROOF or len(gaps) >= MOST_ROUNDS:
            return False
        count = 1 + min(len(gaps) // 4, 7) if gaps else math.ceil(PROOF / limit)
        raise NeedsRuns(
            self._levels.analysis.rounds_unbuilt_first(self.pair, count, "confirm", self.option.name)
        )

    def _switch_on_ends(self) -> tuple[list[Pair], bool]:
        """The pairs that show the step, and whether all of them could be measured."""
        pairs = [*self._on_ends(frozenset()), *(self._on_ends(self._found) if self._found else ())]
        try:
            shown = [
                pair
                for pair in pairs
                if pair and self._levels.shows(*pair, self.size, "switch", self.option.name)
            ]
        except NeedsRuns as needs:
            needs.ahead = [subject for pair in pairs for subject in pair or ()]
            raise
        for end, pair in zip(("old", "new"), pairs, strict=False):
            if not pair:
                self.notes.append(f"The {end} end does not work with {self.option.name} alone switched.")
        return shown, all(pairs)

    def _on_ends(self, beside: Switched) -> Sequence[Pair | None]:
        """The pairs at the old end and at the new end, after the options `beside` were switched there."""
        everything, own = self._mixtures.all.switched, {self.place}
        pairs = []
        for lower, upper in ((beside, beside | own), (everything - beside - own, everything - beside)):
            before, after = (
                working(self._mixtures, self._levels, one, beside | own) for one in (lower, upper)
            )
            pairs.append((before.subject, after.subject) if before and after else None)
        return pairs

    def _check_layouts(self, least: int) -> bool | None:
        """Student's t on the steps under other layouts. None if that is needless or cannot be done."""
        analysis, levels, name = self._analysis, self._levels, self.option.name
        if self.option.kind != "kconfig" or abs(self.size * levels.whole) >= SMALL:
            return None
        sides = [[levels.step(analysis.old, one).value] for one in self.pair]
        for layout in range(1, MOST_CHECK_LAYOUTS + 1 if analysis.goal.check_layout else 0):
            before, after = pair = [replace(one, layout=layout) for one in self.pair]
            if not all(map(analysis.usable, pair)):
                break
            levels.measure(after, self.pair[:1], "layout", name)
            if analysis.same_kernel(after, self.pair[1]):
                break
            levels.measure(before, [after], "layout", name)
            if levels.step(before, after).error > self.size / 5 and not levels.has_had_enough(*pair):
                raise levels.more(pair, "layout", name)
            for side, one in zip(sides, pair, strict=True):
                side.append(levels.step(analysis.old, one).value)
            # The usual builds made it a suspect, so they count towards the scatter and not towards the step.
            step = statistics.fmean(sides[1][1:]) - statistics.fmean(sides[0][1:])
            error = math.sqrt(sum(map(statistics.variance, sides)) / layout)
            self.layouts = layout
            self.off = [
                one
                for one, side in zip(self.pair, sides, strict=True)
                if abs(side[0] - statistics.median(side[1:])) > self.size / 2
            ] or [*self.pair]
            if layout >= least and step > max(self.size / 2, error * stdtrit(2 * layout, 1 - _LAYOUT_DOUBT)):
                return True
            self.is_layout = layout > 1 and (step + error < self.size / 2 or layout == MOST_CHECK_LAYOUTS)
            if self.is_layout:
                return False
        self.layouts = 0
        self.notes.append(
            f"The change by {name} is small, and was not checked under other code layouts. "
            "It could come from where that option moves other code to."
        )
        return None


def working(mixtures: Mixtures, levels: Levels, switched: Switched, fixed: Switched) -> Mixture | None:
    """That mixture, or else a stand-in that leaves the options in `fixed` as they are."""
    candidates = itertools.chain([mixtures.of(switched)], mixtures.stand_ins(switched, fixed))
    return next((one for one in candidates if levels.analysis.usable(one.subject)), None)
