"""Run the search among options on simulated problems, and print a Markdown table."""

from __future__ import annotations

import argparse
import math
import random
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mean
from typing import Literal

from benchmarks.simulation import hosts
from benchmarks.simulation.cluster import Cluster
from benchmarks.simulation.executor import Machine, SimulatedExecutor
from benchmarks.simulation.graphs import line, name
from bisectperf.model import Option, OptionDifferences, Setting, Start, Subject, Summary
from bisectperf.planning import Costs, Goal, Planner
from bisectperf.search.planners.commit_or_option import CommitOrOption
from bisectperf.search.planners.set_search import OptionSearch

COMMITS = line(100)
COMMIT = name(COMMITS.new)


@dataclass(frozen=True)
class Scenario:
    about: str
    causes: int = 1
    joined: Literal["together", "either", "added"] = "together"
    factor: float = 0.75
    host: hosts.Host = field(default_factory=lambda: hosts.steady(0.03))
    broken: float = 0.1  # share of the mixtures that do not build
    conflicts: int = 0  # pairs of options of which the first does not build without the second
    layout: float = 0.0  # spread of the offsets between builds
    slow_builds: float = 0.0  # share of the builds that are as slow by accident
    flip: float = (
        1.0  # the factor of one of two layouts; an innocent option and half of the rebuilds swap them
    )
    # If the ends also differ in commits: whether the cause needs one of them, or adds to one, or neither.
    commit: Literal["", "needed", "added", "none"] = ""
    costs: Costs = field(default_factory=Costs)


SCENARIOS = {
    "one": Scenario("one option, 25% slower in 3% of noise"),
    "together": Scenario("two options that are 25% slower only together", causes=2),
    "either": Scenario("two options of which each is enough", causes=2, joined="either"),
    "added": Scenario("two options that are each 15% slower", causes=2, joined="added", factor=0.85),
    "conflicts": Scenario("as one, and three options do not build without another", broken=0, conflicts=3),
    "subtle": Scenario("3% slower in 1.5% of noise", factor=0.97, host=hosts.steady(0.015)),
    "spikes": Scenario("10% slower, and every tenth run is far off", factor=0.9, host=hosts.spiky(0.02, 0.1)),
    "busy": Scenario("half the speed on an overloaded host", factor=0.5, host=hosts.busy()),
    "layout": Scenario(
        "6% slower, and builds differ by 1%", factor=0.94, host=hosts.steady(0.01), layout=0.01
    ),
    "lumpy": Scenario(
        "10% slower, and so is every tenth build", factor=0.9, host=hosts.steady(0.01), slow_builds=0.1
    ),
    "layout-only": Scenario(
        "no cause, and builds differ by 2%", causes=0, host=hosts.steady(0.01), layout=0.02
    ),
    "flip": Scenario(
        "no cause, and an option flips the code to the layout of two that is 8% slower",
        causes=0,
        host=hosts.steady(0.01),
        flip=0.92,
    ),
    "commits": Scenario("as one, and the ends also differ in commits", commit="none"),
    "with-commit": Scenario("an option and a commit that are 25% slower only together", commit="needed"),
    "beside-commit": Scenario("an option and a commit that are each 25% slower", commit="added"),
}


def numbered_options(count: int) -> OptionDifferences:
    def option(name: str) -> Option:
        return Option(
            "kconfig", name, "n", "y", (Setting("kconfig", name, "y"),), (Setting("kconfig", name, "n"),)
        )

    return OptionDifferences(tuple(option(f"CONFIG_{number}") for number in range(count)))


