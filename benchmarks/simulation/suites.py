"""Bisect and gate a suite of benchmarks, and print the figures."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from benchmarks.simulation.graphs import Dag, kernel_like, line, name, number
from benchmarks.simulation.suite_worlds import COSTS, SuiteExecutor, WholeSuite, common_world, draw_suite
from benchmarks.simulation.worlds import World
from bisectperf.model import Subject
from bisectperf.planning import Goal, Planner
from bisectperf.search import Search
from bisectperf.search.planners.compare import ComparePlanner
from bisectperf.search.planners.suite import goal_in_suite

Figures = dict[str, float]
LAYOUT = 0.01  # by which builds differ, where they do


def lab_for(worlds: Mapping[str, World], seed: int = 0) -> SuiteExecutor:
    return SuiteExecutor(common_world(next(iter(worlds.values())).dag, seed), COSTS, worlds=worlds)


def searching(lab: SuiteExecutor, goal: Goal) -> Planner:
    own = goal_in_suite(goal, len(lab.worlds), is_min_change_stated=False)
    return WholeSuite({one: Search(lab.world.history, own) for one in lab.worlds}, goal)


def gating(lab: SuiteExecutor, goal: Goal) -> Planner:
    own, dag = goal_in_suite(goal, len(lab.worlds), is_min_change_stated=False), lab.world.dag
    ends = [Subject(name(end)) for end in (dag.old, dag.new)]
    gate = ComparePlanner(ends, 5, goal.min_change, goal.seed, until_decided=True, goal=own, is_gate=True)
    return WholeSuite(dict.fromkeys(lab.worlds, gate), goal)


def try_culprits(dag: Dag, seed: int, count: int) -> Figures:
    lab = lab_for(draw_suite(dag, seed, count, culprits=3), seed)
    plan = lab.measure_all(searching(lab, Goal(seed=seed)))
    pairs = {(one.benchmark, number(found.commit)) for one in plan.of_benchmarks for found in one.culprits}
    true = {(one, commit) for one, world in lab.worlds.items() for commit in world.effects}
    blamed, guilty = ({commit for _, commit in some} for some in (pairs, true))
    return {
        "% that name exactly the culprits": 100 * (blamed == guilty),
        "% that blame an innocent commit": 100 * bool(blamed - guilty),
        "% with each benchmark's culprits right": 100 * (pairs == true),
        **_costs(lab),
    }


def try_separately(dag: Dag, seed: int, count: int) -> Figures:
    """An ordinary bisection for each benchmark that has moved."""
    moved = [one for one in draw_suite(dag, seed, count, culprits=3).values() if one.effects]
    labs = [lab_for({"": world}, seed) for world in moved]
    for lab in labs:
        lab.measure_all(Search(dag.history, Goal(seed=seed)))
    return {key: sum(_costs(lab)[key] for lab in labs) for key in _costs(labs[0])}


def try_none(dag: Dag, seed: int, count: int, layout: float = 0.0) -> Figures:
    lab = lab_for(draw_suite(dag, seed, count, culprits=0, layout=layout), seed)
    summary = lab.measure_all(searching(lab, Goal(seed=seed))).summary
    return {
        "% that blame a commit": 100 * bool(summary.culprits),
        '% that do not end with "no difference"': 100 * (summary.outcome != "no-difference"),
        **_costs(lab),
    }


def try_gate(seed: int, count: int, layout: float = 0.0, factor: float = 1.0) -> Figures:
    """The factor holds for the first benchmark."""
    worlds = draw_suite(line(1), seed, count, culprits=0, layout=layout)
    worlds["benchmark 0"] = replace(worlds["benchmark 0"], effects={1: factor})
    lab = lab_for(worlds, seed)
    plan = lab.measure_all(gating(lab, Goal(seed=seed)))
    found = [comparison for one in plan.of_benchmarks for comparison in one.comparisons]
    fails = any(one.real and one.change.value < 0 for one in found)
    return {
        "% that fail": 100 * fails,
        "% that are undecided": 100 * (not fails and any(one.verdict == "undecided" for one in found)),
        **_costs(lab),
    }


def _costs(lab: SuiteExecutor) -> Figures:
    return {"builds": lab.builds, "boots": lab.boots, "runs": len(lab.samples)}


def main(arguments: Sequence[str] | None = None) -> None:
    def dag(seed: int) -> Dag:
        return kernel_like(options.commits, seed)

    trials: dict[str, Callable[[int, int], Figures]] = {
        "culprits": lambda seed, count: try_culprits(dag(seed), seed, count),
        "separately": lambda seed, count: try_separately(dag(seed), seed, count),
        "none": lambda seed, count: try_none(dag(seed), seed, count),
        "none-layout": lambda seed, count: try_none(dag(seed), seed, count, LAYOUT),
        "gate": try_gate,
        "gate-layout": lambda seed, count: try_gate(seed, count, LAYOUT),
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation.suites", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"by default, all: {', '.join(trials)}")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--benchmarks", type=int, default=30)
    parser.add_argument("--commits", type=int, default=1000)
    options = parser.parse_args(arguments)
    for kind in options.scenarios or trials:
        start = time.process_time()
        rows = [trials[kind](options.seed + trial, options.benchmarks) for trial in range(options.trials)]
        means = ", ".join(f"{fmean(row[key] for row in rows):.1f} {key}" for key in rows[0])
        print(f"{kind}: {means}, {(time.process_time() - start) / len(rows):.2f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
