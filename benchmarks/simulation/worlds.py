"""Worlds with a known answer, and how one is drawn from a scenario."""

from __future__ import annotations

import hashlib
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from benchmarks.simulation.graphs import Dag, name, number
from benchmarks.simulation.other_changes import OtherChanges, draw_other_changes
from benchmarks.simulation.scenarios import SCENARIOS, Scenario, SlowBoots
from bisectperf.model import Subject
from bisectperf.planning import History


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
    others: OtherChanges = field(default_factory=OtherChanges)
    slow_boots: SlowBoots | None = None
    warm_up: float = 1.0
    events: float = 0.0
    has_layouts: bool = False  # whether the build heeds a subject's layout
    helpful_reverts: list[int] | None = None  # if it is set, these take the culprits back, and no others do

    def __post_init__(self) -> None:
        self._affected = {
            commit: self.dag.descendants(commit) for commit in (*self.effects, *self.others.commits)
        }

    @property
    def history(self) -> History:
        named = {name(step): [name(undo)] for step, undo, _ in self.others.undone if self.others.announced}
        return replace(self.dag.history, follow_ups=named) if named else self.dag.history

    def applies(self, subject: Subject) -> bool:
        return (
            not subject.reverts
            or self._random("revert", subject.commit, subject.reverts).random() < self.reverts_apply
        )

    def builds(self, subject: Subject) -> bool:
        return number(subject.commit) not in self.unbuildable

    def kernel(self, subject: Subject) -> str:
        """The hash of what the subject builds."""
        layout = f" with layout {subject.layout}" if subject.layout and self.has_layouts else ""
        if not self.inert and not self.idle:
            return " without ".join((subject.commit, *subject.reverts)) + layout
        contents = self.contents(subject)
        contents[[*self.inert, *self.idle]] = False
        return hashlib.sha256(contents.tobytes()).hexdigest() + layout

    def contents(self, subject: Subject) -> NDArray[np.bool_]:
        flags = self.dag.ancestors(number(subject.commit))
        flags[[*self._reverted(subject)]] = False
        return flags

    def level(self, subject: Subject) -> float:
        """In a fast boot, without noise."""
        commit, held = number(subject.commit), self._held(subject)
        layout = subject.layout if self.has_layouts else 0
        level = 1000 * self._random("layout", self.kernel(subject)).lognormvariate(0, self.layout)
        if self.others.partner is None or self.others.partner in held:
            level *= math.prod(factor for culprit, factor in self.effects.items() if culprit in held)
        level *= self.others.factor(held, self.seed, layout)
        if layout or subject.reverts:
            # This is a build of its own, as likely to be off as any other.
            commit = self._random("offset", self.kernel(subject)).randrange(self.dag.size)
        return level * self.offsets.get(commit, 1.0)

    def values(self, subject: Subject, boot: int, noise: Iterator[float]) -> Iterator[float]:
        """What one run after another gives in this boot."""
        guilty = not self._held(subject).isdisjoint(self.effects)
        level, rng = self.level(subject) * self.boot_offset(boot), self._random("runs", boot)
        if self.slow_boots and rng.random() < (self.slow_boots.after if guilty else self.slow_boots.before):
            level *= self.slow_boots.factor
        if self.events:
            counts = np.random.default_rng(rng.getrandbits(64))
            while True:
                yield float(counts.poisson(self.events * guilty))
        yield level * self.warm_up * next(noise)
        while True:
            yield level * next(noise)

    def boot_offset(self, boot: int) -> float:
        return self._random("boot", boot).lognormvariate(0, self.boots) if self.boots else 1.0

    def _held(self, subject: Subject) -> set[int]:
        """Those of the subject's commits that do anything to the metric."""
        commit, gone = number(subject.commit), self._reverted(subject)
        if self.helpful_reverts is not None:
            gone = gone - self.effects.keys() if gone.isdisjoint(self.helpful_reverts) else {*self.effects}
        return {one for one, affected in self._affected.items() if affected[commit]} - gone

    def _reverted(self, subject: Subject) -> set[int]:
        """A merge takes with it all that its first parent lacks."""
        dag, gone = self.dag, {*map(number, subject.reverts)}
        for merge in [commit for commit in gone if dag.parents[commit][1:]]:
            gone.update(np.flatnonzero(dag.ancestors(merge) & ~dag.ancestors(dag.parents[merge][0])).tolist())
        return {commit for commit in gone if commit >= dag.outside}

    def _random(self, *key: object) -> random.Random:
        return random.Random(f"{self.seed}/{key}")


def draw_world(kind: str, dag: Dag, seed: int, variant: Scenario | None = None) -> World:
    scenario, rng = variant or SCENARIOS[kind], random.Random(f"world/{kind}/{seed}")
    others = None
    while others is None:
        culprits = _draw_culprits(scenario, dag, rng)
        others = draw_other_changes(scenario, dag, culprits, rng)
    active = [*culprits, *others.commits]
    # Without its own build and its parent's, no method could name a culprit.
    spared = {dag.old, dag.new, *culprits, *(dag.parents[culprit][0] for culprit in culprits)}
    slow = [c for c in range(dag.size) if rng.random() < scenario.slow_builds and c not in spared]
    return World(
        dag,
        effects=dict(zip(culprits, scenario.factors, strict=True)),
        noise=scenario.host(random.Random(f"host/{kind}/{seed}")),
        offsets=dict.fromkeys(slow, math.prod(scenario.factors)),
        unbuildable=_break_stretches(dag, scenario.unbuildable, spared, rng),
        inert=_draw_inert(dag, scenario.live, active, rng),
        idle=_draw_idle(dag, scenario.changing, active, rng),
        layout=scenario.layout,
        boots=scenario.boots,
        reverts_apply=scenario.reverts_apply,
        has_layouts=True,
        seed=f"{kind}/{seed}",
        others=others,
        slow_boots=scenario.slow_boots,
        warm_up=scenario.warm_up,
        events=scenario.events,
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
