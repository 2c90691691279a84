"""The few unmeasured commits that are worth weighing, what each would show, and what its build would cost.

Explanations are drawn from the posterior.
Each drawn culprit is one bit, and a commit's mask holds the bits of those that it contains.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bisectperf.model import Subject
from bisectperf.planning import Evidence
from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.belief.causes import OLDER_CHANGE, SLOPE, STEP
from bisectperf.search.belief.graph import Graph, unpack
from bisectperf.search.belief.posterior import Belief
from bisectperf.search.belief.priors import BLAMABLE
from bisectperf.search.noise.analysis import Analysis


def shortlist(
    graph: Graph, analysis: Analysis, masks: list[int], open_bits: int, needed: list[int]
) -> list[int]:
    """The pending commits, the best at splitting the draws, free ones, and some that may be needed anyway."""
    evidence = analysis.evidence
    taken = {subject.commit for subject in (*analysis.seen.subjects, *evidence.unusable) if subject.plain}
    pending = [commit for commit in plain_commits(graph, analysis.pending) if graph.ids[commit] not in taken]
    groups = split(open_bits, (masks[commit] for commit in pending))
    commits = [*pending, *best_splitters(earliest(masks), masks, groups, 12)]
    commits += analysis.random.sample(needed, min(len(needed), 48))

    free = {*evidence.cached, *(subject.commit for subject in evidence.built if subject.plain)} - taken
    ready = sorted(graph.index[commit] for commit in free if commit in graph.index)
    commits += best_splitters(ready, masks, groups, 24)
    if failed_commits(graph, analysis):
        splitting = [commit for commit, mask in enumerate(masks) if 0 != mask & open_bits != open_bits]
        commits += analysis.random.sample(splitting, min(len(splitting), 64))
        # A branch often builds although the tree that it was merged into does not.
        tips = [
            tip
            for parents in graph.parents
            for tip in parents[1:]
            if 0 != masks[tip] & open_bits != open_bits
        ]
        commits += analysis.random.sample(tips, min(len(tips), 96))
    return [commit for commit in dict.fromkeys(commits) if graph.ids[commit] not in taken]


def earliest(masks: list[int]) -> list[int]:
    """Of commits that contain the same draws, the earliest stands for all."""
    return list(dict(zip(reversed(masks), range(len(masks) - 1, -1, -1), strict=True)).values())


def split(bits: int, masks: Iterable[int]) -> list[int]:
    """The groups of bits that commits with these masks cannot tell apart."""
    groups = [bits]
    for mask in masks:
        groups = [part for group in groups for part in (group & mask, group & ~mask) if part]
    return groups


def best_splitters(commits: Sequence[int], masks: list[int], groups: list[int], count: int) -> list[int]:
    """Those of the commits that come nearest to halving every group."""
    sized = [(group, group.bit_count()) for group in groups]

    def imbalance(commit: int) -> int:
        return sum(abs(2 * (masks[commit] & group).bit_count() - size) for group, size in sized)

    return sorted(commits, key=imbalance)[:count]


def plain_commits(graph: Graph, subjects: Iterable[Subject]) -> list[int]:
    return [graph.index[subject.commit] for subject in subjects if subject.plain and graph.knows(subject)]


def failed_commits(graph: Graph, analysis: Analysis) -> list[int]:
    return sorted(plain_commits(graph, analysis.evidence.unusable))


def chance_to_work(graph: Graph, analysis: Analysis, commits: list[int]) -> Floats:
    """Breakage comes in stretches, so a commit is judged by the nearest ones that were tried (`broken`)."""
    failed = failed_commits(graph, analysis)
    if not failed or not commits:
        return np.ones(len(commits))
    failed = failed[:: len(failed) // 200 + 1]  # a user can skip thousands at once
    worked = plain_commits(graph, analysis.seen.subjects)
    closeness = 1 / (1 + graph.distances(commits, worked + failed)) ** 2
    return np.asarray(0.02 + 0.98 * closeness[:, : len(worked)].sum(axis=1) / closeness.sum(axis=1))


DRAWS = 128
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
    """Where one outcome is far ahead, its rivals get half of the draws, with weights to match.

    Rivals that are unlikely would otherwise get no draw, and no probe could settle the last doubt.
    """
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
    count = max(DRAWS, min(DRAWS_A_SLOT * analysis.goal.slots, MOST_DRAWS))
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

    commits = shortlist(graph, belief.analysis, masks, open_bits, list(needed))
    effects = np.zeros((len(cause), len(draws.weight)))
    effects[np.arange(len(cause)), row] = draws.sizes[row, slot]
    levels = unpack([masks[commit] for commit in commits], len(cause)) @ effects
    levels += graph.progress(commits)[:, None] * (draws.sizes * (kinds == SLOPE)).sum(axis=1)
    return commits, levels, np.minimum([needed.get(commit, 0.0) for commit in commits], 1.0)


MOST_HEAVY_COMMITS = 256  # those that rebuild most
# Beyond this ratio, the search would make many cheap builds that teach little (`headers`).
MOST_COST_RATIO = 4.0


def relative_build_costs(graph: Graph, evidence: Evidence, commits: list[int]) -> Floats | float:
    """For each commit, a factor on the usual time of a build."""
    costs, built = evidence.costs, plain_commits(graph, evidence.built)
    if not (costs.object_s and evidence.rebuilds and built and commits):
        return 1.0
    heavy = sorted(evidence.rebuilds, key=lambda commit: -evidence.rebuilds[commit])[:MOST_HEAVY_COMMITS]
    masks = graph.spread({graph.index[commit]: 1 << bit for bit, commit in enumerate(heavy)})
    own, others = (unpack([masks[commit] for commit in some], len(heavy)) for some in (commits, built))
    # The objects that two headers go into mostly overlap, so the largest count stands for all.
    objects = ((own[:, None] != others) * np.array([evidence.rebuilds[one] for one in heavy])).max(axis=2)
    seconds = costs.link_s + costs.object_s * objects.min(axis=1)
    return np.asarray(np.minimum(seconds, MOST_COST_RATIO * seconds.min()) / max(costs.build_s, 1e-6))
