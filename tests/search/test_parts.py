"""The fast algorithms against slow, plain ones."""

from __future__ import annotations

import numpy as np
import pytest

from benchmarks.simulation.graphs import kernel_like
from bisectperf.model import Sample
from bisectperf.search.belief.graph import Graph
from bisectperf.search.belief.priors import group_commits, make_priors
from bisectperf.search.noise.fit import fit_noise
from bisectperf.search.noise.observations import NEW, OLD, observe
from tests.search.common import subject

DAG = kernel_like(150, seed=4)
GRAPH = Graph(DAG.history)


def contained(commit: int) -> set[int]:
    found = {commit}
    for other in range(commit, -1, -1):
        if other in found:
            found.update(DAG.parents[other])
    return found


def test_ancestry() -> None:
    masks = GRAPH.spread({2: 1, 40: 2, 90: 4})
    for commit in range(DAG.size):
        ancestors = contained(commit)
        assert set(np.flatnonzero(GRAPH.ancestors(commit))) == ancestors
        assert masks[commit] == (2 in ancestors) + 2 * (40 in ancestors) + 4 * (90 in ancestors)


def test_classes_are_the_commits_that_the_same_probes_contain() -> None:
    probes = (120, 33, 77, 78)
    commit_groups = group_commits(GRAPH, make_priors(GRAPH, ()), tuple(map(subject, probes)), None)
    rows = [tuple(commit in contained(probe) for probe in probes) for commit in range(DAG.outside, DAG.size)]
    labels = commit_groups.label[DAG.outside :]
    assert list(map(tuple, commit_groups.within[labels])) == rows
    assert len(set(labels)) == len(set(rows))
    assert commit_groups.mass.sum() == pytest.approx(1)


def test_levels_are_those_of_generalised_least_squares() -> None:
    rng = np.random.default_rng(0)
    which = np.array([0, 1, 1, 0, 2, 2, 0, 3, 1, 3, 2, 0])
    values = 0.1 * which + rng.uniform(0, 0.02, len(which))
    samples = [
        Sample(subject(int(one)), "", "", "host", order, "search", float(np.exp(value)))
        for order, (one, value) in enumerate(zip(which, values, strict=True))
    ]
    fit = fit_noise(observe(samples, (subject(0), subject(1)), "higher", pause_s=1), guess=0.01)
    design, time = np.eye(4)[which], np.arange(len(which))
    assert len(fit.drift) > 1
    for drift, levels in zip(fit.drift, fit.levels, strict=True):
        precision = np.linalg.inv(np.eye(len(which)) + drift**2 * np.minimum.outer(time, time))
        expected = np.linalg.solve(design.T @ precision @ design, design.T @ precision @ values)
        assert levels - levels[0] == pytest.approx(expected - expected[0], abs=1e-7)


@pytest.mark.parametrize(("drift", "boots"), [(0, 0), (0.02, 0), (0, 0.04)])
def test_intervals_cover_the_truth(drift: float, boots: float) -> None:
    rng = np.random.default_rng(1)
    covered = 0
    for _ in range(200):
        boot = np.repeat(np.arange(12), 3)
        noise = rng.normal(0, 0.02, 36) + rng.normal(0, drift, 36).cumsum() + rng.normal(0, boots, 12)[boot]
        samples = [
            Sample(subject(int(one % 2)), "", str(one), "host", order, "ends", float(np.exp(one % 2 + error)))
            for order, (one, error) in enumerate(zip(boot, noise, strict=True))
        ]
        seen = observe(samples, (subject(0), subject(1)), "higher", pause_s=1)
        change = fit_noise(seen, guess=0.01).difference(NEW, OLD)
        covered += abs(change.value - 1) < change.margin()
    assert 180 <= covered < 200
