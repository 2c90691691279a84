"""What an executor must do, and what it gets from the loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from bisectperf.config import Settings
from bisectperf.journal import Record, Trail
from bisectperf.model import Failure, Subject
from bisectperf.planning import Request


class TrialFailed(Exception):
    """What to do about the failure, and so its `action`, is for the loop to decide."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.cause)
        self.failure = failure


class Ledger(Protocol):
    @property
    def trail(self) -> Trail: ...

    def record(self, *records: Record) -> None:
        """Returns once they are on disk."""

    def run_timeout_s(self, settings: Settings) -> float: ...


class Executor(Protocol):
    def carry_out(self, requests: Sequence[Request]) -> None:
        """Raises TrialFailed at the first failure, and drops the rest."""

    def rebuild(self, subject: Subject) -> None:
        """Build without the cache, to see whether building still works. Raises TrialFailed."""
