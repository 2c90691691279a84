"""Before "no difference": the offsets of two single builds can cancel a real change, so try two others."""

from __future__ import annotations

import math
from itertools import islice

from bisectperf.search.arrays import Flags
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.decisions.code_layout import Layouts
from bisectperf.search.decisions.ends_differ import EndsVerdict
from bisectperf.search.noise.fitted_evidence import Analysis

ROUNDS = 4
MOST_ROUNDS = 40
SURE = 1e-4


def compare_other_builds(graph: Graph, analysis: Analysis, inert: Flags) -> EndsVerdict:
    """The ends themselves under other layouts if that can be done, and else their neighbours."""
    built, layouts = analysis.evidence.built, Layouts(analysis)
    if analysis.over_layouts or built.get(analysis.old) == built.get(analysis.new):
        return EndsVerdict("equal")
    if not layouts.are_possible:
        return _compare_neighbours(graph, analysis, inert)
    requests = layouts.test_ends(2) if analysis.evidence.spent_builds < analysis.goal.max_builds else []
    return EndsVerdict("open", tuple(requests)) if requests else EndsVerdict("equal")


def _compare_neighbours(graph: Graph, analysis: Analysis, inert: Flags) -> EndsVerdict:
    """Compares a neighbour of the old end with a neighbour of the new end, each with another kernel."""
    built = analysis.evidence.built
    if (
        analysis.long_runs
        or analysis.goal.threshold is not None
        or built.get(analysis.old) == built.get(analysis.new)
    ):
        return EndsVerdict("equal")
    after_old = islice(graph.near_descendants((graph.bases or [graph.old])[0], inert), 1)
    last = graph.new
    while inert[last] and graph.parents[last]:
        last = graph.parents[last][0]
    pair = [graph.subject(commit) for commit in (*after_old, *graph.parents[last][:1])]
    if len({analysis.old, analysis.new, *pair}) < 4 or not all(map(analysis.usable, pair)):
        return EndsVerdict("equal")
    unbuilt = sum(subject not in built for subject in pair)
    if analysis.evidence.spent_builds + unbuilt > analysis.goal.max_builds:
        return EndsVerdict("equal")

    done = min(analysis.visits[subject] for subject in pair)
    if done < ROUNDS:
        return EndsVerdict("open", tuple(analysis.rounds(pair, ROUNDS - done, "neighbours")))
    gap = analysis.difference(pair[1], pair[0])
    doubt = min(gap.below(0), 1 - gap.below(0))
    if doubt > 0.03 or abs(gap.value) < analysis.min_change:
        return EndsVerdict("equal")
    if doubt < SURE:
        old, new = (subject.commit[:12] for subject in pair)
        note = (
            f"The ends measure the same, but their neighbours {old} and {new} differ by "
            f"{analysis.change(pair[1], pair[0]).value:+.1%}. Offsets between builds may hide a change "
            "at the ends.\nBisect the neighbours instead: run again with "
            f"`--restart --old {old} --new {new}` in place of the ends."
        )
        return EndsVerdict("differ", notes=(note,))
    if done >= MOST_ROUNDS:
        return EndsVerdict("equal")
    return EndsVerdict("open", tuple(analysis.rounds(pair, math.ceil(done / 2), "neighbours")))
