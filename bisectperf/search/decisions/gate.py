"""What a difference for the worse has to pass before it fails a gate: the checks of any suspect."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from bisectperf.model import Comparison, Subject
from bisectperf.planning import Evidence, Goal, Request
from bisectperf.search.decisions.budget import afford
from bisectperf.search.decisions.checks import Suspect
from bisectperf.search.decisions.code_layout import MOST_VISITS, rebuilds
from bisectperf.search.noise.analysis import Analysis

PURPOSES = ("confirm", "layout")
LEAST_PAIRS = 4  # of rebuilt kernels, before their average may clear a difference
LEAST_VISITS = 2  # to each of those
_UNCONFIRMED = "A difference for the worse did not show again in boots of its own, so it is undecided."
_UNCLEAR = "Builds differ so much with the layout of their code that a small difference is undecided."


@dataclass(frozen=True)
class Checked:
    comparison: Comparison
    requests: Sequence[Request] = ()
    note: str = ""


def check_worse(found: Comparison, evidence: Evidence, goal: Goal, limit: Callable[[int], float]) -> Checked:
    """`limit` gives the t that so many pairs of builds have to reach."""
    ends = (found.baseline, found.subject)
    samples = [run for run in evidence.samples if replace(run.subject, layout=0) in ends]
    analysis = Analysis(ends, replace(goal, threshold=None), evidence, samples, built={})
    if not analysis.has_ends:
        return Checked(found)
    size = analysis.whole.value
    if analysis.seen.scale.unit is None:  # runs that show nothing must not shrink what they are to confirm
        shown = math.log(max(1 + found.change.value, 1e-9))
        size = shown * max(size / shown, 0.5)
    moves_code = not any(end.image for end in ends) and not analysis.same_kernel(*ends)
    suspect = Suspect(analysis, found.subject.id, found.subject, [found.baseline], size, moves_code)
    suspect.tries = goal.benchmarks
    check, undecided = suspect.check(), replace(found, real=False, min_change=goal.min_change)
    if check.state == "passed":
        return Checked(replace(found, layouts=suspect.layouts_passed))
    if check.state == "open":
        result = Checked(undecided, check.requests)
    elif suspect.is_layout:
        result = _average(analysis, found, limit) or Checked(undecided, note=_UNCLEAR)
    else:
        return Checked(undecided, note=_UNCONFIRMED)
    if not result.requests:
        return result
    granted, spent = afford(analysis, result.requests)
    return Checked(undecided if granted or suspect.may_be_layout else found, granted, spent)


def _average(analysis: Analysis, found: Comparison, limit: Callable[[int], float]) -> Checked | None:
    """Layout moves these builds. That clears the difference only if it is also gone in their average."""
    step = analysis.difference(found.subject, found.baseline).value
    least = max(abs(step) / 2, analysis.min_change)
    builds, gaps, noise = rebuilds(found.subject, found.baseline), [], []
    pairs = [pair for pair in zip(builds[::2], builds[1::2], strict=True) if all(map(analysis.usable, pair))]
    for after, before in pairs:
        if rounds := _rounds_wanted(analysis, after, before, least / 2):
            requests = analysis.rounds_unbuilt_first([after, before], rounds, "layout", found.subject.id)
            return Checked(found, requests)
        gap = analysis.difference(after, before)
        gaps.append(math.copysign(1, step) * gap.value)
        noise.append(gap.error**2)
        if len(gaps) < LEAST_PAIRS:
            continue
        mean, spread = statistics.fmean(gaps), statistics.stdev(gaps)
        error = spread / math.sqrt(len(gaps))
        usual = math.sqrt(max(spread**2 - statistics.fmean(noise), 0))  # what layout does to a pair
        if mean + 2 * error < least or (len(gaps) == len(pairs) and mean < max(least, usual)):
            return Checked(replace(found, real=False, is_layout=True))
        if mean / limit(len(gaps)) > error:
            return Checked(replace(found, layouts=len(gaps)))
    return None


def _rounds_wanted(analysis: Analysis, after: Subject, before: Subject, error: float) -> int:
    """Until their gap has at most this error, so that noise does not pass for layout."""
    done = min(analysis.visits[after], analysis.visits[before])
    is_known = done >= LEAST_VISITS and analysis.difference(after, before).error <= error
    return 0 if is_known or done >= MOST_VISITS else max(LEAST_VISITS, done // 2)
