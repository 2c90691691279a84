"""Reverts commits on the new end, where a build compiles little, to tell the search where to look.

Between the ends, nearly every build is a full one, since common headers change. These kernels keep the new
end's headers. They blame nothing: a revert may undo too much or too little, so real commits decide.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

import numpy as np
from scipy.special import entr

from bisectperf.model import REVERTS, Sample, Subject
from bisectperf.planning import Costs, Evidence, Goal, History, Request
from bisectperf.search.arrays import Floats
from bisectperf.search.belief.graph import Graph
from bisectperf.search.belief.posterior import Belief, compute_belief
from bisectperf.search.belief.priors import BLAMABLE, group_commits, make_priors
from bisectperf.search.decisions.budget import afford, has_spare_budget
from bisectperf.search.decisions.decide import ANOTHER, WORTHLESS
from bisectperf.search.decisions.probe_ranking import ProbeRanker
from bisectperf.search.decisions.shortcuts import BETWEEN_ENDS, TRUST, RunLength
from bisectperf.search.noise.analysis import Analysis

LEAST_CHANCE = 0.2  # that the culprit is among the commits that can be reverted
SURE = 0.9  # of a commit, which is then worth a full build
LEAST_STEP = 0.3  # of the whole change; a smaller further step is left to the real commits
OBJECTS_A_PROBE = 150  # a link, a boot and a run take about as long as compiling these
OBJECTS_A_COMMIT = 2  # with the risk that its revert does not build
LEAST_NATS = 0.2
MOST_BUILDS = 24  # with those that fail
MOST_RUNS = 150
MOST_FAILURES = 3  # of kernels that stay in the line, such as those that do not boot
_REST = "rest"  # in the line of reverts, it stands for all commits that stay


def length_of_reverts(evidence: Evidence) -> RunLength | None:
    """That of the runs of these kernels, or None before the first."""
    first = next((run for run in (*evidence.short_runs, *evidence.samples) if run.purpose == REVERTS), None)
    return RunLength(first.length_s, first.seconds) if first else None


class RevertProbes:
    """What it keeps between calls only saves time."""

    def __init__(self, graph: Graph, goal: Goal) -> None:
        self._graph, self._goal = graph, goal
        self._latest: tuple[object, Mapping[str, float], Sequence[str]] = (None, {}, ())

    def requests(self, evidence: Evidence, length: RunLength) -> Sequence[Request]:
        """None once real commits must take over."""
        is_imported = any(mark.source == "import" for mark in evidence.marks)  # those verdicts cost nothing
        if self._goal.slots > 1 or is_imported or not self._has_line(evidence, length):
            return ()
        line, costs = _Line(self._graph, self._goal, evidence, length), evidence.costs
        is_worthwhile = line.chance_within >= LEAST_CHANCE and costs.build_s > costs.boot_s + line.run_s
        whole = Analysis(line.ends, self._goal, evidence, (), {})
        if not ((is_worthwhile or length_of_reverts(evidence)) and has_spare_budget(whole)):
            return ()
        return afford(whole, line.next_probe())[0] or line.reverts_of_suspects()

    def for_real_commits(self, evidence: Evidence) -> Evidence:
        """The runs of the reverts give way to what they have shown. Later runs leave that as it is."""
        if (length := length_of_reverts(evidence)) and self._has_line(evidence, length):
            key = (_runs(evidence, length), evidence.revertible, evidence.marks, evidence.weights)
            if key != self._latest[0]:
                line = _Line(self._graph, self._goal, replace(evidence, costs=Costs()), length)
                chances, ids = line.chances(), self._graph.ids
                shares = TRUST * chances / max(chances.sum(), 1.0)
                weights = {ids[one]: share for one, share in enumerate(shares.tolist()) if share > 1e-6}
                self._latest = key, weights, line.steps()
            evidence = replace(evidence, weights=self._latest[1], shown_by_reverts=self._latest[2])
        return replace(
            evidence,
            samples=[run for run in evidence.samples if run.purpose != REVERTS],
            short_runs=[run for run in evidence.short_runs if run.purpose != REVERTS],
            short_failures=[subject for subject in evidence.short_failures if not subject.reverts],
            other_runs=sum(run.purpose == REVERTS for run in evidence.samples),
        )

    def _has_line(self, evidence: Evidence, length: RunLength) -> bool:
        """The user may have withdrawn the runs of an end."""
        graph, measured = self._graph, {run.subject for run in _runs(evidence, length)}
        return bool(evidence.revertible) and measured >= {graph.subject(graph.old), graph.subject(graph.new)}


def _runs(evidence: Evidence, length: RunLength) -> list[Sample]:
    """Those of that length from before the search among real commits."""
    runs = evidence.short_runs if length.length_s else evidence.samples
    early = takewhile(lambda run: run.purpose not in BETWEEN_ENDS, runs)
    return [run for run in early if run.length_s == length.length_s]


class _Line:
    """The new end with ever more commits reverted, as a line of commits that leads back to the old end.

    Each is named after the commit that is reverted next, so a step in the line is the work of that commit.
    """

    def __init__(self, graph: Graph, goal: Goal, evidence: Evidence, length: RunLength) -> None:
        self._goal, self._evidence, self._length = goal, evidence, length
        self.ends = old, new = graph.subject(graph.old), graph.subject(graph.new)
        self.run_s = length.cost_s or evidence.costs.run_s
        order = tuple(evidence.revertible)
        names = [old.commit, _REST, *reversed(order)]
        self._places = [graph.index[commit] for commit in names[2:]]
        prior = make_priors(graph, evidence.marks, evidence.inert, evidence.weights).prior
        self._rest = prior.copy()
        self._rest[self._places] = 0
        self.chance_within = float(prior[self._places].sum())
        shares = np.maximum([0, self._rest.sum(), *prior[self._places]], 1e-9).tolist()
        parents = [(), *((place,) for place in range(len(names) - 1))]
        self._graph = Graph(History(names, parents, 1, old.commit, priors=shares))
        kernels = [old, *(replace(new, reverts=order[:count]) for count in range(len(order), -1, -1))]
        self._real = dict(zip(map(Subject, names), kernels, strict=True))

    @cached_property
    def _belief(self) -> Belief:
        evidence, graph, costs = self._evidence, self._graph, self._evidence.costs
        named = {real: name for name, real in self._real.items()}
        runs = [
            replace(run, subject=named[run.subject])
            for run in _runs(evidence, self._length)
            if run.subject in named
        ]
        failed = {*evidence.unusable, *evidence.short_failures}
        own = Evidence(
            samples=runs,
            built={run.subject: run.kernel for run in runs},
            unusable=frozenset(named[one] for one in failed if one in named),
            costs=replace(costs, build_s=costs.link_s or costs.build_s / 10, run_s=self.run_s),
        )
        ends = (graph.subject(graph.old), graph.subject(graph.new))
        analysis = Analysis(ends, self._goal, own, runs, own.built)
        groups = group_commits(graph, make_priors(graph, ()), tuple(analysis.seen.subjects), None)
        return compute_belief(graph, analysis, groups, None)

    def next_probe(self) -> list[Request]:
        """None once each large step lies at one commit, or among those that stay."""
        evidence, belief = self._evidence, self._belief
        builds = sum(bool(one.reverts) for one in (*evidence.built, *evidence.unusable))
        runs = sum(run.purpose == REVERTS for run in belief.analysis.samples)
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
        subject, length_s = self._real[name], self._length.length_s
        purpose = REVERTS if subject.reverts else "ends"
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
        """The suspects whose revert alone parts two measured kernels, by much of the change."""
        belief, whole = self._belief, self._belief.analysis.whole.value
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

    def chances(self) -> Floats:
        """For each real commit."""
        own = self._belief.chance
        chances: Floats = self._rest * own[1] / max(self._rest.sum(), 1e-9)
        chances[self._places] = own[2:]
        return chances
