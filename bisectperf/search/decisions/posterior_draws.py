"""Explanations drawn from the posterior, and what each predicts that a measurement would show."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.belief.ancestry import unpack
from bisectperf.search.belief.causes import ODD_BUILD, OLDER_CHANGE, SLOPE, STEP
from bisectperf.search.belief.commit_probability import Belief
from bisectperf.search.belief.kernel_changes import NO_TRACE
from bisectperf.search.belief.priors import BLAMABLE
from bisectperf.search.decisions.probe_candidates import failed_commits, plain_commits, shortlist

DRAWS = 128
DRAWS_AMID_FAILURES = 384  # where only short branches may be left to try
DRAWS_A_SLOT = 12
MOST_DRAWS = 768
GOLDEN_RATIO = 0.6180339887498949  # its multiples fill the unit interval evenly


@dataclass(frozen=True)
class Draws:
    weight: Floats
    point: Ints
    members: Ints
    sizes: Floats


def draw(belief: Belief, open_steps: Flags, suspect: int | None) -> Draws:
    """Where one outcome is far ahead, its rivals get half of the draws, with weights to match."""
    posterior, analysis = belief.posterior, belief.analysis
    if suspect is None:
        leading = posterior.holds(open_steps).any(axis=1)
    else:
        leading = (posterior.members == belief.step(suspect)).any(axis=1)
    share = float(posterior.probability @ leading)
    boost = np.ones_like(posterior.probability)
    if suspect is not None and 0.5 < share < 1 - 1e-9:
        boost[~leading] = share / (1 - share)
    elif suspect is None and 1e-9 < share < 0.5:
        boost[leading] = (1 - share) / share
    # Sorted by their causes, so that evenly spaced draws give each group its due.
    order = np.argsort(posterior.members[:, 0], kind="stable")
    cumulative = np.cumsum((posterior.probability * boost)[order])
    count = DRAWS_AMID_FAILURES if failed_commits(belief.graph, analysis) else DRAWS
    count = max(count, min(DRAWS_A_SLOT * analysis.goal.slots, MOST_DRAWS))
    points = (np.arange(count) + analysis.random.random()) / count * cumulative[-1]
    picked = order[np.minimum(np.searchsorted(cumulative, points), len(order) - 1)]
    weight = 1 / boost[picked]
    return Draws(
        weight / weight.sum(), posterior.point[picked], posterior.members[picked], posterior.sizes[picked]
    )


def pooling(draws: Draws, open_steps: Flags) -> Floats:
    """The matrix that averages over draws with the same open steps."""
    steps = np.sort(np.where(np.append(open_steps, False)[draws.members], draws.members, -1), axis=1)
    numbers: dict[bytes, int] = {}
    groups = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in steps])
    weights: Floats = (groups[:, None] == groups) * draws.weight[:, None]
    return np.asarray(weights / weights.sum(axis=0))


def predict_measured(belief: Belief, draws: Draws) -> tuple[Floats, Floats]:
    """The levels of the measured subjects (subject by draw), and the machines' levels now (machine by draw).

    Explanations that differ on the latest build differ on the host too. That is what makes a run of a
    well-known build worth its time when the host drifts.
    """
    grid, pattern = belief.posterior.grid, belief.posterior.causes.pattern
    levels = np.einsum("dk,dks->ds", draws.sizes, pattern[draws.members])
    misfit = np.column_stack([-levels, np.ones(len(levels))])
    pull = (grid.products[draws.point, :-1] @ misfit[:, :, None])[:, :, 0]
    levels += grid.offset[draws.point, None] ** 2 * (pull @ grid.same_kernel)
    misfit[:, :-1] = -levels
    hosts = belief.analysis.fit.host[grid.setting[draws.point]] @ misfit[:, :, None]
    return levels.T, hosts[:, :, 0].T


def predict_unmeasured(belief: Belief, draws: Draws, open_steps: Flags) -> tuple[list[int], Floats, Floats]:
    """Commits worth a thought, their levels (commit by draw), and each one's chance to be needed later."""
    graph, commit_groups, causes = belief.graph, belief.commit_groups, belief.posterior.causes
    kinds = np.append(causes.kind, -1)[draws.members]
    row, slot = np.nonzero((kinds == STEP) | (kinds == OLDER_CHANGE))
    cause = draws.members[row, slot]  # each gets one bit
    steps = np.flatnonzero(causes.kind[cause] == STEP)
    quantiles = (belief.analysis.random.random() + GOLDEN_RATIO * np.arange(len(steps))) % 1
    quantiles[commit_groups.eligibility[cause[steps]] != BLAMABLE] = 0.5  # no use in telling these apart
    places = commit_groups.pick(cause[steps], quantiles)

    seeds: dict[int, int] = defaultdict(int)
    needed: dict[int, float] = defaultdict(float)
    open_bits = 0
    for bit, commit, weight in zip(steps.tolist(), places.tolist(), draws.weight[row[steps]], strict=True):
        seeds[commit] |= 1 << bit
        if open_steps[cause[bit]]:
            open_bits |= 1 << bit
            for near in (commit, *graph.parents[commit]):
                needed[near] += weight
    for bit in np.flatnonzero(causes.kind[cause] == OLDER_CHANGE).tolist():
        for commit in causes.sources[int(cause[bit])].tolist():
            seeds[commit] |= 1 << bit
    masks = graph.spread(seeds)

    # The test of an odd build takes another kernel, which the commits next to it may not build.
    doubtful = math.isfinite(causes.kernel_changes.rate) and (kinds == ODD_BUILD).any()
    novel = (
        np.flatnonzero((causes.kernel_changes.factor > NO_TRACE)[commit_groups.label]).tolist()
        if doubtful
        else []
    )
    commits = shortlist(graph, belief.analysis, masks, open_bits, list(needed), novel)
    effects = np.zeros((len(cause), len(draws.weight)))
    effects[np.arange(len(cause)), row] = draws.sizes[row, slot]
    levels = unpack([masks[commit] for commit in commits], len(cause)) @ effects
    levels += graph.progress(commits)[:, None] * (draws.sizes * (kinds == SLOPE)).sum(axis=1)
    levels += _shared_odd_builds(belief, draws, commits, kinds == ODD_BUILD)
    return commits, levels, np.minimum([needed.get(commit, 0.0) for commit in commits], 1.0)


def _shared_odd_builds(belief: Belief, draws: Draws, commits: list[int], odd_builds: Flags) -> Floats | float:
    """Commit by draw. Where most commits build alike, a neighbour of an odd build may well share it."""
    graph, causes = belief.graph, belief.posterior.causes
    if math.isinf(causes.kernel_changes.rate) or not commits:
        return 0.0
    subjects = belief.analysis.seen.subjects
    places = [place for subject, place in subjects.items() if subject.plain]
    alike = np.exp(-causes.kernel_changes.rate * graph.distances(commits, plain_commits(graph, subjects)))
    levels = np.zeros((len(commits), len(draws.weight)))
    for cause in np.unique(draws.members[odd_builds]).tolist():
        share = (alike * causes.pattern[cause, places]).max(axis=1)
        levels += share[:, None] * (draws.sizes * (draws.members == cause)).sum(axis=1)
    return levels
