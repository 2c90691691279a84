"""Explanations drawn from the posterior, and what each predicts that a measurement would show."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.belief import Belief
from bisectperf.search.causes import FLUKE, LEGACY, RAMP, STEP
from bisectperf.search.changers import NO_TRACE
from bisectperf.search.graph import unpack
from bisectperf.search.scope import BLAMABLE
from bisectperf.search.shortlist import failed_commits, plain_commits, shortlist

DRAWS = 128
DRAWS_AMID_FAILURES = 384  # where only short branches may be left to try
DRAWS_A_SLOT = 12
MOST_DRAWS = 768
GOLDEN = 0.6180339887498949  # its multiples fill the unit interval evenly


@dataclass(frozen=True)
class Draws:
    weight: Floats
    cell: Ints
    members: Ints
    sizes: Floats


def draw(belief: Belief, hunted: Flags, suspect: int | None) -> Draws:
    """Where one outcome is far ahead, its rivals get half of the draws, with weights to match."""
    posterior, study = belief.posterior, belief.study
    if suspect is None:
        leading = posterior.holds(hunted).any(axis=1)
    else:
        leading = (posterior.members == belief.step(suspect)).any(axis=1)
    share = float(posterior.probability @ leading)
    boost = np.ones_like(posterior.probability)
    if suspect is not None and 0.5 < share < 1 - 1e-9:
        boost[~leading] = share / (1 - share)
    elif suspect is None and 1e-9 < share < 0.5:
        boost[leading] = (1 - share) / share
    # Sorted by their causes, so that evenly spaced draws give each class its due.
    order = np.argsort(posterior.members[:, 0], kind="stable")
    cumulative = np.cumsum((posterior.probability * boost)[order])
    count = DRAWS_AMID_FAILURES if failed_commits(belief.graph, study) else DRAWS
    count = max(count, min(DRAWS_A_SLOT * study.goal.slots, MOST_DRAWS))
    points = (np.arange(count) + study.random.random()) / count * cumulative[-1]
    picked = order[np.minimum(np.searchsorted(cumulative, points), len(order) - 1)]
    weight = 1 / boost[picked]
    return Draws(
        weight / weight.sum(), posterior.cell[picked], posterior.members[picked], posterior.sizes[picked]
    )


def pooling(draws: Draws, hunted: Flags) -> Floats:
    """The matrix that averages over draws with the same open steps."""
    steps = np.sort(np.where(np.append(hunted, False)[draws.members], draws.members, -1), axis=1)
    numbers: dict[bytes, int] = {}
    groups = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in steps])
    weights: Floats = (groups[:, None] == groups) * draws.weight[:, None]
    return np.asarray(weights / weights.sum(axis=0))


def predict_measured(belief: Belief, draws: Draws) -> tuple[Floats, Floats]:
    """The levels of the measured subjects (subject by draw), and the machines' levels now (machine by draw).

    Explanations that differ on the latest build differ on the host too. That is what makes a run of a
    well-known build worth its time when the host drifts.
    """
    cells, pattern = belief.posterior.cells, belief.posterior.causes.pattern
    levels = np.einsum("dk,dks->ds", draws.sizes, pattern[draws.members])
    misfit = np.column_stack([-levels, np.ones(len(levels))])
    pull = (cells.products[draws.cell, :-1] @ misfit[:, :, None])[:, :, 0]
    levels += cells.offset[draws.cell, None] ** 2 * (pull @ cells.same_kernel)
    misfit[:, :-1] = -levels
    hosts = belief.study.fit.host[cells.setting[draws.cell]] @ misfit[:, :, None]
    return levels.T, hosts[:, :, 0].T


def predict_unmeasured(belief: Belief, draws: Draws, hunted: Flags) -> tuple[list[int], Floats, Floats]:
    """Commits worth a thought, their levels (commit by draw), and each one's chance to be needed later."""
    graph, classes, causes = belief.graph, belief.classes, belief.posterior.causes
    kinds = np.append(causes.kind, -1)[draws.members]
    row, slot = np.nonzero((kinds == STEP) | (kinds == LEGACY))
    cause = draws.members[row, slot]  # each gets one bit
    steps = np.flatnonzero(causes.kind[cause] == STEP)
    quantiles = (belief.study.random.random() + GOLDEN * np.arange(len(steps))) % 1
    quantiles[classes.standing[cause[steps]] != BLAMABLE] = 0.5  # no use in telling these apart
    places = classes.pick(cause[steps], quantiles)

    seeds: dict[int, int] = defaultdict(int)
    needed: dict[int, float] = defaultdict(float)
    open_bits = 0
    for bit, commit, weight in zip(steps.tolist(), places.tolist(), draws.weight[row[steps]], strict=True):
        seeds[commit] |= 1 << bit
        if hunted[cause[bit]]:
            open_bits |= 1 << bit
            for near in (commit, *graph.parents[commit]):
                needed[near] += weight
    for bit in np.flatnonzero(causes.kind[cause] == LEGACY).tolist():
        for commit in causes.sources[int(cause[bit])].tolist():
            seeds[commit] |= 1 << bit
    masks = graph.spread(seeds)

    # The test of a fluke takes another kernel, which the commits next to it may not build.
    doubtful = math.isfinite(causes.changers.rate) and (kinds == FLUKE).any()
    novel = np.flatnonzero((causes.changers.factor > NO_TRACE)[classes.label]).tolist() if doubtful else []
    commits = shortlist(graph, belief.study, masks, open_bits, list(needed), novel)
    effects = np.zeros((len(cause), len(draws.weight)))
    effects[np.arange(len(cause)), row] = draws.sizes[row, slot]
    levels = unpack([masks[commit] for commit in commits], len(cause)) @ effects
    levels += graph.progress(commits)[:, None] * (draws.sizes * (kinds == RAMP)).sum(axis=1)
    levels += _shared_flukes(belief, draws, commits, kinds == FLUKE)
    return commits, levels, np.minimum([needed.get(commit, 0.0) for commit in commits], 1.0)


def _shared_flukes(belief: Belief, draws: Draws, commits: list[int], flukes: Flags) -> Floats | float:
    """Commit by draw. Where most commits build alike, a neighbour of a fluke may well share it."""
    graph, causes = belief.graph, belief.posterior.causes
    if math.isinf(causes.changers.rate) or not commits:
        return 0.0
    subjects = belief.study.seen.subjects
    places = [place for subject, place in subjects.items() if subject.plain]
    alike = np.exp(-causes.changers.rate * graph.distances(commits, plain_commits(graph, subjects)))
    levels = np.zeros((len(commits), len(draws.weight)))
    for cause in np.unique(draws.members[flukes]).tolist():
        share = (alike * causes.pattern[cause, places]).max(axis=1)
        levels += share[:, None] * (draws.sizes * (draws.members == cause)).sum(axis=1)
    return levels
