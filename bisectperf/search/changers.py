"""What the kernels' hashes say about the commits that change what is built. Only those can be culprits."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.classes import Classes
from bisectperf.search.graph import Graph
from bisectperf.search.observations import Observations
from bisectperf.search.scope import OUTSIDE

NO_TRACE = 1e-6  # for a step between a commit and a descendant with the same kernel
MANY = 5  # changers that give enough kernels to tell a step from an accident
RATES = np.geomspace(1e-7, 12, 120)  # -log of the share of commits that leave the kernel as it is


@dataclass(frozen=True)
class Changers:
    factor: Floats  # on the prior of each class
    count: float  # how many the range is expected to hold
    rate: float = math.inf  # commits at a distance d have one kernel with a chance of exp(-rate * d)
    undone: bool = False  # a kernel came back after another, so the count leaves some out

    @property
    def plenty(self) -> float:
        """From 1 down to nearly 0: how well builds can differ without any one commit being the cause.

        Where a single commit changes the kernel, any difference is that commit's, be it by code layout.
        """
        return 1.0 if self.undone else float(np.clip(((self.count - 1) / (MANY - 1)) ** 4, 1e-5, 1))


def find_changers(graph: Graph, classes: Classes, seen: Observations) -> Changers:
    """Equal kernels clear the commits between them, and unequal ones prove a changer there.

    The prior of the cleared commits goes to the others. The rarer changers are, the less the length of a
    stretch that is known to hold one matters.
    """
    sizes = np.bincount(classes.label, classes.scope.bulk).astype(np.float64)
    holds = classes.within[:, [classes.place[subject] for subject in seen.subjects]].T
    inside = holds & (classes.standing != OUTSIDE)
    below = inside.astype(np.float32) @ ~inside.T == 0  # the second subject has all commits of the first
    same = seen.kernels[:, None] == seen.kernels
    # Where each of two has commits that the other lacks, nothing follows: those may do the same thing.
    lesser, greater = np.nonzero(below & same)
    cleared = (inside[greater] & ~inside[lesser]).any(axis=0)
    if not cleared.any():
        return Changers(np.ones(len(sizes)), float(sizes.sum()))

    roots = _roots(graph, classes, holds)
    stretches, undone = _stretches(inside & ~cleared, sizes, below & ~same & (roots[:, None] == roots))
    lengths = stretches @ sizes
    proven = -np.expm1(-RATES[:, None] * lengths)  # by rate: the chance of a changer in each stretch
    likeliest = int(np.argmax(np.log(proven).sum(axis=1) - RATES * sizes[cleared].sum()))
    density = np.where(cleared, 0.0, -np.expm1(-RATES[likeliest])) * (
        1 + (1 / proven[likeliest] - 1) @ stretches
    )
    scale = classes.mass.sum() / max(float(classes.mass @ density), 1e-300)
    count = max(float(sizes @ density), len(stretches))
    return Changers(np.where(cleared, NO_TRACE, density * scale), count, float(RATES[likeliest]), undone)


def _roots(graph: Graph, classes: Classes, holds: Flags) -> Ints:
    """Equal numbers for the subjects that have the same history from before the range."""
    complete = holds[:, classes.label[graph.bases or [graph.old]]].all(axis=1)
    forks = np.unique(holds[:, classes.standing == OUTSIDE], axis=0, return_inverse=True)[1]
    return np.where(complete, -1, forks.ravel())


def _stretches(holds: Flags, sizes: Floats, differing: Flags) -> tuple[Flags, bool]:
    """Disjoint sets of classes that each hold a changer, and whether two kernels differ by cleared ones only.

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
