"""`narrow`: finds the smallest set of a culprit's hunks that brings its change."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from bisectperf.config import Settings
from bisectperf.errors import UsageError
from bisectperf.hunk_records import Narrowed
from bisectperf.journal import Record, State, Trail, is_bisection
from bisectperf.model import Culprit, FoundHunks, Summary
from bisectperf.planning import Evidence, HunkSet, Plan
from bisectperf.report import labels, subject_runs
from bisectperf.report.content.hunks import place_of
from bisectperf.report.content.results import culprits_named
from bisectperf.report.number_format import count, duration
from bisectperf.session.follow_up import FollowUp
from bisectperf.session.open import ask
from bisectperf.session.planner_input import evidence_of, goal_of, small_build_s
from bisectperf.session.preparation import Preparation, prepare
from bisectperf.session.request import Listener, RunRequest
from bisectperf.spaces.hunks import CulpritHunks

if TYPE_CHECKING:
    from bisectperf.search.planners.set_search import HunkSearch

_LARGE = 10  # hunks; a reader finds the cause among fewer
_SHARE_OF_TIME = 0.3  # that a bisection spends on hunks unasked
_ALWAYS_WORTH_S = 120.0
_OVERRUN = 2  # if it was not asked for, it stops at this multiple of that time


def narrow(state: State, request: RunRequest, listener: Listener | None = None) -> Trail:
    """Narrows the culprits that the request names, or else all. What was measured before is kept."""
    trail = state.read(_has_culprits if request.revisions else is_bisection)
    if not trail.summary.culprits:
        raise UsageError(
            f"no commit has been found in {state.folder}, so there is none to narrow",
            f"`bisectperf status{state.flag}` says how far the bisection is.",
        )
    for culprit in culprits_named(trail, request.revisions):
        own = trail.of_culprit(culprit.commit)
        earlier = None if request.restart else own.narrowed.get(culprit.commit)
        overrides = {**(earlier.overrides if earlier else {}), **request.overrides}
        where = replace(state, benchmark=own.start.benchmark)
        with prepare(where, RunRequest(overrides=overrides), listener, _has_culprits) as preparation:
            ask(preparation, _Narrowing(preparation, culprit, replace(request, overrides=overrides)))
    return state.read(_has_culprits)


def _has_culprits(trail: Trail) -> bool:
    return is_bisection(trail) and bool(trail.summary.culprits)


def narrow_if_worthwhile(
    state: State, trail: Trail, request: RunRequest, settings: Settings, listener: Listener
) -> Trail:
    """After a bisection, whose answer stands whatever goes wrong here. What was interrupted goes on."""
    when, later = settings.narrow.after_run, f"`bisectperf narrow{state.flag}`"
    may_go_on = when != "never" or (request.resumes and "narrow.after_run" not in request.overrides)
    for culprit in trail.summary.culprits:
        if (mine := trail.of_culprit(culprit.commit)).summary.outcome != "found":
            continue
        earlier, info = mine.narrowed.get(culprit.commit), trail.culprit_info.get(culprit.commit)
        is_small = info and info.file_count <= _LARGE and info.diff.count("\n@@ -") <= _LARGE
        is_unasked = when == "auto" and culprit.parents and not (earlier or is_small)
        is_interrupted = earlier and earlier.summary.outcome == "unfinished" and may_go_on
        if not (is_unasked or is_interrupted or (when == "always" and not (earlier and earlier.hunks))):
            continue
        limit_s = earlier.limit_s if earlier and when != "always" else None
        own = RunRequest(overrides=earlier.overrides if earlier else {})
        allowed_s = max(_SHARE_OF_TIME * trail.spent_s, _ALWAYS_WORTH_S)
        try:
            with prepare(replace(state, benchmark=mine.start.benchmark), own, listener) as preparation:
                question = _Narrowing(
                    preparation, culprit, own, _OVERRUN * allowed_s if is_unasked else limit_s
                )
                if is_unasked and (cost_s := question.cost_s()) > allowed_s:
                    listener.note(
                        f"Its hunks would take about {duration(cost_s)}, so they are left to {later}."
                    )
                else:
                    ask(preparation, question)
                    trail = state.read()
        except Exception as error:
            listener.note(
                f"The hunks were not searched, but the answer stands: {error}. {later} tries again."
            )
    return trail


class _Narrowing(FollowUp):
    def __init__(
        self, preparation: Preparation, culprit: Culprit, request: RunRequest, limit_s: float | None = None
    ) -> None:
        super().__init__(preparation)
        before, after = (runs.subject for runs in subject_runs.parent_and_culprit(self.parent, culprit))
        self._culprit, self._space = culprit, CulpritHunks(self.repository, before, after)
        hunks, diff = self._space.hunks, self._space.id
        self._hunk = cache(partial(self._space.as_in, labels.origin(self.parent, culprit.commit)))
        if not hunks:
            raise UsageError(f"{after.short} changes no file, so it has no hunks")
        subjects = (before, after, replace(after, patch=diff))
        last = None if request.restart else self.parent.narrowed.get(culprit.commit)
        earlier = self.parent.follow_ups[last.id] if last else None
        if earlier and (earlier.start.subjects, earlier.start.inputs) != (subjects, self.start.inputs):
            earlier = None
        self.begin("narrow", subjects, earlier)
        self.ends, self.diffs = subjects[:2], {diff: self._space.undo}
        files = len({hunk.file for hunk in hunks})
        self._narrowed = Narrowed(
            culprit.commit, self.start.id, diff, len(hunks), files, {**request.overrides}, limit_s
        )
        self._recorded = self._narrowed
        self.first_records.append(self._narrowed)

    @cached_property
    def _hunks(self) -> HunkSet:
        return self._space.as_set(self.parent)

    @cached_property
    def _search(self) -> HunkSearch:
        from bisectperf.search.planners.set_search import HunkSearch  # scipy is slow to import

        narrowed, goal = self._narrowed, goal_of(self.settings, self.start)
        self.listener.note(
            f"Narrowing {labels.commit_name(self.parent, narrowed.commit)}: "
            f"{count(narrowed.count, 'hunk')} in {count(narrowed.files, 'file')}."
        )
        limit_s = min(filter(None, (goal.max_seconds, narrowed.limit_s)), default=None)
        # A threshold lies between the ends, and one of several culprits need not cross it.
        threshold = goal.threshold if self._culprit.share == 1 else None
        return HunkSearch(
            self._hunks, replace(goal, slots=self.slots, threshold=threshold, max_seconds=limit_s)
        )

    def cost_s(self) -> float:
        """Most builds compile few files, unlike the first and the one with the hunks on the parent."""
        costs, weights = evidence_of(self.parent, self.settings).costs, self._hunks.weights
        steps = 2 + sum(-one * math.log2(one) for one in weights if one)
        builds_s = [build.seconds for build in self.parent.builds if not build.cached] or [0.0]
        runs = max(4, len(subject_runs.runs_of(self.parent, self._culprit.subject).samples))
        step_s = small_build_s(self.parent, costs) + runs * (costs.boot_s + costs.run_s) / 2
        return steps * step_s + 2 * statistics.median(builds_s) * bool(self._hunks.costly)

    def plan(self, trail: Trail, evidence: Evidence) -> Plan:
        if self._narrowed.count == 1:
            only = FoundHunks(((0,),), self._culprit.probability, self._culprit.layouts, self.ends[0])
            return Plan(Summary("found", "done", hunks=only))
        plan = self._search.plan(self._space.add_hints(evidence, trail))
        notes = [note.replace(" and resume ", " and give `narrow` again ") for note in plan.summary.notes]
        notes = [re.sub(r"\bhunk (\d+)", self._place_of, note) for note in notes]
        if plan.summary.outcome != "unfinished" and evidence.spent_s >= (self._narrowed.limit_s or math.inf):
            notes = [note for note in notes if "search.max_time" not in note]
            notes.append("It was not asked for, and has stopped because it took longer than expected.")
        return replace(plan, summary=replace(plan.summary, notes=tuple(notes)))

    def _place_of(self, number: re.Match[str]) -> str:
        """The planner knows a hunk only by its number."""
        return f"the hunk at {place_of(replace(self._hunk(int(number[1]) - 1), function=''))}"

    def records_of(self, plan: Plan, trail: Trail) -> Sequence[Record]:
        narrowed = replace(self._narrowed, summary=plan.summary)
        if found := plan.summary.hunks:
            named = sorted(place for group in found.groups for place in self._causes_in(group))
            undone = (found.undone.undone or range(narrowed.count)) if found.undone else ()
            others = sorted({*undone, *(place for group in found.groups for place in group)} - {*named})
            narrowed = replace(narrowed, hunks=(*map(self._hunk, named),), others=(*map(self._hunk, others),))
        is_new, self._recorded = narrowed != self._recorded, narrowed
        return [narrowed] * is_new

    def _causes_in(self, group: Sequence[int]) -> Sequence[int]:
        return [place for place in group if not self._space.changes[place].only_declares] or group
