"""Progress on standard error: a live display on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from bisectperf.cli.common import Session, say, wrap
from bisectperf.journal import Record, Trail
from bisectperf.model import Build, Failure, GuestSetup, Subject, Summary
from bisectperf.report import formatting
from bisectperf.report.content.trail_table import trail_rows
from bisectperf.report.formats import text
from bisectperf.session import failure_policy
from bisectperf.session.loop import Listener

_REMINDER_S = 60.0


@contextlib.contextmanager
def display(session: Session) -> Iterator[Listener]:
    console = Console(stderr=True, highlight=False, markup=False, emoji=False)
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        with Lines(session).reminding() as lines:
            yield lines
        return
    screen = Screen(session, console)
    live = Live(console=console, get_renderable=screen.draw, refresh_per_second=1, redirect_stdout=False)
    live.start()
    try:
        yield screen
    finally:
        screen.finish()
        with contextlib.suppress(OSError):  # the terminal may be gone
            live.stop()


class Messages(Listener):
    """What is worth saying once, on a terminal or not."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._said: set[str] = set()
        self._ends_known = False
        self.trail: Trail | None = None

    def print(self, line: str) -> None:
        say(line)

    def note(self, text: str) -> None:
        self.print(wrap(text))

    def opened(self, trail: Trail, resumed: bool) -> None:
        self._session.trail = self.trail = trail
        start, invocation = trail.start, trail.invocations[-1]
        if start.subjects:
            question = (
                f"{'Resuming' if resumed else 'Comparing'} {formatting.count(len(start.subjects), 'subject')}"
            )
        else:
            question = f"{'Resuming' if resumed else 'Bisecting'} {formatting.span(trail)}: "
            question += formatting.count(start.commits, "commit")
        self.note(f"{question}, by {start.metric} ({formatting.direction(trail)}).")
        if not invocation.config_file and not resumed:
            self.note(
                f"No config file, so: {invocation.facts.get('kernel config', 'your build command')}, "
                f"guest {invocation.settings['guest']['kind']}, {invocation.facts['benchmark']}."
            )
        if trail.guest:
            self.recorded(trail.guest, trail)

    def recorded(self, record: Record, trail: Trail) -> None:
        match record:
            case GuestSetup() if record.caveats:
                self._once(" ".join(record.caveats))
            case Build():
                for repair in record.repairs:
                    self._once(f"Repair: {repair}.")
                for warning in record.warnings:
                    self._once(f"Warning: {warning}.")
                for patch, why in record.patches_left_out.items():
                    name = record.subject.commit[:12]
                    self._once(f"Warning: the patch {patch} does not apply to {name} ({why}).", key=patch)
            case Failure() if record.action != "stop":
                then = {"retry": "trying again", "skip": "skipped", "slow": "counted as slow"}[record.action]
                detail = failure_policy.detail(record, self._session.state.folder)
                self.print(
                    f"{record.subject.commit[:12]}{' with the revert' if record.subject.reverts else ''} "
                    f"{failure_policy.VERBS[record.stage]}; {then}:{detail}"
                )
            case Summary():
                self._announce(record, trail)

    def _announce(self, summary: Summary, trail: Trail) -> None:
        if summary.outcome != "unfinished":
            return
        if summary.improved is not None and summary.change and not self._ends_known:
            self._ends_known = True
            noise = "" if summary.noise is None else f", and runs vary by {summary.noise:.1%}"
            self.note(
                f"The ends differ by {formatting.change(summary.change.value)}{noise}: "
                f"{trail.terms.old} then {trail.terms.new}. {formatting.outlook(trail)}."
            )
        for culprit in summary.culprits:
            effect = formatting.change(culprit.change.value)
            self._once(f"Confirmed: {formatting.cite(trail, culprit.commit)}, {effect}.", key=culprit.commit)

    def _once(self, sentence: str, key: str = "") -> None:
        if (key or sentence) not in self._said:
            self._said.add(key or sentence)
            self.note(sentence)


class Steps(Messages):
    """A line for each phase, and one a minute while it lasts, where there is no journal to tell more."""

    _phase, _since = "", 0.0

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        if phase != self._phase or time.monotonic() - self._since > 60:
            self._phase, self._since = phase, time.monotonic()
            self.note(f"{subject.commit[:12] or subject.image}: {phase} {detail}")


