"""Work for one more machine, while others are busy.

The decision says what a single machine would do next. Here that is cut into pieces, what is pending is taken
off, and machines that are left over get work that is likely to be wanted.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bisectperf.model import Subject
from bisectperf.planning import Request
from bisectperf.search.belief.commit_probability import Belief
from bisectperf.search.decisions.budget import has_spare_budget
from bisectperf.search.decisions.confirm import SuspectCommit
from bisectperf.search.decisions.decide import Decision, worth_more
from bisectperf.search.decisions.probe_ranking import ProbeRanker
from bisectperf.search.noise.fitted_evidence import Analysis

# The gaps between these pairs keep work from being started and cancelled by turns.
WORTH_STARTING, WORTH_FINISHING = 0.05, 0.01  # nats
LIKELY, UNLIKELY = 0.15, 0.02  # a commit's probability, for work on its confirmation
AHEAD = 3


@dataclass(frozen=True)
class WorkerPlan:
    """As in `Plan`."""

    requests: Sequence[Request]
    ahead: Sequence[Subject] = ()
    useless: Sequence[Request] = ()


def share(analysis: Analysis, rounds: Sequence[Request]) -> Sequence[Request]:
    """One machine's part of interleaved rounds. Nothing, if pending work covers them or comes first."""
    if not analysis.parallel or not rounds:
        return rounds
    first = rounds[: len({request.subject for request in rounds})]
    unbuilt = [request for request in first if request.subject not in analysis.evidence.built]
    free = [request for request in unbuilt if request.subject not in analysis.pending]
    if len(unbuilt) > 1 or unbuilt != free:
        return free[:1]  # the builds go side by side, and the comparison follows
    if unbuilt:
        return rounds
    slots, wanted = analysis.goal.slots, len(rounds) // len(first)
    if first[0].purpose == "ends":
        wanted = max(wanted, slots)  # a round of the ends also anchors the machine
    under_way = math.ceil(sum(request in first for request in analysis.evidence.pending) / len(first))
    return rounds[: math.ceil(wanted / slots) * len(first)] if under_way < wanted else ()


def next_worker_plan(belief: Belief, decision: Decision) -> WorkerPlan:
    """Only for a search that has requests."""
    analysis, pending = belief.analysis, belief.analysis.evidence.pending
    ranker = decision.ranker
    if ranker is None and worth_more(belief, decision):
        ranker = ProbeRanker(belief, decision.open_steps, decision.doubted)
    useless = [request for request in pending if _is_useless(belief, decision, ranker, request)]
    busy = [request for request in pending if request not in useless]
    requests = next(filter(None, _wanted_work(belief, decision, ranker, busy)), ())

    started = {*analysis.evidence.built, *(request.subject for request in (*busy, *requests))}
    ahead = (
        subject for subject in _ahead(belief, decision, ranker, [*busy, *requests]) if subject not in started
    )
    return WorkerPlan(requests, tuple(dict.fromkeys(ahead)) if has_spare_budget(analysis) else (), useless)


def _wanted_work(
    belief: Belief, decision: Decision, ranker: ProbeRanker | None, busy: list[Request]
) -> Iterator[Sequence[Request]]:
    """The most urgent first. Empty ones are under way."""
    analysis = belief.analysis
    if not analysis.evidence.pending:
        yield share(analysis, decision.requests) if decision.checking else decision.requests
    for confirmation, check in decision.checking:
        yield share(analysis, check.requests)
        yield from (share(analysis, job) for job in confirmation.later(in_case=False))
    if not has_spare_budget(analysis):
        return
    if ranker and (choice := ranker.best(busy, WORTH_STARTING)):
        yield choice.requests
    for suspect in _likely(belief, decision):
        yield from (share(analysis, job) for job in SuspectCommit(belief, suspect).later(in_case=True))


def _ahead(
    belief: Belief, decision: Decision, ranker: ProbeRanker | None, busy: list[Request]
) -> Iterator[Subject]:
    graph, analysis = belief.graph, belief.analysis
    for _ in range(AHEAD):
        if not ranker or not (choice := ranker.best(busy, WORTH_STARTING)):
            break
        busy = [*busy, *choice.requests]
        yield choice.requests[-1].subject
    for suspect in _likely(belief, decision):
        yield from filter(analysis.usable, map(graph.subject, (suspect, *graph.parents[suspect])))
        yield from (job[0].subject for job in SuspectCommit(belief, suspect).later(in_case=False))


def _likely(belief: Belief, decision: Decision) -> list[int]:
    chance = belief.chance
    likely = [c for c in np.flatnonzero(chance >= LIKELY).tolist() if decision.open_steps[belief.step(c)]]
    return sorted(likely, key=lambda commit: -chance[commit])


def _is_useless(belief: Belief, decision: Decision, ranker: ProbeRanker | None, request: Request) -> bool:
    if request.purpose in ("search", "scout", "anchor"):
        probe = Subject(request.about) if request.purpose == "anchor" else request.subject
        checked = (ask.subject for _, check in decision.checking for ask in check.requests)
        if probe not in belief.analysis.evidence.built and probe in checked:
            return False
        return ranker is None or ranker.worth(probe) < WORTH_FINISHING
    if (
        request.purpose in ("confirm", "revert", "witness", "layout", "follow-up")
        and request.about in belief.graph.index
    ):
        suspect = belief.graph.index[request.about]
        return not decision.open_steps[belief.step(suspect)] or belief.chance[suspect] < UNLIKELY
    return False
