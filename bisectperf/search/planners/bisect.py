"""The planner of `run`. It searches the commits as they are built, or else averaged over code layouts."""

from __future__ import annotations

import contextlib
import statistics
from dataclasses import replace

from bisectperf.model import Subject, Summary
from bisectperf.planning import Evidence, Goal, History, Plan
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.planners.range_search import LayoutMatters, RangeSearch
from bisectperf.search.planners.reverted_or_relinked import OverLayouts


class Search:
    """Finds the commits that changed the metric. What it keeps between calls only saves time."""

    def __init__(self, history: History, goal: Goal) -> None:
        graph = Graph(history)
        self._history, self._goal = history, goal
        self._as_built = RangeSearch(graph, goal)
        self._averaged = RangeSearch(graph, replace(goal, check_layout=False), over_layouts=True)
        self._view = OverLayouts(graph)

    def plan(self, evidence: Evidence) -> Plan:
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
        as_built = (
            f"As they are built, the ends differ by {new / old - 1:+.1%}, but that is code layout. "
            if old
            else ""
        )
        return (
            f"{as_built}Builds of one commit differ by about {summary.noise or 0:.1%} when the same "
            "code is placed otherwise, and over many layouts the ends measure the same."
        )
