"""One decision in the hunt for culprits, once the ends are known to differ."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from bisectperf.planning import Request
from bisectperf.search.arrays import Flags
from bisectperf.search.belief import Belief
from bisectperf.search.causes import RAMP
from bisectperf.search.choice import Menu
from bisectperf.search.confirm import Check, Confirmation
from bisectperf.search.scope import BLAMABLE

SUSPECT = 0.8  # the probability at which a commit is put to the checks
CORNERED = 0.3  # the same, where it and its parents are built, and so the checks are cheap
ANOTHER = 0.25  # the chance of a further culprit that is worth more builds
STANDS_OUT = 4.0  # in offsets between builds
WORTHLESS = 2e-4  # nats
MOST_FAILURES = 45  # within one range, before the rest of it is taken to be broken too
GRADUAL_BUILDS = 16  # before a change may be called gradual
GRADUAL_SHARE = 0.25  # of the whole change; a step of this size is hunted even on a slope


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
    checking: list[tuple[Confirmation, Check]] = field(default_factory=list)  # suspects with an open check
    doubted: int | None = None  # a suspect that is through its checks, but not yet sure enough
    menu: Menu | None = None  # that the requests come from, unless they are for a check


def pursue(belief: Belief) -> Hunt:
    goal = belief.study.goal
    hunt = Hunt(belief.steps(BLAMABLE))
    _try_suspects(belief, hunt)
    if len(hunt.culprits) >= (goal.max_culprits if goal.threshold is None else 1):
        return hunt
    if hunt.checking:
        hunt.requests = hunt.checking[0][1].requests
        return hunt
    _set_aside_hidden(belief, hunt)

    if _only_slope_left(belief, hunt) or not worth_more(belief, hunt):
        hunt.gradual = belief.posterior.chance_of_any(belief.posterior.causes.kind == RAMP) > 0.5
        return hunt
    hunt.menu = Menu(belief, hunt.hunted, hunt.doubted)
    choice = hunt.menu.best()
    if (
        choice is None
        or choice.gain < WORTHLESS
        or (hunt.doubted is not None and _out_of_patience(belief, hunt.doubted))
    ):
        hunt.stalled = True
    else:
        hunt.requests = choice.requests
    return hunt


def worth_more(belief: Belief, hunt: Hunt) -> bool:
    posterior = belief.posterior
    if not (hunt.culprits or hunt.hidden or hunt.refuted):
        return posterior.chance_of_any(hunt.hunted) >= 0.02
    return posterior.chance_of_any(hunt.hunted, _least_further(belief, hunt)) >= ANOTHER


def _least_further(belief: Belief, hunt: Hunt) -> float:
    """A further step must stand out from the offsets between builds, which few builds can make look small."""
    largest = max((abs(found.size) for found in hunt.culprits), default=0.0)
    return max(STANDS_OUT * belief.posterior.build_offset, min(3 * belief.study.min_change, largest / 2))


def _try_suspects(belief: Belief, hunt: Hunt) -> None:
    """Put the likely commits to the checks."""
    graph, study, chance = belief.graph, belief.study, belief.chance
    likely = [
        commit
        for commit in np.flatnonzero(chance >= CORNERED).tolist()
        if chance[commit] >= min(SUSPECT, study.goal.confidence)
        or (len(belief.classes.members(belief.step(commit))) == 1 and _is_measured(belief, commit))
    ]
    likely.sort(key=lambda commit: -abs(belief.posterior.size[belief.step(commit)]))
    for suspect in likely:
        step = belief.step(suspect)
        if not hunt.hunted[step] or not study.usable(graph.subject(suspect)):
            continue
        if hunt.culprits and abs(belief.posterior.size[step]) < _least_further(belief, hunt):
            continue
        sure = chance[suspect] >= study.goal.confidence
        if not sure and not all(study.usable(graph.subject(parent)) for parent in graph.parents[suspect]):
            continue  # no check could clear the parent
        confirmation = Confirmation(belief, suspect)
        check = confirmation.check()
        if check.state == "open":
            hunt.checking.append((confirmation, check))
        elif check.state == "overlap":
            hunt.overlaps.append(suspect)
            hunt.hunted[step] = False
        elif not sure:
            hunt.doubted = suspect if hunt.doubted is None else hunt.doubted
        else:
            hunt.hunted[step] = False
            if check.state == "passed":
                hunt.culprits.append(confirmation)
            else:
                hunt.refuted.append(suspect)


def _is_measured(belief: Belief, commit: int) -> bool:
    graph = belief.graph
    return all(graph.subject(one) in belief.study.seen.subjects for one in (commit, *graph.parents[commit]))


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
        affordable = study.goal.max_builds - study.evidence.spent_builds
        if failed and (not untried or (wasted >= MOST_FAILURES and len(untried) > 2 * affordable)):
            hunt.hidden.append(step)
            hunt.hunted[step] = False


def _only_slope_left(belief: Belief, hunt: Hunt) -> bool:
    posterior, fit = belief.posterior, belief.study.fit
    step = GRADUAL_SHARE * abs(posterior.causes.whole)
    return (
        len(belief.study.seen.subjects) >= GRADUAL_BUILDS
        and np.diff(np.sort(fit.weights @ fit.levels)).max() < step
        and posterior.chance_of_any(posterior.causes.kind == RAMP) > 0.9
        and posterior.chance_of_any(hunt.hunted, 1.5 * step) < 0.5
    )


def _out_of_patience(belief: Belief, suspect: int) -> bool:
    """Whether the last doubts about a suspect have taken far more than finding and checking it did."""
    samples, commit = belief.study.samples, belief.graph.ids[suspect]
    checks = (place for place, run in enumerate(samples) if run.about == commit and run.purpose == "confirm")
    first = next(checks, len(samples))
    later = [sample.subject for sample in samples[first:] if sample.purpose == "search"]
    before = {sample.subject for sample in samples[:first]}
    repeats = sum(subject in before for subject in later)
    return repeats > len(samples) - len(later) + 20 or len(set(later) - before) > 1.5 * len(before) + 10
