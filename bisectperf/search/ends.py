"""Whether the two ends differ, and which of them another commit resembles."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

from bisectperf.model import Side, Subject, Summary
from bisectperf.planning import Request
from bisectperf.search.observations import NEW, OLD
from bisectperf.search.study import Study

START_DOUBT = 0.0003  # that the difference has the other sign; strict, as it is tested after every round
KEEP_DOUBT = 0.005  # once other commits are being measured
MISS = 0.02  # the chance of a change that matters, at which the ends count as equal
MOST_RUNS = 400  # of the ends, before whatever has not shown is called too small to see
MOST_S = 12 * 3600  # likewise
MOST_ROUNDS = 60  # for placing one commit


@dataclass(frozen=True)
class Ends:
    state: Literal["open", "differ", "equal"]
    requests: tuple[Request, ...] = ()
    notes: tuple[str, ...] = ()


def compare_ends(study: Study, searching: bool) -> Ends:
    pair = (study.old, study.new)
    if not study.has_ends:  # nor are the costs known
        return Ends("open", tuple(study.rounds(pair, 2, "ends")))
    if study.same_kernel(*pair):
        note = "Both ends build the very same kernel, so no commit between them changes it with this config."
        return Ends("equal", notes=(note,))
    least = 2 if study.long_runs or study.frugal(study.whole.value) else 3
    done = min(study.seen.count(end) for end in pair)
    runs = sum(sample.purpose == "ends" for sample in study.samples)
    tired = runs >= MOST_RUNS or (runs >= 20 and runs * study.costs.run_s >= MOST_S)
    whole = study.whole
    doubt = min(whole.below(0), 1 - whole.below(0))
    if done >= least or searching:
        smallest = _smallest(study)
        if searching:
            differ = doubt < KEEP_DOUBT and abs(whole.value) > 0.7 * smallest
        else:
            # A search for a change that is not there is long, so a marginal one gets more runs first.
            marginal = whole.below(smallest / 2) - whole.below(-smallest / 2) > KEEP_DOUBT
            differ = doubt < START_DOUBT and abs(whole.value) > 0.8 * smallest and (tired or not marginal)
        if differ:
            return Ends("differ")
        if max(whole.below(-smallest), 1 - whole.below(smallest)) < MISS:
            return Ends("equal", notes=_why_equal(study, doubt))
    if tired:
        note = (
            f"After {runs} runs the noise still hides changes below {detectable(study):.1%}.\n"
            "A quieter host or a longer benchmark would show smaller ones. Another benchmark takes a new "
            "`bisectperf run` with `--restart`."
        )
        return Ends("equal", notes=(note,))
    count = max(least - done, 1 if study.long_runs else math.ceil(done / 6))
    return Ends("open", tuple(study.rounds(pair, count, "ends")))


def _smallest(study: Study) -> float:
    """With a threshold, levels are the shares of runs above it, and the ends must lie on different sides."""
    return study.min_change if study.goal.threshold is None else 0.4


def _why_equal(study: Study, doubt: float) -> tuple[str, ...]:
    if study.goal.threshold is not None:
        seen, _ = study.measured
        old, new = (seen.scale.value(seen.medians[end]) for end in (OLD, NEW))
        return (
            f"The threshold of {study.goal.threshold:g} does not separate the ends, which measure about "
            f"{old:.4g} and {new:.4g}.\n"
            "Set search.threshold to a value between them, or to null, and resume.",
        )
    if doubt < START_DOUBT:
        return (
            f"The ends differ by {study.change(study.new, study.old).value:+.2%}, which is less than the "
            f"smallest change that matters ({study.goal.min_change:.2%}).",
        )
    return ()


def detectable(study: Study) -> float:
    """The smallest change that the runs of the ends rule out."""
    seen, fit = study.measured
    whole = fit.difference(NEW, OLD)
    return abs(seen.scale.relative(abs(whole.value) + whole.margin(1 - 2 * MISS), seen.medians[OLD]))


def describe_ends(study: Study, differ: bool) -> Summary:
    """The part of a summary that needs no commit graph."""
    if not study.has_ends:
        return Summary()
    _, fit = study.measured
    summary = Summary(notes=_caveats(study))
    if fit.spare_freedom < 3:
        return summary
    change = study.change(study.new, study.old)
    return replace(
        summary,
        improved=(change.value > 0) == (study.goal.better == "higher") if differ else None,
        change=change,
        noise=math.sqrt(fit.visit_variance(1)),
        detectable=None if differ else detectable(study),
    )


def _caveats(study: Study) -> tuple[str, ...]:
    seen, _ = study.measured
    notes = []
    if seen.timeouts:
        notes.append(
            f"{seen.timeouts} of the runs timed out and count as slow. "
            "Their true values are unknown, so the size of a change that involves them is only a stand-in."
        )
    if seen.scale.is_zero(seen.medians[OLD]):
        notes.append("The metric is about zero at the old end, so changes are fractions of the larger end.")
    return tuple(notes)


def place(study: Study, subject: Subject, purpose: str) -> tuple[Side | None, list[Request]]:
    """The end that the subject resembles, or the runs that are needed to tell. Neither: it lies between."""
    trio = (subject, study.old, study.new)
    done = study.seen.count(subject)
    least = 2 if study.long_runs else 3
    if done < least:
        # The ends have been run before; each round needs only one of them to show where the host stands.
        pairs = [(subject, trio[1 + turn % 2]) for turn in range(done, least)]
        if sum(sample.subject == subject for sample in study.samples) < MOST_ROUNDS:
            return None, [ask for pair in pairs for ask in study.rounds(pair, 1, purpose, subject.commit)]
        return None, []
    offset = study.fit.contrast({study.seen.subjects[subject]: 1.0, OLD: -0.5, NEW: -0.5})
    towards_new = offset.value / study.whole.value
    doubt = min(offset.below(0), 1 - offset.below(0))
    # A bisection takes about ten verdicts, and each of them must be right.
    if doubt < (1 - study.goal.confidence) / 10 and abs(towards_new) > 0.15:
        return ("new" if towards_new > 0 else "old"), []
    if done >= MOST_ROUNDS or abs(offset.value) + offset.margin() < 0.2 * abs(study.whole.value):
        return None, []
    return None, study.rounds(trio, math.ceil(done / 6), purpose, subject.commit)
