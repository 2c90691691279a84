"""A search by short runs. It blames nothing: it only tells the search by whole runs where to look first."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from bisectperf.model import Sample, Side, Summary
from bisectperf.planning import BEGINNING, Evidence, Goal, Plan
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.decisions.run_length import RunLength, log_gap
from bisectperf.search.decisions.standing_weights import by_subject, is_cleared
from bisectperf.search.planners.range_search import RangeSearch

TRUST = 0.95  # the share of the prior probability that goes to its suspects
BETWEEN = 0.15  # of the whole change: a level that far from both ends means that there are several steps
MOST_FAILURES = 3  # whole runs must then show whether the fault is the length's, the commits' or the host's
RUNS_A_HALVING = 8  # short runs; a search that takes more is not getting anywhere with them
_PROBING = ("search", "ends", "base")


class ShortProbes:
    """What it keeps between calls only saves time."""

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
        runs = by_subject(samples)
        old, new = (runs[end] for end in self._ends)
        whole = log_gap(old, new) or 1.0
        parts = (log_gap(old, own) / whole for own in runs.values())
        return any(min(abs(part), abs(part - 1)) > BETWEEN for part in parts)

    def _has_misled(self, chances: Mapping[str, float], samples: Sequence[Sample]) -> bool:
        """Whether it has no suspect, or whole runs show no step at its likeliest."""
        return not chances or is_cleared(
            self._graph, max(chances, key=chances.__getitem__), by_subject(samples)
        )


def _chances(summary: Summary) -> dict[str, float]:
    candidates = {one.commit: one.probability for one in summary.candidates}
    return candidates | {one.commit: one.probability for one in summary.culprits}
