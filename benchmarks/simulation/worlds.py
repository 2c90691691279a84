"""The scenarios, and the worlds with a known answer that are drawn from them."""

from __future__ import annotations

import hashlib
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from benchmarks.simulation import hosts
from benchmarks.simulation.graphs import Dag, number
from bisectperf.model import Better, Subject
from bisectperf.planning import Costs

REVERTS_APPLY = 0.7  # to the guilty and the innocent alike


@dataclass(frozen=True)
class Scenario:
    about: str
    factors: tuple[float, ...]  # one for each culprit
    host: hosts.Host
    layout: float = 0.0  # spread of the offsets between builds
    boots: float = 0.0  # spread of the offsets between boots
    unbuildable: float = 0.0  # share of the commits
    slow_builds: float = 0.0  # share of innocent builds that are as slow as a culprit makes them
    live: float = 1.0  # share of the commits that touch built code
    changing: float = 1.0  # share of the other commits that change the kernel; the search is not told which
    series: bool = False  # the culprits are at most six commits apart
    better: Better = "higher"
    costs: Costs = field(default_factory=Costs)


EMULATED = Costs(build_s=20, boot_s=5, run_s=3)
SMALL_KERNEL = Costs(build_s=25, boot_s=8, run_s=10)
SCENARIOS = {
    "fix": Scenario("50 times faster, 5% noise", (50,), hosts.steady(0.05)),
    "quarter": Scenario("25% slower, 3% noise", (0.75,), hosts.steady(0.03)),
    "subtle": Scenario("3% slower, 1.5% noise", (0.97,), hosts.steady(0.015)),
    "faint": Scenario("2% slower, 2% noise", (0.98,), hosts.steady(0.02)),
    "spikes": Scenario("10% slower, 2% noise, every tenth run far off", (0.9,), hosts.spiky(0.02, 0.1)),
    "drift": Scenario("5% slower, 1% noise, the host wanders by 4%", (0.95,), hosts.wandering(0.01, 0.04)),
    "layout": Scenario("6% slower, 1% noise, builds differ by 1%", (0.94,), hosts.steady(0.01), layout=0.01),
    "busy": Scenario("half the speed on an overloaded host", (0.5,), hosts.busy()),
    "broken": Scenario("25% slower, a third does not build", (0.75,), hosts.steady(0.03), unbuildable=1 / 3),
    "two": Scenario("two commits, each 15% slower, 2% noise", (0.85, 0.85), hosts.steady(0.02)),
    "series": Scenario(
        "8 and 6 times faster in one series, 5% noise", (8, 6), hosts.steady(0.05), series=True
    ),
    "none": Scenario("no change, 2% noise", (), hosts.steady(0.02)),
    "lumpy": Scenario("10% slower, and so is every tenth build", (0.9,), hosts.steady(0.01), slow_builds=0.1),
    "boots": Scenario(
        "10% slower, 1% noise, boots differ by 2%", (0.9,), hosts.steady(0.01), boots=0.02, costs=EMULATED
    ),
    "emulated": Scenario(
        "as busy, with boots that differ by 10%", (0.5,), hosts.busy(), boots=0.1, costs=EMULATED
    ),
    "on-off": Scenario(
        "half the speed, and a load that halves it too",
        (0.5,),
        hosts.on_and_off(hosts.steady(0.05), loss=0.5, spell_runs=8),
        costs=EMULATED,
    ),
    "long": Scenario(
        "as fix, with runs of 30 minutes", (50,), hosts.steady(0.05), costs=Costs(build_s=600, run_s=1800)
    ),
    "builds": Scenario(
        "as quarter, with builds of 10 minutes", (0.75,), hosts.steady(0.03), costs=Costs(600, 5, 10)
    ),
    "latency": Scenario("lower is better: 20% higher, 4% noise", (1.2,), hosts.steady(0.04), better="lower"),
    "zero": Scenario("falls to zero, 10% noise", (0,), hosts.steady(0.1)),
    "eighth": Scenario(
        "half the speed, 1.5% noise, one commit in 8 touches built code",
        (0.5,),
        hosts.steady(0.015),
        boots=0.01,
        live=1 / 8,
        costs=SMALL_KERNEL,
    ),
    "loaded": Scenario(
        "as eighth, with 2% noise and a load that halves the speed too",
        (0.5,),
        hosts.on_and_off(hosts.steady(0.02), loss=0.5, spell_runs=8),
        boots=0.01,
        live=1 / 8,
        costs=SMALL_KERNEL,
    ),
    "sparse": Scenario(
        "as quarter, one commit in 32 touches built code", (0.75,), hosts.steady(0.03), live=1 / 32
    ),
    "twins": Scenario(
        "10% slower, 1% noise, and one commit in 50 changes the kernel, unknown to the search",
        (0.9,),
        hosts.steady(0.01),
        changing=1 / 50,
    ),
    "alone": Scenario("as twins, and only the culprit changes it", (0.9,), hosts.steady(0.01), changing=0),
}


