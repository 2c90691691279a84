"""The evidence as it looks to a search that has a commit reverted, or that averages over layouts.

That search asks for plain commits, and a view turns them into the subjects that are really built.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from bisectperf.model import Sample, Subject
from bisectperf.planning import Costs, Evidence, Request
from bisectperf.search.belief.graph import Graph
from bisectperf.search.decisions.code_layout import MOST_CHECK_LAYOUTS


class WithoutCommit:
    """The commit is reverted on every subject that contains it."""

    def __init__(self, graph: Graph, commit: int) -> None:
        self._graph, self._commit, self._id = graph, commit, graph.ids[commit]

    def real(self, subject: Subject) -> Subject:
        return replace(subject, reverts=(self._id, *subject.reverts)) if self._contains(subject) else subject

    def evidence(self, real: Evidence) -> Evidence:
        subjects = {*real.built, *real.unusable, *(run.subject for run in real.samples)}
        subjects |= {request.subject for request in real.pending}
        seen = {one: view for one in subjects if self._graph.knows(one) and (view := self._seen(one))}
        return replace(
            real,
            samples=[replace(run, subject=seen[run.subject]) for run in real.samples if run.subject in seen],
            built={seen[one]: kernel for one, kernel in real.built.items() if one in seen},
            unusable=frozenset(seen.get(one, one) for one in real.unusable if one in seen or one.plain),
            pending=[replace(one, subject=seen[one.subject]) for one in real.pending if one.subject in seen],
            marks=(),
            cached=frozenset(),
        )

    def count_builds(self, real: Evidence) -> int:
        tried = (one.reverts for one in (*real.built, *real.unusable))
        return sum(reverts[:1] == (self._id,) and len(reverts) <= 2 for reverts in tried)

    def _seen(self, subject: Subject) -> Subject | None:
        if subject.reverts[:1] == (self._id,):
            return replace(subject, reverts=subject.reverts[1:])
        return None if self._contains(subject) else subject

    def _contains(self, subject: Subject) -> bool:
        return bool(self._graph.ancestors(self._graph.index[subject.commit])[self._commit])


class OverLayouts:
    """Every run that the search sees stands for a new build with a layout of its own.

    What layout does to a build is then noise like that of a run, and a run costs a build.
    """

    def __init__(self, graph: Graph) -> None:
        self._every_commit = frozenset(graph.ids)

    @staticmethod
    def is_in_use(real: Evidence) -> bool:
        """Its own runs say so. In a suite, the builds may be those of another benchmark."""
        return any(one.layout > MOST_CHECK_LAYOUTS for one in _own_subjects(real))

    def evidence(self, real: Evidence) -> Evidence:
        working = {_usual(subject) for subject in real.built}
        each_s = real.costs.build_s + real.costs.boot_s + _runs_per_build(real) * real.costs.run_s
        return replace(
            real,
            samples=_first_visits(real.samples),
            built={_usual(one): repr(_usual(one)) for one in real.built if one.layout},
            unusable=frozenset(
                _usual(one) for one in real.unusable if not one.layout or _usual(one) not in working
            ),
            pending=[replace(request, subject=_usual(request.subject), runs=1) for request in real.pending],
            costs=Costs(build_s=each_s, run_s=each_s),
            cached=self._every_commit,  # the build is paid for as a part of the run
        )

    def real(self, requests: Sequence[Request], real: Evidence) -> list[Request]:
        """Builds that were made for another benchmark come first."""
        taken = {*real.unusable, *_own_subjects(real)}
        spare = [one for one in real.built if one.layout > MOST_CHECK_LAYOUTS and one not in taken]
        last = max([MOST_CHECK_LAYOUTS, *(one.layout for one in (*real.built, *taken))])
        numbers, found = itertools.count(last + 1), []
        for request in (one for one in requests for _ in range(one.runs)):
            subject = next((one for one in spare if _usual(one) == request.subject), None)
            spare = [one for one in spare if one != subject]
            subject = subject or replace(request.subject, layout=next(numbers))
            found.append(replace(request, subject=subject, runs=_runs_per_build(real)))
        return found


def _runs_per_build(real: Evidence) -> int:
    return max(1, min(5, round(math.sqrt(real.costs.build_s / max(real.costs.run_s, 1e-9)))))


def _usual(subject: Subject) -> Subject:
    return replace(subject, layout=0)


def _own_subjects(real: Evidence) -> set[Subject]:
    return {*(run.subject for run in real.samples), *(request.subject for request in real.pending)}


def _first_visits(samples: Sequence[Sample]) -> list[Sample]:
    """Builds with the usual layout are left out: neighbours share it, and it is why these were chosen."""
    visits: dict[Subject, list[Sample]] = {}
    for machine in dict.fromkeys(sample.machine for sample in samples):
        own = (sample for sample in samples if sample.machine == machine)
        for subject, runs in itertools.groupby(own, key=lambda sample: sample.subject):
            if subject.layout:
                visits.setdefault(subject, list(runs))
    seen = [
        replace(
            runs[0],
            subject=_usual(subject),
            kernel="",
            boot="",
            value=statistics.median(run.value for run in runs),
        )
        for subject, runs in visits.items()
    ]
    return sorted(seen, key=lambda run: run.order)
