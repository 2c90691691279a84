"""Watch a branch over a year of nights, and print the figures.

The noise is that of `suite_worlds`. The drift of the host is taken from the same series of the Asterinas
authors: values ten nights apart differ by 1.05 times the variance of neighbours in the median series, and by
1.7 times in one series of ten. A random walk does that with steps of 0.1 and 0.4 times the noise.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

from benchmarks.simulation.graphs import line, name, number
from benchmarks.simulation.suite_worlds import (
    MOST_NOISE,
    NOISE_SPREAD,
    USUAL_NOISE,
    WholeSuite,
    heavy_tailed,
)
from benchmarks.simulation.suites import lab_for
from benchmarks.simulation.worlds import World
from bisectperf.journal.history import Change, History
from bisectperf.planning import Goal
from bisectperf.search import Search
from bisectperf.search.planners.suite import goal_in_suite
from bisectperf.search.planners.watch import LEAST_GRADUAL, MAX_FLAT, result_of
from bisectperf.watch_records import Check, Result, Step

USUAL_DRIFT, DRIFT_SPREAD = 0.1, 1.1  # a night, in multiples of the noise; log-normal over the benchmarks
IDLE_SHARE, MOST_COMMITS = 2 / 7, 40  # of the nights; in a night
STEP_SHARE = 0.2  # of the nights with commits
SMALL_SHARE, SMALL, LARGE = 0.6, (0.05, 0.08), (0.08, 0.5)  # of the steps, and the losses
FIXED_SHARE, MOST_NIGHTS_TO_FIX = 1 / 3, 20
SLOPE_STEPS, SLOPE_STEP = 20, 0.005


@dataclass(frozen=True)
class Planted:
    benchmark: str
    commit: int
    fix: int | None


class Branch:
    """A line of commits. Higher values are better. The first benchmark has the small steps, and no others."""

    def __init__(self, seed: int, nights: int, count: int, layout: float = 0.0) -> None:
        rng = random.Random(f"nights/{seed}")
        self.seed, self.layout = seed, layout
        self.names = [f"benchmark {place}" for place in range(count)]
        self.noise, self.hosts = dict[str, float](), dict[str, list[float]]()
        for one in self.names:
            noise = self.noise[one] = min(rng.lognormvariate(math.log(USUAL_NOISE), NOISE_SPREAD), MOST_NOISE)
            drift, levels = noise * rng.lognormvariate(math.log(USUAL_DRIFT), DRIFT_SPREAD), [1.0]
            for _ in range(nights):
                levels.append(levels[-1] * rng.lognormvariate(0, drift))
            self.hosts[one] = levels
        self.tips = [0]
        for _ in range(nights):
            self.tips.append(self.tips[-1] + (rng.random() > IDLE_SHARE) * rng.randint(2, MOST_COMMITS))
        self.effects: dict[str, dict[int, float]] = {one: {} for one in self.names}
        self.planted: list[Planted] = []
        self._plant(rng)

    def _plant(self, rng: random.Random) -> None:
        brought = [[*range(old + 1, new + 1)] for old, new in pairwise(self.tips) if new > old]
        for commits in brought:
            rng.shuffle(commits)
        first = rng.randrange(max(len(brought) - 3 * SLOPE_STEPS, 1))
        for commits in rng.sample(brought[first:][: 2 * SLOPE_STEPS], min(SLOPE_STEPS, len(brought))):
            self.effects[self.names[0]][commits.pop()] = 1 - SLOPE_STEP
        for night, commits in enumerate(brought):
            if commits and rng.random() < STEP_SHARE:
                benchmark, commit = rng.choice(self.names[1:]), commits.pop()
                sizes = SMALL if rng.random() < SMALL_SHARE else LARGE
                factor = 1 - math.exp(rng.uniform(*map(math.log, sizes)))
                later = [one for one in brought[night + 1 :][:MOST_NIGHTS_TO_FIX] if one]
                fix = rng.choice(later).pop() if later and rng.random() < FIXED_SHARE else None
                self.effects[benchmark] |= {commit: factor} | ({fix: 1 / factor} if fix else {})
                self.planted.append(Planted(benchmark, commit, fix))

    def runs(self, benchmark: str, night: int, key: object) -> Iterator[float]:
        rng, host = random.Random(f"{self.seed}/{benchmark}/{night}/{key}"), self.hosts[benchmark][night]
        return (host * factor for factor in heavy_tailed(self.noise[benchmark], rng))

    def level(self, benchmark: str, old: int, new: int) -> float:
        return math.prod(factor for commit, factor in self.effects[benchmark].items() if old < commit <= new)

    def carry_out(self, check: Check, night: int) -> tuple[Check, Counter[str]]:
        """With the goals of session/watch.py. In the worlds, commits count from the old end."""
        if not check.old:
            return replace(check, results=dict.fromkeys(check.results, Result("measured"))), Counter()
        old, new, key = number(check.old), number(check.new), self.seed * 10**6 + check.number
        dag, is_reference = line(new - old), check.kind == "reference"
        worlds = {
            one: World(
                dag,
                {commit - old: factor for commit, factor in self.effects[one].items() if old < commit <= new},
                self.runs(one, night, key),
                layout=self.layout,
                seed=f"{key}/{one}",
                has_layouts=True,
            )
            for one in check.results
        }
        goal = Goal(
            seed=key, max_flat=MAX_FLAT, min_change=LEAST_GRADUAL if is_reference else Goal.min_change
        )
        own, lab = goal_in_suite(goal, len(self.names), is_reference), lab_for(worlds, key)
        plan = lab.measure_all(WholeSuite({one: Search(dag.history, own) for one in worlds}, goal))

        def on_branch(step: Step) -> Step:
            commit, *ends = (one and name(old + number(one)) for one in (step.commit, *step.range))
            return replace(step, commit=commit, range=tuple(ends))

        local = replace(check, old=name(dag.old), new=name(dag.new))
        results = {one.benchmark: result_of(one, "higher", local) for one in plan.of_benchmarks}
        results = {key: replace(one, steps=tuple(map(on_branch, one.steps))) for key, one in results.items()}
        costs = Counter(runs=len(lab.samples), boots=lab.boots)
        return replace(check, results=results), costs

    def watch(self) -> tuple[History, dict[int, Counter[str]]]:
        """A pass each night. Also gives what each check has cost, by its number."""
        history, costs = History(), {}
        for night, tip in enumerate(self.tips):
            tried: set[tuple[str, ...]] = set()
            while check := history.next_check(name(tip), self.names, tried):
                done, costs[check.number] = self.carry_out(replace(check, in_pass=night), night)
                history.add(done)
                tried.update(history.keys_of(check))
        return history, costs

    def nightly_values(self) -> list[dict[str, object]]:
        """One run of the tip each night, for tools that look for steps in old values."""
        return [
            {
                "name": one,
                "values": [
                    self.level(one, 0, tip) * next(self.runs(one, night, "tip"))
                    for night, tip in enumerate(self.tips)
                ],
                "steps": {self.night_of(commit): factor for commit, factor in self.effects[one].items()},
            }
            for one in self.names
        ]

    def night_of(self, commit: int) -> int:
        return next(night for night, tip in enumerate(self.tips) if tip >= commit)

    def is_true(self, alert: Change) -> bool:
        """Whether its commit, or else its range, has made each of its benchmarks worse."""
        old, new = (
            (number(alert.commit) - 1, number(alert.commit)) if alert.commit else map(number, alert.range)
        )
        return all(self.level(one, old, new) < 0.999 for one in alert.worse)


def figures(branch: Branch, history: History, costs: dict[int, Counter[str]]) -> dict[str, float]:
    alerts = {number(one.commit): one for one in history.alerts if one.commit}
    named = [(one, alerts[one.commit]) for one in branch.planted if one.commit in alerts]
    fixes = [(one.fix and name(one.fix), alert.fixed_by) for one, alert in named]
    by_night: dict[int, Counter[str]] = defaultdict(Counter)
    for check in history.checks.values():
        by_night[check.in_pass] += costs[check.number]
    busy = {branch.night_of(commit) for one in branch.planted for commit in (one.commit, one.fix or 0)}
    quiet = [own for night, own in by_night.items() if night and night not in busy]
    undecided = {
        check.in_pass
        for check in history.checks.values()
        if check.kind == "tip" and any(one.outcome == "undecided" for one in check.results.values())
    }
    return {
        "nights with commits": len(set(branch.tips)) - 1,
        "planted steps": len(branch.planted),
        "named in their pass": sum(
            alert.check.in_pass == branch.night_of(one.commit) for one, alert in named
        ),
        "named at all": len(named),
        "false alerts": sum(not branch.is_true(one) for one in history.alerts),
        "alerts": len(history.alerts),
        "alerts for the small steps": sum(branch.names[0] in one.worse for one in history.alerts),
        "fixes of named steps": sum(bool(fix) for fix, _ in fixes),
        "fixes named": sum(bool(fix) and fix == told for fix, told in fixes),
        "alerts fixed by another commit": sum(bool(told) and fix != told for fix, told in fixes),
        "passes with an undecided benchmark": len(undecided),
        **{
            f"{key} of a quiet night ({label})": round(average([own[key] for own in quiet] or [0]))
            for key in ("runs", "boots")
            for label, average in (("median", median), ("mean", fmean))
        },
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation.nights", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--benchmarks", type=int, default=30)
    parser.add_argument("--layout", type=float, default=0.0, help="by which builds differ, as in 0.01")
    parser.add_argument("--values", type=Path, help="write one value for each night to this JSON file")
    options, start = parser.parse_args(arguments), time.process_time()
    branch = Branch(options.seed, options.nights, options.benchmarks, options.layout)
    if options.values:
        options.values.write_text(json.dumps(branch.nightly_values()))
    for key, value in figures(branch, *branch.watch()).items():
        print(f"{value:6} {key}")
    print(f"{time.process_time() - start:6.0f} s of CPU")


if __name__ == "__main__":
    main()
