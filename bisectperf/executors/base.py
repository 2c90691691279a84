"""What every executor is given, and what it must do."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from bisectperf.config import Settings
from bisectperf.errors import TransientError
from bisectperf.journal import Trail
from bisectperf.model import Action, Boot, Build, Failure, GuestSetup, Stage, Subject
from bisectperf.planning import Plan, Request
from bisectperf.progress import Progress
from bisectperf.testbed.run_result import RunResult
from bisectperf.testbed.testbed import Testbed

Result = Build | GuestSetup | Boot | RunResult
Results = Generator[Result, None, None]


@dataclass(frozen=True)
class Fault:
    """A subject did not apply, build, boot or run. It becomes a Failure once an action has been decided."""

    request: Request
    stage: Stage
    cause: str
    log: str
    kernel: str
    machine: str
    seconds: float

    @property
    def subject(self) -> Subject:
        return self.request.subject

    def as_failure(self, action: Action) -> Failure:
        return Failure(
            subject=self.subject,
            stage=self.stage,
            action=action,
            cause=self.cause,
            log=self.log,
            kernel=self.kernel,
            machine=self.machine,
            purpose=self.request.purpose,
            about=self.request.about,
            seconds=self.seconds,
            length_s=self.request.length_s if self.stage in ("benchmark", "timeout") else 0,
        )


class SubjectFailed(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


class TransientSubjectError(TransientError):
    """The host disturbed one subject's build or runs, perhaps because of what that subject does."""

    def __init__(self, message: str, hint: str = "", subject: Subject | None = None) -> None:
        super().__init__(message, hint)
        self.subject = subject


@dataclass(frozen=True)
class ExecutorContext:
    testbeds: Mapping[str, Testbed]  # by variant
    trail: Trail  # only to be read; it grows as the yielded results are recorded
    refresh_trail: Callable[[], object]  # reads the marks that the user has made meanwhile
    run_timeout_s: Callable[[Settings], float]
    progress: Progress
    journal_id: str  # all questions of a journal have the same, so that workers keep their builds

    @property
    def first_testbed(self) -> Testbed:
        return next(iter(self.testbeds.values()))


class Executor(Protocol):
    """Its methods yield each result as soon as it is known, and go on once the caller has recorded it.

    They hold guests and locks while suspended, so the caller reads them in a `consuming` block. When a
    subject fails or lacks a module, they raise SubjectFailed or ModulesMissing and drop the rest of its plan.
    """

    slots: int  # how many plans it can carry out at once

    @property
    def pending(self) -> Sequence[Request]: ...

    def advance(self, plan: Plan) -> Results:
        """Work on the plan until it is time to make another."""

    def carry_out(self, requests: Sequence[Request]) -> Results:
        """Build and measure all of the requests."""

    def rebuild(self, subject: Subject) -> Results:
        """Build without the cache, to see whether building still works."""

    def close(self) -> None: ...
