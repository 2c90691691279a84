"""The state of a search as a summary for the user: figures, verdicts and notes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bisectperf.model import Candidate, Culprit, Side, Summary, Transient
from bisectperf.search.arrays import Floats, Ints
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.belief.commit_probability import Belief, effective_count
from bisectperf.search.belief.priors import BLAMABLE
from bisectperf.search.decisions import notes, slow_boots
from bisectperf.search.decisions.confirm import SuspectCommit
from bisectperf.search.decisions.decide import Decision
from bisectperf.search.noise.fitted_evidence import Analysis

CLEAR = 0.95
MOST_CANDIDATES = 200
UNLISTED = 0.01  # of the probability; the commits that have no more together are no candidates
RUNNING_CANDIDATES = 10  # a summary is stored at every decision


def summarise(ends: Summary, belief: Belief, decision: Decision, over: bool) -> Summary:
    """`ends` is the summary of the ends alone."""
    graph, analysis, priors = belief.graph, belief.analysis, belief.commit_groups.priors
    blamed = {found.suspect: _culprit(belief, found) for found in decision.culprits}
    if over and not blamed and priors.pinned is not None and not _changes_nothing(belief, priors.pinned):
        blamed = {priors.pinned: _marked_culprit(belief, priors.pinned)}
    verdicts = _verdicts(belief, next(iter(blamed), None))

    chance = belief.chance * (priors.eligibility == BLAMABLE)
    chance[
        [*blamed, *decision.overlaps, *(one.suspect for pair in decision.steps.undone for one in pair)]
    ] = 0
    if over and blamed and not (decision.hidden or decision.stalled or decision.requests):
        chance[:] = 0
    elif over and decision.hidden and not (decision.stalled or decision.requests or decision.refuted):
        chance *= np.isin(belief.commit_groups.label, decision.hidden)
    left = effective_count(priors.without_inert(chance)) if chance.sum() > 0.01 else 0
    summary = replace(
        ends,
        phase=decision.requests[-1].purpose if decision.requests else "search",
        culprits=tuple(blamed.values()),
        candidates=candidates(graph, chance, MOST_CANDIDATES if over else RUNNING_CANDIDATES),
        commits_left=left,
        range_left=() if blamed else _range_of_change(belief, decision, chance, verdicts),
        verdicts=verdicts,
        transient=tuple(
            Transient(step.id, undo.id, analysis.change(step.subject, step.differing()[0]))
            for step, undo in decision.steps.undone
        ),
    )
    told = [*ends.notes, *notes.on_culprits(belief, decision, blamed), *notes.on_imports(belief, verdicts)]
    if not over:
        return replace(forecast(summary, analysis), notes=tuple(told))
    told += notes.on_ending(belief, decision, blamed)
    return replace(summary, outcome="found" if blamed else "inconclusive", phase="done", notes=tuple(told))


def candidates(graph: Graph, chance: Floats, most: int) -> tuple[Candidate, ...]:
    worth = _worth_listing(chance)
    best = worth[np.argsort(-chance[worth], kind="stable")[:most]]
    return tuple(Candidate(graph.ids[commit], float(chance[commit])) for commit in best.tolist())


def range_left(graph: Graph, chance: Floats, known: Iterable[int]) -> tuple[str, ...]:
    """Two of the known commits: the latest that has no candidate, and the earliest that has them all.

    Where branches meet, that range also holds commits that are cleared, since git cannot name less.
    """
    left, commits = _worth_listing(chance), [graph.old, graph.new, *known]
    if not len(left):
        return ()
    having = (commit for commit in commits if graph.ancestors(commit)[left].all())
    last = min(having, key=lambda commit: np.count_nonzero(graph.ancestors(commit)), default=graph.new)
    lacking = (commit for commit in commits if not graph.ancestors(commit)[left].any())
    ancestors = graph.ancestors(last)
    first = max(
        (commit for commit in lacking if ancestors[commit]),
        key=lambda commit: np.count_nonzero(graph.ancestors(commit)),
        default=graph.old,
    )
    return graph.ids[first], graph.ids[last]


def _worth_listing(chance: Floats) -> Ints:
    """All but the least likely commits. Equally likely ones stay or go together."""
    rising = np.sort(chance)
    least = rising[np.searchsorted(np.cumsum(rising), UNLISTED * chance.sum())]
    return np.flatnonzero((chance >= least) & (chance > 0))


def forecast(summary: Summary, analysis: Analysis) -> Summary:
    """Add the builds and the time that the commits left should take, the confirmation included."""
    halvings = math.log2(max(summary.commits_left, 1))
    builds = math.ceil(1.1 * halvings) + 1
    if summary.improved is None:
        return replace(summary, builds_left=builds)
    costs = analysis.costs
    noise = analysis.fit.visit_variance(1) / max(analysis.whole.value**2, 1e-12)
    least = 1 if analysis.long_runs or analysis.few_runs_suffice(analysis.whole.value) else 2
    runs = halvings * max(least, 16 * noise) + 4 * max(1.3 * least, 12 * noise)
    runs = min(runs, max(analysis.goal.max_runs - len(analysis.samples), 0))
    boots = builds + runs / max(analysis.runs_per_visit, 3)
    seconds = builds * costs.build_s + boots * costs.boot_s + runs * costs.run_s
    return replace(summary, builds_left=builds, seconds_left=seconds)


def _range_of_change(
    belief: Belief, decision: Decision, chance: Floats, verdicts: dict[str, Side]
) -> tuple[str, ...]:
    """All of the range if the candidates are no answer, as where marks or paths exclude the change."""
    graph = belief.graph
    if decision.gradual or decision.refuted or chance.sum() < CLEAR:
        return graph.ids[graph.old], graph.ids[graph.new]
    return range_left(graph, chance, map(graph.index.__getitem__, verdicts))


def _culprit(belief: Belief, found: SuspectCommit) -> Culprit:
    analysis = belief.analysis
    differing, is_reverted = found.differing(), found.reverted in analysis.measured[0].subjects
    if analysis.goal.threshold is None:
        share = 1.0 if abs(found.share - 1) < 0.05 else found.share  # the rest would be noise
    else:
        share = analysis.part(found.subject, differing[0]).value
    return Culprit(
        commit=found.id,
        probability=float(belief.chance[found.suspect]),
        change=analysis.change(found.subject, differing[0]),
        share=float(share),
        parents={parent.commit: analysis.change(found.subject, parent) for parent in found.baselines},
        revert=analysis.part(analysis.new, found.reverted) if is_reverted else None,
        interaction=len(differing) == len(belief.graph.parents[found.suspect]) > 1,
        layouts=analysis.seen.count(found.subject) if analysis.over_layouts else found.layouts_passed,
        slow_boots=slow_boots.counted(analysis, found.subject, differing[0]),
    )


def _changes_nothing(belief: Belief, commit: int) -> bool:
    graph = belief.graph
    parents = map(graph.subject, graph.parents[commit])
    return any(belief.analysis.same_kernel(graph.subject(commit), parent) for parent in parents)


def _marked_culprit(belief: Belief, commit: int) -> Culprit:
    """The one commit that the user's marks leave, with whatever was measured of it."""
    analysis, graph = belief.analysis, belief.graph
    subject, measured = graph.subject(commit), analysis.seen.subjects
    parents = {
        parent.commit: analysis.change(subject, parent)
        for parent in map(graph.subject, graph.parents[commit])
        if subject in measured and parent in measured
    }
    change = next(iter(parents.values()), analysis.change(analysis.new, analysis.old))
    return Culprit(subject.commit, float(belief.chance[commit]) if parents else 1.0, change, parents=parents)


def _verdicts(belief: Belief, culprit: int | None) -> dict[str, Side]:
    graph, commit_groups = belief.graph, belief.commit_groups
    if culprit is None:
        chances = belief.main_step_chances()
        having, lacking = chances @ commit_groups.within, chances @ ~commit_groups.within
    else:
        having = commit_groups.within[belief.step(culprit)].astype(np.float64)
        lacking = 1 - having
    marks = list(commit_groups.priors.user.items())[-MOST_CANDIDATES:]
    verdicts = {graph.ids[commit]: side for commit, side in marks}
    for probe, has, lacks in zip(commit_groups.probes, having.tolist(), lacking.tolist(), strict=True):
        if probe.plain:
            side = commit_groups.priors.side(graph.index[probe.commit])
            if side is None and max(has, lacks) >= CLEAR:
                side = "new" if has > lacks else "old"
            if side:
                verdicts[probe.commit] = side
    return {**verdicts, graph.ids[graph.old]: "old", graph.ids[graph.new]: "new"}