@dataclass
class World:
    """A history whose commits have known levels, and a host to run them on."""

    dag: Dag
    effects: dict[int, float]  # culprit to factor
    noise: Iterator[float] = field(default_factory=lambda: repeat(1.0))
    offsets: dict[int, float] = field(default_factory=dict)  # of single builds
    unbuildable: frozenset[int] = frozenset()
    inert: frozenset[int] = frozenset()  # they leave the kernel as it is
    idle: frozenset[int] = frozenset()  # so do these, but only their kernels' hashes show it
    layout: float = 0.0
    boots: float = 0.0
    reverts_apply: float = 1.0
    seed: str = ""

    def __post_init__(self) -> None:
        self._affected = {culprit: self.dag.descendants(culprit) for culprit in self.effects}

    def applies(self, subject: Subject) -> bool:
        return not subject.reverts or self._random("revert", subject).random() < self.reverts_apply

    def builds(self, subject: Subject) -> bool:
        return number(subject.commit) not in self.unbuildable

    def kernel(self, subject: Subject) -> str:
        """The hash of what the subject builds."""
        if not self.inert and not self.idle:
            return " without ".join((subject.commit, *subject.reverts))
        contents = self.dag.ancestors(number(subject.commit))
        contents[[*self.inert, *self.idle, *self._reverted(subject)]] = False
        return hashlib.sha256(contents.tobytes()).hexdigest()

    def level(self, subject: Subject) -> float:
        commit, reverted = number(subject.commit), self._reverted(subject)
        level = 1000 * self._random("layout", self.kernel(subject)).lognormvariate(0, self.layout)
        for culprit, factor in self.effects.items():
            if self._affected[culprit][commit] and culprit not in reverted:
                level *= factor
        if reverted:  # a revert is a build of its own, as likely to be off as any other
            commit = self._random("offset", subject).randrange(self.dag.size)
        return level * self.offsets.get(commit, 1.0)

    def boot_offset(self, boot: int) -> float:
        return self._random("boot", boot).lognormvariate(0, self.boots) if self.boots else 1.0

    def _reverted(self, subject: Subject) -> set[int]:
        """A merge takes with it all that its first parent lacks."""
        dag = self.dag
        return {
            gone
            for commit in map(number, subject.reverts)
            for gone in np.flatnonzero(
                dag.ancestors(commit) & ~dag.ancestors(dag.parents[commit][0])
            ).tolist()
            if gone >= dag.outside
        }

    def _random(self, *key: object) -> random.Random:
        return random.Random(f"{self.seed}/{key}")


def draw_world(name: str, dag: Dag, seed: int) -> World:
    scenario, rng = SCENARIOS[name], random.Random(f"world/{name}/{seed}")
    culprits = _draw_culprits(scenario, dag, rng)
    # Without its own build and its parent's, no method could name a culprit.
    spared = {dag.old, dag.new, *culprits, *(dag.parents[culprit][0] for culprit in culprits)}
    slow = [c for c in range(dag.size) if rng.random() < scenario.slow_builds and c not in spared]
    return World(
        dag,
        effects=dict(zip(culprits, scenario.factors, strict=True)),
        noise=scenario.host(random.Random(f"host/{name}/{seed}")),
        offsets=dict.fromkeys(slow, math.prod(scenario.factors)),
        unbuildable=_break_stretches(dag, scenario.unbuildable, spared, rng),
        inert=_draw_inert(dag, scenario.live, culprits, rng),
        idle=_draw_idle(dag, scenario.changing, culprits, rng),
        layout=scenario.layout,
        boots=scenario.boots,
        reverts_apply=REVERTS_APPLY,
        seed=f"{name}/{seed}",
    )


def _draw_culprits(scenario: Scenario, dag: Dag, rng: random.Random) -> list[int]:
    ordinary = [commit for commit in range(dag.outside, dag.new) if len(dag.parents[commit]) == 1]
    while True:
        culprits = rng.sample(ordinary, len(scenario.factors))
        if not scenario.series:
            return culprits
        first = culprits[0]
        after = dag.descendants(first)
        near = [c for c in range(first + 1, min(first + 7, dag.new)) if after[c] and len(dag.parents[c]) == 1]
        if near:
            return [first, rng.choice(near)]


def _draw_inert(dag: Dag, live: float, culprits: list[int], rng: random.Random) -> frozenset[int]:
    """Merges are never inert."""
    if live == 1:
        return frozenset()
    ordinary = [c for c in range(dag.outside, dag.size) if len(dag.parents[c]) == 1 and c not in culprits]
    return frozenset(rng.sample(ordinary, round((len(ordinary) + len(culprits)) * (1 - live))))


def _draw_idle(dag: Dag, changing: float, culprits: list[int], rng: random.Random) -> frozenset[int]:
    """Merges and the commits before the range add nothing of their own."""
    if changing == 1:
        return frozenset()
    ordinary = (commit for commit in range(dag.size) if len(dag.parents[commit]) == 1)
    return frozenset(range(dag.size)).difference(culprits, (c for c in ordinary if rng.random() < changing))


def _break_stretches(dag: Dag, share: float, spared: set[int], rng: random.Random) -> frozenset[int]:
    """One commit breaks the build, and it stays broken in all descendants that lack the later mend."""
    broken: NDArray[np.bool_] = np.zeros(dag.size, np.bool_)
    while broken.sum() < share * dag.size:
        culprit = rng.randrange(dag.outside, dag.new)
        affected = dag.descendants(culprit)
        soon = np.flatnonzero(affected[: culprit + math.ceil(dag.size / 10)])[1:]
        if len(soon):
            affected &= ~dag.descendants(int(rng.choice(soon)))
            if not affected[list(spared)].any():
                broken |= affected
    return frozenset(np.flatnonzero(broken).tolist())
