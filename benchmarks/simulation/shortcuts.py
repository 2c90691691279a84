"""What a world offers beside whole runs and equal builds: profiles, short runs, headers and cheap reverts."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from benchmarks import real_history
from benchmarks.real_history import OBJECTS
from benchmarks.simulation.graphs import name, number
from benchmarks.simulation.scenarios import Scenario
from benchmarks.simulation.worlds import World
from bisectperf.model import Subject
from bisectperf.spaces.profile_weights import weights_of
from bisectperf.spaces.reverts import worth_reverting

# Where a profile has the culprit: in a grown function, in its file, in other executed code, or nowhere.
PLACES = ("function", "file", "executed", "unseen")
_REAL_PLACES = (0.38, 0.17, 0.1, 0.35)  # the first two are those of lkp's reports, and the third is a guess
_GROUP_SIZES = (0.003, 0.015, 0.1)  # of the commits, for the first three of those
_CACHED_SHARE = 0.1  # of an object's time, if ccache has it
# These are guesses. Of 30 real reverts of a single commit, one did not compile.
_SUSPECTS_REVERT = 0.8  # after the later commits that change their files
_BREAKS_BUILD = {True: 1 / 30, False: 1 / 150}  # a suspect, and a commit whose successors are reverted too
_ERRORS_NAME_IT = 0.9


@dataclass
class Shortcuts:
    weights: dict[str, float] | None = None  # that the ends' profiles bring
    early: World | None = None  # as short runs see it
    outdated: dict[str, Sequence[int]] = field(default_factory=dict)  # the objects, for each commit
    stuck: set[str] = field(default_factory=set)  # commits that revert on no other
    breaking: dict[str, bool] = field(default_factory=dict)  # reverts, and whether the errors name them
    _orders: dict[tuple[str, frozenset[str]], list[str]] = field(default_factory=dict)
    _built: set[tuple[str, str]] = field(default_factory=set)  # a base, and a revert on it
    _versions: list[NDArray[np.float64]] = field(default_factory=list)  # of the objects, in each build so far

    @cached_property
    def rebuilds(self) -> dict[str, int]:
        return {commit: len(own) for commit, own in self.outdated.items() if len(own) > 0.02 * OBJECTS}

    @cached_property
    def _changes(self) -> csr_matrix:
        """Object by commit. The sum of an object's entries stands for its source and its headers."""
        counts = [*map(len, self.outdated.values())]
        marks = np.repeat(np.random.default_rng(0).random(len(counts)), counts)
        objects, starts = np.concatenate([*self.outdated.values()]), np.cumsum([0, *counts])
        return csr_matrix((marks, objects, starts), shape=(len(counts), OBJECTS)).T

    def compile(self, world: World, subject: Subject) -> tuple[int, float]:
        """The objects that its build compiles, and how many more objects' time it spends in ccache."""
        if not self.outdated:
            return 0, 0.0
        versions = self._changes @ world.contents(subject)[[*map(number, self.outdated)]]
        earlier = np.array(self._versions or [np.full(OBJECTS, -1.0)]) == versions
        self._versions.append(versions)
        compiled = OBJECTS - int(earlier.any(axis=0).sum())
        return compiled, _CACHED_SHARE * (OBJECTS - int(earlier[-1].sum()) - compiled)

    def revertible(self, base: str, candidates: frozenset[str]) -> list[str]:
        if (base, candidates) not in self._orders:
            newest_first = reversed(self.outdated.items())
            shares = {commit: len(own) / OBJECTS for commit, own in newest_first if commit in candidates}
            wanted = worth_reverting(shares, self.weights or {})
            self._orders[base, candidates] = [commit for commit in wanted if commit not in self.stuck]
        return [*self._orders[base, candidates]]

    def orders_of(self, subject: Subject) -> list[list[str]]:
        """Those that begin with its reverts."""
        own = (order for (base, _), order in self._orders.items() if base == subject.commit)
        return [order for order in own if order[: len(subject.reverts)] == [*subject.reverts]]

    def builds(self, subject: Subject) -> bool:
        """A revert that the errors name is left out from then on, and else all that have never been built."""
        if not (broken := next((commit for commit in subject.reverts if commit in self.breaking), None)):
            self._built.update((subject.commit, commit) for commit in subject.reverts)
            return True
        unbuilt = {commit for commit in subject.reverts if (subject.commit, commit) not in self._built}
        blamed = {broken} if self.breaking[broken] else unbuilt
        for order in self.orders_of(subject):
            order[:] = [commit for commit in order if commit not in blamed]
        return False


def draw_shortcuts(scenario: Scenario, world: World, profile: str | None) -> Shortcuts:
    dag, rng = world.dag, random.Random(f"shortcuts/{world.seed}")
    ordinary = [c for c in range(dag.outside, dag.size) if len(dag.parents[c]) == 1 and c not in world.inert]
    innocent = [commit for commit in ordinary if commit not in world.effects]
    shortcuts = Shortcuts()
    if scenario.costs.length_s:
        commits = rng.sample(innocent, len(world.effects)) if scenario.early_elsewhere else world.effects
        factors = scenario.early or scenario.factors
        shortcuts.early = replace(world, effects=dict(zip(commits, factors, strict=True)))
    if scenario.is_real and not profile:
        (profile,) = rng.choices(PLACES, _REAL_PLACES)
    if profile:
        rng.shuffle(innocent)
        groups = []
        for place, size in enumerate(_GROUP_SIZES):
            guilty = list(world.effects) if place >= PLACES.index(profile) else []
            members = [*guilty, *innocent[: math.ceil(size * len(ordinary))]]
            groups.append({name(commit): rng.lognormvariate(0, 1) for commit in members})
        shortcuts.weights = weights_of(*groups)
    if scenario.is_real:
        touched = zip(ordinary, real_history.built_commits(rng), strict=False)
        shortcuts.outdated = {name(commit): _objects(*what) for commit, what in touched}
        _draw_reverts(shortcuts, rng)
        if scenario.reverts_show != "culprit":
            first = shortcuts.revertible("", frozenset(shortcuts.outdated))[:20]
            others = [number(one) for one in first if number(one) in innocent]
            world.helpful_reverts = others[-1:] * (scenario.reverts_show == "another")
    return shortcuts


def _objects(kind: real_history.Kind, which: float) -> Sequence[int]:
    """Some files change far more often than others, and the widest headers go into nearly all objects."""
    if kind == "file":
        return [int(OBJECTS * which**3)]
    share = 0.05 * 10**which if kind == "header" else 1 - which**2 / 2
    return np.random.default_rng(int(which * 2**32)).permutation(OBJECTS)[: int(share * OBJECTS)].tolist()


def _draw_reverts(shortcuts: Shortcuts, rng: random.Random) -> None:
    for commit in shortcuts.outdated:
        is_suspect = commit in (shortcuts.weights or {})
        if rng.random() >= (_SUSPECTS_REVERT if is_suspect else real_history.REVERTS_IN_TURN):
            shortcuts.stuck.add(commit)
        elif rng.random() < _BREAKS_BUILD[is_suspect]:
            shortcuts.breaking[commit] = rng.random() < _ERRORS_NAME_IT
