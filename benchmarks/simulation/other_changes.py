"""The commits of a simulated range that move the metric beside the culprits."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from benchmarks.simulation.graphs import Dag
from benchmarks.simulation.scenarios import Scenario


@dataclass(frozen=True)
class OtherChanges:
    lesser: dict[int, float] = field(default_factory=dict)  # lasting ones, with their factors
    undone: Sequence[tuple[int, int, float]] = ()  # a commit, the one that undoes it, and its factor
    announced: bool = False  # the second one's message names the first
    movers: Sequence[int] = ()
    offsets: Sequence[float] = ()
    partner: int | None = None  # the culprit's step shows only together with this commit
    flips: bool = False  # each mover and half of the layouts swap the two offsets

    @property
    def commits(self) -> list[int]:
        pairs = (commit for step, undo, _ in self.undone for commit in (step, undo))
        return [*self.lesser, *pairs, *self.movers, *([] if self.partner is None else [self.partner])]

    def factor(self, held: set[int], seed: str, layout: int) -> float:
        """Builds with the same moving commits and the same layout share an offset."""
        factors = [factor for commit, factor in self.lesser.items() if commit in held]
        factors += [factor for step, undo, factor in self.undone if step in held and undo not in held]
        if self.movers:
            moved = [commit for commit in self.movers if commit in held]
            if self.flips:
                swapped = layout and random.Random(f"{seed}/{layout}").getrandbits(1)
                factors.append(self.offsets[(len(moved) + swapped) % 2])
            else:
                factors.append(random.Random(f"{seed}/{layout}/{moved}").choice(self.offsets))
        return math.prod(factors)


def draw_other_changes(
    scenario: Scenario, dag: Dag, culprits: list[int], rng: random.Random
) -> OtherChanges | None:
    """None if these culprits leave no room for them."""
    free = [c for c in range(dag.outside, dag.new) if len(dag.parents[c]) == 1 and c not in culprits]
    undone, partner = [], None
    if scenario.undone != 1:
        pair = _draw_undone(dag, free, culprits[0] if scenario.relanded else None, rng)
        if pair is None:
            return None
        undone = [(*pair, scenario.undone)]
        free = [commit for commit in free if commit not in pair]
    if scenario.joint:
        related = dag.ancestors(culprits[0]) | dag.descendants(culprits[0])
        apart = [commit for commit in free if not related[commit]]
        if not apart:
            return None
        partner = rng.choice(apart)
    count = len(scenario.lesser)
    drawn = rng.sample(free, count + scenario.movers)
    lesser = dict(zip(drawn, scenario.lesser, strict=False))
    movers = drawn[count:]
    return OtherChanges(lesser, undone, scenario.announced, movers, scenario.offsets, partner, scenario.flips)


def _draw_undone(dag: Dag, free: list[int], reland: int | None, rng: random.Random) -> tuple[int, int] | None:
    """The change is in a fifth of all commits or more, so that a bisection is likely to meet it."""
    if reland is not None:
        before = dag.ancestors(reland)
        free = [commit for commit in free if before[commit]]
    if len(free) < 2:
        return None
    step, undo = sorted(rng.sample(free, 2))
    having = dag.descendants(step)
    lasts = np.count_nonzero(having & ~dag.descendants(undo))
    return (step, undo) if having[undo] and lasts >= dag.size / 5 else None
