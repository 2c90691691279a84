"""Whether short runs and profiles of the ends will save time, and how long their hints are followed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from bisectperf.model import END_PROFILE, Sample, Subject
from bisectperf.planning import BEGINNING, RUN_LENGTHS_S, Evidence, Request
from bisectperf.search.belief.causes import NO_ACCIDENT
from bisectperf.search.belief.graph import Graph

BETWEEN_ENDS = ("search", "confirm")  # the purposes with which the search of the range begins
TRUST = 0.95  # the share of the prior probability that goes where short runs or reverts point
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
    for group in {(run.subject, run.machine) for run in (*old, *new)}:
        values = [run.value for run in (*old, *new) if (run.subject, run.machine) == group]
        if min(values) < max(values) * math.exp(-MOST_SPREAD * abs(gap)):
            return False
    return True if min(len(old), len(new)) >= 2 else None


# A profile points at the culprit about half of the time. It then saves all but a few probes, and else it
# costs two. In the mean, that is this share of the probes beyond the first few.
SAVED_SHARE = 0.35
PROBES_ANYWAY = 3
READING_S = 1.0  # for the recorder's output and the kernel's symbols


def profile_requests(
    evidence: Evidence, ends: tuple[Subject, Subject], commits_left: int, short: RunLength, slots: int
) -> list[Request]:
    """None unless a profile of the two ends is likely to save more time than it takes."""
    costs, missing = evidence.costs, [end for end in ends if end in evidence.can_profile]
    run_s = costs.boot_s + (short.cost_s or costs.run_s)
    saved = SAVED_SHARE * (math.log2(max(commits_left, 1)) - PROBES_ANYWAY) / math.log2(1 + slots)
    if saved * (costs.build_s + run_s) <= len(missing) * (run_s + READING_S):
        return []
    return [Request(end, 1, END_PROFILE, length_s=short.length_s) for end in missing]


CLEARING_SHARE = 0.25  # of the whole change; a commit that is nearer to its parent needs no more looking at
SUSPECTS_SHARE = 0.5  # of the prior probability, for the suspects of other benchmarks

Runs = defaultdict[Subject, list[Sample]]


def standing_weights(graph: Graph, evidence: Evidence) -> Mapping[str, float]:
    """The weights that still count. They must not decide what the measurements leave open.

    A weight would blame a commit in place of a parent that does not build. And once a commit measures like
    its parent, a weight would only keep up a doubt about that parent (`builds`).
    """
    weights = evidence.weights
    if suspects := [commit for commit in evidence.suspects if commit in graph.index]:
        weights = {commit: (1 - SUSPECTS_SHARE) * weight for commit, weight in weights.items()}
        weights |= {commit: weights.get(commit, 0.0) + SUSPECTS_SHARE / len(suspects) for commit in suspects}
    if not weights:
        return weights
    runs, failed = by_subject(evidence.samples), {one.commit for one in evidence.unusable if one.plain}
    measured = {subject.commit for subject in runs}

    def stands(commit: str) -> bool:
        if failed and not failed.isdisjoint(
            [commit, *(graph.ids[one] for one in graph.parents[graph.index[commit]])]
        ):
            return False
        return commit not in measured or not is_cleared(graph, commit, runs)

    return {commit: weight for commit, weight in weights.items() if stands(commit)}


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
