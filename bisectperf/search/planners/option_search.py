"""Finds the options that make the difference between two sets of them, on one commit.

It goes on until switching the options that it has found turns the old end into the new one, and switching
them back turns the new end into the old one. That also finds options that matter only together, and options
of which each is enough.
"""

from __future__ import annotations

import math
import statistics
from dataclasses import replace

from bisectperf.model import OptionCulprit, OptionDifferences, Side, Summary
from bisectperf.planning import Evidence, Goal, Plan
from bisectperf.search.decisions.ends import compare_ends, describe_ends
from bisectperf.search.decisions.summary import forecast
from bisectperf.search.noise.analysis import Analysis
from bisectperf.search.options.levels import Levels, NeedsRuns, ask_for, has_passed
from bisectperf.search.options.mixtures import Mixture, Mixtures, Narrowing, Stuck
from bisectperf.search.options.suspect_option import SuspectOption, working

_LEAST_REST = 0.2  # of the whole change; a smaller rest is not searched for


class OptionSearch:
    def __init__(self, commit: str, differences: OptionDifferences, goal: Goal) -> None:
        self._mixtures, self._goal = Mixtures(commit, differences), goal

    def plan(self, evidence: Evidence) -> Plan:
        mixtures = self._mixtures
        samples = [run for run in evidence.samples if mixtures.switched_in(run.subject) is not None]
        built = {
            subject: kernel
            for subject, kernel in evidence.built.items()
            if mixtures.switched_in(subject) is not None and subject not in evidence.unusable
        }
        ends = (mixtures.none.subject, mixtures.all.subject)
        analysis = Analysis(ends, self._goal, evidence, samples, built)
        searching = any(run.purpose in ("search", "confirm") and run.subject.settings for run in samples)
        verdict = compare_ends(analysis, searching)
        summary = describe_ends(analysis, verdict.state == "differ")
        if verdict.state == "open":
            names = tuple(option.name for option in mixtures.options)
            return ask_for(analysis, replace(summary, options_left=names), NeedsRuns(verdict.requests))
        if verdict.state == "equal":
            same = ("The options of both ends build the very same kernel.",)
            notes = summary.notes + (same if analysis.same_kernel(*ends) else verdict.notes)
            return Plan(replace(summary, outcome=verdict.outcome, phase="done", notes=notes))
        return _Decision(mixtures, Levels(analysis)).plan(summary)


