"""Whether the two ends differ, and which of them another commit resembles."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from bisectperf.model import Outcome, Side, Subject, Summary
from bisectperf.planning import Request
from bisectperf.search.arrays import Flags
from bisectperf.search.belief.graph import Graph
from bisectperf.search.decisions.code_layout import Layouts
from bisectperf.search.decisions.false_alarms import flat_limit
from bisectperf.search.noise.analysis import Analysis
from bisectperf.search.noise.observations import NEW, OLD

START_DOUBT = 0.0003  # that the difference has the other sign; strict, as it is tested after every round
KEEP_DOUBT = 0.005  # once other commits are being measured
STALE = 3  # the runs of the ends, times this, are what a search may take before they get more
MISS = 0.02  # the chance of a change that matters, at which the ends count as equal
LEANS = 0.025  # with less doubt than this, ends that may differ by enough are never called equal
MOST_RUNS = 400  # of the ends, before whatever has not shown is called too small to see
MOST_S = 12 * 3600  # likewise
LEAST_VISITS = 12  # to each end before "equal", or a slow mode of one end could go unseen (`slow-chance`)
LEAST_VISITS_IF_ODD = 30  # the same, where all values are equal or some are outliers (`rare-count`)
LAYOUT_SPREADS = 1.4  # a smaller change would take too many builds to tell from code layout (`flip`)
ENDS_SHARE = 0.4  # of the builds, where each visit to an end takes one
MOST_ROUNDS = 60  # for placing one commit


@dataclass(frozen=True)
class EndsVerdict:
    state: Literal["open", "differ", "equal"]
    requests: tuple[Request, ...] = ()
    notes: tuple[str, ...] = ()
    outcome: Outcome = "no-difference"  # with which a search ends if the state is "equal"


def compare_ends(analysis: Analysis, searching: bool) -> EndsVerdict:
    pair = (analysis.old, analysis.new)
    if not analysis.has_ends:  # nor are the costs known
        first, second = (analysis.rounds(pair, 1, "ends") for _ in range(2))
        first.sort(key=lambda request: request.subject == analysis.new)  # reverts start from its objects
        return EndsVerdict("open", (*first, *second))
    if analysis.same_kernel(*pair):
        note = "Both ends build the very same kernel, so no commit between them changes it with this config."
        return EndsVerdict("equal", notes=(note,))
    least = 2 if analysis.long_runs or analysis.few_runs_suffice(analysis.whole.value) else 3
    done = min(analysis.seen.count(end) for end in pair)
    runs = sum(sample.purpose == "ends" for sample in analysis.samples)
    exhausted = runs >= MOST_RUNS or (runs >= 20 and runs * analysis.costs.run_s >= MOST_S)
    if analysis.over_layouts:
        exhausted = exhausted or 2 * done >= ENDS_SHARE * analysis.goal.max_builds
    whole = analysis.whole
    doubt = min(whole.below(0), 1 - whole.below(0))
    leans = doubt < LEANS and abs(whole.value) > _matters(analysis) and analysis.goal.threshold is None
    if done >= least or searching:
        smallest = _smallest(analysis)
        if searching:
            differ = doubt < KEEP_DOUBT and abs(whole.value) > 0.7 * smallest
            # A search that goes on and on may be after a difference that the ends showed by chance.
            is_stale = doubt > 1e-7 and len(analysis.samples) > STALE * runs + 200 and not exhausted
            if differ and is_stale:
                return EndsVerdict("open", tuple(analysis.rounds(pair, 8, "ends")))
        else:
            # A search for a change that is not there is long, so a marginal one gets more runs first.
            marginal = whole.below(smallest / 2) - whole.below(-smallest / 2) > KEEP_DOUBT
            is_shown = doubt < START_DOUBT / analysis.goal.benchmarks
            differ = is_shown and abs(whole.value) > 0.8 * smallest and (exhausted or not marginal)
        if differ:
            return EndsVerdict("differ")
        is_small = max(whole.below(-smallest), 1 - whole.below(smallest)) < MISS
        if is_small and not leans and (exhausted or _has_seen_enough(analysis, done)):
            return EndsVerdict("equal", notes=_why_equal(analysis, doubt))
    if exhausted:
        note = (
            f"After {runs} runs the noise still hides changes below {detectable(analysis):.1%}.\n"
            "A quieter host or a longer benchmark would show smaller ones. Another benchmark takes a new "
            "`bisectperf run` with `--restart`."
        )
        return EndsVerdict("equal", notes=(note,), outcome="inconclusive" if leans else "no-difference")
    count = max(least - done, 1 if analysis.long_runs else math.ceil(done / 6))
    return EndsVerdict("open", tuple(analysis.rounds(pair, count, "ends")))


def _smallest(analysis: Analysis) -> float:
    """With a threshold, levels are the shares of runs above it, and the ends must lie on different sides."""
    if analysis.goal.threshold is not None:
        return 0.4
    if analysis.over_layouts:
        spread = math.sqrt(analysis.fit.visit_variance(analysis.runs_per_visit))
        return max(analysis.min_change, LAYOUT_SPREADS * spread)
    return _matters(analysis)


def _matters(analysis: Analysis) -> float:
    noise = math.sqrt(analysis.fit.visit_variance(1))
    return max(analysis.min_change, math.log1p(flat_limit(analysis.goal, noise)))


def _has_seen_enough(analysis: Analysis, visits: int) -> bool:
    """Runs that agree show a quiet host only as far as something rare has had its chance to happen."""
    if analysis.goal.threshold is not None or analysis.over_layouts:
        return visits >= 3 + 3 * analysis.over_layouts
    is_odd = analysis.seen.worst_outlier > analysis.min_change or _all_equal(analysis)
    return visits >= (LEAST_VISITS_IF_ODD if is_odd else LEAST_VISITS)


def _all_equal(analysis: Analysis) -> bool:
    return len({sample.value for sample in analysis.samples}) == 1


def _why_equal(analysis: Analysis, doubt: float) -> tuple[str, ...]:
    if analysis.goal.threshold is not None:
        seen, _ = analysis.measured
        old, new = (seen.scale.value(seen.medians[end]) for end in (OLD, NEW))
        return (
            f"The threshold of {analysis.goal.threshold:g} does not separate the ends, which measure about "
            f"{old:.4g} and {new:.4g}.\n"
            "Set search.threshold to a value between them, or to null, and resume.",
        )
    if _all_equal(analysis):
        runs = sum(sample.subject == analysis.new for sample in analysis.samples)
        return (
            "Every run gave the same value. Something that happens in fewer than 1 run of "
            f"{max(1, runs // 3)} could have gone unseen.\n"
            "If the metric counts rare events, a longer benchmark would show them.",
        )
    if doubt < START_DOUBT and not analysis.over_layouts:
        return (
            f"The ends differ by {analysis.change(analysis.new, analysis.old).value:+.2%}, which is less "
            f"than the smallest change that matters ({analysis.goal.min_change:.2%}).",
        )
    return ()


def detectable(analysis: Analysis) -> float:
    """The smallest change that the runs of the ends rule out."""
    seen, fit = analysis.measured
    whole = fit.difference(NEW, OLD)
    reach = abs(whole.value) + whole.margin(1 - 2 * MISS)
    if analysis.goal.flat_within_noise and analysis.goal.threshold is None:
        reach = max(reach, _matters(analysis))  # the runs have ended at a moment when they looked good
    return abs(seen.scale.relative(reach, seen.medians[OLD]))


def describe_ends(analysis: Analysis, differ: bool) -> Summary:
    """The part of a summary that needs no commit graph."""
    if not analysis.has_ends:
        return Summary()
    _, fit = analysis.measured
    summary = Summary(notes=_caveats(analysis))
    if fit.spare_freedom < 3:
        return summary
    change = analysis.change(analysis.new, analysis.old)
    return replace(
        summary,
        improved=(change.value > 0) == (analysis.goal.better == "higher") if differ else None,
        change=change,
        noise=math.sqrt(fit.visit_variance(1)),
        detectable=None if differ else detectable(analysis),
    )


def _caveats(analysis: Analysis) -> tuple[str, ...]:
    seen, _ = analysis.measured
    notes = []
    if seen.timeouts:
        notes.append(
            f"{seen.timeouts} of the runs timed out and count as slow. "
            "Their true values are unknown, so the size of a change that involves them is only a stand-in."
        )
    if abs(seen.warm_up) > max(0.05, abs(analysis.whole.value) / 2):
        notes.append(
            "The first run of a boot differs from the later ones by "
            f"{math.expm1(min(seen.warm_up, 700)):+.0%}, which has been allowed for.\n"
            "With `benchmark.warmup: 1`, that run would not count."
        )
    if seen.scale.is_zero(seen.medians[OLD]):
        notes.append("The metric is about zero at the old end, so changes are fractions of the larger end.")
    return tuple(notes)


def place(analysis: Analysis, subject: Subject, purpose: str) -> tuple[Side | None, list[Request]]:
    """The end that the subject resembles, or the runs that are needed to tell. Neither: it lies between."""
    trio = (subject, analysis.old, analysis.new)
    done = analysis.seen.count(subject)
    least = 2 if analysis.long_runs else 3
    if done < least:
        # The ends have been run before; each round needs only one of them to show where the host stands.
        pairs = [(subject, trio[1 + turn % 2]) for turn in range(done, least)]
        if sum(sample.subject == subject for sample in analysis.samples) < MOST_ROUNDS:
            return None, [ask for pair in pairs for ask in analysis.rounds(pair, 1, purpose, subject.commit)]
        return None, []
    offset = analysis.fit.contrast({analysis.seen.subjects[subject]: 1.0, OLD: -0.5, NEW: -0.5})
    towards_new = offset.value / analysis.whole.value
    doubt = min(offset.below(0), 1 - offset.below(0))
    # A bisection takes about ten verdicts, and each of them must be right.
    if doubt < (1 - analysis.goal.confidence) / 10 and abs(towards_new) > 0.15:
        return ("new" if towards_new > 0 else "old"), []
    if done >= MOST_ROUNDS or abs(offset.value) + offset.margin() < 0.2 * abs(analysis.whole.value):
        return None, []
    return None, analysis.rounds(trio, math.ceil(done / 6), purpose, subject.commit)


FLAT_LAYOUTS = 2  # further builds of ends that seem equal, unless one of those moves
NEIGHBOUR_ROUNDS = 4
MOST_NEIGHBOUR_ROUNDS = 40
NEIGHBOUR_DOUBT = 1e-4


def compare_other_builds(graph: Graph, analysis: Analysis, inert: Flags) -> EndsVerdict:
    """Before "no difference": the offsets of two single builds can cancel a real change, so try two others.

    They are the ends themselves under other layouts if that can be done, and else their neighbours.
    """
    built, layouts = analysis.evidence.built, Layouts(analysis)
    is_same = built.get(analysis.old) == built.get(analysis.new)
    if analysis.over_layouts or is_same or not analysis.goal.check_neighbours:
        return EndsVerdict("equal")
    if not layouts.are_possible:
        return _compare_neighbours(graph, analysis, inert)
    has_builds_left = analysis.evidence.spent_builds < analysis.goal.max_builds
    requests = layouts.test_ends(FLAT_LAYOUTS) if has_builds_left else []
    return EndsVerdict("open", tuple(requests)) if requests else EndsVerdict("equal")


def _compare_neighbours(graph: Graph, analysis: Analysis, inert: Flags) -> EndsVerdict:
    """Compares a neighbour of the old end with a neighbour of the new end, each with another kernel."""
    built = analysis.evidence.built
    if analysis.long_runs or analysis.goal.threshold is not None:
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
    if done < NEIGHBOUR_ROUNDS:
        return EndsVerdict("open", tuple(analysis.rounds(pair, NEIGHBOUR_ROUNDS - done, "neighbours")))
    gap = analysis.difference(pair[1], pair[0])
    doubt = min(gap.below(0), 1 - gap.below(0))
    if doubt > 0.03 or abs(gap.value) < analysis.min_change:
        return EndsVerdict("equal")
    if doubt < NEIGHBOUR_DOUBT:
        old, new = (subject.commit[:12] for subject in pair)
        note = (
            f"The ends measure the same, but their neighbours {old} and {new} differ by "
            f"{analysis.change(pair[1], pair[0]).value:+.1%}. Offsets between builds may hide a change "
            "at the ends.\nBisect the neighbours instead: run again with "
            f"`--restart --old {old} --new {new}` in place of the ends."
        )
        return EndsVerdict("differ", notes=(note,))
    if done >= MOST_NEIGHBOUR_ROUNDS:
        return EndsVerdict("equal")
    return EndsVerdict("open", tuple(analysis.rounds(pair, math.ceil(done / 2), "neighbours")))
