"""Run the search among a commit's hunks on simulated problems, and print a Markdown table."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import mean
from typing import Literal

from benchmarks.simulation import hosts
from benchmarks.simulation.options import Executor, read_arguments
from bisectperf.model import Subject, Summary
from bisectperf.planning import Evidence, Goal, HunkSet, Need, Request
from bisectperf.search.planners.set_search import HunkSearch

PARENT, COMMIT = Subject("parent"), Subject("commit")
_IN_A_FILE = 5


@dataclass(frozen=True)
class Scenario:
    about: str
    causes: int = 1
    joined: Literal["together", "either", "added"] = "together"
    factor: float = 0.75
    host: hosts.Host = field(default_factory=lambda: hosts.steady(0.03))
    seen: float = 0.7  # share of the dependencies that the diff shows
    errors: int = 2  # how many of those that a build breaks its errors name
    near: bool = False  # hunks depend only on others of their file
    profile: Literal["", "right", "wrong"] = ""
    layout: float = 0.0  # spread of the offsets between builds


SCENARIOS = {
    "one": Scenario("one hunk, 25% slower in 3% of noise"),
    "together": Scenario("two hunks that are 25% slower only together", causes=2),
    "either": Scenario("two hunks of which each is enough", causes=2, joined="either"),
    "added": Scenario("two hunks that are each 15% slower", causes=2, joined="added", factor=0.85),
    "unseen": Scenario("as one, and only the compiler shows the dependencies", seen=0),
    "silent": Scenario(
        "as one, with dependencies within files that nothing names", seen=0, errors=0, near=True
    ),
    "blind": Scenario("as one, with dependencies across files that nothing names", seen=0, errors=0),
    "profiled": Scenario("as one, and the profile points at it and at two others", profile="right"),
    "misled": Scenario("as one, and the profile points at three others", profile="wrong"),
    "subtle": Scenario("3% slower in 1.5% of noise", factor=0.97, host=hosts.steady(0.015)),
    "spikes": Scenario("10% slower, and every tenth run is far off", factor=0.9, host=hosts.spiky(0.02, 0.1)),
    "layout-only": Scenario("no cause, and builds differ by 2%", 0, host=hosts.steady(0.01), layout=0.02),
}


class World:
    """A fifth of the hunks need another one, which may lie anywhere. A tenth as many needs are imagined."""

    def __init__(self, case: Scenario, count: int, seed: str) -> None:
        chance, self._case, self._seed = random.Random(seed), case, seed
        self._every = frozenset(range(count))
        self.causes = set(chance.sample(range(count), case.causes))

        def other(user: int) -> int:
            return chance.choice(sorted((self._file(user) if case.near else self._every) - {user}))

        self.needs = [(user, other(user)) for user in chance.sample(range(count), count // 5)]
        believed = [need for need in self.needs if chance.random() < case.seen]
        believed += [(user, other(user)) for user in chance.sample(range(count), len(believed) // 10)]
        hot = chance.sample(range(count), 3) if case.profile else []
        hot[: case.profile == "right"] = [*self.causes] * (case.profile == "right")
        weights = [(1 - 0.2 * len(hot)) / count + 0.2 * (place in hot) for place in range(count)]
        needs = [Need(frozenset({user}), frozenset({needed})) for user, needed in believed]
        self.hunks = HunkSet(PARENT, COMMIT, "diff", weights, needs)
        self.noise = case.host(chance)

    def _file(self, place: int) -> frozenset[int]:
        first = place - place % _IN_A_FILE
        return self._every.intersection(range(first, first + _IN_A_FILE))

    def _applied(self, subject: Subject) -> frozenset[int]:
        return self._every.difference(subject.undone) if subject.commit == COMMIT.commit else frozenset()

    def _broken(self, subject: Subject) -> list[tuple[int, int]]:
        applied = self._applied(subject)
        return [(user, needed) for user, needed in self.needs if user in applied and needed not in applied]

    def in_errors(self, subject: Subject) -> list[frozenset[int]]:
        """An error names what is missing, and so every hunk that has that name."""
        if not self._case.errors:
            files = {self._file(place) for place in subject.undone}
            return sorted((file for file in files if file & self._applied(subject)), key=min)
        missing = [needed for _, needed in self._broken(subject)[: self._case.errors]]
        return [frozenset({one, *(user for user, needed in self.needs if needed == one)}) for one in missing]

    def applies(self, subject: Subject) -> bool:
        return True

    def builds(self, subject: Subject) -> bool:
        return not self._broken(subject)

    def kernel(self, subject: Subject) -> str:
        return f"{subject.commit}/{subject.hunks}/{subject.layout}"

    def values(self, subject: Subject, boot: int, noise: Iterator[float]) -> Iterator[float]:
        case, present = self._case, len(self.causes & self._applied(subject))
        steps = {"together": int(0 < present == case.causes), "either": min(present, 1), "added": present}
        offset = random.Random(f"{self._seed}/{self.kernel(subject)}").gauss(0, case.layout)
        return (1000 * case.factor ** steps[case.joined] * math.exp(offset) * factor for factor in noise)


class HunkExecutor(Executor):
    def evidence(self, pending: Sequence[Request] = ()) -> Evidence:
        world: World = self.world  # type: ignore[assignment]
        errors = {subject: world.in_errors(subject) for subject in self.unusable}
        return replace(super().evidence(pending), hunks_in_errors=errors)


def search(case: Scenario, count: int, seed: int) -> tuple[World, Executor, Summary]:
    world = World(case, count, f"{case.about}/{seed}")
    executor = HunkExecutor(world)  # type: ignore[arg-type]
    return world, executor, executor.finish(HunkSearch(world.hunks, Goal(seed=seed)))


def verdict(world: World, summary: Summary) -> str:
    """Hunks that need each other cannot be told apart by any build, so they are right together."""
    groups = [set(group) for group in summary.hunks.groups] if summary.hunks else []

    def is_right(group: set[int]) -> bool:
        inner = [need for need in world.needs if group.issuperset(need)]
        return bool(group & world.causes) and (len(group) == 1 or {needed for _, needed in inner} == group)

    if not all(map(is_right, groups)) or (world.causes and summary.outcome == "no-difference"):
        return "wrong"
    return "right" if world.causes <= set[int]().union(*groups) else "unsure"


def main(arguments: Sequence[str] | None = None) -> None:
    about = {name: case.about for name, case in SCENARIOS.items()}
    given = read_arguments(arguments, "hunks", about, hunks=500)
    print("| Scenario | % right | % wrong | Builds | Of them failed | Runs |\n|---" + "|--:" * 5 + "|")
    for kind in given.scenarios or SCENARIOS:
        trials = [search(SCENARIOS[kind], given.hunks, given.seed + n) for n in range(given.trials)]
        verdicts = [verdict(world, summary) for world, _, summary in trials]
        rates = " | ".join(f"{100 * verdicts.count(word) / given.trials:.1f}" for word in ("right", "wrong"))
        costs = zip(*((one.builds, len(one.unusable), len(one.samples)) for _, one, _ in trials), strict=True)
        print(f"| {kind} | {rates} | {' | '.join(f'{mean(cost):.1f}' for cost in costs)} |", flush=True)


if __name__ == "__main__":
    main()