class Lines(Messages):
    """A line for each build, and one whenever a commit's verdict changes."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._verdicts: dict[Subject, str] = {}
        self._doing: dict[str, tuple[str, str, float]] = {}  # by worker: the phase, its detail, and its start
        self._printed = time.monotonic()

    def print(self, line: str) -> None:
        self._printed = time.monotonic()
        super().print(line)

    @contextlib.contextmanager
    def reminding(self) -> Iterator[Self]:
        """A log that is silent for long looks like a hang, so it says what is in hand."""
        done = threading.Event()

        def remind() -> None:
            while not done.wait(_REMINDER_S / 10):
                now, doing = time.monotonic(), [*self._doing.values()]
                # Less often as it goes on, or a night would fill the log.
                if doing and now - self._printed >= max(
                    _REMINDER_S, (now - max(one[2] for one in doing)) / 5
                ):
                    for phase, detail, since in doing:
                        self.print(f"{phase} {detail}".strip() + f", {formatting.duration(now - since)}")

        threading.Thread(target=remind, daemon=True).start()
        try:
            yield self
        finally:
            done.set()

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        self.worker("", subject, phase, detail)

    def worker(self, name: str, subject: Subject | None, phase: str = "", detail: str = "") -> None:
        if subject:
            what = f"{subject.commit[:12] or subject.image}{f' on {name}' if name else ''}: {phase}"
            before, _, since = self._doing.get(name, ("", "", 0.0))
            self._doing[name] = (what, detail, since if before == what else time.monotonic())
        else:
            self._doing.pop(name, None)
        if phase == "wait":
            self._once(f"Waiting {detail}.")
        elif phase == "checkout" and subject and self.trail:
            doing = f"building on {name}" if name else "building"
            self.print(
                text.shorten(f"{subject.commit[:12]} {doing}: {formatting.title(self.trail, subject)}")
            )

    def recorded(self, record: Record, trail: Trail) -> None:
        if isinstance(record, Summary):
            for row in trail_rows(trail):
                verdict = row.verdict(trail)
                if (row.values or row.slow_runs) and self._verdicts.get(row.subject) != verdict:
                    self._verdicts[row.subject] = verdict
                    name = "the revert  " if row.subject.reverts else row.subject.commit[:12]
                    name = formatting.name(trail, row.subject) if trail.start.subjects else name
                    runs = formatting.count(len(row.values) + row.slow_runs, "run")
                    left = (
                        f"; {formatting.outlook(trail)}" if verdict and record.outcome == "unfinished" else ""
                    )
                    self.print(f"{name} {verdict or 'measured'}: {row.result(trail)}, {runs}{left}")
        super().recorded(record, trail)


class Screen(Messages):
    """The trail so far, what is in hand, and what is left. Drawn by another thread, from finished text."""

    def __init__(self, session: Session, console: Console) -> None:
        super().__init__(session)
        self._console = console
        self._table: list[str] = []
        self._outlook = ""
        self._doing: tuple[str, str, str] | None = None
        self._since = time.monotonic()
        self._workers: dict[str, str] = {}

    def print(self, line: str) -> None:
        with contextlib.suppress(OSError):
            self._console.print(Text(formatting.harmless(line)), soft_wrap=True)

    def opened(self, trail: Trail, resumed: bool) -> None:
        super().opened(trail, resumed)
        self._update(trail)

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        name = f"{subject.commit[:12]} {formatting.title(self.trail, subject) if self.trail else ''}"
        if self._doing is None or self._doing[:2] != (name, phase):
            self._since = time.monotonic()
        self._doing = (name, phase, detail)

    def worker(self, name: str, subject: Subject | None, phase: str = "", detail: str = "") -> None:
        doing = phase or "idle"
        if subject and self.trail:
            title = formatting.title(self.trail, subject)
            doing = f"{subject.commit[:12]} {f'{phase} {detail}'.strip()}: {title}"
        self._workers = {**self._workers, name: doing}

    def recorded(self, record: Record, trail: Trail) -> None:
        super().recorded(record, trail)
        self._update(trail)

    def _update(self, trail: Trail) -> None:
        self._table = text.table(trail).splitlines()
        self._outlook = f"{trail.summary.phase}: {formatting.outlook(trail)}"

    def finish(self) -> None:
        self._doing, self._workers = None, {}

    def draw(self) -> RenderableType:
        table, doing, workers = self._table, self._doing, self._workers
        if (doing or workers) and len(table) > (room := max(4, self._console.height - 6 - len(workers))):
            table = [table[0], "  ...", *table[2 - room :]]
        lines = [(line, "" if index else "dim") for index, line in enumerate(table)]
        if doing:
            name, phase, detail = doing
            elapsed = formatting.duration(time.monotonic() - self._since)
            lines += [("", ""), (name, "bold"), (f"  {f'{phase} {detail}'.strip()}, {elapsed}", "cyan")]
        if workers:
            lines += [
                ("", ""),
                *((formatting.one_line(f"{name}: {what}"), "cyan") for name, what in sorted(workers.items())),
            ]
        if doing or workers:
            lines.append((self._outlook, ""))
        return Group(*(Text(line, style, no_wrap=True, overflow="ellipsis") for line, style in lines))
