"""Progress for `shell`, which has no journal."""

from __future__ import annotations

import time

from bisectperf.cli.display.messages import Messages
from bisectperf.model import Subject


class PhaseLines(Messages):
    """Prints a line for each phase, and another each minute while the phase lasts."""

    _phase, _since = "", 0.0

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        if phase != self._phase or time.monotonic() - self._since > 60:
            self._phase, self._since = phase, time.monotonic()
            self.note(f"{subject.short}: {phase} {detail}")
