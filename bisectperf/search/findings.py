"""The state of a hunt as a summary for the user: figures, verdicts and notes."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from bisectperf.model import Candidate, Culprit, Estimate, Side, Summary
from bisectperf.search import notes
from bisectperf.search.arrays import Floats
from bisectperf.search.belief import Belief, effective_count
from bisectperf.search.confirm import Confirmation
from bisectperf.search.graph import Graph
from bisectperf.search.hunt import Hunt
from bisectperf.search.observations import NEW, OLD
from bisectperf.search.scope import BLAMABLE
from bisectperf.search.study import Study

CLEAR = 0.95
MOST_CANDIDATES = 200
RUNNING_CANDIDATES = 10  # a summary is stored at every decision


def summarise(ends: Summary, belief: Belief, hunt: Hunt, over: bool) -> Summary:
    """`ends` is the summary of the ends alone."""
    graph, study, scope = belief.graph, belief.study, belief.classes.scope
    blamed = {found.suspect: _culprit(belief, found) for found in hunt.culprits}
    if over and not blamed and scope.pinned is not None and not _changes_nothing(belief, scope.pinned):
        blamed = {scope.pinned: _marked_culprit(belief, scope.pinned)}
    verdicts = _verdicts(belief, next(iter(blamed), None))

    chance = belief.chance * (scope.standing == BLAMABLE)
    chance[[*blamed, *hunt.overlaps]] = 0
    if over and blamed and not (hunt.hidden or hunt.stalled or hunt.requests):
        chance[:] = 0
    elif over and hunt.hidden and not (hunt.stalled or hunt.requests or hunt.refuted):
        chance *= np.isin(belief.classes.label, hunt.hidden)
    left = effective_count(scope.without_inert(chance)) if chance.sum() > 0.01 else 0
    summary = replace(
        ends,
        phase=hunt.requests[-1].purpose if hunt.requests else "search",
        culprits=tuple(blamed.values()),
        candidates=candidates(graph, chance, MOST_CANDIDATES if over else RUNNING_CANDIDATES),
        commits_left=left,
        verdicts=verdicts,
    )
    told = [*ends.notes, *notes.on_culprits(belief, hunt, blamed), *notes.on_imports(belief, verdicts)]
    if not over:
        return replace(forecast(summary, study), notes=tuple(told))
    told += notes.on_ending(belief, hunt, blamed)
    return replace(summary, outcome="found" if blamed else "inconclusive", phase="done", notes=tuple(told))


def candidates(graph: Graph, chance: Floats, most: int) -> tuple[Candidate, ...]:
    worth = np.flatnonzero(chance > chance.max() / 1000)
    best = worth[np.argsort(-chance[worth], kind="stable")[:most]]
    return tuple(Candidate(graph.ids[commit], float(chance[commit])) for commit in best.tolist())


def forecast(summary: Summary, study: Study) -> Summary:
    """Add the builds and the time that the commits left should take, the confirmation included."""
    halvings = math.log2(max(summary.commits_left, 1))
    builds = math.ceil(1.1 * halvings) + 1
    if summary.improved is None:
        return replace(summary, builds_left=builds)
    costs = study.costs
    noise = study.fit.visit_variance(1) / max(study.whole.value**2, 1e-12)
    least = 1 if study.long_runs or study.frugal(study.whole.value) else 2
    runs = halvings * max(least, 16 * noise) + 4 * max(1.3 * least, 12 * noise)
    runs = min(runs, max(study.goal.max_runs - len(study.samples), 0))
    boots = builds + runs / max(study.runs_per_visit, 3)
    seconds = builds * costs.build_s + boots * costs.boot_s + runs * costs.run_s
    return replace(summary, builds_left=builds, seconds_left=seconds)


def _culprit(belief: Belief, found: Confirmation) -> Culprit:
    study = belief.study
    differing = found.differing()
    if study.goal.threshold is None:
        # By the model, which pools all builds. What is within noise of the whole change is all of it.
        share = found.size / (found.levels[NEW] - found.levels[OLD] or found.size)
        share = 1.0 if abs(share - 1) < 0.05 else share
    else:
        seen, fit = study.measured
        step = fit.difference(seen.subjects[found.subject], seen.subjects[differing[0]])
        share = step.value / (fit.difference(NEW, OLD).value or 1.0)
    return Culprit(
        commit=found.id,
        probability=float(belief.chance[found.suspect]),
        change=study.change(found.subject, differing[0]),
        share=float(share),
        parents={parent.commit: study.change(found.subject, parent) for parent in found.baselines},
        revert=_taken_back(study, found),
        interaction=len(differing) == len(belief.graph.parents[found.suspect]) > 1,
    )


def _taken_back(study: Study, found: Confirmation) -> Estimate | None:
    seen, fit = study.measured
    if found.reverted not in seen.subjects:
        return None
    place = seen.subjects[found.reverted]
    whole = fit.difference(NEW, OLD).value or 1.0
    part = fit.difference(NEW, place).value / whole
    # The error of a ratio: that of (new - reverted) - part * (new - old), over the whole change.
    margin = fit.contrast({NEW: 1 - part, place: -1.0, OLD: part}).margin() / abs(whole)
    return Estimate(part, part - margin, part + margin)


def _changes_nothing(belief: Belief, commit: int) -> bool:
    graph = belief.graph
    parents = map(graph.subject, graph.parents[commit])
    return any(belief.study.same_kernel(graph.subject(commit), parent) for parent in parents)


def _marked_culprit(belief: Belief, commit: int) -> Culprit:
    """The one commit that the user's marks leave, with whatever was measured of it."""
    study, graph = belief.study, belief.graph
    subject, measured = graph.subject(commit), study.seen.subjects
    parents = {
        parent.commit: study.change(subject, parent)
        for parent in map(graph.subject, graph.parents[commit])
        if subject in measured and parent in measured
    }
    change = next(iter(parents.values()), study.change(study.new, study.old))
    return Culprit(subject.commit, 1.0, change, parents=parents)


def _verdicts(belief: Belief, culprit: int | None) -> dict[str, Side]:
    graph, classes = belief.graph, belief.classes
    if culprit is None:
        chances = belief.main_step_chances()
        having, lacking = chances @ classes.within, chances @ ~classes.within
    else:
        having = classes.within[belief.step(culprit)].astype(np.float64)
        lacking = 1 - having
    marks = list(classes.scope.user.items())[-MOST_CANDIDATES:]
    verdicts = {graph.ids[commit]: side for commit, side in marks}
    for probe, has, lacks in zip(classes.probes, having.tolist(), lacking.tolist(), strict=True):
        if probe.plain:
            side = classes.scope.side(graph.index[probe.commit])
            if side is None and max(has, lacks) >= CLEAR:
                side = "new" if has > lacks else "old"
            if side:
                verdicts[probe.commit] = side
    return {**verdicts, graph.ids[graph.old]: "old", graph.ids[graph.new]: "new"}
