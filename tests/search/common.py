"""Small worlds for the tests of the search."""

from __future__ import annotations

import random
from typing import Any

from benchmarks.simulation import hosts
from benchmarks.simulation.executor import SimulatedExecutor
from benchmarks.simulation.graphs import Dag, name, number
from benchmarks.simulation.worlds import World
from bisectperf.model import Subject, Summary
from bisectperf.planning import Goal, Plan
from bisectperf.search import Search

# 0 is the old end. Two branches, 1-2-3 and 4-5-6, meet in the merge 7; then come 8 and 9.
DIAMOND = Dag([[], [0], [1], [2], [0], [4], [5], [3, 6], [7], [8]], outside=1)


def lab_for(dag: Dag, effects: dict[int, float], noise: float = 0.01, **world: Any) -> SimulatedExecutor:
    return SimulatedExecutor(World(dag, effects, hosts.steady(noise)(random.Random(1)), **world))


def shaped(dag: Dag, levels: dict[int, float]) -> SimulatedExecutor:
    """A world given commit by commit, as factors. Reverts do not apply."""
    return lab_for(dag, {}, offsets=levels, reverts_apply=0)


def search(executor: SimulatedExecutor, **goal: Any) -> Summary:
    return executor.finish(Search(executor.world.dag.history, Goal(**goal)))


def after_the_ends(executor: SimulatedExecutor, planner: Search) -> Plan:
    """Measures the ends, and gives the first plan of the hunt."""
    while (plan := planner.plan(executor.evidence())).summary.phase == "ends":
        for request in plan.requests:
            executor.measure(request)
    return plan


def blamed(summary: Summary) -> list[int]:
    return [number(culprit.commit) for culprit in summary.culprits]


def remaining(summary: Summary) -> set[int]:
    return {number(candidate.commit) for candidate in summary.candidates}


def subject(commit: int) -> Subject:
    return Subject(name(commit))


def short(commit: int) -> str:
    return name(commit)[:12]


def told(summary: Summary, *words: str) -> bool:
    """Whether one note holds all these words."""
    return any(all(word in note for word in words) for note in summary.notes)
