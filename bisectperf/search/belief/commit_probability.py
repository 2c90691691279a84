"""The posterior, seen commit by commit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bisectperf.search.arrays import Flags, Floats
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.belief.causes import STEP, list_causes
from bisectperf.search.belief.commit_groups import CommitGroups
from bisectperf.search.belief.posterior import Posterior, explain
from bisectperf.search.noise.fitted_evidence import Analysis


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
