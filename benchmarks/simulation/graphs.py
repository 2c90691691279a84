"""Merge graphs shaped like the kernel's: topic branches go into subsystem trees, and those into mainline."""

from __future__ import annotations

import random
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import breadth_first_order

from bisectperf.planning import History

FORK_POINTS = 4  # commits before the old end that side branches start from


class Dag:
    """Commits are numbers, parents first. The last of the `outside` ones is the old end."""

    def __init__(self, parents: list[list[int]], outside: int) -> None:
        self.parents = parents
        self.outside = outside
        self.size = len(parents)
        self.old, self.new = outside - 1, self.size - 1

    @cached_property
    def history(self) -> History:
        return History(
            [name(commit) for commit in range(self.size)], self.parents, self.outside, name(self.old)
        )

    @cached_property
    def _edges(self) -> tuple[csr_matrix, csr_matrix]:
        children = [commit for commit, parents in enumerate(self.parents) for _ in parents]
        parents = [parent for parents in self.parents for parent in parents]
        up = csr_matrix((np.ones(len(parents)), (children, parents)), shape=(self.size, self.size))
        return up, up.T.tocsr()

    def ancestors(self, commit: int) -> NDArray[np.bool_]:
        return self._reach(self._edges[0], commit)

    def descendants(self, commit: int) -> NDArray[np.bool_]:
        return self._reach(self._edges[1], commit)

    def _reach(self, edges: csr_matrix, commit: int) -> NDArray[np.bool_]:
        flags = np.zeros(self.size, np.bool_)
        flags[breadth_first_order(edges, commit, return_predecessors=False)] = True
        return flags


def name(commit: int) -> str:
    """An id of 40 digits whose first 12 are the commit's number."""
    return f"{commit:012d}".ljust(40, "f")


def number(commit: str) -> int:
    return int(commit[:12])


def line(size: int) -> Dag:
    """The old end, then `size` commits in a row."""
    return Dag([[], *([commit] for commit in range(size))], outside=1)


def kernel_like(size: int, seed: int) -> Dag:
    """About `size` commits."""
    rng = random.Random(f"graph/{size}/{seed}")
    parents: list[list[int]] = [[] for _ in range(FORK_POINTS + 1)]
    mainline = [FORK_POINTS]

    def add(*those: int) -> int:
        parents.append(list(dict.fromkeys(those)))
        return len(parents) - 1

    def series(tip: int) -> int:
        for _ in range(min(1 + int(rng.expovariate(1 / 5)), 40)):
            tip = add(tip)
        return tip

    while len(parents) < size:
        early = rng.random() < 0.4
        base = tip = rng.randrange(FORK_POINTS + 1) if early else rng.choice(mainline[-30:])
        quota = min(len(parents) + int(rng.paretovariate(1.1) * 4), len(parents) + size // 12 + 1, size)
        tip = series(tip)
        while len(parents) < quota:
            tip = add(tip, series(base)) if rng.random() < 0.5 else series(tip)
        mainline.append(add(mainline[-1], tip))
        if rng.random() < 0.3:
            mainline.append(add(mainline[-1]))
    add(mainline[-1])  # the release
    return Dag(parents, FORK_POINTS + 1)
