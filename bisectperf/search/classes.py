"""Commits that no measurement so far can tell apart form a class. The search scores classes, not commits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bisectperf.model import Subject
from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.graph import Graph
from bisectperf.search.scope import Scope


@dataclass(frozen=True)
class Classes:
    """Two commits are in one class if they have the same standing and the same probes contain them."""

    scope: Scope
    probes: tuple[Subject, ...]  # commits with imported verdicts, and measured subjects
    label: Ints  # of each commit
    standing: Ints  # of each class
    within: Flags  # class by probe

    @cached_property
    def mass(self) -> Floats:
        """The prior of each class."""
        return np.bincount(self.label, self.scope.prior).astype(np.float64)

    @cached_property
    def place(self) -> dict[Subject, int]:
        return {probe: place for place, probe in enumerate(self.probes)}

    @cached_property
    def _ordered(self) -> tuple[Ints, Floats, Ints]:
        order = np.argsort(self.label.astype(np.min_scalar_type(len(self.standing))), kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(self.label))])
        shares = self.scope.prior / np.maximum(self.mass, 1e-300)[self.label]
        return order, np.concatenate([[0], np.cumsum(shares[order])]), starts

    @property
    def bounds(self) -> tuple[Ints, Ints]:
        """The first and the last commit of each class."""
        order, _, starts = self._ordered
        return order[starts[:-1]], order[starts[1:] - 1]

    def members(self, label: int) -> Ints:
        order, _, starts = self._ordered
        return order[starts[label] : starts[label + 1]]

    def pick(self, labels: Ints, quantiles: Floats) -> Ints:
        """The commit at a quantile of the prior within each class."""
        order, cumulative, starts = self._ordered
        places = np.searchsorted(cumulative, cumulative[starts[labels]] + quantiles) - 1
        return order[np.clip(places, starts[labels], starts[labels + 1] - 1)]


def classify(graph: Graph, scope: Scope, probes: tuple[Subject, ...], earlier: Classes | None) -> Classes:
    """`earlier` only saves work: the result is the same without it."""
    if earlier and earlier.scope is scope and probes[: len(earlier.probes)] == earlier.probes:
        classes = earlier
    else:
        standing, label = np.unique(scope.standing, return_inverse=True)
        classes = Classes(scope, (), label, standing, np.zeros((len(standing), 0), np.bool_))
    for probe in probes[len(classes.probes) :]:
        halves = 2 * classes.label + graph.contents(probe)
        present = np.bincount(halves) > 0
        origin, inside = np.divmod(np.flatnonzero(present), 2)
        classes = Classes(
            scope,
            (*classes.probes, probe),
            (np.cumsum(present) - 1)[halves],
            classes.standing[origin],
            np.column_stack([classes.within[origin], inside == 1]),
        )
    return classes
