"""The interface through which work tells what it is doing."""

from __future__ import annotations

from bisectperf.model import Subject


class Progress:
    """Hears what is going on. This one does nothing with it."""

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        """Work on a subject has reached a phase: wait, checkout, config, build, boot or run."""

    def worker(self, name: str, subject: Subject | None, phase: str = "", detail: str = "") -> None:
        """The same, of a worker in a cluster. Without a subject, it is idle."""

    def note(self, text: str) -> None:
        """Something that the user should read."""
