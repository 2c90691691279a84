"""What an executor must do, and what it gets from the loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from bisectperf.config import Settings
from bisectperf.errors import TransientError
from bisectperf.journal import Record, Trail
from bisectperf.model import Failure, Subject
from bisectperf.planning import Plan, Request


@dataclass(eq=False)
class TrialFailed(Exception):
    """What to do about the failure, and so its `action`, is for the loop to decide."""

    failure: Failure


class TrialTroubled(TransientError):
    """The host got in the way of one subject's build or runs, perhaps because of what that subject does."""

    def __init__(self, message: str, hint: str = "", subject: Subject | None = None) -> None:
        super().__init__(message, hint)
        self.subject = subject


class Ledger(Protocol):
    @property
    def trail(self) -> Trail: ...

    def refresh(self) -> None:
        """Take in the marks that the user has made meanwhile."""

    def record(self, *records: Record) -> None:
        """Returns once they are on disk."""

    def run_timeout_s(self, settings: Settings) -> float: ...


class Executor(Protocol):
    slots: int  # how many plans it can carry out at once

    @property
    def pending(self) -> Sequence[Request]: ...

    def advance(self, plan: Plan) -> None:
        """Work on the plan, and return when it is time for another. Raises TrialFailed."""

    def carry_out(self, requests: Sequence[Request]) -> None:
        """Raises TrialFailed at the first failure, and drops the rest."""

    def rebuild(self, subject: Subject) -> None:
        """Build without the cache, to see whether building still works. Raises TrialFailed."""

    def close(self) -> None: ...
