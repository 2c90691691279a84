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
from bisectperf.search.belief.graph import Graph
from bisectperf.search.belief.posterior import Belief
from bisectperf.search.belief.priors import BLAMABLE, Priors
from bisectperf.search.decisions.budget import has_spare_budget
from bisectperf.search.decisions.decide import Decision, worth_more
from bisectperf.search.decisions.probe_candidates import best_splitters, earliest, plain_commits, split
from bisectperf.search.decisions.probe_ranking import ProbeRanker
from bisectperf.search.decisions.suspect_commit import SuspectCommit
from bisectperf.search.noise.analysis import Analysis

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
        yield from (share(analysis, job) for job in confirmation.later())
    if not has_spare_budget(analysis):
        return
    if ranker and (choice := ranker.best(busy, WORTH_STARTING)):
        yield choice.requests
    for suspect in _likely(belief, decision):
        yield from (share(analysis, job) for job in SuspectCommit(belief, suspect).later())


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
        yield from (job[0].subject for job in SuspectCommit(belief, suspect).later())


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


PRIOR_DRAWS = 512


def first_probe(graph: Graph, priors: Priors, analysis: Analysis) -> list[Request]:
    """A probe by the prior alone, for a machine that the two ends leave idle.

    Each such machine gets at most one: the ends may yet turn out equal, or not to build.
    """
    evidence = analysis.evidence
    tried = plain_commits(graph, {*evidence.built, *analysis.pending} - {analysis.old, analysis.new})
    if max(len(tried), evidence.spent_builds - 2) >= analysis.goal.slots - 2 or not has_spare_budget(
        analysis
    ):
        return []
    if priors.imported:
        return []  # the log says more than the prior
    cumulative = np.cumsum(priors.prior * (priors.eligibility == BLAMABLE))
    seeds: dict[int, int] = {}
    points = (np.arange(PRIOR_DRAWS) + 0.5) / PRIOR_DRAWS * cumulative[-1]
    for bit, commit in enumerate(np.searchsorted(cumulative, points).tolist()):
        seeds[commit] = seeds.get(commit, 0) | 1 << bit
    masks = graph.spread(seeds)
    groups = split((1 << PRIOR_DRAWS) - 1, (masks[commit] for commit in tried))
    splitting = [
        commit for commit in earliest(masks) if any(0 != masks[commit] & group != group for group in groups)
    ]
    for commit in (*graph.bases, *best_splitters(splitting, masks, groups, 32)):
        subject = graph.subject(commit)
        if (
            commit not in (*tried, graph.old, graph.new)
            and analysis.usable(subject)
            and not priors.side(commit)
        ):
            return [Request(subject, 1 if analysis.long_runs else 2, "scout")]
    return []
