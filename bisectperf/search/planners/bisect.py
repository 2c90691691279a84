"""The search among commits. Profiles, reverts and short runs show where to look, and whole runs decide.

It searches the commits as they are built, or else averaged over code layouts.
"""

from __future__ import annotations

import contextlib
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from bisectperf.model import END_PROFILE, REVERTS, Sample, Side, Subject, Summary
from bisectperf.planning import BEGINNING, Evidence, Goal, History, Plan
from bisectperf.search.belief.graph import Graph
from bisectperf.search.decisions.shortcuts import (
    BETWEEN_ENDS,
    TRUST,
    RunLength,
    by_subject,
    choose_length,
    have_missed,
    is_cleared,
    log_gap,
    profile_requests,
)
from bisectperf.search.planners.range_search import LayoutMatters, RangeSearch
from bisectperf.search.planners.reverts import RevertProbes, length_of_reverts
from bisectperf.search.planners.views import OverLayouts

_HINTS = (END_PROFILE, REVERTS)


class Search:
    """Finds the commits that changed the metric. What it keeps between calls only saves time."""

    def __init__(self, history: History, goal: Goal) -> None:
        graph = Graph(history)
        self._history, self._goal = history, goal
        self._as_built = RangeSearch(graph, goal)
        self._averaged = RangeSearch(graph, replace(goal, check_layout=False), over_layouts=True)
        self._view = OverLayouts(graph)
        self._short = ShortProbes(graph, goal)
        self._reverts = RevertProbes(graph, goal)

    def plan(self, evidence: Evidence) -> Plan:
        plan = self._plan_real_commits(self._reverts.for_real_commits(evidence), length_of_reverts(evidence))
        if requests := self._reverts.requests(evidence, plan.requests):
            summary = replace(plan.summary, phase=requests[0].purpose)
            return Plan(summary, () if evidence.pending else requests)
        return plan

    def _plan_real_commits(self, evidence: Evidence, of_reverts: RunLength | None) -> Plan:
        pending = [one for one in evidence.pending if one.purpose not in _HINTS and not one.length_s]
        whole, is_busy = replace(evidence, pending=pending), len(pending) < len(evidence.pending)
        purposes = {run.purpose for run in evidence.samples} | {request.purpose for request in pending}
        has_shortcuts = evidence.can_profile or evidence.short_runs or evidence.costs.length_s
        if has_shortcuts and purposes.isdisjoint(BETWEEN_ENDS):
            plan = self._plan_whole_runs(whole)
            has_begun = any(request.purpose in BETWEEN_ENDS for request in plan.requests)
            if has_begun and (early := self._plan_shortcuts(evidence, of_reverts, plan.summary, is_busy)):
                return early
            if is_busy and plan.summary.outcome == "unfinished":
                return Plan(plan.summary)
            if not has_begun and not self._short.length_in_use(evidence):
                return plan
        if not (length := self._short.length_in_use(evidence)):
            return self._plan_whole_runs(whole)
        plan = self._plan_whole_runs(replace(whole, weights=self._short.weights(evidence, length)))
        return replace(plan, summary=self._short.with_verdicts(plan.summary, evidence, length))

    def _plan_shortcuts(
        self, evidence: Evidence, length: RunLength | None, summary: Summary, is_busy: bool
    ) -> Plan | None:
        """The length of a run is settled unless it is given, the ends are profiled, and short runs probe.

        `is_busy` says that some of this work is pending. Each stage waits for the one before it.
        """
        ends, slots = (Subject(self._history.old), Subject(self._history.new)), self._goal.slots
        if in_use := self._short.length_in_use(evidence):
            return self._short.plan(evidence, in_use, summary)
        probes = math.log2(summary.commits_left + 1)
        length = length or choose_length(evidence, ends, probes, slots)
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


BETWEEN = 0.15  # of the whole change: a level that far from both ends means that there are several steps
MOST_FAILURES = 3  # whole runs must then show whether the fault is the length's, the commits' or the host's
RUNS_A_HALVING = 8  # short runs; a search that takes more is not getting anywhere with them
_PROBING = ("search", "ends", "base")