class _Decision:
    def __init__(self, mixtures: Mixtures, levels: Levels) -> None:
        self._mixtures, self._levels, self._analysis = mixtures, levels, levels.analysis
        self._narrowing = Narrowing(mixtures, levels)
        self._found: list[SuspectOption] = []

    def plan(self, ends: Summary) -> Plan:
        try:
            while pair := self._unexplained():
                self._found.append(self._find_between(*pair))
                self._narrowing.left = ()
        except NeedsRuns as needs:
            summary = self._summary(ends)
            steps = forecast(replace(summary, commits_left=len(summary.options_left)), self._analysis)
            return ask_for(self._analysis, replace(steps, commits_left=0), needs)
        except Stuck as stuck:
            summary = self._summary(ends)
            rest = "The rest of the change is not explained. " if self._found else ""
            summary = replace(summary, notes=(*summary.notes, f"{rest}{stuck}"))
        else:
            summary = self._summary(ends)
        return Plan(replace(summary, outcome="found" if self._found else "inconclusive", phase="done"))

    def _unexplained(self) -> tuple[Mixture, Mixture] | None:
        """Two mixtures that agree in all the options that were found, and still differ."""
        mixtures, found = self._mixtures, frozenset(one.place for one in self._found)
        if not found:
            return mixtures.none, mixtures.all
        if found == mixtures.all.switched:
            return None
        low, high = (
            working(mixtures, self._levels, one, found) for one in (found, mixtures.all.switched - found)
        )
        for pair in ((low, mixtures.all), (mixtures.none, high)):
            if pair[0] and pair[1] and self._still_differ(pair[0], pair[1]):
                if len(self._culprits()) >= self._analysis.goal.max_culprits:
                    raise Stuck(
                        f"The search has stopped at {len(found)} options.",
                        "Raise search.max_culprits and resume to look for more.",
                    )
                return pair[0], pair[1]
        return None

    def _still_differ(self, low: Mixture, high: Mixture) -> bool:
        """The rest must stand out from how much the builds on the way have differed without a cause."""
        levels, pair = self._levels, [low.subject, high.subject]
        scatter = statistics.median([abs(step) for step in self._narrowing.discarded] or [0])
        least = min(0.6, max(_LEAST_REST, self._analysis.min_change / abs(levels.whole), 3 * scatter))
        for one, other in (pair, pair[::-1]):
            levels.measure(one, [other], "switch")
        rest = levels.step(*pair)
        is_clear = rest.below(least / 2) < 0.002 if rest.value > least else rest.below(least + 0.3) > 0.995
        if is_clear or rest.error < least / 5 or levels.has_had_enough(*pair):
            return rest.value > least
        raise levels.more(pair, "switch")

    def _find_between(self, low: Mixture, high: Mixture) -> SuspectOption:
        """A build that is off by accident leads to an innocent option, so then other mixtures are tried."""
        found, refuted = frozenset(one.place for one in self._found), list[SuspectOption]()
        while len(refuted) < SuspectOption.tries:
            suspect = SuspectOption(
                self._mixtures, self._levels, *self._narrowing.to_one_option(low, high), found
            )
            # If both sides moved with the layout, no single build was off, and only luck could pass it now.
            is_cleared = any(one.misleading[1:] and one.place == suspect.place for one in refuted)
            if is_cleared or (refuted and suspect.pair == refuted[-1].pair):
                break
            if has_passed(suspect.check()):
                return suspect
            refuted.append(suspect)
            self._narrowing.avoided.update(suspect.misleading or suspect.pair)
        names = ", ".join(dict.fromkeys(one.option.name for one in refuted))
        self._narrowing.left = ()
        if all(one.is_layout for one in refuted):
            raise Stuck(
                f"The change came with {names}, but did not hold when the code was placed otherwise. So it "
                "is taken for an accident of code layout, and no option is blamed.",
                "A benchmark that shows a larger change would not depend on the layout.",
            )
        raise Stuck(
            f"The search led to {names}, but switching that alone did not bear it out.",
            "A quieter host or a longer benchmark may help. Another benchmark takes `run --restart`.",
        )

    def _summary(self, ends: Summary) -> Summary:
        return replace(
            ends,
            options=tuple(self._culprits()),
            options_left=tuple(self._mixtures.options[place].name for place in self._narrowing.left),
            verdicts=self._verdicts(),
            notes=(*ends.notes, *(note for one in self._found for note in one.notes)),
        )

    def _culprits(self) -> list[OptionCulprit]:
        """An option that is there only because Kconfig requires it for a culprit is not one itself."""
        culprits = [one.as_culprit() for one in self._found]
        overridden = self._analysis.evidence.overridden
        dependent = [
            culprit
            for one, culprit in zip(self._found, culprits, strict=True)
            if one.option.name in overridden.get(self._mixtures.of(frozenset({one.place})).subject, ())
        ]
        needed = [one for one in culprits if one not in dependent and one.alone and one.alone.value < 0.15]
        if dependent and needed:
            needs = tuple(one.option for one in needed)
            kept = (one for one in culprits if one not in needed)
            culprits = [replace(one, needs=needs, alone=None) if one in dependent else one for one in kept]
        return sorted(culprits, key=lambda one: -round(one.share, 1))

    def _verdicts(self) -> dict[str, Side]:
        verdicts: dict[str, Side] = {}
        for subject in self._analysis.seen.subjects:
            offset = self._levels.above_middle(subject, self._analysis.old, self._analysis.new)
            if subject.settings and not subject.layout and abs(offset.value) > max(0.2, 1.7 * offset.error):
                verdicts[subject.id] = "new" if math.copysign(1, offset.value) > 0 else "old"
        return verdicts
