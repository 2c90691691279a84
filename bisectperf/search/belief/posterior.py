"""How likely each explanation of the evidence is.

An explanation is a set of causes at one point of a grid: a noise setting, and a size for the offsets between
builds. The sizes of the causes and σ are integrated out. Sets are too many to list, so they are explored
from the best ones, by adding, dropping or swapping one cause.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from bisectperf.search.arrays import Flags, Floats, Ints, normalised
from bisectperf.search.belief.causes import MINOR_SHARE, ODD_BUILD, STEP, Causes, list_causes
from bisectperf.search.belief.graph import Graph
from bisectperf.search.belief.priors import CommitGroups
from bisectperf.search.noise.analysis import Analysis
from bisectperf.search.noise.fit import Fit

# In σ: prior. With a coarser grid, false steps would make up for the misfit.
BUILD_OFFSETS = {
    0.0: 0.5,
    0.4: 0.13,
    0.7: 0.1,
    1.1: 0.08,
    1.7: 0.06,
    2.7: 0.05,
    4.5: 0.04,
    8.0: 0.02,
    15.0: 0.02,
}
USUAL_OFFSET = 0.02  # larger offsets between builds are less likely, however large σ is
STEP_COUNTS = (0.3, 1.0, 0.1, 0.03, 0.01, 0.004, 0.002)  # prior weights of no step, one, two, ...
SAME_DIRECTION = 0.9  # the chance that a step goes the way of the whole change
FURTHER_ODD_BUILD = 25.0  # where one build was an odd build, others are likelier to be (`accidents`)
CONTRARY_ODD_BUILD = 0.1  # but they tend to be off in the same direction (`lumpy`)
HUGE_ODD_BUILD = 0.3  # code layout rarely does more than this (`reverted`)
MOST_CAUSES = 14
MOST_SWAPS = 12  # sets that are extended after the descents
RIVALS = 4
NEGLIGIBLE = 14.0  # in log probability below the best


@dataclass(frozen=True)
class NoiseGrid:
    """Arrays run over the points first."""

    setting: Ints  # place in the `Fit`
    offset: Floats  # between builds, in σ
    sigma: Floats
    log_weight: Floats
    products: Floats  # as in `Fit`, with the builds' offsets integrated out
    same_kernel: Floats  # subject by subject


def make_grid(fit: Fit, kernels: Ints, causes: Causes) -> NoiseGrid:
    membership = (kernels[:, None] == np.arange(kernels.max() + 1)).astype(np.float64)
    by_kernel = fit.products[:, :, :-1] @ membership
    roots, vectors = np.linalg.eigh(membership.T @ by_kernel[:, :-1])
    turned = (by_kernel @ vectors)[:, None]
    offsets = np.array(list(BUILD_OFFSETS))
    growth = 1 + offsets[:, None] ** 2 * np.maximum(roots, 0)[:, None, :]
    shrunk = turned * (offsets[:, None] ** 2 / growth)[:, :, None, :]
    products = fit.products[:, None] - shrunk @ turned.swapaxes(2, 3)

    # Beside a large change, a real history's many tiny ones must not look significant.
    floor = 0.01 * abs(causes.whole)
    products[:, :, -1, -1] += fit.freedom * floor**2
    sigma = np.hypot(fit.sigma, floor)
    usual = max(USUAL_OFFSET, 0.05 * abs(causes.whole))
    prior = np.array(list(BUILD_OFFSETS.values())) / (1 + (offsets * sigma[:, None] / usual) ** 2)
    prior[offsets * sigma[:, None] > MINOR_SHARE * abs(causes.whole)] *= causes.kernel_changes.accident_weight
    log_prior = np.log(prior / prior.sum(axis=1, keepdims=True))
    setting = np.repeat(np.arange(len(sigma)), len(offsets))
    return NoiseGrid(
        setting=setting,
        offset=np.tile(offsets, len(sigma)),
        sigma=sigma[setting],
        log_weight=(fit.log_weight[:, None] + log_prior - np.log(growth).sum(axis=2) / 2).ravel(),
        products=products.reshape(-1, *products.shape[2:]),
        same_kernel=membership @ membership.T,
    )


@dataclass(frozen=True)
class Posterior:
    """Arrays run over the explanations first. Short sets are padded with the cause -1, of size 0."""

    causes: Causes
    grid: NoiseGrid
    probability: Floats
    point: Ints
    members: Ints
    sizes: Floats

    @cached_property
    def chance(self) -> Floats:
        """Of each cause."""
        return np.minimum(self._total(np.ones_like(self.sizes)), 1.0)

    @cached_property
    def size(self) -> Floats:
        """Of each cause, if it is real."""
        return self._total(self.sizes) / np.maximum(self.chance, 1e-300)

    @property
    def build_offset(self) -> float:
        """The spread of the offsets between builds."""
        return float(self.probability @ (self.grid.offset * self.grid.sigma)[self.point])

    def holds(self, causes: Flags) -> Flags:
        """Which members of each explanation are among the flagged causes."""
        return np.append(causes, False)[self.members]

    def chance_of_any(self, causes: Flags, at_least: float = 0.0) -> float:
        hits = self.holds(causes) & (np.abs(self.sizes) >= at_least)
        return float(self.probability @ hits.any(axis=1))

    def levels_given(self, cause: int) -> Floats:
        """The level of each subject, odd builds aside, if the cause is real."""
        weights = self.probability * (self.members == cause).any(axis=1)
        sizes = self._total(self.sizes, weights / max(weights.sum(), 1e-300))
        return np.asarray((sizes * (self.causes.kind != ODD_BUILD)) @ self.causes.pattern)

    def _total(self, values: Floats, weights: Floats | None = None) -> Floats:
        weighted = values * (self.probability if weights is None else weights)[:, None]
        totals = np.bincount(self.members.ravel() + 1, weighted.ravel(), len(self.causes.kind) + 1)
        return totals[1:].astype(np.float64)


def explain(fit: Fit, kernels: Ints, causes: Causes) -> Posterior:
    search = _SetSearch(make_grid(fit, kernels, causes), causes, fit.freedom)
    search.descend((), patient=True)
    # A rival to one of the steps may need several odd builds before it fits, which no single swap would find.
    steps = [cause for cause in search.leader if causes.kind[cause] == STEP]
    for others in [tuple(other for other in steps if other != step) for step in steps] or [()]:
        for rival in search.extend(others).rivals:
            search.descend(tuple(sorted((*others, rival))), patient=False)
    # Steps that came and went only fit together, which no single addition would find either (`relanded`).
    if len(causes.checked) > 1 and not set(causes.checked) <= set(steps):
        checked = tuple(sorted(causes.checked[-len(STEP_COUNTS) + 2 :]))
        search.extend(checked[:-1])  # which scores that set itself
        search.descend(checked, patient=True)
    limit = len(search.extended) + MOST_SWAPS
    while len(search.extended) < limit and (lead := search.next_lead()) is not None:
        for base in (*(lead[:place] + lead[place + 1 :] for place in range(len(lead))), lead):
            search.extend(base)
    return search.result()


@dataclass(frozen=True)
class _NextMoves:
    """Where to go on from a set.

    Large offsets between builds explain anything. That hides the gain from each single cause, so `helpful`
    goes by the points without offsets; and it forgives odd builds, so `rivals` go by all cells.
    """

    helpful: int | None  # the cause to add
    score: float  # with it
    rivals: list[int]  # the steps to add that fit best, whatever their priors


class _SetSearch:
    def __init__(self, grid: NoiseGrid, causes: Causes, freedom: float) -> None:
        self.grid, self.causes, self.freedom = grid, causes, freedom
        self.weighted = causes.pattern @ grid.products[:, :-1, :]  # point, cause, subject or value
        self.ridge = (grid.sigma[:, None] / causes.spread) ** 2  # the same for every cause
        self.own = np.einsum("gcs,cs->gc", self.weighted[:, :, :-1], causes.pattern) + self.ridge
        self.shown = self.weighted[:, :, -1]
        self.squares = grid.products[:, -1, -1]
        self.is_step, self.is_odd_build = causes.kind == STEP, causes.kind == ODD_BUILD

        self.onward = np.where(self.is_step, 2 * SAME_DIRECTION, 1.0)
        self.plain = np.flatnonzero(grid.offset == 0)
        self.steps = int(self.is_step.sum())
        self.extended: dict[tuple[int, ...], _NextMoves] = {}
        self.leader: tuple[int, ...] = ()
        self.leads: dict[tuple[int, ...], float] = {}
        self.followed = 0

        score = grid.log_weight - freedom / 2 * np.log(self.squares) + math.log(STEP_COUNTS[0])
        self.best = float(score.max())
        nothing = np.zeros((len(score), 0))
        self.found = [(score, np.arange(len(score)), nothing.astype(np.intp), nothing)]

    def descend(self, base: tuple[int, ...], patient: bool) -> None:
        """Add causes while that helps. Unless patient, stop once the set is larger than the best."""
        while (moves := self.extend(base)).helpful is not None:
            if not patient and len(base) >= len(self.leader) + (moves.score < self.best - NEGLIGIBLE):
                return
            base = tuple(sorted((*base, moves.helpful)))

    def extend(self, base: tuple[int, ...]) -> _NextMoves:
        """Score the base with each other cause."""
        if base not in self.extended:
            self.extended[base] = self._extend(base) if len(base) < MOST_CAUSES else _NextMoves(None, 0.0, [])
        return self.extended[base]

    def _extend(self, base: tuple[int, ...]) -> _NextMoves:
        held = np.array(base, np.intp)
        cross = self.weighted[:, held, :-1] @ self.causes.pattern.T  # point, member, cause
        block = cross[:, :, held] + self.ridge[:, :, None] * np.eye(len(held))
        inverse = np.linalg.inv(block)
        base_sizes = (inverse @ self.shown[:, held, None])[:, :, 0]
        base_squares = np.maximum(self.squares - (base_sizes * self.shown[:, held]).sum(axis=1), 1e-300)
        log_volume = len(held) * np.log(self.ridge[:, 0]) - np.linalg.slogdet(block)[1]
        base_score = self.grid.log_weight + log_volume / 2

        overlap = inverse @ cross
        precision = np.maximum(self.own - np.einsum("gkc,gkc->gc", cross, overlap), self.ridge)
        shown = self.shown - (base_sizes[:, None, :] @ cross)[:, 0]
        sizes = shown / precision
        squares = np.maximum(base_squares[:, None] - shown * sizes, 1e-9 * base_squares[:, None])
        base_prior, prior = self._log_priors(held)
        score = base_score[:, None] + (np.log(self.ridge / precision) - self.freedom * np.log(squares)) / 2
        score += prior

        before = (base_score - self.freedom / 2 * np.log(base_squares))[self.plain].max() + base_prior
        after = score[self.plain].max(axis=0)
        helpful = int(after.argmax()) if after.max() > before - 1 else None
        forgiving = score[:, : self.steps].max(axis=0)
        possible = np.flatnonzero(np.isfinite(forgiving))
        rivals = possible[np.argsort(prior[possible] - forgiving[possible])[:RIVALS]].tolist()

        score[:, self._scored_before(base)] = -np.inf
        point, cause = np.nonzero(score > max(self.best, score.max() - 5) - NEGLIGIBLE)
        if len(point):
            shift = overlap[point, :, cause]
            added, added_variance = sizes[point, cause, None], 1 / precision[point, cause, None]
            members = np.hstack([np.broadcast_to(held, shift.shape), cause[:, None]])
            all_sizes = np.hstack([base_sizes[point] - shift * added, added])
            variances = np.diagonal(inverse, axis1=1, axis2=2)[point] + shift**2 * added_variance
            variances = np.hstack([variances, added_variance]) * (squares[point, cause, None] / self.freedom)
            scores = score[point, cause] + self._log_size_priors(
                point, members, all_sizes, np.sqrt(variances)
            )
            self._keep(base, scores, point, members, all_sizes)
        return _NextMoves(helpful, float(after.max()), rivals)

    def _log_priors(self, held: Ints) -> tuple[float, Floats]:
        """Of the base, and of the base with each cause. The imported marks go by the step that suits them."""
        causes = self.causes
        steps, odd_builds = int(self.is_step[held].sum()), int(causes.accident[held].sum())
        agreement = causes.log_agreement[held].max(initial=-np.inf)
        common = causes.log_odds[held].sum() + max(odd_builds - 1, 0) * math.log(FURTHER_ODD_BUILD)
        base = common + _log_count_prior(steps) + (agreement if steps else 0.0)
        as_step = common + _log_count_prior(steps + 1) + np.maximum(agreement, causes.log_agreement)
        if steps:
            closeness = causes.log_closeness[held[:steps]]
            closest = closeness[:, held[:steps]].max()
            base += closest if steps > 1 else 0.0
            as_step[: closeness.shape[1]] += np.maximum(closeness.max(axis=0), closest)
        as_other = base + causes.accident * (math.log(FURTHER_ODD_BUILD) if odd_builds else 0.0)
        if not steps:
            # Nothing can tell an odd build of the new end from a step at it. Left at its odds, it would
            # outweigh the last commit of any long range.
            base += causes.log_one_commit * bool(odd_builds)
            as_other += causes.log_one_commit * (causes.accident | bool(odd_builds))
        prior = causes.log_odds + np.where(self.is_step, as_step, as_other)
        prior[held] = -np.inf
        return float(base), prior

    def _log_size_priors(self, point: Ints, members: Ints, sizes: Floats, errors: Floats) -> Floats:
        """The normal prior on sizes, corrected: no cause is tiny, and most steps go the way of the whole."""
        sizes = sizes if self.causes.whole >= 0 else -sizes
        onward = self.onward[members]
        ordinary = 3 * (self.grid.offset * self.grid.sigma)[point, None]  # an offset, no odd build (`flips`)
        smallest = np.maximum(self.causes.smallest, ordinary * self.is_odd_build[members])
        factors = onward * ndtr((sizes - smallest) / errors)
        factors += (2 - onward) * ndtr((-sizes - smallest) / errors)
        factors /= 1 + self.causes.lasting[members] * np.square(np.square(np.square(sizes / HUGE_ODD_BUILD)))
        accidents = self.causes.accident[members]
        contrary = np.minimum((accidents & (sizes > 0)).sum(axis=1), (accidents & (sizes < 0)).sum(axis=1))
        return np.asarray(np.log(factors + 1e-12).sum(axis=1) + contrary * math.log(CONTRARY_ODD_BUILD))

    def _scored_before(self, base: tuple[int, ...]) -> list[int]:
        """The causes that make a set which was already reached from another base."""
        members = frozenset(base)
        others = [set(other) - members for other in self.extended if len(other) == len(members)]
        return [min(extra) for extra in others if len(extra) == 1]

    def _keep(self, base: tuple[int, ...], scores: Floats, point: Ints, members: Ints, sizes: Floats) -> None:
        self.found.append((scores, point, members, sizes))
        top = float(scores.max())
        if top > self.best:
            self.best, self.leader = top, tuple(sorted(members[scores.argmax()].tolist()))
        totals = np.bincount(members[:, -1], np.exp(scores - top))
        for cause in np.argsort(-totals, kind="stable")[:4].tolist():
            if totals[cause] > 0:
                self.leads[tuple(sorted((*base, cause)))] = top + math.log(totals[cause])

    def next_lead(self) -> tuple[int, ...] | None:
        """The best set whose neighbours are yet to be scored, while that is worth it."""
        if not self.leads:
            return None
        lead = max(self.leads, key=self.leads.__getitem__)
        score = self.leads.pop(lead)
        self.followed += 1
        return lead if score > self.best - (6 if self.followed <= 4 else 1.5) else None

    def result(self) -> Posterior:
        scores = np.concatenate([part[0] for part in self.found])
        width = max(1, *(part[2].shape[1] for part in self.found))
        members, sizes = np.full((len(scores), width), -1), np.zeros((len(scores), width))
        start = 0
        for _, _, some_members, some_sizes in self.found:
            count, used = some_members.shape
            members[start : start + count, :used] = some_members
            sizes[start : start + count, :used] = some_sizes
            start += count
        keep = scores > self.best - NEGLIGIBLE
        point = np.concatenate([part[1] for part in self.found])
        return Posterior(
            self.causes, self.grid, normalised(scores[keep]), point[keep], members[keep], sizes[keep]
        )


def _log_count_prior(steps: int) -> float:
    """The factorial counts the orders in which the same steps could be drawn."""
    if steps >= len(STEP_COUNTS):
        return -math.inf
    return math.log(STEP_COUNTS[steps] * math.factorial(steps))


@dataclass(frozen=True)
class Belief:
    graph: Graph
    analysis: Analysis
    commit_groups: CommitGroups
    posterior: Posterior

    @cached_property
    def chance(self) -> Floats:
        """For each commit, the probability that it changed the metric."""
        commit_groups = self.commit_groups
        density = self.posterior.chance[: len(commit_groups.mass)] / np.maximum(commit_groups.mass, 1e-300)
        return np.minimum(density[commit_groups.label] * commit_groups.priors.prior, 1.0)

    def step(self, commit: int) -> int:
        """The cause that stands for a change at this commit."""
        return int(self.commit_groups.label[commit])

    def steps(self, eligibility: int) -> Flags:
        """Flags the causes that are steps among commits of this eligibility."""
        flags = np.zeros(len(self.posterior.causes.kind), np.bool_)
        flags[: len(self.commit_groups.eligibility)] = self.commit_groups.eligibility == eligibility
        return flags

    def main_step_chances(self) -> Floats:
        """For each group, the probability that it holds the largest step."""
        posterior = self.posterior
        sizes = np.abs(posterior.sizes) * posterior.holds(posterior.causes.kind == STEP)
        largest = posterior.members[np.arange(len(sizes)), sizes.argmax(axis=1)]
        some = sizes.max(axis=1) > 0
        chances = np.bincount(largest[some], posterior.probability[some], len(self.commit_groups.mass))
        return chances.astype(np.float64)


def compute_belief(
    graph: Graph,
    analysis: Analysis,
    commit_groups: CommitGroups,
    earlier: Belief | None,
    cleared: Sequence[int] = (),
) -> Belief:
    """`earlier` saves work where only the pending requests have changed. No step lies at `cleared`."""
    if (
        earlier
        and earlier.commit_groups is commit_groups
        and (earlier.analysis.samples, earlier.analysis.built, earlier.analysis.costs)
        == (analysis.samples, analysis.built, analysis.costs)
    ):
        return Belief(graph, analysis, commit_groups, earlier.posterior)
    causes = list_causes(graph, commit_groups, analysis)
    causes.log_odds[commit_groups.label[list(cleared)]] = -np.inf
    posterior = explain(analysis.fit, analysis.seen.kernels, causes)
    return Belief(graph, analysis, commit_groups, posterior)


def effective_count(weights: Floats) -> int:
    """The number of equally likely commits that would be as hard to search as these."""
    weights = weights[weights > 0]
    if not len(weights):
        return 0
    shares = weights / weights.sum()
    return round(math.exp(-float(shares @ np.log(shares + 1e-300))))
