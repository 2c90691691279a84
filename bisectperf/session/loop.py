"""Read the journal, ask the planner, build, boot, measure, write the journal; again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from bisectperf import executors
from bisectperf.config import Settings
from bisectperf.errors import HostError, TransientError
from bisectperf.executors.base import TrialFailed, TrialTroubled
from bisectperf.journal import Journal, Record, State, Trail
from bisectperf.model import Failure, FailuresWithdrawn, Sample, Subject, Summary
from bisectperf.planning import Planner, Request
from bisectperf.progress import Progress
from bisectperf.ranges.build_hints import BuildHints
from bisectperf.ranges.commit_info import CommitInfo
from bisectperf.session import failure_policy, planner_input
from bisectperf.session.sample_units import in_first_unit
from bisectperf.system.git.repository import Repository
from bisectperf.testbed.testbed import Testbed

_HOST_TRIES = 3


class Listener(Progress):
    def opened(self, trail: Trail, resumed: bool) -> None:
        """The bisection is about to begin or go on."""

    def recorded(self, record: Record, trail: Trail) -> None:
        """A record has reached the journal."""


class Loop:
    def __init__(
        self,
        state: State,
        journal: Journal,
        repository: Repository,
        testbeds: Mapping[str, Testbed],
        listener: Listener,
    ) -> None:
        self.settings: Settings = next(iter(testbeds.values())).settings
        self.repository = repository
        self._state = state
        self._journal = journal
        self._listener = listener
        self._skips: list[Failure] = []  # of this invocation
        self._host_failures = 0  # in a row
        self._rebuilt: set[Subject] = set()  # after a skip, in this invocation
        self._expected_s = max(testbed.benchmark.expected_s or math.inf for testbed in testbeds.values())
        self._commit_info = CommitInfo(repository, journal, listener)
        self._commit_info.keep_inputs({variant: testbed.settings for variant, testbed in testbeds.items()})
        builder = next(iter(testbeds.values())).builder
        self._hints = BuildHints(repository, builder, state, journal.trail, listener)
        self._executor = executors.start(testbeds, self, repository, listener)
        self.slots = self._executor.slots

    def close(self) -> None:
        self._executor.close()

    def refresh(self) -> None:
        self._journal.refresh()

    @property
    def trail(self) -> Trail:
        return self._journal.trail

    def run(
        self, planner: Planner, publish: Callable[[Summary], Summary] = lambda summary: summary
    ) -> Summary:
        """Go on until the planner concludes. `publish` gives what the journal is to hold of a summary."""
        with self._journal.guarded():
            return self._run(planner, publish)

    def _run(self, planner: Planner, publish: Callable[[Summary], Summary]) -> Summary:
        while True:
            marks = self._journal.refresh().mark_count
            known = self._hints.add_to(planner_input.evidence_of(self.trail, self.settings))
            plan = planner.plan(replace(known, pending=self._executor.pending))
            summary = plan.summary
            if summary.outcome == "inconclusive" and (self._check_host(1) or self._rebuild_skipped(summary)):
                continue
            self.describe(culprit.commit for culprit in summary.culprits)
            self.describe(candidate.commit for candidate in summary.candidates)
            self.describe(
                [parent for culprit in summary.culprits for parent in self._parents(culprit.commit)]
            )
            self.describe(
                one.commit for one in (*(request.subject for request in plan.requests), *plan.ahead)
            )
            if publish(summary) != self.trail.summary:
                self.record(publish(summary))
            self._commit_info.update()
            if self.trail.mark_count != marks:
                continue  # the user stepped in while we were thinking
            if summary.outcome != "unfinished":
                return summary
            assert plan.requests or self._executor.pending, "a planner must ask, wait or conclude"
            self._attempt(partial(self._executor.advance, plan))
            if not self.trail.start.subjects:  # a comparison has no ends to fall back on
                self._check_host(failure_policy.SKIPS_BEFORE_CONTROL)
                self._stop_if_all_fail()

    def record(self, *records: Record) -> None:
        records = tuple(
            replace(in_first_unit(record, self.trail), order=len(self.trail.samples))
            if isinstance(record, Sample)
            else record
            for record in records
        )
        self._journal.append(*records)
        if any(isinstance(record, Sample) for record in records):
            self._host_failures = 0
        for record in records:
            self._listener.recorded(record, self.trail)

    def run_timeout_s(self, settings: Settings) -> float:
        return planner_input.run_timeout_s(self.trail, settings, self._expected_s)

    def describe(self, commits: Iterable[str]) -> None:
        if unknown := [
            commit for commit in dict.fromkeys(commits) if commit and commit not in self.trail.commits
        ]:
            self.record(*self.repository.describe(unknown))

    def _parents(self, commit: str) -> tuple[str, ...]:
        return self.trail.commits[commit].parents

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except TransientError as error:
            self._host_failures += 1
            if self._host_failures >= _HOST_TRIES:
                if isinstance(error, TrialTroubled) and error.subject:
                    error.hint = (
                        f"{error.hint} {failure_policy.skip_advice(self.trail, error.subject)}".strip()
                    )
                raise
            self._listener.note(f"Trying again: {error}")
            return
        except TrialFailed as failed:
            self._settle(failure_policy.decide(self.trail, failed.failure, self.settings.faults))
        self._host_failures = 0

    def _settle(self, failure: Failure) -> None:
        if failure.action != "stop":
            self.record(failure)
            self._skips += [failure] if failure.action == "skip" else []
            return
        doubted = []
        if failure_policy.is_end(self.trail, failure.subject):
            doubted = [
                skip.subject for skip in failure_policy.unproven_skips(self.trail, failure.stage == "build")
            ]
        self.record(failure, *([FailuresWithdrawn(tuple(doubted), "an end failed too")] if doubted else []))
        raise failure_policy.stop_error(self.trail, failure, self._state.folder, len(doubted))

    def _check_host(self, skips: int) -> bool:
        """After that many skips in a row, try an end that has worked. Returns whether there was a need."""
        start, needed = self.trail.start, False
        proven = [
            sample.subject
            for sample in self.trail.samples
            if failure_policy.is_end(self.trail, sample.subject)
        ]
        end = proven[-1] if proven else Subject(start.old)
        for building in (True, False):
            while len(failure_policy.unproven_skips(self.trail, building)) >= skips and (building or proven):
                needed, failures = True, len(self.trail.failures)
                self._listener.note(f"Checking with {end.commit[:12]} that the failures are not this host's.")
                control = partial(self._executor.carry_out, [Request(end, 1, "control")])
                self._attempt(partial(self._executor.rebuild, end) if building else control)
                if any(failure.action == "slow" for failure in self.trail.failures[failures:]):
                    return False  # it tells nothing about the host, and would not on another try
        return needed

    def _rebuild_skipped(self, summary: Summary) -> bool:
        """A build can fail by accident, so one that stands in the way of the answer gets another try."""
        left = [candidate.commit for candidate in summary.candidates]
        self.describe(left)
        needed = [*left, *(parent for commit in left for parent in self._parents(commit))]
        subject = failure_policy.next_to_rebuild(self.trail, needed, self._rebuilt)
        if subject is None:
            return False
        self._listener.note(f"Building {subject.commit[:12]} once more, in case its failure was an accident.")
        self._rebuilt.add(subject)
        builds = len(self.trail.builds)
        self._attempt(partial(self._executor.rebuild, subject))
        if any(build.subject == subject for build in self.trail.builds[builds:]):
            self.record(FailuresWithdrawn((subject,), "it was built on another try"))
        return True

    def _stop_if_all_fail(self) -> None:
        if failure_policy.all_fail_alike(self.trail, self._skips):
            last = self._skips[-1]
            raise HostError(
                f"{len(self._skips)} commits fail in the same way, and only the ends work:"
                + failure_policy.detail(last, self._state.folder),
                "Mend the cause and `bisectperf mark unknown` them. Or resume as it is, to try others.",
            )
