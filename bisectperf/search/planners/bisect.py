"""The search among commits. Profiles and short runs may show it where to look, and whole runs decide.

It searches the commits as they are built, or else averaged over code layouts.
"""

from __future__ import annotations

import contextlib
import math
import statistics
from dataclasses import replace

from bisectperf.model import END_PROFILE, Subject, Summary
from bisectperf.planning import Evidence, Goal, History, Plan
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.decisions.profile_ends import profile_requests
from bisectperf.search.decisions.run_length import choose_length
from bisectperf.search.decisions.standing_weights import have_missed
from bisectperf.search.planners.range_search import LayoutMatters, RangeSearch
from bisectperf.search.planners.reverted_or_relinked import OverLayouts
from bisectperf.search.planners.short_probes import ShortProbes

_BETWEEN_ENDS = ("search", "confirm")  # the purposes with which the search of the range begins


class Search:
    """Finds the commits that changed the metric. What it keeps between calls only saves time."""

    def __init__(self, history: History, goal: Goal) -> None:
        graph = Graph(history)
        self._history, self._goal = history, goal
        self._as_built = RangeSearch(graph, goal)
        self._averaged = RangeSearch(graph, replace(goal, check_layout=False), over_layouts=True)
        self._view = OverLayouts(graph)
        self._short = ShortProbes(graph, goal)

    def plan(self, evidence: Evidence) -> Plan:
        pending = [one for one in evidence.pending if one.purpose != END_PROFILE and not one.length_s]
        whole, is_busy = replace(evidence, pending=pending), len(pending) < len(evidence.pending)
        purposes = {run.purpose for run in evidence.samples} | {request.purpose for request in pending}
        has_shortcuts = evidence.can_profile or evidence.short_runs or evidence.costs.length_s
        if has_shortcuts and purposes.isdisjoint(_BETWEEN_ENDS):
            plan = self._plan_whole_runs(whole)
            has_begun = any(request.purpose in _BETWEEN_ENDS for request in plan.requests)
            if has_begun and (early := self._plan_shortcuts(evidence, plan.summary, is_busy)):
                return early
            if is_busy and plan.summary.outcome == "unfinished":
                return Plan(plan.summary)
            if not has_begun and not self._short.length_in_use(evidence):
                return plan
        if not (length := self._short.length_in_use(evidence)):
            return self._plan_whole_runs(whole)
        plan = self._plan_whole_runs(replace(whole, weights=self._short.weights(evidence, length)))
        return replace(plan, summary=self._short.with_verdicts(plan.summary, evidence, length))

    def _plan_shortcuts(self, evidence: Evidence, summary: Summary, is_busy: bool) -> Plan | None:
        """First the length of a run is settled, then the ends are profiled, and then short runs probe.

        `is_busy` says that some of this work is pending. Each stage waits for the one before it.
        """
        ends, slots = (Subject(self._history.old), Subject(self._history.new)), self._goal.slots
        if length := self._short.length_in_use(evidence):
            return self._short.plan(evidence, length, summary)
        length = choose_length(evidence, ends, math.log2(summary.commits_left + 1), slots)
        requests = length.requests or profile_requests(evidence, ends, summary.commits_left, length, slots)
        if requests:
            return None if is_busy else Plan(replace(summary, phase=requests[0].purpose), requests)
        return self._short.plan(evidence, length, summary) if length.length_s else None

    def _plan_whole_runs(self, evidence: Evidence) -> Plan:
        if have_missed(evidence):
            evidence = replace(evidence, weights={})
        if not (self._goal.check_layout and self._view.is_in_use(evidence)):
            with contextlib.suppress(LayoutMatters):
                return self._as_built.plan(evidence)
        return self._plan_over_layouts(evidence)

    def _plan_over_layouts(self, real: Evidence) -> Plan:
        goal, evidence = self._goal, self._view.evidence(real)
        started = {request.subject for request in real.pending} - real.built.keys()
        builds_left = goal.max_builds - real.spent_builds - len(started)
        if builds_left <= 0 or len(real.samples) >= goal.max_runs:
            evidence = replace(
                evidence, built={}, spent_builds=goal.max_builds
            )  # so that it can afford nothing
        plan = self._averaged.plan(evidence)
        requests = self._view.real(plan.requests, real)[: max(builds_left, 0)]
        useless = [
            one for one, seen in zip(real.pending, evidence.pending, strict=True) if seen in plan.useless
        ]
        summary = replace(plan.summary, notes=(self._on_layout(real, plan.summary), *plan.summary.notes))
        return Plan(summary, requests, useless=useless)

    def _on_layout(self, real: Evidence, summary: Summary) -> str:
        if summary.outcome != "no-difference":
            return (
                "Builds of one commit differ with the layout of their code, so each commit was measured "
                "under several layouts, and the figures are averages over them."
            )
        old, new = (
            statistics.median([run.value for run in real.samples if run.subject == Subject(end)] or [0])
            for end in (self._history.old, self._history.new)
        )
        change, seen = summary.change, new / old - 1 if old else 0.0
        is_ruled_out = change and not change.low <= seen <= change.high
        why = "that is code layout" if is_ruled_out else "code layout can do as much"
        as_built = f"As they are built, the ends differ by {seen:+.1%}, but {why}. " if old else ""
        return (
            f"{as_built}Builds of one commit differ by about {summary.noise or 0:.1%} when the same "
            "code is placed otherwise, and over many layouts the ends show no difference."
        )
