"""Searches the real commits of a long new base, once the move to that base is the suspect."""

from __future__ import annotations

import math
from dataclasses import replace

from bisectperf.journal import Trail
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Candidate, Culprit, Estimate, Summary
from bisectperf.planning import Evidence, Goal, History, Plan
from bisectperf.progress import Progress
from bisectperf.spaces.branches import Branches
from bisectperf.spaces.commit_graph import read_history
from bisectperf.spaces.commits import CommitRange

_ALIKE = 0.25  # two changes count as the same if they differ by less than this part of one


def within(history: History, evidence: Evidence, trail: Trail) -> Evidence:
    """Leaves out the runs that were made for another range of the same question."""
    others = trail.commits.keys() - history.commits
    return replace(
        evidence,
        samples=[run for run in evidence.samples if others.isdisjoint([run.about, run.subject.commit])],
        short_runs=[run for run in evidence.short_runs if others.isdisjoint([run.about, run.subject.commit])],
        pending=[one for one in evidence.pending if others.isdisjoint([one.about, one.subject.commit])],
    )


class BaseSearch:
    def __init__(self, branches: Branches, testbed: Testbed, progress: Progress, goal: Goal) -> None:
        from bisectperf.search import Search  # scipy is slow to import

        history = read_history(testbed.repository, *branches.bases, testbed.settings.search.first_parent, ())
        self._branches, self._range = branches, CommitRange(history, testbed, progress)
        # The threshold is a value of the kernels with the patches.
        self._search = Search(history, replace(goal, threshold=None))

    def plan(self, line: Summary, move: Estimate | None, trail: Trail, evidence: Evidence) -> Plan:
        """`line` is what the differences have shown besides the `move`."""
        old, new = (end.short for end in self._range.ends)
        intro = (
            f"The commits of the new base were searched without the patches, with {old} as the old end "
            f"and {new} as the new end."
        )
        if not (move and line.change) or evidence.unusable.intersection(self._range.ends):
            return Plan(replace(line, notes=(*line.notes, intro, "Those cannot both be built and measured.")))
        plain = replace(evidence, samples=[run for run in evidence.samples if not run.subject.settings])
        plan = self._search.plan(within(self._range.history, self._range.add_hints(plain, trail), trail))
        base = plan.summary
        has_one_step = len(base.culprits) < 2  # or a verdict may be about a commit that both ends have
        verdicts = base.verdicts | line.verdicts if has_one_step else line.verdicts
        progress = replace(line, phase=base.phase, verdicts=verdicts, notes=(*line.notes, intro, *base.notes))
        if base.outcome == "unfinished":
            forecast = replace(progress, builds_left=base.builds_left, seconds_left=base.seconds_left)
            return replace(
                plan,
                summary=replace(
                    forecast, outcome="unfinished", candidates=base.candidates, commits_left=base.commits_left
                ),
            )
        found = [one for one in base.culprits if self._is_new(one, base, move)]
        if sum(_part(one.change, move) for one in found) > 2 * _ALIKE:
            culprits = (replace(one, share=_part(one.change, line.change), revert=None) for one in found)
            ordered = sorted((*line.culprits, *culprits), key=lambda one: -one.share)
            shared = (
                f"{one.commit[:12]} was not blamed, since the old end has a version of it too."
                for one in base.culprits
                if one not in found
            )
            return Plan(
                replace(
                    progress,
                    outcome="found",
                    culprits=tuple(ordered),
                    candidates=(),
                    commits_left=0,
                    notes=(*progress.notes, *shared),
                )
            )
        unsure = [
            one
            for one in base.culprits
            if not ((pair := self._branches.versions_of(one.commit)) and pair.brings_nothing)
        ]
        left = (
            *(Candidate(one.commit, one.probability) for one in unsure),
            *base.candidates,
            *line.candidates,
        )
        why = (
            "No commit of the new base accounts for the change by itself. It may need the base and the "
            "patches together, or lie in a patch that differs between the ends and conflicts with the base."
        )
        notes = (*progress.notes, *[why] * (base.outcome != "inconclusive"))
        return Plan(
            replace(progress, candidates=left, commits_left=max(len(left), base.commits_left), notes=notes)
        )

    def _is_new(self, culprit: Culprit, base: Summary, move: Estimate) -> bool:
        """Of a commit that the old end has in another version, it is the bases' difference that tells.

        If that version had the effect too, the bases would differ by more than the move makes.
        """
        if not self._branches.only_new_end_has(culprit.commit):
            return False
        if not (pair := self._branches.versions_of(culprit.commit)):
            return True
        return not pair.brings_nothing and bool(base.change and abs(_part(base.change, move) - 1) < _ALIKE)


def _part(change: Estimate, whole: Estimate) -> float:
    logs = [math.log(max(1 + one.value, 1e-9)) for one in (change, whole)]
    return logs[0] / logs[1] if logs[1] else 0.0
