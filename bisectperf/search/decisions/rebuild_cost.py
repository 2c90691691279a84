"""How long the builds of some commits would take, by the widely used files in which they differ."""

from __future__ import annotations

import numpy as np

from bisectperf.planning import Evidence
from bisectperf.search.arrays import Floats
from bisectperf.search.belief.ancestry import Graph, unpack
from bisectperf.search.decisions.probe_candidates import plain_commits

MOST_COMMITS = 256  # those that rebuild most
CACHED_SHARE = 0.1  # of its time, that an object takes which ccache has
# Beyond this ratio, the search would make many cheap builds that teach little (`headers`).
MOST_RATIO = 4.0


def relative_costs(graph: Graph, evidence: Evidence, commits: list[int]) -> Floats | float:
    """For each commit, a factor on the usual time of a build."""
    costs, built = evidence.costs, plain_commits(graph, evidence.built)
    if not (costs.object_s and evidence.rebuilds and built and commits):
        return 1.0
    heavy = sorted(evidence.rebuilds, key=lambda commit: -evidence.rebuilds[commit])[:MOST_COMMITS]
    masks = graph.spread({graph.index[commit]: 1 << bit for bit, commit in enumerate(heavy)})
    own, others = (unpack([masks[commit] for commit in some], len(heavy)) for some in (commits, built))
    # The objects that two headers go into mostly overlap, so the largest count stands for all.
    objects = ((own[:, None] != others) * np.array([evidence.rebuilds[one] for one in heavy])).max(axis=2)
    compiled = objects.min(axis=1)
    seconds = costs.link_s + costs.object_s * (compiled + CACHED_SHARE * (objects[:, -1] - compiled))
    return np.asarray(np.minimum(seconds, MOST_RATIO * seconds.min()) / max(costs.build_s, 1e-6))
