"""The search from start to end: marks, the ends, merge bases, then the hunt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bisectperf.model import Mark, Outcome, Side, Subject, Summary
from bisectperf.planning import Evidence, Goal, History, Plan, Request
from bisectperf.search.belief import Belief, believe
from bisectperf.search.budget import afford
from bisectperf.search.classes import classify
from bisectperf.search.crew import Shift, next_shift, share
from bisectperf.search.ends import compare_ends, describe_ends, place
from bisectperf.search.findings import MOST_CANDIDATES, candidates, forecast, summarise
from bisectperf.search.graph import Graph
from bisectperf.search.hunt import pursue
from bisectperf.search.notes import DROP_PATHS, WITHDRAW_MARK
from bisectperf.search.scope import BLAMABLE, Scope, make_scope, overruled, still_inert
from bisectperf.search.scouts import scout
from bisectperf.search.second_look import second_look
from bisectperf.search.study import Study


class Search:
    """Finds the commits that changed the metric. What it keeps between calls only saves time."""

    def __init__(self, history: History, goal: Goal) -> None:
        self._graph = Graph(history)
        self._goal = goal
        self._given: tuple[tuple[Mark, ...], frozenset[str]] = ((), frozenset())  # what the scope rests on
        self._scope = make_scope(self._graph, ())
        self._belief: Belief | None = None

    def plan(self, evidence: Evidence) -> Plan:
        scope = self._scope_for(evidence)
        study = self._study(evidence, scope)
        obstacle = self._obstacle(scope)
        if obstacle:
            return Plan(Summary(outcome="inconclusive", phase="done", notes=(obstacle,)))

        ends = compare_ends(study, searching=any(sample.purpose == "search" for sample in study.samples))
        summary = describe_ends(study, ends.state == "differ")
        if ends.state == "open":
            return self._before_hunt(study, summary, ends.requests)
        if ends.state == "equal":
            look = second_look(self._graph, study, scope.inert)
            if look.state == "open":
                return self._before_hunt(study, summary, look.requests)
            notes = summary.notes + ends.notes + look.notes
            outcome: Outcome = "no-difference" if look.state == "equal" else "inconclusive"
            return Plan(replace(summary, outcome=outcome, phase="done", notes=notes))
        return self._check_bases(study, summary) or self._hunt(study, summary)

    def _scope_for(self, evidence: Evidence) -> Scope:
        given = (tuple(evidence.marks), still_inert(self._graph, evidence))
        if given != self._given:
            self._given, self._scope = given, make_scope(self._graph, *given)
        return self._scope

    def _study(self, evidence: Evidence, scope: Scope) -> Study:
        graph = self._graph
        samples = evidence.samples
        foreign = {subject for subject in {sample.subject for sample in samples} if not graph.knows(subject)}
        if foreign:
            samples = [sample for sample in samples if sample.subject not in foreign]
        wrong = overruled(graph, scope, samples)
        if wrong:
            probing = ("scout", "search")
            samples = [run for run in samples if run.purpose not in probing or run.subject not in wrong]
        built = {
            subject: kernel
            for subject, kernel in evidence.built.items()
            if graph.knows(subject) and subject not in wrong and subject not in evidence.unusable
        }
        ends = (graph.subject(graph.old), graph.subject(graph.new))
        return Study(ends, self._goal, evidence, samples, built)

    def _obstacle(self, scope: Scope) -> str:
        """Why no commit can be blamed, whatever is measured."""
        for base in self._graph.bases:
            if scope.user.get(base) == "new":
                return self._changed_base(base)
        if not scope.allowed.any():
            latest = list(scope.user.items())[-8:]
            marks = ", ".join(f"{self._graph.short(commit)} as {side}" for commit, side in latest)
            return (
                "The marks contradict each other or the ends, and leave no commit to blame. "
                f"The latest: {marks}.\n{WITHDRAW_MARK}"
            )
        if not (scope.standing == BLAMABLE).any():
            return f"None of the commits that remain touches the given paths.\n{DROP_PATHS}"
        return ""

    def _check_bases(self, study: Study, summary: Summary) -> Plan | None:
        graph = self._graph
        for base in graph.bases:
            if base in self._scope.user or base == graph.old or not study.usable(graph.subject(base)):
                continue
            side, requests = place(study, graph.subject(base), "base")
            if requests:
                return self._before_hunt(study, replace(summary, phase="base"), requests)
            if side == "new":
                notes = (*summary.notes, self._changed_base(base))
                verdicts: dict[str, Side] = {graph.ids[base]: side}
                return Plan(
                    replace(summary, outcome="inconclusive", phase="done", verdicts=verdicts, notes=notes)
                )
        return None

    def _changed_base(self, base: int) -> str:
        name, old = self._graph.short(base), self._graph.short(self._graph.old)
        return (
            f"The merge base {name} already behaves like the new end, so the difference arose on the old "
            f"end's own branch.\nBisect that next: run again with `--restart --old {name} --new {old}` "
            "in place of the ends."
        )

    def _before_hunt(self, study: Study, summary: Summary, requests: Sequence[Request]) -> Plan:
        prior = self._scope.prior * (self._scope.standing == BLAMABLE)
        summary = replace(summary, commits_left=int(np.count_nonzero(self._scope.without_inert(prior))))
        mine = share(study, requests) or scout(self._graph, self._scope, study)
        granted, spent = afford(study, mine)
        if granted or study.pending:
            started = {*study.evidence.built, *study.pending, *(request.subject for request in granted)}
            ahead = {request.subject for request in requests if study.parallel} - started
            return Plan(forecast(summary, study), granted, sorted(ahead))
        remaining = candidates(self._graph, prior, MOST_CANDIDATES)
        notes = (*summary.notes, spent)
        return Plan(replace(summary, outcome="inconclusive", phase="done", candidates=remaining, notes=notes))

    def _hunt(self, study: Study, ends: Summary) -> Plan:
        graph, scope = self._graph, self._scope
        marked = map(graph.subject, scope.imported)
        probes: tuple[Subject, ...] = tuple(dict.fromkeys((*marked, *study.seen.subjects)))
        classes = classify(graph, scope, probes, self._belief.classes if self._belief else None)
        self._belief = belief = believe(graph, study, classes, self._belief)
        hunt = pursue(belief)
        if (hunt.refuted or hunt.stalled) and not hunt.requests and study.seen.outliers:
            # On a host that jumps between levels, setting runs aside can itself make up a step.
            doubting = believe(graph, study.unsifted(), classes, None)
            again = pursue(doubting)
            if again.requests or len(again.culprits) > len(hunt.culprits):
                belief, hunt = doubting, again
        shift = next_shift(belief, hunt) if study.parallel and hunt.requests else Shift(hunt.requests)
        granted, spent = afford(study, shift.requests) if shift.requests else ([], "")
        # Anything short of a full answer waits for the pending work, which may yet bring one.
        answered = bool(hunt.culprits) and not (hunt.requests or hunt.stalled or hunt.hidden)
        if granted or (study.pending and not answered):
            remains = granted or len(shift.useless) < len(study.evidence.pending)
            summary = summarise(ends, belief, hunt, over=False)
            return Plan(summary, granted, shift.ahead, shift.useless if remains else ())
        summary = summarise(ends, belief, hunt, over=True)
        return Plan(replace(summary, notes=(*summary.notes, spent)) if spent else summary)
