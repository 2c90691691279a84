"""Reverts commits on a kernel that has the change, where a build compiles little, to show where to look.

Between the ends, nearly every build is a full one, since common headers change. These kernels keep the
headers of one that is built: the new end, or a probe once a long range has become short enough. They blame
nothing: a revert may undo too much or too little, so real commits decide.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from statistics import fmean

import numpy as np
from scipy.special import entr

from bisectperf.model import REVERTS, Sample, Subject
from bisectperf.planning import Costs, Evidence, Goal, History, Request
from bisectperf.search.arrays import Flags, Floats
from bisectperf.search.belief.graph import Graph
from bisectperf.search.belief.posterior import Belief, compute_belief
from bisectperf.search.belief.priors import BLAMABLE, Priors, group_commits, make_priors, overruled
from bisectperf.search.decisions.budget import afford, has_spare_budget
from bisectperf.search.decisions.decide import ANOTHER, WORTHLESS
from bisectperf.search.decisions.probe_ranking import ProbeRanker
from bisectperf.search.decisions.shortcuts import (
    BETWEEN_ENDS,
    CLEARING_SHARE,
    TRUST,
    RunLength,
    by_subject,
    log_gap,
)
from bisectperf.search.noise.analysis import Analysis

LEAST_CHANCE = 0.2  # that the culprit is among the commits that can be reverted
SURE = 0.9  # of a commit, which is then worth a full build
LEAST_STEP = 0.3  # of the whole change; a smaller further step is left to the real commits
OBJECTS_A_PROBE = 150  # a link, a boot and a run take about as long as compiling these
OBJECTS_A_COMMIT = 2  # with the risk that its revert does not build
LEAST_NATS = 0.2
MOST_BUILDS = 36  # in all rounds, with those that fail
MOST_RUNS = 150  # likewise
MOST_FAILURES = 3  # of kernels that stay in the line, such as those that do not boot
_REST = "rest"  # in the line of reverts, it stands for all commits that stay


def length_of_reverts(evidence: Evidence) -> RunLength | None:
    """That of the runs of these kernels, or None before the first."""
    first = next((run for run in (*evidence.short_runs, *evidence.samples) if run.purpose == REVERTS), None)
    return RunLength(first.length_s, first.seconds) if first else None


class RevertProbes:
    """A round of reverts may come before each build of a real commit. What it keeps only saves time."""

    def __init__(self, graph: Graph, goal: Goal) -> None:
        self._graph, self._goal = graph, goal
        self._shown: dict[int, tuple[object, Mapping[str, float], Sequence[str]]] = {}  # by a round's start

    def requests(self, evidence: Evidence, real: Sequence[Request]) -> Sequence[Request]:
        """Those that come before the requests of the search among real commits."""
        is_imported = any(mark.source == "import" for mark in evidence.marks)  # those verdicts cost nothing
        between = [request for request in real if request.purpose in BETWEEN_ENDS]
        if self._goal.slots > 1 or is_imported or not (between and evidence.revertible):
            return ()
        length = length_of_reverts(evidence) or RunLength(between[0].length_s)
        *earlier, latest = _rounds(evidence, length.length_s)
        builds = any(one.purpose == "search" and one.subject not in evidence.built for one in between)
        if not (latest.has_begun or builds):
            return ()
        evidence = self._after(evidence, earlier)
        if not (line := _line_of(self._graph, self._goal, evidence, latest)):
            return ()
        whole = Analysis(line.ends, self._goal, evidence, (), {})
        if not ((latest.has_begun or line.is_worthwhile) and has_spare_budget(whole)):
            return ()
        return afford(whole, line.next_probe())[0] or line.reverts_of_suspects()

    def for_real_commits(self, evidence: Evidence) -> Evidence:
        """The runs of the reverts give way to what they have shown. Later runs leave that as it is."""
        if length := length_of_reverts(evidence):
            evidence = self._after(evidence, _rounds(evidence, length.length_s))
        return replace(
            evidence,
            samples=[run for run in evidence.samples if run.purpose != REVERTS],
            short_runs=[run for run in evidence.short_runs if run.purpose != REVERTS],
            short_failures=[subject for subject in evidence.short_failures if not subject.reverts],
            other_runs=sum(run.purpose == REVERTS for run in evidence.samples),
        )

    def _after(self, evidence: Evidence, rounds: Sequence[_Round]) -> Evidence:
        for one in (one for one in rounds if one.has_begun and evidence.revertible):
            key = (one, evidence.marks, evidence.weights, evidence.unusable)
            if key != self._shown.get(one.start, (None,))[0]:
                line = _line_of(self._graph, self._goal, replace(evidence, costs=Costs()), one)
                shown = (line.weights(), line.steps()) if line else (evidence.weights, [])
                self._shown[one.start] = key, *shown
            _, weights, steps = self._shown[one.start]
            evidence = replace(
                evidence, weights=weights, shown_by_reverts=[*evidence.shown_by_reverts, *steps]
            )
        return evidence


@dataclass(frozen=True)
class _Round:
    """The runs from one of the search among real commits up to its next."""

    runs: Sequence[Sample]  # with all that came before
    start: int
    length_s: int

    @property
    def before(self) -> Sequence[Sample]:
        return self.runs[: self.start]

    @property
    def has_begun(self) -> bool:
        return any(run.purpose == REVERTS for run in self.runs[self.start :])


def _rounds(evidence: Evidence, length_s: int) -> list[_Round]:
    """Those that have begun, and then the latest."""
    runs = [run for run in (*evidence.short_runs, *evidence.samples) if run.length_s == length_s]
    probes = [place for place, run in enumerate(runs) if run.purpose in BETWEEN_ENDS]
    *earlier, latest = (
        _Round(runs[:end], probe + 1, length_s) for probe, end in pairwise([-1, *probes, len(runs)])
    )
    return [*(one for one in earlier if one.has_begun), latest]


def _range_left(graph: Graph, priors: Priors, runs: Sequence[Sample]) -> tuple[Subject, Flags]:
    """The latest probe that has the change, and the commits that the probes leave. A mistake costs little."""
    own, base, inside = by_subject(runs), graph.subject(graph.new), np.ones(graph.size, np.bool_)
    old, wrong = own[graph.subject(graph.old)], overruled(graph, priors, runs)
    whole = log_gap(old, own[base])
    probes = dict.fromkeys(run.subject for run in runs if run.purpose == "search" and whole)
    for probe in (probe for probe in probes if probe.plain and probe not in wrong):
        share = log_gap(old, own[probe]) / whole
        if share > 1 - CLEARING_SHARE:
            base, inside = probe, inside & graph.contents(probe)
        elif share < CLEARING_SHARE:
            inside &= ~graph.contents(probe)
    return base, inside


def _line_of(graph: Graph, goal: Goal, evidence: Evidence, own: _Round) -> _Line | None:
    """Commits that an earlier round has tried stay. The user may have withdrawn the runs of an end."""
    if any(run.purpose == "confirm" for run in own.before):  # after a suspect, weights may count no longer
        return None
    priors = make_priors(graph, evidence.marks, evidence.inert, evidence.weights)
    base, inside = _range_left(graph, priors, [run for run in own.before if graph.knows(run.subject)])
    prior = priors.prior * inside
    prior /= max(prior.sum(), 1e-300)
    tried = {commit for run in own.before for commit in run.subject.reverts}
    inside[[graph.index[commit] for commit in tried & graph.index.keys()]] = False
    has_ends = {run.subject for run in own.runs} >= {graph.subject(graph.old), base}
    if not (has_ends and evidence.revertible and prior[inside].sum() >= LEAST_CHANCE):
        return None
    order = evidence.revertible(base.commit, frozenset(compress(graph.ids, inside)))
    return _Line(graph, goal, evidence, own, replace(base, reverts=tuple(order)), prior) if order else None


class _Line:
    """A commit that has the change, with ever more reverted, as a line that leads back to the old end.

    Each is named after the commit that is reverted next, so a step in the line is the work of that commit.
    """

    def __init__(
        self, graph: Graph, goal: Goal, evidence: Evidence, own: _Round, farthest: Subject, prior: Floats
    ) -> None:
        self._goal, self._evidence, self._round, self._ids = goal, evidence, own, graph.ids
        self.ends = old, _ = graph.subject(graph.old), graph.subject(graph.new)
        order = farthest.reverts
        names = [old.commit, _REST, *reversed(order)]
        self._places = [graph.index[commit] for commit in names[2:]]
        self._rest = prior.copy()
        self._rest[self._places] = 0
        shares = np.maximum([0, self._rest.sum(), *prior[self._places]], 1e-9).tolist()
        parents = [(), *((place,) for place in range(len(names) - 1))]
        self._graph = Graph(History(names, parents, 1, old.commit, priors=shares))
        kernels = [old, *(replace(farthest, reverts=order[:count]) for count in range(len(order), -1, -1))]
        self._real = dict(zip(map(Subject, names), kernels, strict=True))

    @property
    def _run_s(self) -> float:
        own = self._round
        return fmean(run.seconds for run in own.runs) if own.length_s else self._evidence.costs.run_s

    @property
    def is_worthwhile(self) -> bool:
        costs = self._evidence.costs
        return bool(1 - self._rest.sum() >= LEAST_CHANCE) and costs.build_s > costs.boot_s + self._run_s

    @cached_property
    def _belief(self) -> Belief:
        evidence, graph, costs = self._evidence, self._graph, self._evidence.costs
        named = {real: name for name, real in self._real.items()}
        # Without their times, since hours of other builds may lie between the old end's runs and the rest.
        runs = [
            replace(run, subject=named[run.subject], time=0.0)
            for run in self._round.runs
            if run.subject in named
        ]
        failed = {*evidence.unusable, *evidence.short_failures}
        own = Evidence(
            samples=runs,
            built={run.subject: run.kernel for run in runs},
            unusable=frozenset(named[one] for one in failed if one in named),
            costs=replace(costs, build_s=costs.link_s or costs.build_s / 10, run_s=self._run_s),
        )
        ends = (graph.subject(graph.old), graph.subject(graph.new))
        analysis = Analysis(ends, self._goal, own, runs, own.built)
        groups = group_commits(graph, make_priors(graph, ()), tuple(analysis.seen.subjects), None)
        return compute_belief(graph, analysis, groups, None)

    def next_probe(self) -> list[Request]:
        """None once each large step lies at one commit, or among those that stay."""
        evidence, belief = self._evidence, self._belief
        builds = sum(bool(one.reverts) for one in (*evidence.built, *evidence.unusable))
        runs = sum(run.purpose == REVERTS for run in self._round.runs)
        if (
            builds >= MOST_BUILDS
            or runs >= MOST_RUNS
            or len(belief.analysis.evidence.unusable) >= MOST_FAILURES
        ):
            return []
        open_steps, found = belief.steps(BLAMABLE), np.flatnonzero(belief.chance >= SURE)
        open_steps[belief.commit_groups.label[found]] = False
        least = LEAST_STEP * abs(belief.analysis.whole.value) * bool(len(found))
        if belief.posterior.chance_of_any(open_steps, least) < ANOTHER:
            return []
        if not (probe := ProbeRanker(belief, open_steps, None).best()) or probe.gain < WORTHLESS:
            return []
        name: Subject | None = probe.requests[0].subject
        if name not in belief.analysis.seen.subjects:
            name = self._best_build(belief.chance * open_steps[belief.commit_groups.label])
        if not name:
            return []
        subject, length_s = self._real[name], self._round.length_s
        purpose = "ends" if subject in self.ends else REVERTS
        return [replace(one, subject=subject, purpose=purpose, length_s=length_s) for one in probe.requests]

    def _best_build(self, chance: Floats) -> Subject | None:
        """The one that teaches most for the objects that it compiles."""
        graph, analysis = self._graph, self._belief.analysis
        failed = [graph.index[one.commit] for one in analysis.evidence.unusable]
        measured = [graph.index[one.commit] for one in analysis.seen.subjects if one != analysis.old]
        places = np.setdiff1d(np.arange(1, graph.new), [*measured, *failed])
        inside = (np.cumsum(chance) / chance.sum())[places].clip(0, 1)
        nats = entr(inside) + entr(1 - inside)
        objects = np.cumsum(
            [self._evidence.rebuilds.get(commit, 0) + OBJECTS_A_COMMIT for commit in graph.ids]
        )
        cost = OBJECTS_A_PROBE + np.abs(objects[places, None] - objects[measured]).min(axis=1)
        worth = nats / cost * (nats > LEAST_NATS)
        return graph.subject(int(places[worth.argmax()])) if worth.any() else None

    def reverts_of_suspects(self) -> list[Request]:
        """The checks will need these kernels, which cost little only until a far commit has been built."""
        new, known = self.ends[1], {*self._evidence.built, *self._evidence.unusable}
        subjects = (replace(new, reverts=(commit,)) for commit in self._suspects() if commit != new.commit)
        return [Request(subject, 0, "revert") for subject in subjects if subject not in known]

    def steps(self) -> list[str]:
        """The suspects whose revert alone parts two measured kernels, by much of the change.

        There are none on a probe, which may have been chosen because its build is slow by accident.
        """
        belief, whole = self._belief, self._belief.analysis.whole.value
        if self.ends[1] not in self._real.values():
            return []
        return [
            commit
            for commit, step in self._suspects().items()
            if len(belief.commit_groups.members(step)) == 1
            and belief.posterior.size[step] / whole > LEAST_STEP
        ]

    def _suspects(self) -> dict[str, int]:
        """Each with its step."""
        found = np.flatnonzero(self._belief.chance >= SURE).tolist()
        return {
            self._graph.ids[one]: self._belief.step(one) for one in found if self._graph.ids[one] != _REST
        }

    def weights(self) -> dict[str, float]:
        """For the real commits."""
        own = self._belief.chance
        chances = self._rest * own[1] / max(self._rest.sum(), 1e-9)
        chances[self._places] = own[2:]
        shares = (TRUST * chances / max(chances.sum(), 1.0)).tolist()
        return {commit: share for commit, share in zip(self._ids, shares, strict=True) if share > 1e-6}
