"""How each benchmark has come out. The table of a suite, JSON, JUnit and the exit codes all rest on this."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal

from bisectperf.errors import UsageError
from bisectperf.journal import Trail
from bisectperf.model import Comparison, Culprit, Estimate, Failure
from bisectperf.report import labels
from bisectperf.report.content import comparison
from bisectperf.report.content.trail_table import trail_rows

State = Literal["found", "flat", "unfinished", "worse", "better", "same", "undecided", "failed"]

_OF_BISECTION: dict[str, State] = {"found": "found", "no-difference": "flat", "inconclusive": "undecided"}
_ORDER = ("worse", "higher", "lower", "better", "failed", "undecided", "unfinished", "flat", "same")


@dataclass(frozen=True)
class Result:
    """Of a benchmark, and in a comparison of one revision against its baseline."""

    trail: Trail  # the benchmark's own
    state: State
    change: Estimate | None = None
    way: labels.Way | Literal[""] = ""  # if the runs show a change
    failure: Failure | None = None
    revision: str = ""
    comparison: Comparison | None = None

    @property
    def name(self) -> str:
        return self.trail.start.benchmark or self.trail.start.tool or "benchmark"

    @property
    def word(self) -> str:
        """What the table calls it, and what a count of the results goes by."""
        return self.way or self.state

    @property
    def cause(self) -> str:
        if not (failure := self.failure):
            return ""
        name = labels.name(self.trail, failure.subject)
        return f"{name} {labels.FAILURE_VERBS[failure.stage]}: {failure.cause}"

    @property
    def culprit(self) -> Culprit:
        """For those that `by_culprit` gives."""
        return self.trail.summary.culprits[0]

    @property
    def is_quiet(self) -> bool:
        return self.word in ("flat", "same", "unfinished")


def of(trail: Trail) -> list[Result]:
    """For a suite or a single benchmark. What has got worse comes first, and what is flat comes last."""
    failures, is_comparison = trail.failures, trail.start.is_comparison
    judged = (_compared(own, failures) if is_comparison else _bisected(own) for own in trails(trail))
    return sorted((result for own in judged for result in own), key=_rank)


def trails(trail: Trail) -> list[Trail]:
    """Those of the suite's benchmarks, or else the trail itself."""
    return list(trail.benchmarks.values()) if trail.start.benchmarks else [trail]


def _rank(result: Result) -> tuple[int, float]:
    ratio = 1 + result.change.value if result.way and result.change else 1
    return _ORDER.index(result.word), -abs(math.log(ratio)) if ratio > 0 else -math.inf


def _bisected(trail: Trail) -> Iterator[Result]:
    summary, failure = trail.summary, None
    state = _OF_BISECTION.get(summary.outcome, "unfinished")
    if state in ("undecided", "unfinished"):
        stops = (row.failure for row in trail_rows(trail) if row.failure and row.failure.action == "stop")
        failure = next(stops, None)
    if summary.improved is None or state == "flat":
        yield Result(trail, "failed" if failure else state, summary.change, failure=failure)
    else:
        way = labels.way(trail.start, summary.improved == (trail.start.better == "higher"))
        yield Result(trail, "failed" if failure else state, summary.change, way, failure)


def _compared(trail: Trail, of_suite: Sequence[Failure]) -> Iterator[Result]:
    """A kernel is forgiven one accident in the whole suite, and not one in each benchmark."""
    first, *others = comparison.compared_subjects(trail)
    for entry in others or [first]:
        found = entry.comparison
        lost = entry.lost or (comparison.lost_runs(of_suite, found.subject, found.baseline) if found else [])
        own = (one for one in lost if one.benchmark in ("", trail.start.benchmark))
        failure = entry.row.failure or first.row.failure or next(own, None)
        if entry.is_baseline and others and not failure:
            continue
        result = Result(trail, "undecided", found.change if found else None, "", failure, entry.name, found)
        if found and trail.summary.outcome == "compared":
            if found.real:
                way = labels.way(trail.start, found.change.value > 0)
                result = replace(result, way=way, state=way if way in ("worse", "better") else "undecided")
            elif found.verdict == "same":
                result = replace(result, state="same")
        yield replace(result, state="failed", way="") if failure and result.state != "worse" else result


def by_culprit(trail: Trail) -> dict[str, list[Result]]:
    """What each culprit has done to the benchmarks that it moves, with the worst first.

    In each of those trails it is the only culprit, so all that reports say of a culprit is about this one.
    """
    effects: dict[str, list[Result]] = {culprit.commit: [] for culprit in trail.summary.culprits}
    for own in trails(trail):
        for culprit in own.summary.culprits:
            way = labels.way(own.start, culprit.change.value > 0)
            effects.get(culprit.commit, []).append(
                Result(with_only(own, culprit.commit), "found", culprit.change, way)
            )
    return {commit: sorted(own, key=_rank) for commit, own in effects.items() if own}


def culprits_named(trail: Trail, names: Sequence[str]) -> Sequence[Culprit]:
    """By the start of an id, or by the name of a patch. Without names, these are all."""
    known, found = [(one, labels.users_commit(trail, one.commit)) for one in trail.summary.culprits], []
    for name in map(str.strip, names):
        own = [one for one, id in known if name == PurePath(id).name or id.lower().startswith(name.lower())]
        if len(own) != 1 or not name:
            listed = labels.listing([labels.commit_name(trail, one.commit) for one, _ in known])
            raise UsageError(
                f"{name!r} names {'several culprits' if own[1:] else 'no culprit'} of this question",
                f"It has {listed}." if known else "None has been found so far.",
            )
        found += own
    return found or trail.summary.culprits


def with_only(trail: Trail, commit: str) -> Trail:
    culprits = tuple(one for one in trail.summary.culprits if one.commit == commit)
    return replace(trail, summary=replace(trail.summary, culprits=culprits))


def leading(trail: Trail) -> Trail:
    """The benchmark that stands for a suite where only one can: the first of its first culprit, if any.

    Its `benchmarks` are then all that this culprit moves, so that a report repeats them together.
    """
    if not trail.start.benchmarks:
        return trail
    if effects := next(iter(by_culprit(trail).values()), None):
        return replace(effects[0].trail, benchmarks={one.name: one.trail for one in effects})
    return next((result.trail for result in of(trail)), trail)
