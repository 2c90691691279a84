"""Opens the folder of an earlier session for further measurements that must leave its answer as it is."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from bisectperf.built_kernel import Kernel
from bisectperf.errors import HostError, TransientError, UsageError
from bisectperf.executors.base import Fault, SubjectFailed
from bisectperf.executors.request_runner import RequestRunner
from bisectperf.journal import Journal, Record, State, Trail
from bisectperf.model import Boot, Subject
from bisectperf.planning import Request
from bisectperf.report import labels
from bisectperf.session import failure_messages, failure_policy, fingerprint, given_ends, samples
from bisectperf.session.compare import open_testbeds
from bisectperf.session.listener import Listener
from bisectperf.session.open import with_todays_names
from bisectperf.session.preparation import Preparation, prepare
from bisectperf.session.run_timeout import expected_run_s, run_timeout_s
from bisectperf.session.user_options import RunRequest
from bisectperf.session.watched_files import WatchedFiles
from bisectperf.system import files
from bisectperf.system.generators import consuming
from bisectperf.testbed.run_result import RunResult
from bisectperf.testbed.testbed import Testbed
from bisectperf.testbed.wanted_modules import ModulesMissing

T = TypeVar("T")


class FollowUp:
    """It builds and measures on this host, and records nothing unless it is told to."""

    def __init__(
        self,
        journal: Journal,
        preparation: Preparation,
        testbeds: Mapping[str, Testbed],
        changes: Sequence[str],
    ) -> None:
        self.testbeds = testbeds
        self.changes = changes  # of the host's tools or our defaults; with any, earlier samples do not count
        self.settings, self.repository = preparation.settings, preparation.repository
        self.state, self.listener = preparation.state, preparation.listener
        self._journal = journal
        self._watched = WatchedFiles(journal, (testbed.settings for testbed in testbeds.values()))
        guests = {} if changes else journal.trail.guests
        self._runner = RequestRunner(testbeds, guest_setups=guests, modules=journal.trail.wanted_modules)
        self._timeout_s = partial(run_timeout_s, journal.trail, expected_s=expected_run_s(testbeds.values()))
        self._kernels: dict[Subject, Kernel] = {}

    @property
    def trail(self) -> Trail:
        return self._journal.trail

    def record(self, record: Record) -> None:
        self._journal.append(record)
        self.listener.recorded(record, self.trail)

    def build(self, subject: Subject) -> Kernel:
        """Raises SubjectFailed."""
        if not self._runner.has_kernel(subject):
            build = partial(self._runner.build, Request(subject, 0, ""), reuse=True)
            self._kernels[subject], record = self._trying(build, tries=1)
            self._watched.check(record)
        return self._kernels[subject]

    def are_one_kernel(self, one: Subject, other: Subject, purpose: str) -> bool:
        """They may differ in a module that was not built, and only a run shows whether that is loaded."""
        kernel = self.build(one)
        is_proven = kernel.module_requests is None or any(
            run.kernel == kernel.hash for run in self.trail.samples
        )
        if kernel.hash == self.build(other).hash and not is_proven:
            self.measure(one, purpose)
        return self.build(one).hash == self.build(other).hash

    def measure(
        self, subject: Subject, purpose: str, tries: int = failure_policy.TRIES
    ) -> tuple[Boot | None, RunResult]:
        """One boot with one run. Raises SubjectFailed if every try fails, or one that counts as slow."""
        return self._trying(partial(self._measure, Request(subject, 1, purpose)), tries)

    def counts_as_slow(self, fault: Fault) -> bool:
        return getattr(self.settings.faults, fault.stage, "") == "slow"

    @contextlib.contextmanager
    def failing_as_error(self) -> Iterator[None]:
        """For subjects without which nothing can be learnt."""
        try:
            yield
        except SubjectFailed as failed:
            failure = failed.fault.as_failure("stop")
            name = labels.name(self.trail, replace(failure.subject, settings=()))
            cause = failure_messages.cause_and_log(failure, self.state.folder)
            raise HostError(f"{name} {labels.FAILURE_VERBS[failure.stage]}:{cause}") from failed

    def _measure(self, request: Request) -> tuple[Boot | None, RunResult]:
        self.build(request.subject)
        with (
            self._runner.lock_cpus_for_measuring(request.subject),
            consuming(self._runner.measure(request, self._timeout_s)) as stream,
        ):
            results = list(stream)
        for result in results:
            self._watched.check(result)
        (run,) = (result for result in results if isinstance(result, RunResult))
        if fault := samples.missing_number(run, self.trail):
            raise SubjectFailed(fault)
        return next((result for result in results if isinstance(result, Boot)), None), run

    def _trying(self, work: Callable[[], T], tries: int) -> T:
        number = 0
        while True:
            number += 1
            try:
                return work()
            except ModulesMissing as missing:
                self.record(missing.record)
                number -= 1
            except TransientError as error:
                if number >= failure_policy.HOST_TRIES:
                    raise
                self.listener.note(f"Trying again: {error}")
            except SubjectFailed as failed:
                self._watched.check(failed.fault)
                if number >= tries or self.counts_as_slow(failed.fault):
                    raise


@contextlib.contextmanager
def reopen(state: State, request: RunRequest, listener: Listener | None) -> Iterator[FollowUp]:
    """The request names no ends. Its overrides hold only for this call."""
    with prepare(state, request, listener) as preparation, state.open() as journal:
        start = journal.trail.start
        if preparation.settings.cluster.address:  # its devices and machines may be others when seen from here
            raise UsageError(
                "profiles and tests of patches run on this host, and the config is for a cluster",
                "If its disks and machines are right for this host too, add --set cluster.address=''.",
            )
        commits = [*dict.fromkeys(subject.commit for subject in start.given if subject.commit)]
        for commit in commits:
            preparation.checked_repository().resolve(commit)
        if start.is_comparison:
            testbeds = open_testbeds(preparation, commits)
        else:
            settings = given_ends.settings_for(start, preparation.settings)
            testbeds = {"": preparation.open_testbed(settings, commits, trace=False)}
        for testbed in testbeds.values():
            testbed.check(built=bool(commits))
        changes = _allowed_changes(preparation, journal.trail, testbeds)
        if (renamed := with_todays_names(preparation, start, start)) != start:
            journal.append(renamed)
        preparation.listener.reopened(journal.trail)
        with journal.restoring_if_deleted():
            yield FollowUp(journal, preparation, testbeds, changes)


def _allowed_changes(preparation: Preparation, trail: Trail, testbeds: Mapping[str, Testbed]) -> list[str]:
    """A patch often comes weeks later, when the host has been upgraded. The user's own set-up must stand."""
    start = trail.start
    if start.is_comparison:
        now = fingerprint.of_comparison(
            testbeds, {start.names[one.commit or one.image]: one for one in start.given}
        )
    else:
        now = fingerprint.of_bisection(testbeds[""], start.packages)
    changes = fingerprint.changes(trail, now, testbeds)
    if changes.own:
        raise UsageError(
            f"this would not measure what {preparation.state.folder} is about: {'; '.join(changes.own)}",
            "Undo the change. For another set-up, use `bisectperf compare` with a new --state.",
        )
    allowed = [*changes.tools, *(f"bisectperf has another default for {name}" for name in changes.defaults)]
    if allowed:
        preparation.listener.note(f"The earlier samples are left out, since {'; '.join(allowed)}.")
        files.remove(preparation.state.private)
    return allowed
