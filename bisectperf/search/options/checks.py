"""The checks that an option must pass before it is blamed.

1. Fresh interleaved runs of the two mixtures that differ in it alone.
2. For a small change by a kconfig option, the two mixtures again with their code placed otherwise.
3. Switching it on the old end and back on the new end, alone and beside the options that were found before.
   One of these must show the step, or else the layouts.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from bisectperf.model import OptionCulprit, Subject
from bisectperf.search.decisions import slow_boots
from bisectperf.search.decisions.code_layout import SMALL, Layouts
from bisectperf.search.decisions.confirm import MOST_ROUNDS, PAIR_LIMIT, PAIR_LIMIT_AMID_OUTLIERS, PROOF
from bisectperf.search.decisions.fresh_pairs import fresh_differences, log_ratio
from bisectperf.search.decisions.notes import unchecked_layout
from bisectperf.search.options.levels import Levels, NeedsRuns
from bisectperf.search.options.mixtures import Mixture, Mixtures, Switched

Pair = tuple[Subject, Subject]  # without an option, and with it

MOST_REFUTED = 4  # suspects, before the search gives up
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
        if not (self._check_fresh_pairs() and self._check_layouts()):
            return False
        showing, could_be_checked = self._switch_on_ends()
        return bool(showing or self.layouts) or not could_be_checked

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

    def _check_layouts(self) -> bool:
        """It also passes if that is needless or cannot be done."""
        (before, after), name = self.pair, self.option.name
        if self.option.kind != "kconfig" or abs(self.size * self._levels.whole) >= SMALL:
            return True
        rebuilt = Layouts(self._analysis).check(after, before, name, tries=MOST_REFUTED)
        if rebuilt.jobs:
            needs = NeedsRuns(rebuilt.jobs[0])
            needs.ahead = [job[0].subject for job in rebuilt.jobs[1:]]
            raise needs
        self.layouts, self.is_layout = rebuilt.held, bool(rebuilt.misleading)
        self.off = [*(rebuilt.misleading or self.pair)]
        if not (self.layouts or self.is_layout):
            self.notes.append(unchecked_layout(name))
        return not self.is_layout


def working(mixtures: Mixtures, levels: Levels, switched: Switched, fixed: Switched) -> Mixture | None:
    """That mixture, or else a stand-in that leaves the options in `fixed` as they are."""
    candidates = itertools.chain([mixtures.of(switched)], mixtures.stand_ins(switched, fixed))
    return next((one for one in candidates if levels.analysis.usable(one.subject)), None)
