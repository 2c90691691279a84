"""Decides which figure a report gives for a change of the deciding metric.

Every such figure is an estimate from the planner's summary. A ratio of medians would differ from it a little,
and a reader would take the two for different findings.
"""

from __future__ import annotations

from collections.abc import Sequence

from bisectperf.journal import Trail
from bisectperf.model import Culprit, Estimate, Subject
from bisectperf.report import number_format
from bisectperf.report.subject_runs import SubjectRuns

_TOLERANCE = 0.15  # of the whole change; the search also calls the rest unexplained beyond this


def between(trail: Trail, before: Subject, after: Subject) -> Estimate | None:
    """Returns the planner's estimate of the change from one subject to the other, if it made one."""
    start, summary = trail.start, trail.summary
    estimates = {} if start.is_comparison else {start.given: summary.change}
    estimates[start.ready_built] = summary.package_change
    estimates |= {(one.before, one.after): one.change for one in summary.options}
    estimates |= {one.subjects: one.change for one in summary.kernels}
    for culprit in summary.culprits:
        for parent, change in culprit.parents.items():
            estimates[Subject(parent, settings=culprit.settings), culprit.subject] = change
    for comparison in summary.comparisons:
        estimates[comparison.baseline, comparison.subject] = comparison.change
    return estimates.get((before, after))


def has_whole_share(trail: Trail, culprit: Culprit) -> bool:
    return len(trail.summary.culprits) == 1 and abs(culprit.share - 1) <= _TOLERANCE


def one_culprit_explains_all(trail: Trail) -> bool:
    """If this holds, a report gives the culprit's figure, and no second one for the ends."""
    summary = trail.summary
    if summary.kernels:
        return all(one.change and abs(one.share - 1) <= _TOLERANCE for one in summary.kernels)
    if summary.options and not summary.culprits:
        return all(abs(one.share - 1) <= _TOLERANCE for one in summary.options)
    if not summary.culprits or not has_whole_share(trail, summary.culprits[0]):
        return False
    # A culprit that only the user's marks point to has a share of 1, whatever was measured.
    own, whole = summary.culprits[0].change, summary.change
    if whole is None or max(own.low, whole.low) <= min(own.high, whole.high):
        return True
    return abs(own.value - whole.value) <= _TOLERANCE * abs(whole.value)


def in_words(trail: Trail, pair: Sequence[SubjectRuns], change: Estimate) -> str:
    """Gives "falls by 25.0%", or the two values if one is zero or less, where a percentage says nothing."""
    if all(runs.samples for runs in pair) and min(runs.median for runs in pair) <= 0:
        return in_values(trail, [runs.median for runs in pair], change)
    return number_format.change_in_words(change.value)


def in_values(trail: Trail, medians: Sequence[float | None], change: Estimate) -> str:
    """Gives "falls from 400 IOPS to 300 IOPS", or just "falls" if a value is not known."""
    verb = "rises" if change.value > 0 else "falls"
    known = [number_format.quantity(median, trail.start.unit) for median in medians if median is not None]
    return f"{verb} from {known[0]} to {known[1]}" if len(known) == 2 else verb
