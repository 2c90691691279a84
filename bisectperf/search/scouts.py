"""First probes for the machines that the two ends leave idle. They go by the prior alone."""

from __future__ import annotations

import numpy as np

from bisectperf.planning import Request
from bisectperf.search.budget import roomy
from bisectperf.search.graph import Graph
from bisectperf.search.scope import BLAMABLE, Scope
from bisectperf.search.shortlist import best_splitters, earliest, plain_commits, split
from bisectperf.search.study import Study

DRAWS = 512


def scout(graph: Graph, scope: Scope, study: Study) -> list[Request]:
    """At most one for each such machine: the ends may yet turn out equal, or not to build."""
    evidence = study.evidence
    tried = plain_commits(graph, {*evidence.built, *study.pending} - {study.old, study.new})
    if max(len(tried), evidence.spent_builds - 2) >= study.goal.slots - 2 or not roomy(study):
        return []
    if scope.imported:
        return []  # the log says more than the prior
    cumulative = np.cumsum(scope.prior * (scope.standing == BLAMABLE))
    seeds: dict[int, int] = {}
    points = (np.arange(DRAWS) + 0.5) / DRAWS * cumulative[-1]
    for bit, commit in enumerate(np.searchsorted(cumulative, points).tolist()):
        seeds[commit] = seeds.get(commit, 0) | 1 << bit
    masks = graph.spread(seeds)
    groups = split((1 << DRAWS) - 1, (masks[commit] for commit in tried))
    splitting = [
        commit for commit in earliest(masks) if any(0 != masks[commit] & group != group for group in groups)
    ]
    for commit in (*graph.bases, *best_splitters(splitting, masks, groups, 32)):
        subject = graph.subject(commit)
        if commit not in (*tried, graph.old, graph.new) and study.usable(subject) and not scope.side(commit):
            return [Request(subject, 1 if study.long_runs else 2, "scout")]
    return []
