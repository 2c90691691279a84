"""How short a run can be and still tell the two ends apart as a whole run does."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, median

from bisectperf.model import Sample, Subject
from bisectperf.planning import BEGINNING, RUN_LENGTHS_S, Evidence, Request
from bisectperf.search.belief.causes import NO_ACCIDENT

LEAST_PART = 0.75  # of the whole change, that a short run must show; nor may it show more than the inverse
MOST_SPREAD = 0.2  # of that change, between the short runs of one end on one machine
LONGEST = 0.4  # of a whole run's time
NEGLIGIBLE = 0.1  # of a probe's time: a smaller saving is not worth having, nor a run that is shorter still
TRIALS_SHARE = 0.4  # of the time that short runs could save, which may go into trying them on the ends
STARTING_S = 0.5  # what a run takes beside its length


@dataclass(frozen=True)
class RunLength:
    """No length and no requests: runs stay whole."""

    length_s: int = 0
    cost_s: float = 0.0  # of one such run
    requests: tuple[Request, ...] = ()  # short runs of the ends, which must come first


def log_gap(before: Iterable[Sample], after: Iterable[Sample]) -> float:
    """The logarithm of the ratio of their medians, or 0 unless both are positive and finite."""
    middles = [median([run.value for run in runs] or [0.0]) for runs in (before, after)]
    return math.log(middles[1]) - math.log(middles[0]) if all(0 < one < math.inf for one in middles) else 0.0


def choose_length(
    evidence: Evidence, ends: tuple[Subject, Subject], probes: float, slots: int = 1
) -> RunLength:
    """The shortest that will do, if no longer one disagrees. `probes` is how many the search will take."""
    costs = evidence.costs
    whole = log_gap(*([run for run in evidence.samples if run.subject == end] for end in ends))
    own = [run for run in evidence.short_runs if run.subject in ends]
    if abs(whole) < NO_ACCIDENT or any(end in evidence.short_failures for end in ends):
        return RunLength()
    runs = {
        length: [[run for run in own if (run.length_s, run.subject) == (length, end)] for end in ends]
        for length in RUN_LENGTHS_S
    }
    verdicts = {length: _shows(whole, *runs[length]) for length in RUN_LENGTHS_S}
    tried_s = sum(costs.boot_s + run.seconds for run in own if run.purpose != BEGINNING)
    for length, cost_s in _worth_having(evidence, runs):
        if any(verdicts[longer] is False for longer in RUN_LENGTHS_S if longer >= length):
            continue
        if verdicts[length]:
            return RunLength(length, cost_s)
        rounds = 2 - min(map(len, runs[length]))
        trying_s = tried_s + 2 * rounds * (costs.boot_s + cost_s)
        if trying_s <= TRIALS_SHARE * probes / math.log2(1 + slots) * (costs.run_s - cost_s):
            order = [*ends] if rounds == 2 else [*ends[::-1]]
            if rounds == 2 and slots > 1:  # only runs on one machine show how steady they are
                order += ends[::-1]
            return RunLength(requests=tuple(Request(end, 1, "ends", length_s=length) for end in order))
    return RunLength()


def _worth_having(evidence: Evidence, runs: dict[int, list[list[Sample]]]) -> list[tuple[int, float]]:
    """Lengths with the time of one run, the shortest first."""
    costs, found = evidence.costs, []
    for length, (old, new) in runs.items():
        if old and new:
            found.append((length, fmean(run.seconds for run in (*old, *new))))
        elif costs.length_s:
            found.append((length, costs.run_s * length / costs.length_s + STARTING_S))
    negligible_s = NEGLIGIBLE * (costs.build_s + costs.boot_s)
    found = [one for one in found if one[1] <= min(LONGEST * costs.run_s, costs.run_s - negligible_s)]
    tried = {run.length_s for run in evidence.short_runs if run.purpose != BEGINNING}
    return [one for one in found if one[1] >= negligible_s or one[0] in tried] or found[-1:]


def _shows(whole: float, old: list[Sample], new: list[Sample]) -> bool | None:
    """Whether the runs show the whole change steadily. None if they are too few to tell."""
    if not (old and new):
        return None
    gap = log_gap(old, new)
    if not LEAST_PART <= gap / whole <= 1 / LEAST_PART:
        return False
    for runs, machine in ((runs, run.machine) for runs in (old, new) for run in runs):
        values = [run.value for run in runs if run.machine == machine]
        if min(values) < max(values) * math.exp(-MOST_SPREAD * abs(gap)):
            return False
    return True if min(len(old), len(new)) >= 2 else None
