"""Commits that no measurement so far can tell apart form a group. The search scores groups, not commits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bisectperf.model import Subject
from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.belief.priors import Priors


@dataclass(frozen=True)
class CommitGroups:
    """Two commits are in one group if they have the same eligibility and the same probes contain them."""

    priors: Priors
    probes: tuple[Subject, ...]  # commits with imported verdicts, and measured subjects
    label: Ints  # of each commit
    eligibility: Ints  # of each group
    within: Flags  # group by probe

    @cached_property
    def mass(self) -> Floats:
        """The prior of each group."""
        return np.bincount(self.label, self.priors.prior).astype(np.float64)

    @cached_property
    def place(self) -> dict[Subject, int]:
        return {probe: place for place, probe in enumerate(self.probes)}

    @cached_property
    def _ordered(self) -> tuple[Ints, Floats, Ints]:
        order = np.argsort(self.label.astype(np.min_scalar_type(len(self.eligibility))), kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(self.label))])
        shares = self.priors.prior / np.maximum(self.mass, 1e-300)[self.label]
        return order, np.concatenate([[0], np.cumsum(shares[order])]), starts

    @property
    def bounds(self) -> tuple[Ints, Ints]:
        """The first and the last commit of each group."""
        order, _, starts = self._ordered
        return order[starts[:-1]], order[starts[1:] - 1]

    def members(self, label: int) -> Ints:
        order, _, starts = self._ordered
        return order[starts[label] : starts[label + 1]]

    def pick(self, labels: Ints, quantiles: Floats) -> Ints:
        """The commit at a quantile of the prior within each group."""
        order, cumulative, starts = self._ordered
        places = np.searchsorted(cumulative, cumulative[starts[labels]] + quantiles) - 1
        return order[np.clip(places, starts[labels], starts[labels + 1] - 1)]


def group_commits(
    graph: Graph, priors: Priors, probes: tuple[Subject, ...], earlier: CommitGroups | None
) -> CommitGroups:
    """`earlier` only saves work: the result is the same without it."""
    if earlier and earlier.priors is priors and probes[: len(earlier.probes)] == earlier.probes:
        commit_groups = earlier
    else:
        eligibility, label = np.unique(priors.eligibility, return_inverse=True)
        commit_groups = CommitGroups(
            priors, (), label, eligibility, np.zeros((len(eligibility), 0), np.bool_)
        )
    for probe in probes[len(commit_groups.probes) :]:
        halves = 2 * commit_groups.label + graph.contents(probe)
        present = np.bincount(halves) > 0
        origin, inside = np.divmod(np.flatnonzero(present), 2)
        commit_groups = CommitGroups(
            priors,
            (*commit_groups.probes, probe),
            (np.cumsum(present) - 1)[halves],
            commit_groups.eligibility[origin],
            np.column_stack([commit_groups.within[origin], inside == 1]),
        )
    return commit_groups
