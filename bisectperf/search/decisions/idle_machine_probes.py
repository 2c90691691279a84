"""First probes for the machines that the two ends leave idle. They go by the prior alone."""

from __future__ import annotations

import numpy as np

from bisectperf.planning import Request
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.belief.priors import BLAMABLE, Priors
from bisectperf.search.decisions.budget import has_spare_budget
from bisectperf.search.decisions.probe_candidates import best_splitters, earliest, plain_commits, split
from bisectperf.search.noise.fitted_evidence import Analysis

DRAWS = 512


def first_probe(graph: Graph, priors: Priors, analysis: Analysis) -> list[Request]:
    """At most one for each such machine: the ends may yet turn out equal, or not to build."""
    evidence = analysis.evidence
    tried = plain_commits(graph, {*evidence.built, *analysis.pending} - {analysis.old, analysis.new})
    if max(len(tried), evidence.spent_builds - 2) >= analysis.goal.slots - 2 or not has_spare_budget(
        analysis
    ):
        return []
    if priors.imported:
        return []  # the log says more than the prior
    cumulative = np.cumsum(priors.prior * (priors.eligibility == BLAMABLE))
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
        if (
            commit not in (*tried, graph.old, graph.new)
            and analysis.usable(subject)
            and not priors.side(commit)
        ):
            return [Request(subject, 1 if analysis.long_runs else 2, "scout")]
    return []
