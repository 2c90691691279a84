"""The search among ready-built kernels. It shows them to the search among commits as a straight history."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from bisectperf.model import KernelStep, Subject, Summary
from bisectperf.planning import Evidence, Goal, History, Plan, Request
from bisectperf.search.planners.bisect import Search

_ONLY_OF_COMMITS = re.compile("revert")  # in a note


class KernelSearch:
    """What it keeps between calls only saves time."""

    def __init__(self, names: Mapping[str, str], goal: Goal, finds_all: bool) -> None:
        """`names` are by path, the oldest first. Without `finds_all`, the largest step ends it."""
        self._names, self._goal = names, replace(goal, check_layout=False, check_neighbours=False)
        self._ids = {path: hashlib.sha256(ascii(path).encode()).hexdigest()[:12] for path in names}
        self._paths = {id: path for path, id in self._ids.items()}
        self._counts = range(goal.max_culprits if finds_all else 1, goal.max_culprits + 1)
        self._searches: dict[tuple[tuple[str, ...], int], Search] = {}

    def plan(self, evidence: Evidence) -> Plan:
        """A kernel that does not work is left out, so its neighbours are checked against each other."""
        ids = tuple(id for path, id in self._ids.items() if Subject("", image=path) not in evidence.unusable)
        seen = self._seen(evidence, ids)
        for count in self._counts:
            if (ids, count) not in self._searches:
                history = History(ids, [(), *((place,) for place in range(len(ids) - 1))], 1, ids[0])
                self._searches[ids, count] = Search(history, replace(self._goal, max_culprits=count))
            plan = self._searches[ids, count].plan(seen)
            shares = [one.share for one in plan.summary.culprits]
            if plan.summary.outcome != "found" or max(shares) >= 1 - sum(shares):
                break
        return Plan(self._summary(plan.summary, ids), self._real(plan.requests), (), self._real(plan.useless))

    def _seen(self, real: Evidence, ids: tuple[str, ...]) -> Evidence:
        seen = {Subject("", image=self._paths[id]): Subject(id) for id in ids}
        marks = (
            replace(mark, commits=tuple(self._ids[one] for one in mark.commits if self._ids.get(one) in ids))
            for mark in real.marks
        )
        samples = (run for run in real.samples if run.subject in seen and run.about in ("", *ids))
        return replace(
            real,
            samples=[replace(run, subject=seen[run.subject]) for run in samples],
            built={seen[one]: kernel for one, kernel in real.built.items() if one in seen},
            unusable=frozenset(Subject(ids[-1], reverts=(id,)) for id in ids),
            pending=[replace(one, subject=seen[one.subject]) for one in real.pending if one.subject in seen],
            marks=[replace(mark, kind="commit") for mark in marks if mark.commits],
        )

    def _real(self, requests: Iterable[Request]) -> list[Request]:
        return [replace(one, subject=Subject("", image=self._paths[one.subject.commit])) for one in requests]

    def _summary(self, own: Summary, ids: tuple[str, ...]) -> Summary:
        paths, steps = [*self._ids], []
        for one in own.culprits:
            before, after = self._paths[ids[ids.index(one.commit) - 1]], self._paths[one.commit]
            skipped = tuple(paths[paths.index(before) + 1 : paths.index(after)])
            change = one.change if one.parents else None
            steps.append(KernelStep(before, after, change, one.probability, one.share, skipped))
        undone = (
            f"{one.commit} changes the metric by {one.change.value:+.1%}, and {one.undone_by} undoes that."
            for one in own.transient
        )
        return replace(
            own,
            outcome="inconclusive" if own.outcome == "found" and steps[0].skipped else own.outcome,
            kernels=tuple(steps),
            culprits=(),
            candidates=(),
            transient=(),
            range_left=tuple(self._paths[id] for id in own.range_left),
            verdicts={self._paths[id]: side for id, side in own.verdicts.items()},
            notes=tuple(self._note(one) for one in (*own.notes, *undone) if not _ONLY_OF_COMMITS.search(one)),
        )

    def _note(self, note: str) -> str:
        note = re.sub(r"\bcommit(s?)\b", r"kernel\1", note)
        return re.sub("|".join(self._paths), lambda match: self._names[self._paths[match[0]]], note)
