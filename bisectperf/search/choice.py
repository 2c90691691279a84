"""Which measurement teaches most for its cost.

Explanations are drawn from the posterior, and each predicts what a measurement would show. A measurement
teaches as much as these predictions disagree, beyond its own noise.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from bisectperf.model import Subject
from bisectperf.planning import Request
from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.belief import Belief
from bisectperf.search.causes import LEGACY, RAMP, STEP
from bisectperf.search.graph import unpack
from bisectperf.search.scope import BLAMABLE

DRAWS = 128
DRAWS_AMID_FAILURES = 384  # where only short branches may be left to try
RUN_COUNTS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32])
GOLDEN = 0.6180339887498949  # its multiples fill the unit interval evenly


@dataclass(frozen=True)
class Choice:
    request: Request
    gain: float  # nats


@dataclass(frozen=True)
class _Draws:
    weight: Floats
    cell: Ints
    members: Ints
    sizes: Floats


def choose(belief: Belief, hunted: Flags, suspect: int | None) -> Choice | None:
    """`hunted` flags the steps that are still to be located. None: there is nothing left to measure."""
    study = belief.study
    draws = _draw(belief, hunted, suspect)
    known, host = _predict_measured(belief, draws)
    commits, unknown, needed = _predict_unmeasured(belief, draws, hunted)
    subjects = [*study.seen.subjects, *map(belief.graph.subject, commits)]
    fresh = np.arange(len(subjects)) >= len(known)
    # Only disagreement that goes with the open question counts. The rest is as good as noise.
    predicted = np.vstack([known + host, host])
    relevant = predicted @ _pooling(draws, hunted)
    aside = (predicted - relevant) ** 2 @ draws.weight
    aside = np.concatenate([aside[:-1], np.full(len(commits), aside[-1])])
    gain = _information(belief, draws, np.vstack([relevant[:-1], unknown + relevant[-1]]), aside, fresh)

    costs = study.costs
    unbuilt = np.array([subject not in study.evidence.built for subject in subjects])
    works = np.concatenate([np.ones(len(known)), _chance_to_work(belief, commits)])[:, None]
    boots = np.ceil(RUN_COUNTS / (costs.runs_per_boot or RUN_COUNTS[-1]))
    measuring_s = boots * costs.boot_s + (RUN_COUNTS + 0.5) * max(costs.run_s, 1e-6)
    rate = works * gain / (unbuilt[:, None] * costs.build_s + works * measuring_s)
    rate[fresh] *= 1 + needed[:, None] / 2  # the confirmation would have to build these anyway

    pending = {request.subject for request in study.evidence.pending}
    for place in np.argsort(-rate.max(axis=1), kind="stable").tolist():
        subject = subjects[place]
        if study.usable(subject) and subject not in pending and not _marked(belief, subject):
            best = int(rate[place].argmax())
            runs = int(RUN_COUNTS[best])
            if fresh[place] and not study.long_runs:
                runs = max(2, round(runs * 0.6))  # the rest can follow if the first leave doubt
            return Choice(Request(subject, runs, "search"), float(works[place, 0] * gain[place, best]))
    return None


def _marked(belief: Belief, subject: Subject) -> bool:
    graph, scope = belief.graph, belief.classes.scope
    if not scope.user or subject in (belief.study.old, belief.study.new) or subject.reverts:
        return False
    return scope.side(graph.index[subject.commit]) is not None


def _draw(belief: Belief, hunted: Flags, suspect: int | None) -> _Draws:
    """Where one outcome is far ahead, its rivals get half of the draws, with weights to match."""
    posterior = belief.posterior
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
    count = DRAWS_AMID_FAILURES if _failed(belief) else DRAWS
    points = (np.arange(count) + belief.study.random.random()) / count * cumulative[-1]
    picked = order[np.minimum(np.searchsorted(cumulative, points), len(order) - 1)]
    weight = 1 / boost[picked]
    return _Draws(
        weight / weight.sum(), posterior.cell[picked], posterior.members[picked], posterior.sizes[picked]
    )


def _pooling(draws: _Draws, hunted: Flags) -> Floats:
    """The matrix that averages over draws with the same open steps."""
    steps = np.sort(np.where(np.append(hunted, False)[draws.members], draws.members, -1), axis=1)
    numbers: dict[bytes, int] = {}
    groups = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in steps])
    weights: Floats = (groups[:, None] == groups) * draws.weight[:, None]
    return np.asarray(weights / weights.sum(axis=0))


def _predict_measured(belief: Belief, draws: _Draws) -> tuple[Floats, Floats]:
    """The levels of the measured subjects (subject by draw), and the host's level now, in each draw.

    Explanations that differ on the latest build differ on the host too. That is what makes a run of a
    well-known build worth its time when the host drifts.
    """
    cells, pattern = belief.posterior.cells, belief.posterior.causes.pattern
    levels = np.einsum("dk,dks->ds", draws.sizes, pattern[draws.members])
    misfit = np.column_stack([-levels, np.ones(len(levels))])
    pull = (cells.products[draws.cell, :-1] @ misfit[:, :, None])[:, :, 0]
    levels += cells.offset[draws.cell, None] ** 2 * (pull @ cells.same_kernel)
    misfit[:, :-1] = -levels
    return levels.T, np.sum(belief.study.fit.host[cells.setting[draws.cell]] * misfit, axis=1)


def _predict_unmeasured(belief: Belief, draws: _Draws, hunted: Flags) -> tuple[list[int], Floats, Floats]:
    """Commits worth a thought, their levels (commit by draw), and each one's chance to be needed later."""
    graph, classes, causes = belief.graph, belief.classes, belief.posterior.causes
    kinds = np.append(causes.kind, -1)[draws.members]
    draw, slot = np.nonzero((kinds == STEP) | (kinds == LEGACY))
    cause = draws.members[draw, slot]  # each gets one bit
    steps = np.flatnonzero(causes.kind[cause] == STEP)
    quantiles = (belief.study.random.random() + GOLDEN * np.arange(len(steps))) % 1
    quantiles[classes.standing[cause[steps]] != BLAMABLE] = 0.5  # no use in telling these apart
    places = classes.pick(cause[steps], quantiles)

    seeds: dict[int, int] = defaultdict(int)
    needed: dict[int, float] = defaultdict(float)
    open_bits = 0
    for bit, commit, weight in zip(steps.tolist(), places.tolist(), draws.weight[draw[steps]], strict=True):
        seeds[commit] |= 1 << bit
        if hunted[cause[bit]]:
            open_bits |= 1 << bit
            for near in (commit, *graph.parents[commit]):
                needed[near] += weight
    for bit in np.flatnonzero(causes.kind[cause] == LEGACY).tolist():
        for commit in causes.sources[int(cause[bit])].tolist():
            seeds[commit] |= 1 << bit
    masks = graph.spread(seeds)

    commits = _shortlist(belief, masks, open_bits, needed)
    effects = np.zeros((len(cause), len(draws.weight)))
    effects[np.arange(len(cause)), draw] = draws.sizes[draw, slot]
    levels = unpack([masks[commit] for commit in commits], len(cause)) @ effects
    levels += graph.progress(commits)[:, None] * (draws.sizes * (kinds == RAMP)).sum(axis=1)
    return commits, levels, np.minimum([needed.get(commit, 0.0) for commit in commits], 1.0)


