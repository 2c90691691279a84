"""Questions about ancestry. Commits are positions in `History.commits`; memory is linear in their number."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import breadth_first_order

from bisectperf.model import Subject
from bisectperf.planning import History
from bisectperf.search.arrays import Flags, Floats, Ints

LANDMARKS = 1024


def unpack(masks: Sequence[int], bits: int) -> Flags:
    """A row of flags for each bit mask."""
    width = bits // 8 + 1
    raw = np.frombuffer(b"".join([mask.to_bytes(width, "little") for mask in masks]), np.uint8)
    return np.unpackbits(raw.reshape(len(masks), width), axis=1, count=bits, bitorder="little").view(np.bool_)


class Graph:
    def __init__(self, history: History) -> None:
        self.history = history
        self.ids = history.commits
        self.parents = history.parents
        self.size = len(self.ids)
        self.outside = history.outside
        self.index = {commit: position for position, commit in enumerate(self.ids)}
        self.old = self.index[history.old]
        self.new = self.size - 1
        self.bases = [self.index[base] for base in history.bases]
        self.parent_counts: Ints = np.fromiter(map(len, self.parents), np.intp, self.size)
        targets = np.fromiter(chain.from_iterable(self.parents), np.int32)
        starts = np.concatenate([[0], np.cumsum(self.parent_counts)]).astype(np.int32)
        self._edges = csr_matrix((np.ones(len(targets)), targets, starts), shape=(self.size, self.size))
        self._ancestors: dict[int, Flags] = {}

    def subject(self, commit: int) -> Subject:
        return Subject(self.ids[commit])

    def short(self, commit: int) -> str:
        return self.ids[commit][:12]

    def ancestors(self, commit: int) -> Flags:
        """The commit and all that it contains. The result is shared: do not change it."""
        if commit not in self._ancestors:
            flags = np.zeros(self.size, np.bool_)
            flags[breadth_first_order(self._edges, commit, return_predecessors=False)] = True
            self._ancestors[commit] = flags
        return self._ancestors[commit]

    def contents(self, subject: Subject) -> Flags:
        """The commits whose changes are in the subject."""
        flags = self.ancestors(self.index[subject.commit])
        if subject.reverts:
            flags = flags.copy()
            for commit in map(self.index.__getitem__, subject.reverts):
                flags[commit] = False
                if len(self.parents[commit]) > 1:  # all that the merge brought goes with it
                    brought = self.ancestors(commit) & ~self.ancestors(self.parents[commit][0])
                    flags[self.outside :] &= ~brought[self.outside :]
        return flags

    def knows(self, subject: Subject) -> bool:
        """Whether the subject is a commit of this history, at most with others reverted."""
        if subject.variant or subject.image:
            return False
        return all(commit in self.index for commit in (subject.commit, *subject.reverts))

    def spread(self, seeds: Mapping[int, int]) -> list[int]:
        """For each commit, the union of the bit masks of the seeds that it contains."""
        masks = [0] * self.size
        for commit, mask in seeds.items():
            masks[commit] = mask
        parents = self.parents
        for commit in range(min(seeds, default=self.size), self.size):
            mask = masks[commit]
            for parent in parents[commit]:
                mask = mask | masks[parent] if mask else masks[parent]
            masks[commit] = mask
        return masks

    def near_descendants(self, commit: int, passing: Flags) -> Iterator[int]:
        """Descendants in the order of how little else they contain, but for those flagged as `passing`."""
        children = self._children
        queue, seen = [(0, commit)], {commit}
        while queue:
            _, nearest = heapq.heappop(queue)
            if nearest != commit and not passing[nearest]:
                yield nearest
            for child in children.indices[children.indptr[nearest] : children.indptr[nearest + 1]].tolist():
                if child not in seen:
                    seen.add(child)
                    heapq.heappush(queue, (self._sketches[child].bit_count(), child))

    def progress(self, commits: Sequence[int]) -> Floats:
        """About which share of the range each commit contains."""
        return np.array([self._sketches[commit].bit_count() / len(self._landmarks) for commit in commits])

    def distances(self, rows: Sequence[int], columns: Sequence[int]) -> Floats:
        """About how many commits one of each pair contains and the other does not."""
        left, right = (
            unpack([self._sketches[commit] for commit in commits], len(self._landmarks)).astype(np.float32)
            for commits in (rows, columns)
        )
        differing = left.sum(axis=1)[:, None] + right.sum(axis=1) - 2 * left @ right.T
        estimate = differing * ((self.size - self.outside) / len(self._landmarks))
        # Landmarks are too sparse to tell neighbours apart; generations do that.
        generations = np.abs(self._generations[list(rows), None] - self._generations[list(columns)])
        return np.asarray(np.maximum(estimate, generations), np.float64)

    @cached_property
    def _children(self) -> csr_matrix:
        return self._edges.T.tocsr()

    @cached_property
    def _landmarks(self) -> list[int]:
        count = min(LANDMARKS, self.size - self.outside)
        return [int(commit) for commit in np.linspace(self.outside, self.new, count).round()]

    @cached_property
    def _sketches(self) -> list[int]:
        """Which of a fixed number of evenly spaced commits each commit contains."""
        return self.spread({commit: 1 << bit for bit, commit in enumerate(self._landmarks)})

    @cached_property
    def _generations(self) -> Ints:
        depths = [0] * self.size
        for commit, parents in enumerate(self.parents):
            for parent in parents:
                depths[commit] = max(depths[commit], depths[parent] + 1)
        return np.array(depths)
