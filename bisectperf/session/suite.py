"""Asks one question of many benchmarks at once. They share the kernels, the boots and the budgets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bisectperf.errors import HostError, UsageError
from bisectperf.journal import Record, State, Trail
from bisectperf.model import ELAPSED, IN_THE_DISTRIBUTION, Failure, FailuresWithdrawn, Start, Subject, Summary
from bisectperf.planning import Evidence, Plan
from bisectperf.session import failures
from bisectperf.session.other_metrics import with_metric_that_moved
from bisectperf.session.planner_input import evidence_of
from bisectperf.session.preparation import Preparation, metric_fields
from bisectperf.session.question import Question

if TYPE_CHECKING:
    from bisectperf.search.planners.suite import SuitePlanner

_SETTLED = ("metric", "unit", "units", "better", "assumed", "tool", "may_be_timed", "other_results")


@dataclass
class _Benchmark:
    """Its question as a planner, with the evidence that it was given last."""

    question: Question
    trail: Trail
    evidence: Evidence = field(default_factory=Evidence)
    key: object = None

    def plan(self, evidence: Evidence) -> Plan:
        return self.question.plan(self.trail, evidence)


def as_asked(question: Question, preparation: Preparation) -> Question:
    if not question.settings.is_suite:
        return question
    request, earlier = preparation.request, preparation.earlier
    names = request.benchmarks
    if earlier and request.resumes and not names:
        asked, known = earlier.start.benchmarks, earlier.invocations[-1].settings.get("benchmarks", ())
        names = tuple(asked) if len(asked) < len(known) else ()  # else one that was added since joins them
    return Suite(question, [name for name in question.settings.benchmarks if name in names or not names])


class Suite(Question):
    """`whole` is the question as it would be for a single benchmark."""

    def __init__(self, whole: Question, names: Sequence[str]) -> None:
        if any(
            one.settings.benchmarks.keys() != whole.settings.benchmarks.keys()
            for one in whole.testbeds.values()
        ):
            raise UsageError("the variants have different benchmarks, so they cannot be compared")
        testbed = whole.testbed
        lines = {
            name: getattr(own, "line", "") or getattr(own, "command", "") or testbed.of(name).benchmark.title
            for name, own in whole.settings.benchmarks.items()
            if name in names
        }
        super().__init__(replace(whole.start, benchmarks=lines), whole.testbeds)
        self.ends, self.diffs, self.first_records = whole.ends, whole.diffs, whole.first_records
        self._whole, self._parts = whole, {name: whole.of(name) for name in names}
        self._planner: SuitePlanner | None = None
        self._benchmarks: dict[str, _Benchmark] = {}
        self._looked_at: dict[str, object] = {}  # by benchmark: its runs and its outcome at that time

    def _starts(self, trail: Trail) -> Sequence[Start]:
        """A benchmark keeps the metric that its runs have settled on."""
        is_resumed, starts = trail.starts and trail.start.id == self.start.id, []
        for name, part in self._parts.items():
            earlier = trail.benchmarks[name].start if is_resumed and name in trail.benchmarks else None
            fields = metric_fields([*part.testbeds.values()])
            own = replace(self.start, benchmarks={}, benchmark=name, inputs=part.fingerprint(), **fields)
            if earlier:
                settled = {key: getattr(earlier, key) for key in (*_SETTLED, "first_metric", "inputs")}
                if _states_direction(own, trail.benchmarks[name]):
                    settled |= {"better": own.better, "assumed": False}
                own = replace(own, **settled)
            starts += [own] * (own != earlier)
        return starts

    def records_at_opening(self, trail: Trail) -> Sequence[Record]:
        """A benchmark that has failed gets another try, unless this host plainly cannot run it."""
        stops = (one for one in trail.failures if one.benchmark and one.action == "stop")
        withdrawn = [one for one in self.first_records if isinstance(one, FailuresWithdrawn)]
        withdrawn += failures.tried_again(stops)
        self.first_records = [one for one in self.first_records if one not in withdrawn]
        subjects = self.start.subjects or self.start.given[:1]
        unusable = [
            Failure(subject, "benchmark", "stop" if self.ends else "skip", cause, benchmark=name)
            for subject in subjects
            for name, cause in self.testbeds[subject.variant].unusable.items()
            if name in self._parts
        ]
        return [*self._starts(trail), *withdrawn, *unusable]

    def plan(self, trail: Trail, evidence: Evidence) -> Plan:
        from bisectperf.search.planners.suite import SuitePlanner, summarise_suite  # scipy is slow to import

        self._planner = self._planner or SuitePlanner(self.goal(trail))
        stops = {one.benchmark for one in trail.failures if one.action == "stop"}
        failed = [name for name, own in trail.benchmarks.items() if name in stops and own.stopped_by]
        working = {
            name: self._benchmark(name, own, evidence.spent_s)
            for name, own in trail.benchmarks.items()
            if name not in failed
        }
        plan = Plan(Summary("inconclusive", "done"))
        if working:
            given = {name: one.evidence for name, one in working.items()}
            plan = self._planner.plan(working, given, evidence.pending)
        ended = [
            replace(trail.benchmarks[name].summary, outcome="inconclusive", phase="done", benchmark=name)
            for name in failed
        ]
        summary = plan.summary
        if ended:  # what a benchmark has confirmed before it failed stands
            whole = summarise_suite([*plan.of_benchmarks, *ended], evidence.costs.build_s)
            summary = replace(summary, outcome=whole.outcome, culprits=whole.culprits, options=whole.options)
        if summary.phase == "done" and any(one.phase == IN_THE_DISTRIBUTION for one in plan.of_benchmarks):
            summary = replace(summary, phase=IN_THE_DISTRIBUTION)
        retried = {(one.benchmark, one.subject) for one in trail.failures if one.action == "retry"}
        # The fault may have been that of another benchmark in its boot.
        requests = [
            replace(one, alone=True) if (one.benchmark, one.subject) in retried else one
            for one in plan.requests
        ]
        return replace(plan, summary=summary, requests=requests, of_benchmarks=[*plan.of_benchmarks, *ended])

    def _benchmark(self, name: str, trail: Trail, spent_s: float) -> _Benchmark:
        part, own = self._parts[name], self._benchmarks.setdefault(name, _Benchmark(self._parts[name], trail))
        limit_s, part.slots = self.settings.search.max_time, self.slots
        if own.key != (key := (trail.changes, limit_s is not None and spent_s >= limit_s)):
            own.key, own.evidence = key, replace(evidence_of(trail, part.settings), spent_s=spent_s)
        return own

    def with_other_metric(self, summary: Summary, trail: Trail) -> Start | None:
        """Before a benchmark counts as flat, its other metrics get one look."""
        from bisectperf.search.planners.suite import alpha_of_other_metrics

        own = trail.of(summary.benchmark)
        if self._looked_at.get(summary.benchmark) == (key := (len(own.samples), summary.outcome)):
            return None
        self._looked_at[summary.benchmark] = key
        if other := super().with_other_metric(summary, own):
            return other
        verdicts = {one.verdict for one in summary.comparisons}
        is_flat = summary.outcome == "no-difference" or (summary.outcome, verdicts) == ("compared", {"same"})
        testbed = self._parts[summary.benchmark].testbed
        alpha = alpha_of_other_metrics(self.goal(trail))
        return with_metric_that_moved(own, summary, testbed, alpha) if is_flat else None

    def records_of(self, plan: Plan, trail: Trail) -> Sequence[Record]:
        changed = [one for one in plan.of_benchmarks if one != trail.benchmarks[one.benchmark].summary]
        return [*changed, *super().records_of(plan, trail)]

    def report_records(self, trail: Trail) -> Sequence[Record]:
        return self._whole.report_records(trail)

    def subjects_to_decide(self, summary: Summary, trail: Trail) -> Sequence[Subject]:
        part = self._parts.get(summary.benchmark)
        return part.subjects_to_decide(summary, trail.of(summary.benchmark)) if part else ()

    def skip_command(self, subject: Subject) -> str:
        return self._whole.skip_command(subject)

    def end_failed(self, failure: Failure, folder: Path, withdrawn: int) -> HostError:
        return self._whole.end_failed(failure, folder, withdrawn)


def _states_direction(asked: Start, trail: Trail) -> bool:
    """Whether today's direction holds for the metric that the benchmark's runs have settled on."""
    settled, said = trail.start, trail.invocations[-1].better
    if asked.assumed or asked.metric == settled.metric:
        return not asked.assumed
    if asked.unit or asked.better == said or settled.metric == ELAPSED:
        return False
    return settled.assumed or (settled.better == said and not settled.first_metric)


def one_benchmark(state: State, suits: Callable[[Trail], bool] = bool) -> State:
    """A profile or the test of a patch is about one. If only one has moved, it need not be named."""
    trail = state.read(suits)
    if not trail.benchmarks:
        return state
    moved = [
        name
        for name, own in trail.benchmarks.items()
        if own.summary.improved is not None or any(one.real for one in own.summary.comparisons)
    ]
    if len(moved) != 1:
        have = f"These have moved: {', '.join(moved)}." if moved else "None of them has moved so far."
        raise UsageError("this folder has a suite, so name one of its benchmarks with --benchmark", have)
    return replace(state, benchmark=moved[0])
