"""Work for one more machine, while others are busy.

The hunt says what a single machine would do next. Here that is cut into pieces, what is pending is taken
off, and machines that are left over get work that is likely to be wanted.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bisectperf.model import Subject
from bisectperf.planning import Request
from bisectperf.search.belief import Belief
from bisectperf.search.budget import roomy
from bisectperf.search.choice import Menu
from bisectperf.search.confirm import Confirmation
from bisectperf.search.hunt import Hunt, worth_more
from bisectperf.search.study import Study

# The gaps between these pairs keep work from being started and cancelled by turns.
WORTH_STARTING, WORTH_FINISHING = 0.05, 0.01  # nats
LIKELY, UNLIKELY = 0.15, 0.02  # a commit's probability, for work on its confirmation
AHEAD = 3


@dataclass(frozen=True)
class Shift:
    """As in `Plan`."""

    requests: Sequence[Request]
    ahead: Sequence[Subject] = ()
    useless: Sequence[Request] = ()


def share(study: Study, rounds: Sequence[Request]) -> Sequence[Request]:
    """One machine's part of interleaved rounds. Nothing, if pending work covers them or comes first."""
    if not study.parallel or not rounds:
        return rounds
    first = rounds[: len({request.subject for request in rounds})]
    unbuilt = [request for request in first if request.subject not in study.evidence.built]
    free = [request for request in unbuilt if request.subject not in study.pending]
    if len(unbuilt) > 1 or unbuilt != free:
        return free[:1]  # the builds go side by side, and the comparison follows
    if unbuilt:
        return rounds
    slots, wanted = study.goal.slots, len(rounds) // len(first)
    if first[0].purpose == "ends":
        wanted = max(wanted, slots)  # a round of the ends also anchors the machine
    under_way = math.ceil(sum(request in first for request in study.evidence.pending) / len(first))
    return rounds[: math.ceil(wanted / slots) * len(first)] if under_way < wanted else ()


def next_shift(belief: Belief, hunt: Hunt) -> Shift:
    """Only for a hunt that has requests."""
    study, pending = belief.study, belief.study.evidence.pending
    menu = hunt.menu
    if menu is None and worth_more(belief, hunt):
        menu = Menu(belief, hunt.hunted, hunt.doubted)
    useless = [request for request in pending if _is_useless(belief, hunt, menu, request)]
    busy = [request for request in pending if request not in useless]
    requests = next(filter(None, _jobs(belief, hunt, menu, busy)), ())

    started = {*study.evidence.built, *(request.subject for request in (*busy, *requests))}
    ahead = (subject for subject in _ahead(belief, hunt, menu, [*busy, *requests]) if subject not in started)
    return Shift(requests, tuple(dict.fromkeys(ahead)) if roomy(study) else (), useless)


def _jobs(belief: Belief, hunt: Hunt, menu: Menu | None, busy: list[Request]) -> Iterator[Sequence[Request]]:
    """The most urgent first. Empty ones are under way."""
    study = belief.study
    if not study.evidence.pending:
        yield share(study, hunt.requests) if hunt.checking else hunt.requests
    for confirmation, check in hunt.checking:
        yield share(study, check.requests)
        yield from (share(study, job) for job in confirmation.later(in_case=False))
    if not roomy(study):
        return
    if menu and (choice := menu.best(busy, WORTH_STARTING)):
        yield choice.requests
    for suspect in _likely(belief, hunt):
        yield from (share(study, job) for job in Confirmation(belief, suspect).later(in_case=True))


def _ahead(belief: Belief, hunt: Hunt, menu: Menu | None, busy: list[Request]) -> Iterator[Subject]:
    graph, study = belief.graph, belief.study
    for _ in range(AHEAD):
        if not menu or not (choice := menu.best(busy, WORTH_STARTING)):
            break
        busy = [*busy, *choice.requests]
        yield choice.requests[-1].subject
    for suspect in _likely(belief, hunt):
        yield from filter(study.usable, map(graph.subject, (suspect, *graph.parents[suspect])))
        yield from (job[0].subject for job in Confirmation(belief, suspect).later(in_case=False))


def _likely(belief: Belief, hunt: Hunt) -> list[int]:
    chance = belief.chance
    likely = [c for c in np.flatnonzero(chance >= LIKELY).tolist() if hunt.hunted[belief.step(c)]]
    return sorted(likely, key=lambda commit: -chance[commit])


def _is_useless(belief: Belief, hunt: Hunt, menu: Menu | None, request: Request) -> bool:
    if request.purpose in ("search", "scout", "anchor"):
        probe = Subject(request.about) if request.purpose == "anchor" else request.subject
        checked = (ask.subject for _, check in hunt.checking for ask in check.requests)
        if probe not in belief.study.evidence.built and probe in checked:
            return False
        return menu is None or menu.worth(probe) < WORTH_FINISHING
    if request.purpose in ("confirm", "revert", "witness") and request.about in belief.graph.index:
        suspect = belief.graph.index[request.about]
        return not hunt.hunted[belief.step(suspect)] or belief.chance[suspect] < UNLIKELY
    return False
