"""The planner of `run`: it checks the marks, the ends and the merge bases, and then searches the commits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bisectperf.model import Mark, Outcome, Side, Subject, Summary
from bisectperf.planning import Evidence, Goal, History, Plan, Request
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.belief.commit_groups import group_commits
from bisectperf.search.belief.commit_probability import Belief, compute_belief
from bisectperf.search.belief.priors import BLAMABLE, Priors, make_priors, overruled, still_inert
from bisectperf.search.decisions.budget import afford
from bisectperf.search.decisions.decide import decide
from bisectperf.search.decisions.ends_differ import compare_ends, describe_ends, place
from bisectperf.search.decisions.first_probes import first_probe
from bisectperf.search.decisions.neighbours_of_ends import compare_neighbours
from bisectperf.search.decisions.notes import DROP_PATHS, WITHDRAW_MARK
from bisectperf.search.decisions.parallel import WorkerPlan, next_worker_plan, share
from bisectperf.search.decisions.summary import MOST_CANDIDATES, candidates, forecast, summarise
from bisectperf.search.noise.analysis import Analysis


class Search:
    """Finds the commits that changed the metric. What it keeps between calls only saves time."""

    def __init__(self, history: History, goal: Goal) -> None:
        self._graph = Graph(history)
        self._goal = goal
        self._given: tuple[tuple[Mark, ...], frozenset[str]] = ((), frozenset())  # what the priors rests on
        self._priors = make_priors(self._graph, ())
        self._belief: Belief | None = None

    def plan(self, evidence: Evidence) -> Plan:
        priors = self._priors_for(evidence)
        analysis = self._analyse(evidence, priors)
        obstacle = self._obstacle(priors)
        if obstacle:
            return Plan(Summary(outcome="inconclusive", phase="done", notes=(obstacle,)))

        ends = compare_ends(
            analysis, searching=any(sample.purpose == "search" for sample in analysis.samples)
        )
        summary = describe_ends(analysis, ends.state == "differ")
        if ends.state == "open":
            return self._before_search(analysis, summary, ends.requests)
        if ends.state == "equal":
            look = compare_neighbours(self._graph, analysis, priors.inert)
            if look.state == "open":
                return self._before_search(analysis, summary, look.requests)
            notes = summary.notes + ends.notes + look.notes
            outcome: Outcome = "no-difference" if look.state == "equal" else "inconclusive"
            return Plan(replace(summary, outcome=outcome, phase="done", notes=notes))
        return self._check_bases(analysis, summary) or self._search(analysis, summary)

    def _priors_for(self, evidence: Evidence) -> Priors:
        given = (tuple(evidence.marks), still_inert(self._graph, evidence))
        if given != self._given:
            self._given, self._priors = given, make_priors(self._graph, *given)
        return self._priors

    def _analyse(self, evidence: Evidence, priors: Priors) -> Analysis:
        graph = self._graph
        samples = evidence.samples
        foreign = {subject for subject in {sample.subject for sample in samples} if not graph.knows(subject)}
        if foreign:
            samples = [sample for sample in samples if sample.subject not in foreign]
        wrong = overruled(graph, priors, samples)
        if wrong:
            probing = ("scout", "search")
            samples = [run for run in samples if run.purpose not in probing or run.subject not in wrong]
        built = {
            subject: kernel
            for subject, kernel in evidence.built.items()
            if graph.knows(subject) and subject not in wrong and subject not in evidence.unusable
        }
        ends = (graph.subject(graph.old), graph.subject(graph.new))
        return Analysis(ends, self._goal, evidence, samples, built)

    def _obstacle(self, priors: Priors) -> str:
        """Why no commit can be blamed, whatever is measured."""
        for base in self._graph.bases:
            if priors.user.get(base) == "new":
                return self._changed_base(base)
        if not priors.allowed.any():
            latest = list(priors.user.items())[-8:]
            marks = ", ".join(f"{self._graph.short(commit)} as {side}" for commit, side in latest)
            return (
                "The marks contradict each other or the ends, and leave no commit to blame. "
                f"The latest: {marks}.\n{WITHDRAW_MARK}"
            )
        if not (priors.eligibility == BLAMABLE).any():
            return f"None of the commits that remain touches the given paths.\n{DROP_PATHS}"
        return ""

    def _check_bases(self, analysis: Analysis, summary: Summary) -> Plan | None:
        graph = self._graph
        for base in graph.bases:
            if base in self._priors.user or base == graph.old or not analysis.usable(graph.subject(base)):
                continue
            side, requests = place(analysis, graph.subject(base), "base")
            if requests:
                return self._before_search(analysis, replace(summary, phase="base"), requests)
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

    def _before_search(self, analysis: Analysis, summary: Summary, requests: Sequence[Request]) -> Plan:
        prior = self._priors.prior * (self._priors.eligibility == BLAMABLE)
        summary = replace(summary, commits_left=int(np.count_nonzero(self._priors.without_inert(prior))))
        mine = share(analysis, requests) or first_probe(self._graph, self._priors, analysis)
        granted, spent = afford(analysis, mine)
        if granted or analysis.pending:
            started = {*analysis.evidence.built, *analysis.pending, *(request.subject for request in granted)}
            ahead = {request.subject for request in requests if analysis.parallel} - started
            return Plan(forecast(summary, analysis), granted, sorted(ahead))
        remaining = candidates(self._graph, prior, MOST_CANDIDATES)
        notes = (*summary.notes, spent)
        return Plan(replace(summary, outcome="inconclusive", phase="done", candidates=remaining, notes=notes))

    def _search(self, analysis: Analysis, ends: Summary) -> Plan:
        graph, priors = self._graph, self._priors
        marked = map(graph.subject, priors.imported)
        probes: tuple[Subject, ...] = tuple(dict.fromkeys((*marked, *analysis.seen.subjects)))
        commit_groups = group_commits(
            graph, priors, probes, self._belief.commit_groups if self._belief else None
        )
        self._belief = belief = compute_belief(graph, analysis, commit_groups, self._belief)
        decision = decide(belief)
        if (decision.refuted or decision.stalled) and not decision.requests and analysis.seen.outliers:
            # On a host that jumps between levels, setting runs aside can itself make up a step.
            doubting = compute_belief(graph, analysis.with_outliers(), commit_groups, None)
            again = decide(doubting)
            if again.requests or len(again.culprits) > len(decision.culprits):
                belief, decision = doubting, again
        shift = (
            next_worker_plan(belief, decision)
            if analysis.parallel and decision.requests
            else WorkerPlan(decision.requests)
        )
        granted, spent = afford(analysis, shift.requests) if shift.requests else ([], "")
        # Anything short of a full answer waits for the pending work, which may yet bring one.
        answered = bool(decision.culprits) and not (decision.requests or decision.stalled or decision.hidden)
        if granted or (analysis.pending and not answered):
            remains = granted or len(shift.useless) < len(analysis.evidence.pending)
            summary = summarise(ends, belief, decision, over=False)
            return Plan(summary, granted, shift.ahead, shift.useless if remains else ())
        summary = summarise(ends, belief, decision, over=True)
        return Plan(replace(summary, notes=(*summary.notes, spent)) if spent else summary)
