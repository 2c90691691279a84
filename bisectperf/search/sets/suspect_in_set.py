"""What the set adds to the checks of a suspect, when that is an option or a hunk.

It is switched on the old end and back on the new end, alone and beside those that were found before.
One of these pairs must show the step, or else the layouts.

A culprit commit may do no more than change the default of an option. That option is then a suspect too.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from bisectperf.model import Culprit, Option, OptionCulprit, Subject
from bisectperf.planning import Evidence, Goal
from bisectperf.search.decisions.checks import Check, Suspect
from bisectperf.search.decisions.summary import unchecked_layout
from bisectperf.search.noise.analysis import Analysis
from bisectperf.search.sets.levels import Levels, NeedsRuns
from bisectperf.search.sets.mixtures import Mixture, Mixtures, Switched

Pair = tuple[Subject, Subject]  # without the suspect, and with it


class SuspectInSet(Suspect):
    tries = 4  # then the search gives up

    def __init__(self, mixtures: Mixtures, levels: Levels, low: Mixture, high: Mixture, found: Switched):
        """`found` have passed their checks already."""
        self._mixtures, self._levels = mixtures, levels
        self.places = high.switched - low.switched  # several, if they cannot be parted
        self.pair, self._found = (low.subject, high.subject), found
        self.notes: list[str] = []
        super().__init__(
            levels.analysis,
            mixtures.name(self.places),
            high.subject,
            baselines=[low.subject],
            size=levels.analysis.difference(high.subject, low.subject).value,
            moves_code=mixtures.moves_code(self.places),
        )

    def as_culprit(self, option: Option) -> OptionCulprit:
        analysis, (before, after) = self.analysis, self.pair
        share = analysis.part(after, before).value
        alone, revert = (pair and analysis.part(pair[1], pair[0]) for pair in self._on_ends(frozenset()))
        return OptionCulprit(
            option=option,
            probability=1 - self.doubt,
            change=analysis.change(after, before),
            before=before,
            after=after,
            share=1.0 if abs(share - 1) < 0.05 else share,
            alone=alone,
            revert=revert,
            layouts=self.layouts_passed,
        )

    def _checks_on_other_builds(self) -> Iterator[Check]:
        if self.may_be_layout and not self.layouts_passed:
            self.notes.append(unchecked_layout(self.id))
        pairs = [*self._on_ends(frozenset()), *(self._on_ends(self._found) if self._found else ())]
        try:
            shown = [self._levels.shows(self, *pair, "switch") for pair in pairs if pair]
        except NeedsRuns as needs:
            yield Check("open", tuple(needs.requests), tuple(one for pair in pairs for one in pair or ()))
            return
        for end, pair in zip(("old", "new"), pairs, strict=False):
            if not pair:
                self.notes.append(f"The {end} end does not work with {self.id} alone switched.")
        yield Check("passed" if any(shown) or self.layouts_passed or not all(pairs) else "failed")

    def _on_ends(self, beside: Switched) -> Sequence[Pair | None]:
        """The pairs at the old end and at the new end, after those in `beside` were switched there."""
        everything, own = self._mixtures.all.switched, self.places
        pairs = []
        for lower, upper in ((beside, beside | own), (everything - beside - own, everything - beside)):
            before, after = (
                working(self._mixtures, self._levels, one, beside | own) for one in (lower, upper)
            )
            pairs.append((before.subject, after.subject) if before and after else None)
        return pairs


def working(mixtures: Mixtures, levels: Levels, switched: Switched, fixed: Switched) -> Mixture | None:
    """That mixture, or else a stand-in that leaves those in `fixed` as they are."""
    candidates = itertools.chain([mixtures.of(switched)], mixtures.stand_ins(switched, fixed))
    return next((one for one in candidates if levels.analysis.usable(one.subject)), None)


_MOST_DEFAULTS = 4  # each takes a build


def analysis_of_step(culprit: Culprit, goal: Goal, evidence: Evidence) -> Analysis | None:
    """Its ends are the culprit's parent and the culprit. None if there is nothing to try."""
    parents = [parent for parent, change in culprit.parents.items() if change == culprit.change]
    if not (parents and evidence.changed_defaults.get(culprit.commit)):
        return None
    ends = Subject(parents[0]), Subject(culprit.commit)
    samples = [run for run in evidence.samples if not run.subject.image]
    analysis = Analysis(ends, goal, evidence, samples, evidence.built)
    return analysis if analysis.has_ends and analysis.whole.value else None


def find_changed_default(culprit: Culprit, analysis: Analysis) -> OptionCulprit | None:
    """The option that takes the culprit's step back when it gets its earlier value. Raises NeedsRuns."""
    levels, after = Levels(analysis), analysis.new
    for option in analysis.evidence.changed_defaults[culprit.commit][:_MOST_DEFAULTS]:
        before = Subject(culprit.commit, settings=option.undo)
        suspect = Suspect(analysis, option.name, after, [before], analysis.whole.value)
        if not (analysis.usable(before) and levels.shows(suspect, before, after, "default")):
            continue
        if analysis.visits[before] < 3 and not analysis.long_runs:
            raise levels.more([before, after], "default", option.name)
        part = analysis.part(after, before)
        return OptionCulprit(
            option=option,
            probability=min(culprit.probability, 1 - levels.step(before, after).below(0.25)),
            change=analysis.change(after, before),
            before=before,
            after=after,
            share=culprit.share * (1.0 if abs(part.value - 1) < 0.05 else part.value),
            default_from=culprit.commit,
        )
    return None
