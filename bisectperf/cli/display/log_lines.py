"""Progress as plain lines, for a log file or a pipe."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Self

from bisectperf.cli.context import CommandContext
from bisectperf.cli.display.messages import Messages
from bisectperf.journal import Record, Trail
from bisectperf.model import Subject, Summary
from bisectperf.report import labels, number_format
from bisectperf.report.content.trail_table import trail_rows
from bisectperf.report.formats import text

_REMINDER_S = 60.0


class LogLines(Messages):
    """Prints a line for each build, and one whenever a commit's verdict changes."""

    def __init__(self, context: CommandContext) -> None:
        super().__init__(context)
        self._verdicts: dict[Subject, str] = {}
        self._doing: dict[str, tuple[str, str, float]] = {}  # by worker: the phase, its detail, and its start
        self._printed = time.monotonic()

    def print(self, line: str) -> None:
        self._printed = time.monotonic()
        super().print(line)

    @contextlib.contextmanager
    def reminding(self) -> Iterator[Self]:
        """A log that is silent for long looks like a hang, so say now and then what is being done."""
        done = threading.Event()

        def remind() -> None:
            while not done.wait(_REMINDER_S / 10):
                now, doing = time.monotonic(), [*self._doing.values()]
                # The lines get rarer as a phase goes on, or a night would fill the log.
                if doing and now - self._printed >= max(
                    _REMINDER_S, (now - max(one[2] for one in doing)) / 5
                ):
                    for phase, detail, since in doing:
                        self.print(f"{phase} {detail}".strip() + f", {number_format.duration(now - since)}")

        threading.Thread(target=remind, daemon=True).start()
        try:
            yield self
        finally:
            done.set()

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        self.worker("", subject, phase, detail)

    def worker(self, name: str, subject: Subject | None, phase: str = "", detail: str = "") -> None:
        if subject:
            what = f"{subject.short}{f' on {name}' if name else ''}: {phase}"
            before, _, since = self._doing.get(name, ("", "", 0.0))
            self._doing[name] = (what, detail, since if before == what else time.monotonic())
        else:
            self._doing.pop(name, None)
        if phase == "wait":
            self._once(f"Waiting {detail}.")
        elif phase == "checkout" and subject and self.trail:
            doing = f"building on {name}" if name else "building"
            self.print(text.shorten(f"{subject.short} {doing}: {labels.title(self.trail, subject)}"))

    def recorded(self, record: Record, trail: Trail) -> None:
        if isinstance(record, Summary):
            for row in trail_rows(trail):
                verdict = row.verdict(trail)
                if row.runs and self._verdicts.get(row.subject) != verdict:
                    self._verdicts[row.subject] = verdict
                    name = labels.short(trail, row.subject) + labels.changes(row.subject)
                    name = "the revert  " if row.subject.reverts else name
                    name = labels.name(trail, row.subject) if trail.start.is_comparison else name
                    runs = number_format.count(row.runs, "run")
                    left = (
                        f"; {labels.work_left(trail)}" if verdict and record.outcome == "unfinished" else ""
                    )
                    self.print(f"{name} {verdict or 'measured'}: {row.result(trail)}, {runs}{left}")
        super().recorded(record, trail)
