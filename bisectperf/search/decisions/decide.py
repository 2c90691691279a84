"""One decision in the search for culprits, once the ends are known to differ."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from bisectperf.planning import Request
from bisectperf.search.arrays import Flags
from bisectperf.search.belief.causes import ODD_BUILD, SLOPE
from bisectperf.search.belief.posterior import Belief
from bisectperf.search.belief.priors import BLAMABLE
from bisectperf.search.decisions.checks import Check
from bisectperf.search.decisions.code_layout import COMMON, SMALL
from bisectperf.search.decisions.probe_ranking import ProbeRanker
from bisectperf.search.decisions.suspect_commit import Steps, SuspectCommit, sort_out

SUSPECT = 0.8  # the probability at which a commit is put to the checks
NARROWED_DOWN = 0.3  # the same, where it and its parents are built, and so the checks are cheap (`lumpy`)
ANOTHER = 0.25  # the chance of a further culprit that is worth more builds
STANDS_OUT = 4.0  # in offsets between builds
WORTHLESS = 2e-4  # nats
MOST_FAILURES = 45  # within one range, before the rest of it is taken to be broken too
GRADUAL_BUILDS = 16  # before a change may be called gradual
GRADUAL_SHARE = 0.25  # of the whole change; a step of this size is searched for even on a slope


@dataclass
class Decision:
    """What has been settled, and what to do next. No requests: the search is over."""

    open_steps: Flags  # the steps that are still open
    confirmed: list[SuspectCommit] = field(default_factory=list)
    steps: Steps = field(default_factory=lambda: Steps([], [], []))  # the same, sorted out
    layout_only: list[int] = field(default_factory=list)  # their change goes away under other layouts
    overlaps: list[int] = field(default_factory=list)  # merges that join two copies of a change
    refuted: list[int] = field(default_factory=list)  # likely by the posterior, but they failed a check
    hidden: list[int] = field(default_factory=list)  # groups that hold a step and cannot be split
    gradual: bool = False
    stalled: bool = False  # a step is open, but measuring does not help
    requests: tuple[Request, ...] = ()
    checking: list[tuple[SuspectCommit, Check]] = field(default_factory=list)  # suspects with an open check
    doubted: int | None = None  # a suspect that is through its checks, but not yet sure enough
    ranker: ProbeRanker | None = None  # that the requests come from, unless they are for a check

    @property
    def culprits(self) -> list[SuspectCommit]:
        return self.steps.culprits


def decide(belief: Belief) -> Decision:
    goal = belief.analysis.goal
    decision = Decision(belief.steps(BLAMABLE))
    _try_suspects(belief, decision)
    steps = decision.steps = sort_out(decision.confirmed, belief.analysis.whole.value)
    enough = len(steps.culprits) >= (goal.max_culprits if goal.threshold is None else 1)
    if enough and not steps.unsettled:
        return decision
    if not decision.confirmed and _is_many_small_steps(belief, decision):
        decision.gradual, decision.checking = True, []
        return decision
    if decision.checking:
        decision.requests = decision.checking[0][1].requests
        return decision
    _set_aside_hidden(belief, decision)

    if _only_slope_left(belief, decision) or not worth_more(belief, decision):
        decision.gradual = belief.posterior.chance_of_any(belief.posterior.causes.kind == SLOPE) > 0.5
        return decision
    decision.ranker = ProbeRanker(belief, decision.open_steps, decision.doubted)
    choice = decision.ranker.best()
    if (
        choice is None
        or choice.gain < WORTHLESS
        or (decision.doubted is not None and _out_of_patience(belief, decision.doubted))
    ):
        decision.stalled = True
    else:
        decision.requests = choice.requests
    return decision


def chance_of_one_step(belief: Belief) -> float:
    """Low where the change is small, and other builds have levels that one clean step does not explain."""
    posterior, whole = belief.posterior, abs(belief.analysis.whole.value)
    if whole >= SMALL:
        return 1.0
    causes = (posterior.members >= 0).sum(axis=1)
    odd = posterior.holds(posterior.causes.kind == ODD_BUILD).sum(axis=1)
    offsets = (posterior.grid.offset * posterior.grid.sigma)[posterior.point]
    return float(posterior.probability @ ((causes - odd <= 1) & (odd <= COMMON) & (offsets < whole / 4)))


def worth_more(belief: Belief, decision: Decision) -> bool:
    posterior = belief.posterior
    if not (decision.confirmed or decision.hidden or decision.refuted):
        return posterior.chance_of_any(decision.open_steps) >= 0.02
    least = 0.005 if decision.steps.unsettled else ANOTHER
    return posterior.chance_of_any(decision.open_steps, _least_further(belief, decision)) >= least


def _least_further(belief: Belief, decision: Decision) -> float:
    """A further step must stand out from the offsets between builds, which few builds can make look small.

    Nor is one sought that barely matters, as a real range has many of those (`background`).
    """
    largest = max((abs(found.size) for found in decision.confirmed), default=0.0)
    return max(STANDS_OUT * belief.posterior.build_offset, min(3 * belief.analysis.min_change, largest / 2))


def _try_suspects(belief: Belief, decision: Decision) -> None:
    """Put the likely commits to the checks."""
    graph, analysis, chance = belief.graph, belief.analysis, belief.chance
    likely = [
        commit
        for commit in np.flatnonzero(chance >= NARROWED_DOWN).tolist()
        if chance[commit] >= min(SUSPECT, analysis.goal.confidence)
        or (len(belief.commit_groups.members(belief.step(commit))) == 1 and _is_measured(belief, commit))
    ]
    likely.sort(key=lambda commit: -abs(belief.posterior.size[belief.step(commit)]))
    for suspect in likely:
        step = belief.step(suspect)
        if not decision.open_steps[step] or not analysis.usable(graph.subject(suspect)):
            continue
        if decision.confirmed and abs(belief.posterior.size[step]) < _least_further(belief, decision):
            continue
        sure = chance[suspect] >= analysis.goal.confidence
        if not sure and not all(analysis.usable(graph.subject(parent)) for parent in graph.parents[suspect]):
            continue  # no check could clear the parent
        confirmation = SuspectCommit(belief, suspect)
        check = confirmation.check()
        if check.state == "open":
            decision.checking.append((confirmation, check))
        elif check.state == "overlap":
            decision.overlaps.append(suspect)
            decision.open_steps[step] = False
        elif not sure:
            decision.doubted = suspect if decision.doubted is None else decision.doubted
        else:
            decision.open_steps[step] = False
            if check.state == "passed":
                decision.confirmed.append(confirmation)
            else:
                decision.refuted.append(suspect)
                decision.layout_only += [suspect] if confirmation.is_layout else []


def _is_measured(belief: Belief, commit: int) -> bool:
    graph = belief.graph
    return all(
        graph.subject(one) in belief.analysis.seen.subjects for one in (commit, *graph.parents[commit])
    )


def _set_aside_hidden(belief: Belief, decision: Decision) -> None:
    analysis, graph = belief.analysis, belief.graph
    if not analysis.evidence.unusable:
        return
    for step in np.flatnonzero(
        decision.open_steps & (belief.posterior.chance >= analysis.goal.confidence)
    ).tolist():
        members = {graph.ids[commit] for commit in belief.commit_groups.members(step).tolist()}
        failed = members.intersection(s.commit for s in analysis.evidence.unusable if s.plain)
        untried = members.difference(failed, (s.commit for s in analysis.seen.subjects if s.plain))
        # Commits that the user skipped cost no build, and say nothing of their neighbours.
        wasted = min(len(failed), analysis.evidence.spent_builds - len(analysis.seen.subjects))
        affordable = analysis.goal.max_builds - analysis.evidence.spent_builds
        if failed and (not untried or (wasted >= MOST_FAILURES and len(untried) > 2 * affordable)):
            decision.hidden.append(step)
            decision.open_steps[step] = False


def _only_slope_left(belief: Belief, decision: Decision) -> bool:
    posterior, fit = belief.posterior, belief.analysis.fit
    step = GRADUAL_SHARE * abs(posterior.causes.whole)
    return (
        len(belief.analysis.seen.subjects) >= GRADUAL_BUILDS
        and np.diff(np.sort(fit.weights @ fit.levels)).max() < step
        and posterior.chance_of_any(posterior.causes.kind == SLOPE) > 0.9
        and posterior.chance_of_any(decision.open_steps, 1.5 * step) < 0.5
    )


def _is_many_small_steps(belief: Belief, decision: Decision) -> bool:
    """Small steps that merges bring in together fit no slope, yet the levels move without a gap."""
    graph, analysis = belief.graph, belief.analysis
    plain = [subject for subject in analysis.seen.subjects if subject.plain]
    if len(plain) < 2 * GRADUAL_BUILDS:
        return False
    shares = np.array([analysis.difference(one, analysis.old).value for one in plain]) / analysis.whole.value
    progress = graph.progress([graph.index[subject.commit] for subject in plain])
    step = 1.5 * GRADUAL_SHARE
    return bool(
        np.diff(np.sort(shares)).max() < step
        and np.corrcoef(shares, progress)[0, 1] > 0.6
        and belief.posterior.chance_of_any(decision.open_steps, step * abs(analysis.whole.value)) < 0.1
    )


def _out_of_patience(belief: Belief, suspect: int) -> bool:
    """Whether the last doubts about a suspect have taken far more than finding and checking it (`flip`)."""
    samples, commit = belief.analysis.samples, belief.graph.ids[suspect]
    checks = (place for place, run in enumerate(samples) if run.about == commit and run.purpose == "confirm")
    first = next(checks, len(samples))
    later = [sample.subject for sample in samples[first:] if sample.purpose == "search"]
    before = {sample.subject for sample in samples[:first]}
    repeats = sum(subject in before for subject in later)
    return repeats > len(samples) - len(later) + 20 or len(set(later) - before) > 1.5 * len(before) + 10
