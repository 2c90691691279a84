"""Which weights still count. They say where to look, and must not decide what measurements leave open."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from bisectperf.model import Sample, Subject
from bisectperf.planning import Evidence
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.decisions.run_length import log_gap

CLEARING_SHARE = 0.25  # of the whole change; a commit that is nearer to its parent needs no more looking at

Runs = defaultdict[Subject, list[Sample]]


def standing_weights(graph: Graph, evidence: Evidence) -> Mapping[str, float]:
    """A weight would blame a commit in place of a parent that does not build. And once a commit measures like
    its parent, a weight would only keep up a doubt about that parent (`builds`).
    """
    if not evidence.weights:
        return evidence.weights
    runs, failed = by_subject(evidence.samples), {one.commit for one in evidence.unusable if one.plain}
    measured = {subject.commit for subject in runs}

    def stands(commit: str) -> bool:
        if failed and not failed.isdisjoint(
            [commit, *(graph.ids[one] for one in graph.parents[graph.index[commit]])]
        ):
            return False
        return commit not in measured or not is_cleared(graph, commit, runs)

    return {commit: weight for commit, weight in evidence.weights.items() if stands(commit)}


def have_missed(evidence: Evidence) -> bool:
    """Whether the search has come to a suspect without a weight. Then no further step is sought by them."""
    return any(run.purpose == "confirm" and run.about not in evidence.weights for run in evidence.samples)


def is_cleared(graph: Graph, commit: str, runs: Runs) -> bool:
    own, parents = runs[Subject(commit)], graph.parents[graph.index[commit]]
    before = runs[graph.subject(parents[0])] if parents else []
    whole = log_gap(runs[graph.subject(graph.old)], runs[graph.subject(graph.new)])
    return bool(own and before) and abs(log_gap(before, own)) < CLEARING_SHARE * abs(whole)


def by_subject(samples: Sequence[Sample]) -> Runs:
    runs: Runs = defaultdict(list)
    for sample in samples:
        runs[sample.subject].append(sample)
    return runs