class World:
    def __init__(self, case: Scenario, count: int, seed: str) -> None:
        chance, self._case, self._seed = random.Random(seed), case, seed
        self.differences = numbered_options(count)
        names = [option.name for option in self.differences.options]
        self.causes = set(chance.sample(names, case.causes))
        self._conflicts = [chance.sample(names, 2) for _ in range(case.conflicts)]
        self.needs_commit = case.commit == "needed"
        has_culprit = case.commit in ("needed", "added")
        self.culprits = {name(self._random("commit").randint(1, COMMITS.new))} if has_culprit else set()
        self._mover = self._random("mover").choice(names)
        self.noise = case.host(chance)

    def applies(self, subject: Subject) -> bool:
        return True

    def builds(self, subject: Subject) -> bool:
        switched = {one.name for one in subject.settings}
        if len(switched) in (0, len(self.differences.options)) or subject.commit != COMMIT:
            return True
        in_conflict = any(one in switched and other not in switched for one, other in self._conflicts)
        return not in_conflict and self._random(subject.id).random() >= self._case.broken

    def kernel(self, subject: Subject) -> str:
        return "/".join((subject.id, str(subject.layout), *subject.reverts))

    def values(self, subject: Subject, boot: int, noise: Iterator[float]) -> Iterator[float]:
        case, chance = self._case, self._random(self.kernel(subject))
        present = len(self.causes & {one.name for one in subject.settings})
        steps = {"together": int(0 < present == case.causes), "either": min(present, 1), "added": present}
        is_end = len(subject.settings) in (0, len(self.differences.options))
        accident = chance.random() < case.slow_builds and not is_end
        held = sum(one <= subject.commit and one not in subject.reverts for one in self.culprits)
        count = steps[case.joined] * held if case.commit == "needed" else steps[case.joined] + held
        level = case.factor ** (count + accident) * math.exp(chance.gauss(0, case.layout))
        swapped = subject.layout and self._random(f"layout {subject.layout}").getrandbits(1)
        level *= case.flip ** ((swapped + any(one.name == self._mover for one in subject.settings)) % 2)
        return (1000 * level * factor for factor in noise)

    def _random(self, what: str) -> random.Random:
        return random.Random(zlib.crc32(f"{self._seed}/{what}".encode()))


class Executor(SimulatedExecutor):
    """Its world has no commits, and so none that are inert."""

    def __post_init__(self) -> None:
        pass

    def known_inert(self) -> frozenset[str]:
        return frozenset()


def planner_for(case: Scenario, world: World, goal: Goal) -> Planner:
    if not case.commit:
        return OptionSearch(COMMIT, world.differences, goal)
    old = name(COMMITS.old)
    start = Start("", "", old, COMMIT, "", "", COMMITS.new, "", goal.better, differences=world.differences)
    return CommitOrOption(start, COMMITS.history, goal)


def search(case: Scenario, count: int, seed: int, workers: int = 1) -> tuple[World, Executor, Summary]:
    world = World(case, count, f"{case.about}/{seed}")
    executor = Executor(world, case.costs)  # type: ignore[arg-type]
    planner = planner_for(case, world, Goal(seed=seed, slots=workers))
    if workers == 1:
        return world, executor, executor.finish(planner)
    machines = [
        Machine(f"machine {n}", case.host(random.Random(f"{seed}/{n}")), 1 + n) for n in range(workers)
    ]
    return world, executor, Cluster(executor, machines).finish(planner)


def verdict(world: World, summary: Summary) -> str:
    blamed = {one.option.name for one in summary.options} | {one.commit for one in summary.culprits}
    causes = world.causes | world.culprits
    if blamed - causes or (causes and summary.outcome == "no-difference"):
        return "wrong"
    if world.needs_commit and summary.options and not (summary.culprits or summary.notes):
        return "wrong"  # it is put down to the option alone
    return "right" if blamed == causes else "unsure"


def read_arguments(
    arguments: Sequence[str] | None, module: str, about: Mapping[str, str], **numbers: int
) -> argparse.Namespace:
    """`about` describes each scenario. `numbers` are further flags, with their defaults."""
    parser = argparse.ArgumentParser(
        prog=f"python -m benchmarks.simulation.{module}",
        epilog="scenarios:\n" + "\n".join(f"  {name:12} {text}" for name, text in about.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", help="names from the list below; by default, all")
    parser.add_argument("--trials", type=int, default=200, help="for each scenario")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    for flag, default in numbers.items():
        parser.add_argument(f"--{flag}", type=int, default=default, help=f"how many; by default {default}")
    given = parser.parse_args(arguments)
    if unknown := set(given.scenarios) - about.keys():
        parser.error(f"no such scenario: {', '.join(unknown)}")
    return given


def main(arguments: Sequence[str] | None = None) -> None:
    about = {name: case.about for name, case in SCENARIOS.items()}
    given = read_arguments(arguments, "options", about, options=500, workers=1)
    print("| Scenario | % right | % wrong | Builds | Runs |\n|---" + "|--:" * 4 + "|")
    for kind in given.scenarios or SCENARIOS:
        verdicts, builds, runs = [], [], []
        for seed in range(given.seed, given.seed + given.trials):
            world, executor, summary = search(SCENARIOS[kind], given.options, seed, given.workers)
            verdicts.append(verdict(world, summary))
            builds.append(executor.builds)
            runs.append(len(executor.samples))
        rates = " | ".join(f"{100 * verdicts.count(word) / given.trials:.1f}" for word in ("right", "wrong"))
        print(f"| {kind} | {rates} | {mean(builds):.1f} | {mean(runs):.0f} |", flush=True)


if __name__ == "__main__":
    main()