def _shortlist(belief: Belief, masks: list[int], open_bits: int, needed: dict[int, float]) -> list[int]:
    """Drawn commits and their parents, those that best halve the draws, and others that split them."""
    graph, study = belief.graph, belief.study
    # Of commits that contain the same draws, the earliest stands for all.
    earliest = dict(zip(reversed(masks), range(graph.new, -1, -1), strict=True))
    total = open_bits.bit_count()
    halving = sorted(earliest, key=lambda mask: abs(2 * (mask & open_bits).bit_count() - total))
    commits = [earliest[mask] for mask in halving[:12]]
    commits += study.random.sample(list(needed), min(len(needed), 48))
    if _failed(belief):
        splitting = [commit for commit, mask in enumerate(masks) if 0 != mask & open_bits != open_bits]
        commits += study.random.sample(splitting, min(len(splitting), 64))
        # A branch often builds although the tree that it was merged into does not.
        tips = [
            tip
            for parents in graph.parents
            for tip in parents[1:]
            if 0 != masks[tip] & open_bits != open_bits
        ]
        commits += study.random.sample(tips, min(len(tips), 96))
    taken = {subject.commit for subject in (*study.seen.subjects, *study.evidence.unusable) if subject.plain}
    return [commit for commit in dict.fromkeys(commits) if graph.ids[commit] not in taken]


def _information(belief: Belief, draws: _Draws, predicted: Floats, aside: Floats, fresh: Flags) -> Floats:
    """Nats, by subject and number of runs: the entropy of "high or low", as far as the noise lets it show."""
    study, cells = belief.study, belief.posterior.cells
    fit, setting = study.fit, cells.setting[draws.cell]
    deviations = predicted - (predicted @ draws.weight)[:, None]
    disagreement = deviations**2 @ draws.weight
    high = np.clip((deviations > 0) @ draws.weight, 1e-9, 1 - 1e-9)
    entropy = (entr(high) + entr(1 - high))[:, None]

    scaled = draws.weight * cells.sigma[draws.cell] ** 2
    boots = np.ceil(RUN_COUNTS / (study.costs.runs_per_boot or RUN_COUNTS[-1]))
    variance = (
        scaled.sum() / RUN_COUNTS
        + scaled @ fit.boot[setting] ** 2 / boots
        + scaled @ fit.wander[setting] ** 2 * (2 + RUN_COUNTS) / 3
        + scaled @ fit.host_variance[setting]
    )
    # A new build brings an unknown offset; that of a measured one is partly known.
    visits = np.zeros(len(fresh))
    visits[~fresh] = np.bincount(study.seen.subject, study.seen.weight)
    offsets = cells.offset[draws.cell] ** 2
    variance = variance + ((offsets / (1 + visits[:, None] * offsets)) @ scaled + aside)[:, None]
    return np.asarray(entropy * -np.expm1(-disagreement[:, None] / (2 * variance * entropy)))


def _failed(belief: Belief) -> list[int]:
    graph, unusable = belief.graph, belief.study.evidence.unusable
    return sorted(
        graph.index[subject.commit] for subject in unusable if subject.plain and graph.knows(subject)
    )


def _chance_to_work(belief: Belief, commits: list[int]) -> Floats:
    """Breakage comes in stretches, so a commit is judged by the nearest ones that were tried."""
    graph, study = belief.graph, belief.study
    failed = _failed(belief)
    if not failed or not commits:
        return np.ones(len(commits))
    failed = failed[:: len(failed) // 200 + 1]  # a user can skip thousands at once
    worked = [graph.index[subject.commit] for subject in study.seen.subjects if subject.plain]
    closeness = 1 / (1 + graph.distances(commits, worked + failed)) ** 2
    return np.asarray(0.02 + 0.98 * closeness[:, : len(worked)].sum(axis=1) / closeness.sum(axis=1))
