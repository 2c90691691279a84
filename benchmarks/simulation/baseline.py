"""The usual script around `git bisect run`: the median of N runs against the midpoint of the ends."""

from __future__ import annotations

import random
from statistics import median

import numpy as np

from benchmarks.simulation.executor import SimulatedExecutor
from benchmarks.simulation.graphs import Dag, name
from bisectperf.model import Subject
from bisectperf.planning import Request

MOST_BUILDS = 300


def git_bisect(executor: SimulatedExecutor, runs: int, rng: random.Random) -> int | None:
    """The commit that gets the blame; None if only skipped commits are left."""
    dag = executor.world.dag

    def measure(commit: int) -> float | None:
        values = executor.measure(Request(Subject(name(commit)), runs, "git"))
        return median(values) if values else None

    old, new = measure(dag.old), measure(dag.new)
    if old is None or new is None:
        return None
    suspects = np.arange(dag.size) >= dag.outside
    bad = dag.new
    skipped: set[int] = set()
    ranked = _by_halving(dag, np.flatnonzero(suspects).tolist())
    while executor.builds < MOST_BUILDS:
        untested = [commit for commit in ranked if commit != bad and commit not in skipped]
        if not untested:
            return bad if len(ranked) == 1 else None
        # Where the best commit was skipped, git takes a random one, with a bias towards the good ones.
        commit = untested[int(len(untested) * rng.random() ** 1.5) if ranked[0] in skipped else 0]
        value = measure(commit)
        if value is None:
            skipped.add(commit)
            continue
        if abs(value - new) <= abs(value - old):
            bad = commit
            suspects &= dag.ancestors(commit)
        else:
            suspects &= ~dag.ancestors(commit)
        ranked = _by_halving(dag, np.flatnonzero(suspects).tolist())
    return None


def _by_halving(dag: Dag, suspects: list[int]) -> list[int]:
    """The suspects, by how evenly each splits them."""
    contained: dict[int, int] = {}
    for bit, commit in enumerate(suspects):
        contained[commit] = 1 << bit
        for parent in dag.parents[commit]:
            contained[commit] |= contained.get(parent, 0)
    return sorted(suspects, key=lambda commit: abs(2 * contained[commit].bit_count() - len(suspects)))
