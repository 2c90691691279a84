"""The interface through which work tells what it is doing."""

from __future__ import annotations

from bisectperf.model import Subject


class Progress:
    """Receives reports of progress. This base class ignores them."""

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        """Work on a subject has reached a phase: wait, checkout, config, build, boot or run."""

    def worker(self, name: str, subject: Subject | None, phase: str = "", detail: str = "") -> None:
        """A worker in a cluster has reached a phase. Without a subject, the worker is idle."""

    def note(self, text: str) -> None:
        """Something that the user should read."""
