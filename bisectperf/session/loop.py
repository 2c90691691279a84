"""The loop: read the journal, ask the planner, have the executor build and measure, write the journal."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from bisectperf.errors import TransientError
from bisectperf.journal import Journal, Record, Trail, is_bisection
from bisectperf.measure import option_effects
from bisectperf.measure.executor import (
    Executor,
    Fault,
    Result,
    Results,
    SubjectFailed,
    TransientSubjectError,
    consuming,
)
from bisectperf.measure.runs import RunResult
from bisectperf.measure.wanted_modules import ModulesMissing
from bisectperf.model import REVERTS, Build, Failure, FailuresWithdrawn, Subject, Summary
from bisectperf.planning import Plan, Request
from bisectperf.session import failures, planner_input, samples
from bisectperf.session.question import Question
from bisectperf.session.request import Listener
from bisectperf.session.watched_files import WatchedFiles
from bisectperf.spaces.commit_info import describe_new_commits


class Session:
    """An open journal with its loop. Nothing else writes results to the journal."""

    def __init__(self, journal: Journal, question: Question, executor: Executor, listener: Listener) -> None:
        self._journal = journal
        self._state_folder = journal.path.parent
        self._question = question
        self._executor = executor
        self._listener = listener
        self._repository = question.testbed.repository
        self._watched = WatchedFiles(journal, (testbed.settings for testbed in question.testbeds.values()))
        self._skips: list[Failure] = []  # in this invocation
        self._rebuilt: set[Subject] = set()  # after a skip, in this invocation
        self._host_failures = 0  # in a row
        question.slots = executor.slots

    @property
    def trail(self) -> Trail:
        return self._journal.trail

    @property
    def main(self) -> Trail:
        return self._journal.main

    def run(self, pause_if: Callable[[Trail], bool] | None = None) -> Summary:
        """Go on until the question's plan has an outcome, or until the caller has something to do first."""
        with self._journal.restoring_if_deleted():
            while True:
                marks = self._journal.refresh().mark_count
                evidence = planner_input.evidence_of(self.trail, self._question.settings)
                plan = self._question.plan(self.trail, replace(evidence, pending=self._executor.pending))
                summary, each = plan.summary, plan.of_benchmarks or [plan.summary]
                if summary.outcome == "inconclusive" and (
                    self._check_host(after_skips=1) or any(map(self._rebuild_skipped, each))
                ):
                    continue
                starts = (self._question.with_other_metric(one, self.trail) for one in each)
                if others := [start for start in starts if start]:
                    self._record(*others)
                    continue
                plan = self._check_all_clear(plan)
                summary = plan.summary
                self._record_plan(plan)
                if self.trail.mark_count != marks:
                    continue  # the user has marked a commit while the planner was working
                if summary.outcome != "unfinished" or (pause_if and pause_if(self.trail)):
                    return summary
                assert plan.requests or self._executor.pending, "a planner must ask, wait or conclude"
                self._execute(self._executor.advance(plan))
                self._check_host(after_skips=failures.SKIPS_BEFORE_HOST_CHECK)
                failures.stop_if_only_ends_work(
                    self.trail, self._question.ends, self._skips, self._state_folder
                )

    def _check_all_clear(self, plan: Plan) -> Plan:
        """Where an option of an end was never applied, nothing is flat. In a suite, the culprits stand."""
        if not is_bisection(self.trail) or self.trail.start.shown_with:
            return plan  # a bisection in a guest that we have chosen gives none, but hands back to the first
        whole, each = plan.summary, [*plan.of_benchmarks]
        for place, own in enumerate(plan.of_benchmarks or [whole]):
            if own.outcome != "no-difference":
                continue
            unread = self._question.testbed.of(own.benchmark).unread_variables
            if error := option_effects.against_all_clear(self.trail.standing_builds, unread):
                if whole.outcome == "no-difference":
                    raise error
                note = f"It is undecided, since {' '.join(str(error).splitlines())}\n{error.hint}"
                each[place] = replace(own, outcome="inconclusive", notes=(*own.notes, note))
                whole = replace(whole, outcome="inconclusive") if whole.outcome == "found" else whole
        return replace(plan, summary=whole, of_benchmarks=each)

    # Writing the journal

    def _record(self, *records: Record) -> None:
        self._journal.append(*records)
        for record in records:
            self._listener.recorded(record, self._journal.main)

    def _describe(self, ids: Iterable[str]) -> None:
        if descriptions := describe_new_commits(self._repository, ids, self.trail):
            self._record(*descriptions)

    def _record_plan(self, plan: Plan) -> None:
        """Record what is new in it, with all that the display and the reports need to show that."""
        summaries = [plan.summary, *plan.of_benchmarks]
        culprits = [culprit.commit for one in summaries for culprit in one.culprits]
        self._describe([*culprits, *(candidate.commit for one in summaries for candidate in one.candidates)])
        parents = [parent for culprit in culprits for parent in self.trail.commits[culprit].parents]
        subjects = [*(request.subject for request in plan.requests), *plan.ahead]
        undone = [id for own in summaries for one in own.transient for id in (one.commit, one.undone_by)]
        self._describe([*parents, *undone, *(id for one in subjects for id in (one.commit, *one.reverts))])
        if records := self._question.records_of(plan, self.trail):
            self._record(*records)
        if records := self._question.report_records(self.trail):
            self._journal.append(*records)

    def _record_result(self, result: Result) -> None:
        self._watched.check(result)
        if isinstance(result, RunResult):
            self._record_run(result)
        elif not (isinstance(result, Build) and result.cached and self._is_recorded(result)):
            self._record(result)

    def _record_run(self, result: RunResult) -> None:
        self._host_failures = 0
        trail, main = (one.of(result.request.benchmark) for one in (self.trail, self.main))
        if start := samples.after_first_run(result, trail):
            self._record(start)
        if fault := samples.missing_number(result, trail):
            self._handle_fault(fault)
            return
        order = len(self.trail.samples)  # a suite numbers all its runs together
        self._record(samples.next_sample(result, trail, main.samples, order))

    def _is_recorded(self, build: Build) -> bool:
        builds = self.trail.standing_builds
        own = (build.subject, build.kernel, build.module_requests)
        return any((old.subject, old.kernel, old.module_requests) == own for old in builds)

    # Carrying out work, and handling its failures

    def _execute(self, work: Results) -> None:
        """Each result is on disk before the executor is asked for the next one."""
        try:
            with consuming(work) as results:
                for result in results:
                    self._record_result(result)
        except TransientError as error:
            self._handle_host_failure(error)
            return
        except SubjectFailed as failed:
            self._watched.check(failed.fault)
            self._handle_fault(failed.fault)
        except ModulesMissing as missing:
            self._record(missing.record)
        self._host_failures = 0

    def _handle_fault(self, fault: Fault) -> None:
        question, trail = self._question, self.trail.of(fault.request.benchmark)
        action = failures.decide(trail, question.ends, fault, question.settings.faults)
        self._handle_failure(fault.as_failure(action))

    def _handle_host_failure(self, error: TransientError) -> None:
        self._host_failures += 1
        if self._host_failures < failures.HOST_TRIES:
            self._listener.note(f"Trying again: {error}")
            return
        subject = error.subject if isinstance(error, TransientSubjectError) else None
        if subject and (command := self._question.skip_command(subject)):
            advice = f"If only this commit has the problem, go on without it: {command}"
            error.hint = f"{error.hint} {advice}".strip()
        raise error

    def _handle_failure(self, failure: Failure) -> None:
        if failure.action != "stop":
            self._record(failure)
            is_apart = failures.is_only_a_hint(failure) or failure.benchmark or failure.purpose == REVERTS
            if failure.action == "skip" and not is_apart:
                self._skips.append(failure)
            return
        if failure.subject not in self._question.ends:
            self._record(failure)
            command = self._question.skip_command(failure.subject)
            raise failures.stopped_by_setting(failure, self._state_folder, command)
        trail = self.trail.of(failure.benchmark)
        skips = failures.unconfirmed_skips(trail, building=failure.stage == "build")
        withdrawn = FailuresWithdrawn(tuple(skip.subject for skip in skips), "an end failed too")
        self._record(failure, *([withdrawn] if skips else []))
        if not failure.benchmark:  # in a suite, the other benchmarks go on
            raise self._question.end_failed(failure, self._state_folder, len(skips))

    def _check_host(self, after_skips: int) -> bool:
        """After that many skips in a row, try an end again. Return whether that was needed."""
        names = {one.benchmark for one in self.trail.failures if one.action == "skip"}
        return any(self._check_host_for(self.trail.of(name), after_skips) for name in sorted(names))

    def _check_host_for(self, trail: Trail, after_skips: int) -> bool:
        ends, needed = self._question.ends, False
        if not ends:
            return False
        measured = [sample for sample in trail.samples if sample.subject in ends]
        end, name = (measured[-1].subject, measured[-1].benchmark) if measured else (ends[0], "")
        for building in (True, False) if measured else (True,):
            while len(failures.unconfirmed_skips(trail, building=building)) >= after_skips:
                if not building and trail.of(name).stopped_by:
                    break
                needed, failures_before = True, len(self.trail.failures)
                self._listener.note(f"Trying {end.short} again, to see whether this host is at fault.")
                if building:
                    self._execute(self._executor.rebuild(end))
                else:
                    self._execute(self._executor.carry_out([Request(end, 1, "control", benchmark=name)]))
                if any(failure.action == "slow" for failure in self.trail.failures[failures_before:]):
                    return False  # that says nothing about the host, and neither would another try
        return needed

    def _rebuild_skipped(self, summary: Summary) -> bool:
        """A build can fail by accident, so one that stands in the way of the answer gets another try."""
        if summary.outcome != "inconclusive":
            return False
        self._describe(candidate.commit for candidate in summary.candidates)
        needed = self._question.subjects_to_decide(summary, self.trail)
        subject = failures.next_to_rebuild(self.trail, needed, self._rebuilt)
        if subject is None:
            return False
        self._listener.note(f"Building {subject.short} once more, in case its failure was an accident.")
        self._rebuilt.add(subject)
        builds_before = len(self.trail.builds)
        self._execute(self._executor.rebuild(subject))
        if any(build.subject == subject for build in self.trail.builds[builds_before:]):
            self._record(FailuresWithdrawn((subject,), "it was built on another try"))
        return True
