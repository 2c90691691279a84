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
from benchmarks.simulation.scenarios import SCENARIOS, Scenario, with_real_costs
from benchmarks.simulation.shortcuts import draw_shortcuts
from benchmarks.simulation.worlds import World, draw_world
from bisectperf.model import Summary
from bisectperf.planning import Goal
from bisectperf.search import Search

SURE = 0.99


@dataclass(frozen=True)
class Trial:
    verdict: Literal[
        "right", "wrong", "unsure"
    ]  # wrong: an innocent commit was blamed, or a change was denied
    blamed: int  # commits that were stated at 99% or more
    innocent: int  # of those
    overlooked: bool  # the answer was "no difference", although there is one
    builds: int
    kernels: int  # different ones that were measured
    objects: int  # that were compiled, where builds have real costs
    runs: int
    cost: float  # the time from start to end, in runs
    cpu_s: float


def try_search(
    scenario: str,
    dag: Dag,
    seed: int,
    build_cost: float | None = None,
    profile: str | None = None,
    is_told: bool = True,
    is_real: bool = False,
) -> Trial:
    """`build_cost` is in runs, and replaces the scenario's own. `profile` is one of shortcuts.PLACES."""
    executor = replace(_executor(scenario, dag, seed, build_cost, profile, is_real), is_told=is_told)
    case = SCENARIOS[scenario]
    start = time.process_time()
    summary = executor.finish(Search(executor.world.history, Goal(better=case.better, seed=seed)))
    return _score_summary(executor, case, summary, start)


def try_cluster(scenario: str, dag: Dag, seed: int, speeds: Sequence[float]) -> Trial:
    """The search with one machine for each speed. Each machine has its own noise."""
    executor, case = _executor(scenario, dag, seed, None), SCENARIOS[scenario]
    machines = [
        Machine(f"machine {place}", case.host(random.Random(f"host/{scenario}/{seed}/{place}")), speed)
        for place, speed in enumerate(speeds)
    ]
    cluster, start = Cluster(executor, machines), time.process_time()
    goal = Goal(better=case.better, seed=seed, slots=len(speeds))
    summary = cluster.finish(Search(executor.world.history, goal))
    return replace(_score_summary(executor, case, summary, start), cost=cluster.clock_s / case.costs.run_s)


def try_git(
    scenario: str, dag: Dag, seed: int, runs: int, build_cost: float | None = None, is_real: bool = False
) -> Trial:
    executor = _executor(scenario, dag, seed, build_cost, None, is_real)
    start = time.process_time()
    blamed = git_bisect(executor, runs, random.Random(seed))
    return _score(executor, {} if blamed is None else {blamed: 1.0}, blamed is not None, start)


def _executor(
    scenario: str,
    dag: Dag,
    seed: int,
    build_cost: float | None,
    profile: str | None = None,
    is_real: bool = False,
) -> SimulatedExecutor:
    case = with_real_costs(SCENARIOS[scenario]) if is_real else SCENARIOS[scenario]
    costs = replace(case.costs, build_s=build_cost * case.costs.run_s) if build_cost else case.costs
    world = draw_world(scenario, dag, seed, case)
    return SimulatedExecutor(world, costs, shortcuts=draw_shortcuts(case, world, profile))


def _score_summary(executor: SimulatedExecutor, case: Scenario, summary: Summary, start: float) -> Trial:
    blamed = {number(culprit.commit): culprit.probability for culprit in summary.culprits}
    trial = _score(executor, blamed, summary.outcome != "inconclusive", start)
    if case.gradual and trial.verdict == "unsure" and any("is gradual" in note for note in summary.notes):
        return replace(trial, verdict="right")
    return trial


def _score(executor: SimulatedExecutor, blamed: dict[int, float], answered: bool, start: float) -> Trial:
    """Beside the culprits, a commit with a lasting change of its own may be named."""
    world = executor.world
    names = [_names_for(world, culprit) for culprit in world.effects]
    innocent = blamed.keys() - set().union(*names, world.others.lesser)
    overlooked = answered and not blamed and bool(names or world.others.lesser)
    complete = all(one & blamed.keys() for one in names) and bool(names or not blamed)
    return Trial(
        verdict="wrong" if innocent or overlooked else "right" if answered and complete else "unsure",
        blamed=sum(probability >= SURE for probability in blamed.values()),
        innocent=sum(blamed[commit] >= SURE for commit in innocent),
        overlooked=overlooked,
        builds=executor.builds,
        kernels=len(
            {run.kernel for run in executor.samples}
            | {executor.built[run.subject] for run in executor.short_runs}
        ),
        objects=executor.objects,
        runs=len(executor.samples),
        cost=executor.spent_s / executor.costs.run_s,
        cpu_s=time.process_time() - start,
    )


def _names_for(world: World, culprit: int) -> set[int]:
    """Where a step needs two commits, either of them is a right answer, and so is a merge that joins them."""
    dag, partner = world.dag, world.others.partner
    if partner is None:
        return {culprit}
    both = dag.descendants(culprit) & dag.descendants(partner)
    return {culprit, partner, *(c for c in range(dag.size) if both[c] and not both[dag.parents[c]].any())}
