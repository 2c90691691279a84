"""Finds the options that make the difference between two sets of them, or the hunks that make a commit's.

It goes on until switching those that it has found turns the old end into the new one, and switching them back
turns the new end into the old one. That also finds some that matter only together, and some of which each is
enough.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from bisectperf.model import FoundHunks, OptionCulprit, OptionDifferences, Side, Summary
from bisectperf.planning import Evidence, Goal, HunkSet, Plan
from bisectperf.search.decisions.ends import compare_ends, describe_ends
from bisectperf.search.decisions.summary import forecast
from bisectperf.search.noise.analysis import Analysis
from bisectperf.search.sets.halving import Halving
from bisectperf.search.sets.hunk_mixtures import HunkMixtures
from bisectperf.search.sets.levels import Levels, NeedsRuns, ask_for, has_passed
from bisectperf.search.sets.mixtures import Mixture, Mixtures, OptionMixtures, Stuck, Switched
from bisectperf.search.sets.suspect_in_set import SuspectInSet, working

_LEAST_REST = 0.2  # of the whole change; a smaller rest is not searched for


class _SetSearch:
    """A subclass says what has been found."""

    def __init__(self, mixtures: Mixtures, goal: Goal) -> None:
        self._mixtures, self._goal = mixtures, goal

    def plan(self, evidence: Evidence) -> Plan:
        mixtures = self._mixtures
        mixtures.learn(evidence)
        samples = [run for run in evidence.samples if mixtures.switched_in(run.subject) is not None]
        built = {
            subject: kernel
            for subject, kernel in evidence.built.items()
            if mixtures.switched_in(subject) is not None and subject not in evidence.unusable
        }
        ends = (mixtures.none.subject, mixtures.all.subject)
        analysis = Analysis(ends, self._goal, evidence, samples, built)
        searching = any(
            run.purpose in ("search", "confirm") and mixtures.switched_in(run.subject) for run in samples
        )
        verdict = compare_ends(analysis, searching)
        summary = describe_ends(analysis, verdict.state == "differ")
        levels = Levels(analysis) if verdict.state == "differ" else None
        if levels:
            self._levels, self._halving, self._found = levels, Halving(mixtures, levels), list[SuspectInSet]()
            return self._search(summary)
        if verdict.state == "open":
            summary = self._with_left(summary, sorted(mixtures.all.switched))
            return ask_for(analysis, summary, NeedsRuns(verdict.requests))
        same = (f"The {mixtures.noun}s of both ends build the very same kernel.",)
        notes = summary.notes + (same if analysis.same_kernel(*ends) else verdict.notes)
        return Plan(replace(summary, outcome=verdict.outcome, phase="done", notes=notes))

    def _with_left(self, summary: Summary, left: Sequence[int]) -> Summary:
        """Adds those that are still in question."""
        raise NotImplementedError

    def _with_found(self, summary: Summary) -> Summary:
        raise NotImplementedError

    def _count_found(self) -> int:
        return len(self._found)

    @property
    def _found_places(self) -> Switched:
        return frozenset(place for one in self._found for place in one.places)

    def _search(self, ends: Summary) -> Plan:
        analysis = self._levels.analysis
        try:
            while pair := self._unexplained():
                self._found.append(self._find_between(*pair))
                self._halving.left = ()
        except NeedsRuns as needs:
            steps = forecast(replace(self._summary(ends), commits_left=len(self._halving.left)), analysis)
            return ask_for(analysis, replace(steps, commits_left=0), needs)
        except Stuck as stuck:
            summary = self._summary(ends)
            rest = "The rest of the change is not explained. " if self._found else ""
            summary = replace(summary, notes=(*summary.notes, f"{rest}{stuck}"))
        else:
            summary = self._summary(ends)
        return Plan(replace(summary, outcome="found" if self._found else "inconclusive", phase="done"))

    def _summary(self, ends: Summary) -> Summary:
        ends = replace(ends, notes=(*ends.notes, *(note for one in self._found for note in one.notes)))
        return self._with_found(self._with_left(ends, self._halving.left))

    def _with_and_without_found(self) -> list[Mixture | None]:
        """The old end with those that were found, and the new end without them."""
        found, every = self._found_places, self._mixtures.all.switched
        return [working(self._mixtures, self._levels, one, found) for one in (found, every - found)]

    def _unexplained(self) -> tuple[Mixture, Mixture] | None:
        """Two mixtures that agree in all that were found, and still differ."""
        mixtures, found = self._mixtures, self._found_places
        if not found:
            return mixtures.none, mixtures.all
        if found == mixtures.all.switched:
            return None
        low, high = self._with_and_without_found()
        for pair in ((low, mixtures.all), (mixtures.none, high)):
            if pair[0] and pair[1] and pair[0] != pair[1] and self._still_differ(pair[0], pair[1]):
                if self._count_found() >= self._goal.max_culprits:
                    raise Stuck(
                        f"The search has stopped at {len(found)} {mixtures.noun}s.",
                        "Raise search.max_culprits and resume to look for more.",
                    )
                return pair[0], pair[1]
        return None

    def _still_differ(self, low: Mixture, high: Mixture) -> bool:
        """The rest must stand out from how much the builds on the way have differed without a cause."""
        levels, pair = self._levels, [low.subject, high.subject]
        scatter = statistics.median([abs(step) for step in self._halving.discarded] or [0])
        least = min(0.6, max(_LEAST_REST, levels.analysis.min_change / abs(levels.whole), 3 * scatter))
        for one, other in (pair, pair[::-1]):
            levels.measure(one, [other], "switch")
        rest = levels.step(*pair)
        is_clear = rest.below(least / 2) < 0.002 if rest.value > least else rest.below(least + 0.3) > 0.995
        if is_clear or rest.error < least / 5 or levels.has_had_enough(*pair):
            return rest.value > least
        raise levels.more(pair, "switch")

    def _find_between(self, low: Mixture, high: Mixture) -> SuspectInSet:
        """A build that is off by accident leads to an innocent suspect, so then other mixtures are tried."""
        mixtures, halving, refuted = self._mixtures, self._halving, list[SuspectInSet]()
        while len(refuted) < SuspectInSet.tries:
            suspect = SuspectInSet(
                mixtures, self._levels, *halving.to_one_suspect(low, high), self._found_places
            )
            # If both sides moved with the layout, no single build was off, and only luck could pass it now.
            is_cleared = any(one.misleading[1:] and one.places == suspect.places for one in refuted)
            if is_cleared or (refuted and suspect.pair == refuted[-1].pair):
                break
            if has_passed(suspect.check()):
                return suspect
            refuted.append(suspect)
            halving.avoided.update(suspect.misleading or suspect.pair)
        names = ", ".join(dict.fromkeys(one.id for one in refuted))
        halving.left = ()
        if all(one.is_layout for one in refuted):
            raise Stuck(
                f"The change came with {names}, but did not hold when the code was placed otherwise. So it "
                f"is taken for an accident of code layout, and no {mixtures.noun} is blamed.",
                "A benchmark that shows a larger change would not depend on the layout.",
            )
        raise Stuck(
            f"The search led to {names}, but switching that alone did not bear it out.",
            "A quieter host or a longer benchmark may help. Another benchmark takes `run --restart`.",
        )


class OptionSearch(_SetSearch):
    def __init__(self, commit: str, differences: OptionDifferences, goal: Goal) -> None:
        super().__init__(OptionMixtures(commit, differences), goal)
        self._options = differences.options

    def _with_left(self, summary: Summary, left: Sequence[int]) -> Summary:
        return replace(summary, options_left=tuple(self._options[place].name for place in left))

    def _with_found(self, summary: Summary) -> Summary:
        return replace(summary, options=tuple(self._culprits()), verdicts=self._verdicts())

    def _count_found(self) -> int:
        return len(self._culprits())

    def _culprits(self) -> list[OptionCulprit]:
        """An option that is there only because Kconfig requires it for a culprit is not one itself."""
        culprits = [one.as_culprit(self._options[min(one.places)]) for one in self._found]
        overridden = self._levels.analysis.evidence.overridden
        dependent = [
            culprit
            for one, culprit in zip(self._found, culprits, strict=True)
            if one.id in overridden.get(self._mixtures.of(one.places).subject, ())
        ]
        needed = [one for one in culprits if one not in dependent and one.alone and one.alone.value < 0.15]
        if dependent and needed:
            needs = tuple(one.option for one in needed)
            kept = (one for one in culprits if one not in needed)
            culprits = [replace(one, needs=needs, alone=None) if one in dependent else one for one in kept]
        return sorted(culprits, key=lambda one: -round(one.share, 1))

    def _verdicts(self) -> dict[str, Side]:
        analysis, verdicts = self._levels.analysis, dict[str, Side]()
        for subject in analysis.seen.subjects:
            offset = self._levels.above_middle(subject, analysis.old, analysis.new)
            if subject.settings and not subject.layout and abs(offset.value) > max(0.2, 1.7 * offset.error):
                verdicts[subject.id] = "new" if math.copysign(1, offset.value) > 0 else "old"
        return verdicts


class HunkSearch(_SetSearch):
    def __init__(self, hunks: HunkSet, goal: Goal) -> None:
        super().__init__(HunkMixtures(hunks), goal)

    def _with_left(self, summary: Summary, left: Sequence[int]) -> Summary:
        return replace(summary, hunks_left=len(left))

    def _with_found(self, summary: Summary) -> Summary:
        if not self._found:
            return summary
        analysis = self._levels.analysis
        alone, undone = (
            one.subject if one and one.subject in analysis.seen.subjects else None
            for one in self._with_and_without_found()
        )
        found = FoundHunks(
            groups=tuple(tuple(sorted(one.places)) for one in self._found),
            probability=math.prod(1 - one.doubt for one in self._found),
            layouts=min(one.layouts_passed for one in self._found),
            undone=undone,
            revert=analysis.part(analysis.new, undone) if undone else None,
            alone=analysis.part(alone, analysis.old) if alone else None,
        )
        return replace(summary, hunks=found)
