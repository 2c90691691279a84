"""Single trials, and their score."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.simulation.baseline import git_bisect
from benchmarks.simulation.cluster import Cluster
from benchmarks.simulation.executor import Machine, SimulatedExecutor
from benchmarks.simulation.graphs import Dag, number
from benchmarks.simulation.worlds import SCENARIOS, draw_world
from bisectperf.model import Summary
from bisectperf.planning import Goal
from bisectperf.search import Search


@dataclass(frozen=True)
class Trial:
    verdict: Literal["right", "wrong", "unsure"]  # wrong: an innocent commit was blamed
    blamed: int
    innocent: int
    overlooked: bool  # the answer was "no difference", although there is one
    builds: int
    kernels: int  # different ones that were measured
    runs: int
    cost: float  # the time from start to end, in runs
    cpu_s: float


def try_search(scenario: str, dag: Dag, seed: int) -> Trial:
    executor = SimulatedExecutor(draw_world(scenario, dag, seed), SCENARIOS[scenario].costs)
    start = time.process_time()
    summary = executor.finish(Search(dag.history, Goal(better=SCENARIOS[scenario].better, seed=seed)))
    return _score_summary(executor, summary, start)


def try_cluster(scenario: str, dag: Dag, seed: int, speeds: Sequence[float]) -> Trial:
    """The search with one machine for each speed. Each machine has its own noise."""
    case = SCENARIOS[scenario]
    executor = SimulatedExecutor(draw_world(scenario, dag, seed), case.costs)
    machines = [
        Machine(f"machine {place}", case.host(random.Random(f"host/{scenario}/{seed}/{place}")), speed)
        for place, speed in enumerate(speeds)
    ]
    cluster, start = Cluster(executor, machines), time.process_time()
    summary = cluster.finish(Search(dag.history, Goal(better=case.better, seed=seed, slots=len(speeds))))
    return replace(_score_summary(executor, summary, start), cost=cluster.clock_s / case.costs.run_s)


def try_git(scenario: str, dag: Dag, seed: int, runs: int) -> Trial:
    executor = SimulatedExecutor(draw_world(scenario, dag, seed), SCENARIOS[scenario].costs)
    start = time.process_time()
    blamed = git_bisect(executor, runs, random.Random(seed))
    return _score(executor, set() if blamed is None else {blamed}, blamed is not None, start)


def _score_summary(executor: SimulatedExecutor, summary: Summary, start: float) -> Trial:
    blamed = {number(culprit.commit) for culprit in summary.culprits}
    return _score(executor, blamed, summary.outcome != "inconclusive", start)


def _score(executor: SimulatedExecutor, blamed: set[int], answered: bool, start: float) -> Trial:
    culprits = set(executor.world.effects)
    return Trial(
        verdict="wrong" if blamed - culprits else "right" if answered and blamed == culprits else "unsure",
        blamed=len(blamed),
        innocent=len(blamed - culprits),
        overlooked=answered and bool(culprits) and not blamed,
        builds=executor.builds,
        kernels=len({sample.kernel for sample in executor.samples}),
        runs=len(executor.samples),
        cost=executor.spent_s / executor.costs.run_s,
        cpu_s=time.process_time() - start,
    )
