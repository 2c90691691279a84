"""Before "no difference": the offsets of two single builds can cancel a real change, so try two others."""

from __future__ import annotations

import math
from itertools import islice

from bisectperf.search.arrays import Flags
from bisectperf.search.ends import Ends
from bisectperf.search.graph import Graph
from bisectperf.search.study import Study

ROUNDS = 4
MOST_ROUNDS = 40
SURE = 1e-4


def second_look(graph: Graph, study: Study, inert: Flags) -> Ends:
    """Compares a neighbour of the old end with a neighbour of the new end, each with another kernel."""
    built = study.evidence.built
    if study.long_runs or study.goal.threshold is not None or built.get(study.old) == built.get(study.new):
        return Ends("equal")
    after_old = islice(graph.near_descendants((graph.bases or [graph.old])[0], inert), 1)
    last = graph.new
    while inert[last] and graph.parents[last]:
        last = graph.parents[last][0]
    pair = [graph.subject(commit) for commit in (*after_old, *graph.parents[last][:1])]
    if len({study.old, study.new, *pair}) < 4 or not all(map(study.usable, pair)):
        return Ends("equal")
    unbuilt = sum(subject not in built for subject in pair)
    if study.evidence.spent_builds + unbuilt > study.goal.max_builds:
        return Ends("equal")

    done = min(sum(visit.subject == subject for visit in study.seen.visits) for subject in pair)
    if done < ROUNDS:
        return Ends("open", tuple(study.rounds(pair, ROUNDS - done, "neighbours")))
    gap = study.difference(pair[1], pair[0])
    doubt = min(gap.below(0), 1 - gap.below(0))
    if doubt > 0.03 or abs(gap.value) < study.min_change:
        return Ends("equal")
    if doubt < SURE:
        old, new = (subject.commit[:12] for subject in pair)
        note = (
            f"The ends measure the same, but their neighbours {old} and {new} differ by "
            f"{study.change(pair[1], pair[0]).value:+.1%}. Offsets between builds may hide a change at the "
            f"ends.\nBisect the neighbours instead: run again with `--restart --old {old} --new {new}` "
            "in place of the ends."
        )
        return Ends("differ", notes=(note,))
    if done >= MOST_ROUNDS:
        return Ends("equal")
    return Ends("open", tuple(study.rounds(pair, math.ceil(done / 2), "neighbours")))
