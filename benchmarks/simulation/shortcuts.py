"""What a world offers beside whole runs and equal builds: profiles, short runs and widely used headers."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from benchmarks.simulation.graphs import name, number
from benchmarks.simulation.scenarios import Scenario
from benchmarks.simulation.worlds import World
from bisectperf.model import Subject
from bisectperf.spaces.profile_weights import weights_of

# Where a profile has the culprit: in a grown function, in its file, in other executed code, or nowhere.
PLACES = ("function", "file", "executed", "unseen")
_GROUP_SIZES = (0.003, 0.015, 0.1)  # of the commits, for the first three of those
_OBJECTS = 1000
_CACHED_SHARE = 0.1


@dataclass(frozen=True)
class Shortcuts:
    weights: dict[str, float] | None = None  # that the ends' profiles bring
    early: World | None = None  # as short runs see it
    rebuilds: dict[str, int] = field(default_factory=dict)

    def objects(self, world: World, subject: Subject, built: Iterable[Subject]) -> float:
        """How many objects' time its build takes. ccache has those that another build had alike."""
        heavy = [number(commit) for commit in self.rebuilds]
        own, compiled = world.dag.ancestors(number(subject.commit))[heavy], []
        for other in built:
            differing = own != world.dag.ancestors(number(other.commit))[heavy]
            kept = (
                1 - count / _OBJECTS
                for count, one in zip(self.rebuilds.values(), differing, strict=True)
                if one
            )
            compiled.append(_OBJECTS * (1 - math.prod(kept)))
        return min(compiled) + _CACHED_SHARE * (compiled[-1] - min(compiled)) if compiled else 0.0


def draw_shortcuts(scenario: Scenario, world: World, profile: str | None) -> Shortcuts:
    dag, rng = world.dag, random.Random(f"shortcuts/{world.seed}")
    ordinary = [c for c in range(dag.outside, dag.size) if len(dag.parents[c]) == 1 and c not in world.inert]
    innocent = [commit for commit in ordinary if commit not in world.effects]
    early = None
    if scenario.costs.length_s:
        commits = rng.sample(innocent, len(world.effects)) if scenario.early_elsewhere else world.effects
        early = replace(world, effects=dict(zip(commits, scenario.early or scenario.factors, strict=True)))
    heavy = rng.sample(ordinary, round(scenario.headers * len(ordinary)))
    rebuilds = {name(commit): round(_OBJECTS * 10 ** rng.uniform(-1.5, 0)) for commit in heavy}
    if profile is None:
        return Shortcuts(None, early, rebuilds)
    rng.shuffle(innocent)
    groups = []
    for place, size in enumerate(_GROUP_SIZES):
        guilty = list(world.effects) if place >= PLACES.index(profile) else []
        members = [*guilty, *innocent[: math.ceil(size * len(ordinary))]]
        groups.append({name(commit): rng.lognormvariate(0, 1) for commit in members})
    return Shortcuts(weights_of(*groups), early, rebuilds)
