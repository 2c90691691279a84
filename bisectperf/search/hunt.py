"""One decision in the hunt for culprits, once the ends are known to differ."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from bisectperf.planning import Request
from bisectperf.search.arrays import Flags
from bisectperf.search.belief import Belief
from bisectperf.search.causes import RAMP
from bisectperf.search.choice import choose
from bisectperf.search.confirm import Confirmation
from bisectperf.search.scope import BLAMABLE

SUSPECT = 0.8  # the probability at which a commit is put to the checks
ANOTHER = 0.1  # the chance of a further culprit that is worth more builds
WORTHLESS = 1e-4  # nats
MOST_FAILURES = 30  # within one range, before the rest of it is taken to be broken too
GRADUAL_BUILDS = 12  # before a change may be called gradual
GRADUAL_SHARE = 0.3  # of the whole change; a step of this size is hunted even on a slope


@dataclass
class Hunt:
    """What has been settled, and what to do next. No requests: the hunt is over."""

    hunted: Flags  # the steps that are still open
    culprits: list[Confirmation] = field(default_factory=list)
    overlaps: list[int] = field(default_factory=list)  # merges that join two copies of a change
    refuted: list[int] = field(default_factory=list)  # likely by the posterior, but they failed a check
    hidden: list[int] = field(default_factory=list)  # classes that hold a step and cannot be split
    gradual: bool = False
    stalled: bool = False  # a step is open, but measuring does not help
    requests: tuple[Request, ...] = ()


def pursue(belief: Belief) -> Hunt:
    goal, posterior = belief.study.goal, belief.posterior
    hunt = Hunt(belief.steps(BLAMABLE))
    doubted = _try_suspects(belief, hunt)
    if len(hunt.culprits) >= (goal.max_culprits if goal.threshold is None else 1):
        hunt.requests = ()
        return hunt
    if hunt.requests:
        return hunt
    _set_aside_hidden(belief, hunt)

    explained = hunt.culprits or hunt.hidden or hunt.refuted
    hunt.gradual = _is_gradual(belief, hunt)
    if hunt.gradual or posterior.chance_of_any(hunt.hunted) < (ANOTHER if explained else 0.02):
        return hunt
    choice = choose(belief, hunt.hunted, doubted)
    if (
        choice is None
        or choice.gain < WORTHLESS
        or (doubted is not None and _out_of_patience(belief, doubted))
    ):
        hunt.stalled = True
    else:
        hunt.requests = (choice.request,)
    return hunt


def _try_suspects(belief: Belief, hunt: Hunt) -> int | None:
    """Put the likely commits to the checks. Returns one that passed, but is not yet sure enough."""
    graph, study, chance = belief.graph, belief.study, belief.chance
    likely = np.flatnonzero(chance >= min(SUSPECT, study.goal.confidence)).tolist()
    likely.sort(key=lambda commit: -abs(belief.posterior.size[belief.step(commit)]))
    doubted = None
    for suspect in likely:
        step = belief.step(suspect)
        if not hunt.hunted[step] or not study.usable(graph.subject(suspect)):
            continue
        sure = chance[suspect] >= study.goal.confidence
        if not sure and not all(study.usable(graph.subject(parent)) for parent in graph.parents[suspect]):
            continue  # no check could clear the parent
        confirmation = Confirmation(belief, suspect)
        check = confirmation.check()
        if check.state == "open":
            hunt.requests = hunt.requests or check.requests
        elif check.state == "overlap":
            hunt.overlaps.append(suspect)
            hunt.hunted[step] = False
        elif not sure:
            doubted = suspect if doubted is None else doubted
        else:
            hunt.hunted[step] = False
            if check.state == "passed":
                hunt.culprits.append(confirmation)
            else:
                hunt.refuted.append(suspect)
    return doubted


def _set_aside_hidden(belief: Belief, hunt: Hunt) -> None:
    study, graph = belief.study, belief.graph
    if not study.evidence.unusable:
        return
    for step in np.flatnonzero(hunt.hunted & (belief.posterior.chance >= study.goal.confidence)).tolist():
        members = {graph.ids[commit] for commit in belief.classes.members(step).tolist()}
        failed = members.intersection(s.commit for s in study.evidence.unusable if s.plain)
        untried = members.difference(failed, (s.commit for s in study.seen.subjects if s.plain))
        # Commits that the user skipped cost no build, and say nothing of their neighbours.
        wasted = min(len(failed), study.evidence.spent_builds - len(study.seen.subjects))
        if failed and (not untried or (wasted >= MOST_FAILURES and len(untried) > MOST_FAILURES)):
            hunt.hidden.append(step)
            hunt.hunted[step] = False


def _is_gradual(belief: Belief, hunt: Hunt) -> bool:
    posterior = belief.posterior
    return (
        len(belief.study.seen.subjects) >= GRADUAL_BUILDS
        and posterior.chance_of_any(posterior.causes.kind == RAMP) > 0.95
        and posterior.chance_of_any(hunt.hunted, GRADUAL_SHARE * abs(posterior.causes.whole)) < ANOTHER
    )


def _out_of_patience(belief: Belief, suspect: int) -> bool:
    """Whether the last doubts about a suspect have cost twice as much as finding it did."""
    study, commit = belief.study, belief.graph.ids[suspect]
    first = next((place for place, sample in enumerate(study.samples) if sample.about == commit), None)
    if first is None:
        return False

    def cost_s(count: int) -> float:
        builds = len({sample.subject for sample in study.samples[:count]})
        return builds * study.costs.build_s + count * study.costs.run_s

    return cost_s(len(study.samples)) > 3 * cost_s(first) + 10 * study.costs.build_s + 100 * study.costs.run_s
