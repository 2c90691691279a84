"""The posterior, seen commit by commit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bisectperf.search.arrays import Flags, Floats
from bisectperf.search.causes import STEP, list_causes
from bisectperf.search.classes import Classes
from bisectperf.search.graph import Graph
from bisectperf.search.posterior import Posterior, explain
from bisectperf.search.study import Study


@dataclass(frozen=True)
class Belief:
    graph: Graph
    study: Study
    classes: Classes
    posterior: Posterior

    @cached_property
    def chance(self) -> Floats:
        """For each commit, the probability that it changed the metric."""
        classes = self.classes
        density = self.posterior.chance[: len(classes.mass)] / np.maximum(classes.mass, 1e-300)
        return np.minimum(density[classes.label] * classes.scope.prior, 1.0)

    def step(self, commit: int) -> int:
        """The cause that stands for a change at this commit."""
        return int(self.classes.label[commit])

    def steps(self, standing: int) -> Flags:
        """Flags the causes that are steps among commits of this standing."""
        flags = np.zeros(len(self.posterior.causes.kind), np.bool_)
        flags[: len(self.classes.standing)] = self.classes.standing == standing
        return flags

    def main_step_chances(self) -> Floats:
        """For each class, the probability that it holds the largest step."""
        posterior = self.posterior
        sizes = np.abs(posterior.sizes) * posterior.holds(posterior.causes.kind == STEP)
        largest = posterior.members[np.arange(len(sizes)), sizes.argmax(axis=1)]
        some = sizes.max(axis=1) > 0
        chances = np.bincount(largest[some], posterior.probability[some], len(self.classes.mass))
        return chances.astype(np.float64)


def believe(graph: Graph, study: Study, classes: Classes, earlier: Belief | None) -> Belief:
    """`earlier` only saves work, where nothing has changed but what is pending."""
    if (
        earlier
        and earlier.classes is classes
        and (earlier.study.samples, earlier.study.built, earlier.study.costs)
        == (study.samples, study.built, study.costs)
    ):
        return Belief(graph, study, classes, earlier.posterior)
    posterior = explain(study.fit, study.seen.kernels, list_causes(graph, classes, study))
    return Belief(graph, study, classes, posterior)


def effective_count(weights: Floats) -> int:
    """The number of equally likely commits that would be as hard to search as these."""
    weights = weights[weights > 0]
    if not len(weights):
        return 0
    shares = weights / weights.sum()
    return round(math.exp(-float(shares @ np.log(shares + 1e-300))))
