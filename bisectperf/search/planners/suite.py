"""The planner of a suite. It makes the planners of the benchmarks share their boots and builds."""

from __future__ import annotations

import math
import random
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from bisectperf.model import Culprit, Outcome, Subject, Summary
from bisectperf.planning import Evidence, Goal, Plan, Planner, Request
from bisectperf.search.decisions.false_alarms import alpha_of_other_metrics, goal_in_suite

__all__ = ["SuitePlanner", "alpha_of_other_metrics", "goal_in_suite"]


class SuitePlanner:
    """What it keeps between calls only saves time."""

    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self._latest: dict[str, tuple[Evidence, Plan]] = {}

    def plan(
        self,
        planners: Mapping[str, Planner],
        evidence: Mapping[str, Evidence],
        pending: Sequence[Request] = (),
    ) -> Plan:
        spent_s = max((one.spent_s for one in evidence.values()), default=0.0)
        is_late = self._goal.max_seconds is not None and spent_s >= self._goal.max_seconds
        plans = {}
        for name, planner in planners.items():
            given = evidence[name]
            own = replace(
                given,
                pending=[replace(one, benchmark="", alone=False) for one in pending if one.benchmark == name],
                costs=replace(given.costs, boot_s=given.costs.boot_s / math.sqrt(len(planners))),
                spent_s=spent_s * is_late,
            )
            if name not in self._latest or self._latest[name][0] != own:
                self._latest[name] = own, planner.plan(own)
            plans[name] = self._latest[name][1]
        built = {subject for one in evidence.values() for subject in one.built}
        needs = {name: {one.subject for one in plan.requests} - built for name, plan in plans.items()}
        asking = [name for name, plan in plans.items() if plan.requests]
        started = {one.subject for one in pending}
        if not any(plans[name].summary.improved is not None and not needs[name] for name in asking):
            built |= next(
                (needs[name] for name in asking if needs[name] and not needs[name] & started), set()
            )
        ready = {name: plans[name].requests for name in asking if needs[name] <= built}
        runs = sum(len(one.samples) for one in evidence.values())
        summaries = [replace(plan.summary, benchmark=name) for name, plan in plans.items()]
        return Plan(
            summarise_suite(summaries),
            share_boots(ready, random.Random(f"{self._goal.seed}/{runs}")),
            of_benchmarks=summaries,
        )


def share_boots(wanted: Mapping[str, Sequence[Request]], rng: random.Random) -> list[Request]:
    """Each benchmark keeps the order of its own requests. Within a boot, the benchmarks come in any order."""
    queues = {name: deque(requests) for name, requests in wanted.items()}
    merged: list[Request] = []
    while queues := {name: queue for name, queue in queues.items() if queue}:
        heads: dict[Subject, list[str]] = defaultdict(list)
        for name, queue in queues.items():
            heads[queue[0].subject].append(name)
        names = max(heads.values(), key=len)
        for name in rng.sample(names, len(names)):
            request = queues[name].popleft()
            merged.append(replace(request, benchmark=name, alone=request.purpose == "confirm"))
    return merged


def summarise_suite(summaries: Sequence[Summary]) -> Summary:
    going = [one for one in summaries if one.outcome == "unfinished"]
    pairs = sorted(((one, culprit) for one in summaries for culprit in one.culprits), key=_rank)
    culprits: dict[str, Culprit] = {}
    for _, culprit in pairs:
        culprits.setdefault(culprit.commit, culprit)
    options = {found.option.name: found for one in reversed(summaries) for found in one.options}
    return Summary(
        outcome=_outcome(one.outcome for one in summaries),
        phase=going[0].phase if going else "done",
        culprits=tuple(culprits.values()),
        options=tuple(options.values()),
        builds_left=max((one.builds_left for one in going), default=0),
    )


def _rank(pair: tuple[Summary, Culprit]) -> tuple[bool, float]:
    """Regressions first, and the largest first."""
    summary, change = pair[0], pair[1].change.value
    is_with_whole = not summary.change or summary.change.value * change > 0
    return bool(summary.improved) == is_with_whole, -abs(math.log(max(1 + change, 1e-9)))


def _outcome(outcomes: Iterable[Outcome]) -> Outcome:
    present = set(outcomes)
    order: tuple[Outcome, ...] = ("unfinished", "inconclusive", "found", "compared", "no-difference")
    return next((one for one in order if one in present), "inconclusive")
