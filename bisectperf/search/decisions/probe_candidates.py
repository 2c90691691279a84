"""The few unmeasured commits that are worth weighing, and how likely they are to build.

Each drawn culprit is one bit, and a commit's mask holds the bits of those that it contains.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from bisectperf.model import Subject
from bisectperf.search.arrays import Floats
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.noise.fitted_evidence import Analysis


def shortlist(
    graph: Graph, analysis: Analysis, masks: list[int], open_bits: int, needed: list[int], novel: list[int]
) -> list[int]:
    """The pending commits, the best at splitting the draws, free ones, and some that may be needed anyway.

    Some of the `novel` ones are added, wherever they lie, for the sake of their kernels.
    """
    evidence = analysis.evidence
    taken = {subject.commit for subject in (*analysis.seen.subjects, *evidence.unusable) if subject.plain}
    pending = [commit for commit in plain_commits(graph, analysis.pending) if graph.ids[commit] not in taken]
    groups = split(open_bits, (masks[commit] for commit in pending))
    commits = [*pending, *best_splitters(earliest(masks), masks, groups, 12)]
    commits += analysis.random.sample(needed, min(len(needed), 48))
    novel = [commit for commit in novel if 0 != masks[commit] & open_bits != open_bits]
    commits += analysis.random.sample(novel, min(len(novel), 32))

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
    """Breakage comes in stretches, so a commit is judged by the nearest ones that were tried."""
    failed = failed_commits(graph, analysis)
    if not failed or not commits:
        return np.ones(len(commits))
    failed = failed[:: len(failed) // 200 + 1]  # a user can skip thousands at once
    worked = plain_commits(graph, analysis.seen.subjects)
    closeness = 1 / (1 + graph.distances(commits, worked + failed)) ** 2
    return np.asarray(0.02 + 0.98 * closeness[:, : len(worked)].sum(axis=1) / closeness.sum(axis=1))
