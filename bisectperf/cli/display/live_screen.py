"""Progress as a table that is redrawn on a terminal."""

from __future__ import annotations

import contextlib
import time

from rich.console import Console, Group, RenderableType
from rich.text import Text

from bisectperf.cli.context import CommandContext
from bisectperf.cli.display.messages import Messages
from bisectperf.journal import Record, Trail
from bisectperf.model import Subject
from bisectperf.report import labels, number_format, sanitize
from bisectperf.report.formats import text


class LiveScreen(Messages):
    """Shows the results, the current work and the outlook. Another thread draws it, from finished text."""

    def __init__(self, context: CommandContext, console: Console) -> None:
        super().__init__(context)
        self._console = console
        self._table: list[str] = []
        self._outlook = ""
        self._is_searching = True
        self._doing: tuple[str, str, str] | None = None
        self._since = time.monotonic()
        self._workers: dict[str, str] = {}

    def print(self, line: str) -> None:
        with contextlib.suppress(OSError):
            self._console.print(Text(sanitize.printable(line)), soft_wrap=True)

    def opened(self, trail: Trail, resumed: bool) -> None:
        super().opened(trail, resumed)
        self._update(trail)

    def reopened(self, trail: Trail) -> None:
        super().reopened(trail)
        self._is_searching, self._outlook = False, ""

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        name = f"{subject.id[:12]} {labels.title(self.trail, subject) if self.trail else ''}"
        if self._doing is None or self._doing[:2] != (name, phase):
            self._since = time.monotonic()
        self._doing = (name, phase, detail)

    def worker(self, name: str, subject: Subject | None, phase: str = "", detail: str = "") -> None:
        doing = phase or "idle"
        if subject and self.trail:
            title = labels.title(self.trail, subject)
            doing = f"{subject.id[:12]} {f'{phase} {detail}'.strip()}: {title}"
        self._workers = {**self._workers, name: doing}

    def recorded(self, record: Record, trail: Trail) -> None:
        super().recorded(record, trail)
        if self._is_searching:
            self._update(trail)

    def _update(self, trail: Trail) -> None:
        self._table = text.table(trail).splitlines()
        self._outlook = f"{trail.summary.phase}: {labels.work_left(trail)}"

    def finish(self) -> None:
        self._doing, self._workers = None, {}

    def draw(self) -> RenderableType:
        table, doing, workers = self._table, self._doing, self._workers
        if (doing or workers) and len(table) > (room := max(4, self._console.height - 6 - len(workers))):
            table = [table[0], "  ...", *table[2 - room :]]
        lines = [(line, "" if index else "dim") for index, line in enumerate(table)]
        if doing:
            name, phase, detail = doing
            elapsed = number_format.duration(time.monotonic() - self._since)
            lines += [("", ""), (name, "bold"), (f"  {f'{phase} {detail}'.strip()}, {elapsed}", "cyan")]
        if workers:
            lines += [
                ("", ""),
                *((sanitize.one_line(f"{name}: {what}"), "cyan") for name, what in sorted(workers.items())),
            ]
        if doing or workers:
            lines.append((self._outlook, ""))
        return Group(*(Text(line, style, no_wrap=True, overflow="ellipsis") for line, style in lines))
