"""Single trials, and their score."""

from __future__ import annotations

import random
import time
from dataclasses import dataclass
from typing import Literal

from benchmarks.simulation.baseline import git_bisect
from benchmarks.simulation.graphs import Dag, number
from benchmarks.simulation.lab import Lab
from benchmarks.simulation.worlds import SCENARIOS, draw_world
from bisectperf.planning import Goal
from bisectperf.search import Search


@dataclass(frozen=True)
class Trial:
    verdict: Literal["right", "wrong", "unsure"]  # wrong: an innocent commit was blamed
    blamed: int
    innocent: int
    builds: int
    runs: int
    cost: float  # all the time spent, in runs
    cpu_s: float


def try_search(scenario: str, dag: Dag, seed: int) -> Trial:
    lab = Lab(draw_world(scenario, dag, seed), SCENARIOS[scenario].costs)
    start = time.process_time()
    summary = lab.finish(Search(dag.history, Goal(better=SCENARIOS[scenario].better, seed=seed)))
    blamed = {number(culprit.commit) for culprit in summary.culprits}
    return _score(lab, blamed, summary.outcome != "inconclusive", start)


def try_git(scenario: str, dag: Dag, seed: int, runs: int) -> Trial:
    lab = Lab(draw_world(scenario, dag, seed), SCENARIOS[scenario].costs)
    start = time.process_time()
    blamed = git_bisect(lab, runs, random.Random(seed))
    return _score(lab, set() if blamed is None else {blamed}, blamed is not None, start)


def _score(lab: Lab, blamed: set[int], answered: bool, start: float) -> Trial:
    culprits = set(lab.world.effects)
    return Trial(
        verdict="wrong" if blamed - culprits else "right" if answered and blamed == culprits else "unsure",
        blamed=len(blamed),
        innocent=len(blamed - culprits),
        builds=lab.builds,
        runs=len(lab.samples),
        cost=lab.spent_s / lab.costs.run_s,
        cpu_s=time.process_time() - start,
    )
