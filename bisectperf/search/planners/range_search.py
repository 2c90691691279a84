"""One search of the range: it checks the marks, the ends and the merge bases, and then the commits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bisectperf.model import Outcome, Side, Subject, Summary
from bisectperf.planning import Evidence, Goal, Plan, Request
from bisectperf.search.belief.graph import Graph
from bisectperf.search.belief.posterior import Belief, compute_belief
from bisectperf.search.belief.priors import (
    BLAMABLE,
    Priors,
    group_commits,
    make_priors,
    overruled,
    still_inert,
)
from bisectperf.search.decisions.budget import afford
from bisectperf.search.decisions.code_layout import SMALL, Layouts
from bisectperf.search.decisions.decide import Decision, chance_of_one_step, decide
from bisectperf.search.decisions.ends import compare_ends, compare_other_builds, describe_ends, place
from bisectperf.search.decisions.parallel import WorkerPlan, first_probe, next_worker_plan, share
from bisectperf.search.decisions.probe_ranking import taught_by
from bisectperf.search.decisions.shortcuts import standing_weights
from bisectperf.search.decisions.summary import (
    DROP_PATHS,
    MOST_CANDIDATES,
    WITHDRAW_MARK,
    candidates,
    forecast,
    range_left,
    summarise,
)
from bisectperf.search.decisions.suspect_commit import TOO_LARGE, SuspectCommit
from bisectperf.search.noise.analysis import Analysis
from bisectperf.search.planners.views import WithoutCommit

MOST_INNER_BUILDS = 30
MOST_REFUTED = 3
USUAL_LAYOUT = 0.06  # a difference that layout often makes in some benchmark of a suite


class LayoutMatters(Exception):
    """Builds of one commit differ so much that the search must average over layouts."""


class RangeSearch:
    """What it keeps between calls only saves time."""

    def __init__(self, graph: Graph, goal: Goal, over_layouts: bool = False, is_inner: bool = False) -> None:
        """An inner search has a step reverted, and only looks for the commit that has brought it back."""
        self._graph, self._goal = graph, goal
        self._over_layouts, self._is_inner = over_layouts, is_inner
        self._given: object = ((), frozenset(), {})  # what the priors rest on
        self._priors = make_priors(self._graph, ())
        self._belief: Belief | None = None
        self._inner: dict[int, RangeSearch] = {}

    def plan(self, evidence: Evidence) -> Plan:
        priors = self._priors_for(evidence)
        analysis = self._analyse(evidence, priors)
        obstacle = self._obstacle(priors)
        if obstacle:
            return Plan(Summary(outcome="inconclusive", phase="done", notes=(obstacle,)))
        if analysis.has_ends and Layouts(analysis).matter:
            raise LayoutMatters

        searching = any(sample.purpose == "search" for sample in analysis.samples)
        ends = compare_ends(analysis, searching)
        summary = describe_ends(analysis, ends.state == "differ")
        if ends.state == "open":
            return self._before_search(analysis, summary, ends.requests)
        if ends.state == "equal":
            look = compare_other_builds(self._graph, analysis, priors.inert)
            if look.state == "open":
                return self._before_search(analysis, summary, look.requests)
            notes = summary.notes + ends.notes + look.notes
            outcome: Outcome = ends.outcome if look.state == "equal" else "inconclusive"
            return Plan(replace(summary, outcome=outcome, phase="done", notes=notes))
        if not searching and (requests := _rebuild_ends(analysis)):
            return self._before_search(analysis, replace(summary, phase="layout"), requests)
        return self._check_bases(analysis, summary) or self._search(analysis, summary)

    def _priors_for(self, evidence: Evidence) -> Priors:
        given = (
            tuple(evidence.marks),
            still_inert(self._graph, evidence),
            standing_weights(self._graph, evidence),
        )
        if given != self._given:
            self._given, self._priors = given, make_priors(self._graph, *given)
        return self._priors

    def _analyse(self, evidence: Evidence, priors: Priors) -> Analysis:
        graph = self._graph
        samples = evidence.samples
        foreign = {subject for subject in {sample.subject for sample in samples} if not self._counts(subject)}
        if foreign:
            samples = [sample for sample in samples if sample.subject not in foreign]
        wrong = overruled(graph, priors, samples)
        if wrong:
            probing = ("scout", "search")
            samples = [run for run in samples if run.purpose not in probing or run.subject not in wrong]
        built = {
            subject: kernel
            for subject, kernel in evidence.built.items()
            if self._counts(subject) and subject not in wrong and subject not in evidence.unusable
        }
        ends = (graph.subject(graph.old), graph.subject(graph.new))
        return Analysis(ends, self._goal, evidence, samples, built, over_layouts=self._over_layouts)

    def _counts(self, subject: Subject) -> bool:
        """Other reverts than that of one commit on the new end belong to an inner search."""
        is_inner = subject.reverts[1:] or (subject.reverts and subject.commit != self._graph.history.new)
        return self._graph.knows(subject) and not is_inner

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
        summary = replace(
            summary,
            commits_left=int(np.count_nonzero(self._priors.without_inert(prior))),
            range_left=range_left(self._graph, prior, self._priors.user),
        )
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
        belief, decision = _search_elsewhere(belief, decide(belief))
        work = self._next_work(belief, decision)
        granted, spent = afford(analysis, work.requests) if work.requests else ([], "")
        # Anything short of a full answer waits for the pending work, which may yet bring one.
        answered = bool(decision.culprits) and not (
            decision.requests or decision.stalled or decision.hidden or decision.steps.unsettled
        )
        if granted or (analysis.pending and not answered):
            remains = granted or len(work.useless) < len(analysis.evidence.pending)
            summary = summarise(ends, belief, decision, over=False)
            teaches = partial(taught_by, belief, decision.open_steps)
            return Plan(summary, granted, work.ahead, work.useless if remains else (), teaches=teaches)
        summary = summarise(ends, belief, decision, over=True)
        return Plan(replace(summary, notes=(*summary.notes, spent)) if spent else summary)

    def _next_work(self, belief: Belief, decision: Decision) -> WorkerPlan:
        analysis, layouts = belief.analysis, Layouts(belief.analysis)
        requests = [] if decision.checking else layouts.repeat_far_runs()
        if not requests and (chance := chance_of_one_step(belief)) < 0.3:
            requests = layouts.test_ends(4 + 2 * (len(analysis.built) // 25))
            if layouts.moved > bool(requests) and chance < 0.003:
                raise LayoutMatters
        if not requests and decision.requests:
            return next_worker_plan(belief, decision) if analysis.parallel else WorkerPlan(decision.requests)
        if not requests and (work := self._settle(belief, decision)).requests:
            return work
        has_no_answer = not (requests or decision.requests or decision.culprits or decision.hidden)
        if has_no_answer and abs(analysis.whole.value) < SMALL and not analysis.pending:
            if layouts.moved or ((decision.refuted or decision.stalled) and layouts.are_proven):
                raise LayoutMatters
            requests = [] if decision.gradual else layouts.test_ends(4)
        decision.requests = tuple(requests) or decision.requests
        return WorkerPlan(share(analysis, requests) if requests else ())

    def _settle(self, belief: Belief, decision: Decision) -> WorkerPlan:
        """A step whose revert does nothing may have been undone, and brought back by another commit.

        With the step reverted everywhere, that commit is the only one, however short the time without it was
        (`relanded`). If it turns out that nothing undid the step, it is a culprit after all.
        """
        analysis, steps = belief.analysis, decision.steps
        whole = analysis.whole.value
        for step in [one for one in steps.unsettled if one.revert_does_nothing and one.size * whole > 0]:
            if not self._is_inner and (work := self._find_reland(analysis, step.suspect)):
                decision.requests = tuple(work.requests)
                return work
            if step.share > TOO_LARGE or step.is_undone_by_follow_up or self._came_back(analysis, step):
                continue
            check = step.check_other_builds()
            if check.state == "open":
                decision.requests = check.requests
                return WorkerPlan(share(analysis, check.requests))
            if check.state == "passed":
                unsettled = [one for one in decision.steps.unsettled if one is not step]
                decision.steps = replace(steps, holding=[step, *decision.steps.holding], unsettled=unsettled)
        return WorkerPlan(())

    def _came_back(self, analysis: Analysis, step: SuspectCommit) -> bool:
        """Whether a later commit that contains the step makes the same step again."""
        graph, measured = self._graph, analysis.seen.subjects
        for commit in {graph.index[run.about] for run in analysis.seen.visits if run.purpose == "reland"}:
            after, before = graph.subject(commit), graph.subject(graph.parents[commit][0])
            if after in measured and before in measured and graph.ancestors(commit)[step.suspect]:
                return analysis.difference(after, before).value / step.size > 0.5
        return False

    def _find_reland(self, analysis: Analysis, step: int) -> WorkerPlan | None:
        """None once there is nothing more to learn."""
        graph, evidence = self._graph, analysis.evidence
        view = WithoutCommit(graph, step)
        if self._priors.user or view.count_builds(evidence) >= MOST_INNER_BUILDS:
            return None
        goal = replace(
            self._goal, max_culprits=1, check_layout=False, max_builds=10**6, max_runs=10**9, max_seconds=None
        )
        inner = self._inner.setdefault(step, RangeSearch(graph, goal, self._over_layouts, is_inner=True))
        plan = inner.plan(view.evidence(evidence))
        if plan.summary.outcome == "unfinished":
            return WorkerPlan([replace(one, subject=view.real(one.subject)) for one in plan.requests])
        for commit in (graph.index[culprit.commit] for culprit in plan.summary.culprits):
            subjects = [*filter(analysis.usable, map(graph.subject, (commit, *graph.parents[commit])))]
            asked = {run.subject for run in analysis.samples if run.purpose == "reland"}
            if not asked.issuperset(subjects):
                return WorkerPlan(share(analysis, analysis.rounds(subjects, 2, "reland", graph.ids[commit])))
        return None


def _rebuild_ends(analysis: Analysis) -> Sequence[Request]:
    """Among many benchmarks, some differ a little by layout alone. The same few builds show that for all."""
    if analysis.goal.benchmarks == 1 or abs(analysis.whole.value) > USUAL_LAYOUT:
        return ()
    check = Layouts(analysis).check(analysis.new, analysis.old, "")
    if check.misleading:
        raise LayoutMatters
    return check.jobs[0] if check.jobs else ()


def _search_elsewhere(belief: Belief, decision: Decision) -> tuple[Belief, Decision]:
    """A refuted suspect can still hold the whole posterior, which leaves nothing to try (`lumpy`)."""
    refuted, latest = list(decision.refuted), decision
    for _ in range(MOST_REFUTED):
        if not latest.refuted or latest.requests or latest.culprits:
            break
        other = compute_belief(belief.graph, belief.analysis, belief.commit_groups, None, refuted)
        latest = decide(other)
        if latest.requests or latest.culprits:
            latest.layout_only += decision.layout_only
            return other, latest
        refuted += latest.refuted
    return belief, decision
