"""What the kernels' hashes say about the commits that change what is built. Only those can be culprits."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.belief.commit_groups import CommitGroups
from bisectperf.search.belief.priors import OUTSIDE
from bisectperf.search.noise.observations import Observations

NO_TRACE = 1e-6  # for a step between a commit and a descendant with the same kernel
MANY = 5  # such commits that give enough kernels to tell a step from an accident
RATES = np.geomspace(1e-7, 12, 120)  # -log of the share of commits that leave the kernel as it is


@dataclass(frozen=True)
class KernelChanges:
    factor: Floats  # on the prior of each group
    count: float  # how many the range is expected to hold
    rate: float = math.inf  # commits at a distance d have one kernel with a chance of exp(-rate * d)
    undone: bool = False  # a kernel came back after another, so the count leaves some out

    @property
    def accident_weight(self) -> float:
        """From 1 down to nearly 0: how well builds can differ without any one commit being the cause.

        Where a single commit changes the kernel, any difference is that commit's, be it by code layout.
        """
        return 1.0 if self.undone else float(np.clip(((self.count - 1) / (MANY - 1)) ** 4, 1e-5, 1))


def find_kernel_changes(graph: Graph, commit_groups: CommitGroups, seen: Observations) -> KernelChanges:
    """Equal kernels clear the commits between them, and unequal ones prove a commit that changes it there.

    The prior of the cleared commits goes to the others. The rarer such commits are, the less the length of a
    stretch that is known to hold one matters.
    """
    sizes = np.bincount(commit_groups.label, commit_groups.priors.bulk).astype(np.float64)
    holds = commit_groups.within[:, [commit_groups.place[subject] for subject in seen.subjects]].T
    inside = holds & (commit_groups.eligibility != OUTSIDE)
    below = inside.astype(np.float32) @ ~inside.T == 0  # the second subject has all commits of the first
    layouts = np.array([subject.layout for subject in seen.subjects])
    below &= layouts[:, None] == layouts  # another layout is another kernel, whatever the commits are
    same = seen.kernels[:, None] == seen.kernels
    # Where each of two has commits that the other lacks, nothing follows: those may do the same thing.
    lesser, greater = np.nonzero(below & same)
    cleared = (inside[greater] & ~inside[lesser]).any(axis=0)
    if not cleared.any():
        return KernelChanges(np.ones(len(sizes)), float(sizes.sum()))

    roots = _roots(graph, commit_groups, holds)
    stretches, undone = _stretches(inside & ~cleared, sizes, below & ~same & (roots[:, None] == roots))
    lengths = stretches @ sizes
    proven = -np.expm1(
        -RATES[:, None] * lengths
    )  # by rate: the chance of a commit that changes it in each stretch
    likeliest = int(np.argmax(np.log(proven).sum(axis=1) - RATES * sizes[cleared].sum()))
    density = np.where(cleared, 0.0, -np.expm1(-RATES[likeliest])) * (
        1 + (1 / proven[likeliest] - 1) @ stretches
    )
    scale = commit_groups.mass.sum() / max(float(commit_groups.mass @ density), 1e-300)
    count = max(float(sizes @ density), len(stretches))
    return KernelChanges(np.where(cleared, NO_TRACE, density * scale), count, float(RATES[likeliest]), undone)


def _roots(graph: Graph, commit_groups: CommitGroups, holds: Flags) -> Ints:
    """Equal numbers for the subjects that have the same history from before the range."""
    complete = holds[:, commit_groups.label[graph.bases or [graph.old]]].all(axis=1)
    forks = np.unique(holds[:, commit_groups.eligibility == OUTSIDE], axis=0, return_inverse=True)[1]
    return np.where(complete, -1, forks.ravel())


def _stretches(holds: Flags, sizes: Floats, differing: Flags) -> tuple[Flags, bool]:
    """Disjoint sets of groups that each change the kernel, and whether only cleared groups part two kernels.

    `differing` flags the pairs of subjects with unequal kernels, of which the second contains the first.
    """
    lesser, greater = np.nonzero(differing)
    between = holds[greater] & ~holds[lesser]
    left = between[np.argsort(between @ sizes, kind="stable")]
    filled = left.any(axis=1)
    found, left = [], left[filled]
    while len(left):
        found.append(left[0])
        left = left[~left[:, left[0]].any(axis=1)]
    return np.array(found, np.bool_).reshape(-1, len(sizes)), not filled.all()
