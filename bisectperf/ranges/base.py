"""What every range must do. The loop learns of commits and of git only through this."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

from bisectperf.journal import Record, Trail
from bisectperf.model import Commit, Subject, Summary
from bisectperf.planning import Evidence


class Range(Protocol):
    # The old end and the new end. Both must work, so they also show whether a failure is the host's.
    # A range without ends has nothing to fall back on.
    ends: Sequence[Subject]

    def describe(self, ids: Iterable[str], trail: Trail) -> Sequence[Commit]:
        """Return a record for each of the ids that the journal does not describe yet."""

    def parents(self, id: str, trail: Trail) -> Sequence[str]:
        """Return what comes directly before an id that the journal describes."""

    def subjects_to_decide(self, summary: Summary, trail: Trail) -> Sequence[Subject]:
        """Return the subjects whose results would tell the summary's candidates apart, likeliest first."""

    def add_hints(self, evidence: Evidence, trail: Trail) -> Evidence:
        """Add what can save builds and runs, and is no verdict on any commit."""

    def report_records(self, trail: Trail) -> Sequence[Record]:
        """Return what the reports need and the journal still lacks. Most calls find nothing."""

    def skip_command(self, subject: Subject) -> str:
        """Return the command with which the user can skip the subject, or an empty string."""
