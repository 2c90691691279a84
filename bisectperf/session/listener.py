"""The interface through which a session tells what it is doing."""

from __future__ import annotations

from bisectperf.journal import Record, Trail
from bisectperf.progress import Progress


class Listener(Progress):
    def opened(self, trail: Trail, resumed: bool) -> None:
        """The bisection is about to begin or to resume."""

    def reopened(self, trail: Trail) -> None:
        """A profile or the test of a patch is about to begin in the folder of this trail."""

    def recorded(self, record: Record, trail: Trail) -> None:
        """A record has been written to the journal."""