class ShortProbes:
    """A search by short runs. It blames nothing, and only tells the search by whole runs where to look first.

    What it keeps between calls only saves time.
    """

    def __init__(self, graph: Graph, goal: Goal) -> None:
        self._graph, self._slots = graph, goal.slots
        self._ends = (graph.subject(graph.old), graph.subject(graph.new))
        self._search = RangeSearch(graph, replace(goal, check_layout=False))
        self._ending = RangeSearch(
            graph, replace(goal, check_layout=False, max_runs=0)
        )  # it concludes at once
        self._latest: tuple[object, Summary] = (None, Summary())

    def length_in_use(self, evidence: Evidence) -> RunLength | None:
        """None until a commit between the ends has had a short run."""
        made = (run for run in evidence.short_runs if run.purpose != BEGINNING)
        runs = [run for run in made if run.subject not in self._ends]
        return RunLength(runs[0].length_s, fmean(run.seconds for run in runs)) if runs else None

    def plan(self, evidence: Evidence, length: RunLength, ends: Summary) -> Plan | None:
        """None once whole runs must take over. `ends` has the figures, which come from those alone."""
        if len(evidence.short_failures) >= MOST_FAILURES:
            return None
        made = len(evidence.short_failures) + sum(run.purpose != BEGINNING for run in evidence.short_runs)
        if made > RUNS_A_HALVING * (1 + self._slots + math.log2(self._graph.size)):
            return None
        own = self._evidence(evidence, length)
        plan = self._search.plan(own)
        is_probing = any(request.purpose in _PROBING for request in plan.requests)
        requests = (
            plan.requests if plan.requests and (is_probing or self._has_several_steps(own.samples)) else ()
        )
        pending = [request for request in evidence.pending if request.length_s]
        if not (requests or pending):
            return None
        useless = [one for one in pending if replace(one, length_s=0) in plan.useless]
        summary = replace(
            ends,
            phase="search",
            candidates=plan.summary.candidates,
            commits_left=plan.summary.commits_left,
            range_left=plan.summary.range_left,
            builds_left=plan.summary.builds_left,
            seconds_left=plan.summary.seconds_left and plan.summary.seconds_left + 4 * evidence.costs.run_s,
            verdicts=plan.summary.verdicts,
        )
        return Plan(
            summary,
            [replace(request, length_s=length.length_s) for request in requests],
            plan.ahead,
            useless if requests or len(useless) < len(pending) else (),
            teaches=plan.teaches,
        )

    def weights(self, evidence: Evidence, length: RunLength) -> Mapping[str, float]:
        """Most of the prior goes to its suspects, until whole runs have cleared the likeliest."""
        chances = _chances(self._conclusion(evidence, length))
        if self._has_misled(chances, evidence.samples):
            return evidence.weights
        total = max(sum(chances.values()), 1.0)
        rest = 1 - TRUST * sum(chances.values()) / total
        weights = defaultdict(float, {commit: rest * share for commit, share in evidence.weights.items()})
        for commit, chance in chances.items():
            weights[commit] += TRUST * chance / total
        return weights

    def with_verdicts(self, summary: Summary, evidence: Evidence, length: RunLength) -> Summary:
        """Adds the verdicts on commits that have had only short runs, as far as they fit the answer."""
        graph, own = self._graph, self._conclusion(evidence, length)
        if not summary.culprits and self._has_misled(_chances(own), evidence.samples):
            return summary
        verdicts = own.verdicts
        for culprit in summary.culprits[:1]:
            place = graph.index[culprit.commit]
            sides: dict[bool, Side] = {True: "new", False: "old"}
            verdicts = {
                commit: side
                for commit, side in verdicts.items()
                if side == sides[bool(graph.ancestors(graph.index[commit])[place])]
            }
        return replace(summary, verdicts=verdicts | summary.verdicts)

    def _conclusion(self, evidence: Evidence, length: RunLength) -> Summary:
        """It rests on the short runs alone, so that later builds and runs leave it as it is."""
        own = self._evidence(evidence, length)
        key = (own.samples, own.unusable, own.marks, own.inert, own.weights)
        if key != self._latest[0]:
            built = {run.subject: run.kernel for run in own.samples}
            costs = replace(own.costs, build_s=10 * length.cost_s, boot_s=0.0)
            frozen = replace(own, built=built, costs=costs, spent_builds=0, pending=())
            self._latest = key, self._ending.plan(frozen).summary
        return self._latest[1]

    def _evidence(self, evidence: Evidence, length: RunLength) -> Evidence:
        return replace(
            evidence,
            samples=[run for run in evidence.short_runs if run.length_s == length.length_s],
            unusable=evidence.unusable | set(evidence.short_failures),
            costs=replace(evidence.costs, run_s=length.cost_s),
            pending=[replace(request, length_s=0) for request in evidence.pending],
        )

    def _has_several_steps(self, samples: Sequence[Sample]) -> bool:
        """Short runs then go on past the first suspect, which saves whole runs (`steps`).

        Machines differ in speed, so each run is compared with the old end on its own machine.
        """
        everywhere = by_subject(samples)
        for machine in {run.machine for run in samples}:
            runs = by_subject([run for run in samples if run.machine == machine])
            old, new = (runs[end] for end in self._ends)
            whole = log_gap(old, new) or log_gap(*(everywhere[end] for end in self._ends)) or 1.0
            parts = (log_gap(old, own) / whole for own in runs.values())
            if any(min(abs(part), abs(part - 1)) > BETWEEN for part in parts):
                return True
        return False

    def _has_misled(self, chances: Mapping[str, float], samples: Sequence[Sample]) -> bool:
        """Whether it has no suspect, or whole runs show no step at its likeliest."""
        return not chances or is_cleared(
            self._graph, max(chances, key=chances.__getitem__), by_subject(samples)
        )


def _chances(summary: Summary) -> dict[str, float]:
    candidates = {one.commit: one.probability for one in summary.candidates}
    return candidates | {one.commit: one.probability for one in summary.culprits}
