"""A space is the candidates between two ends. A bisection knows them only through this protocol."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from bisectperf.journal import Record, Trail
from bisectperf.model import Subject, Summary
from bisectperf.planning import Evidence, History


class Space(Protocol):
    ends: Sequence[Subject]  # the old one and the new one

    @property
    def history(self) -> History | None:
        """The commits between them, if there are any."""

    def subjects_to_decide(self, summary: Summary, trail: Trail) -> Sequence[Subject]:
        """Return the subjects whose results would tell the summary's candidates apart, likeliest first."""

    def add_hints(self, evidence: Evidence, trail: Trail) -> Evidence:
        """Add what can save builds and runs, and is no verdict on any commit."""

    def report_records(self, trail: Trail) -> Sequence[Record]:
        """Return what the reports need and the journal still lacks. Most calls find nothing."""

    def skip_command(self, subject: Subject) -> str:
        """Return the command with which the user can skip the subject, or an empty string."""
