"""Shows progress on standard error: a live screen on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import contextlib
import sys
import textwrap
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from bisectperf.cli.context import CommandContext, say, wrap
from bisectperf.hunk_records import Narrowed
from bisectperf.journal import Record, Trail
from bisectperf.model import (
    ELAPSED,
    END_PROFILE,
    PATCH,
    Boot,
    Build,
    Failure,
    GuestSetup,
    ModuleRequests,
    Sample,
    Start,
    Subject,
    Summary,
    TriedGuest,
)
from bisectperf.report import blocks, labels, number_format
from bisectperf.report.content import environment, hunks, patch_tests, rebased, tried_guests
from bisectperf.report.content.trail_table import trail_rows
from bisectperf.report.formats import text
from bisectperf.session import failures
from bisectperf.session.request import Listener

_ACTIONS = {
    "retry": "trying again",
    "skip": "skipped",
    "slow": "counted as slow",
    "stop": "it gets no more runs",
}


class Messages(Listener):
    def __init__(self, context: CommandContext) -> None:
        self._context = context
        self._said: set[str] = set()
        self._ends_known = False
        self.trail: Trail | None = None

    def print(self, line: str) -> None:
        say(line)

    def note(self, text: str) -> None:
        self.print(wrap(labels.without_own_ids(self.trail, text) if self.trail else text))

    def opened(self, trail: Trail, resumed: bool) -> None:
        has_paused = resumed and self.trail is not None  # to look at other metrics and guests
        self._context.trail = self.trail = trail
        start, invocation = trail.start, trail.invocations[-1]
        if has_paused:
            return
        if start.is_comparison:
            subjects = number_format.count(len(start.subjects), "subject")
            question = f"{'Resuming' if resumed else 'Comparing'} {subjects}"
        else:
            question = f"{'Resuming' if resumed else 'Bisecting'} {labels.revision_range(trail)}: "
            question += labels.what_differs(start)
        if start.benchmarks:
            self.note(f"{question}, with {number_format.count(len(start.benchmarks), 'benchmark')}.")
        elif start.may_be_timed and not trail.samples:
            self.note(f"{question}, by the result that the line prints, or else by its time.")
        else:
            self.note(f"{question}, by {start.metric} ({labels.direction(trail.start)}).")
        if not invocation.config_file and not resumed:
            build = "your build command" if "build" in invocation.facts else "the kernels as they are"
            self.note(
                f"There is no config file, so this uses {invocation.facts.get('kernel config', build)}, "
                f"guest {invocation.settings['guest']['kind']}, {invocation.facts['benchmark']}."
            )
        if trail.guest:
            self.recorded(trail.guest, trail)

    def reopened(self, trail: Trail) -> None:
        self._context.trail = self.trail = trail

    def recorded(self, record: Record, trail: Trail) -> None:
        name = getattr(record, "benchmark", "") if trail.benchmarks else ""
        trail, about = trail.of(name), f"{blocks.one_line(name)}: " * bool(name)
        match record:
            case Start() if name:
                if trail.samples:
                    self.note(f"{about}{_reason(record, trail)}{record.metric} decides.")
            case Summary() if name:
                for finding in _findings(record, trail):
                    self._once(about + finding, key=about + finding.partition(":")[0])
            case Summary() if trail.benchmarks:
                pass
            case GuestSetup() if record.caveats:
                self._once(" ".join(record.caveats))
            case Start():
                self.note(f"{_reason(record, trail)}{record.metric} decides ({labels.direction(record)}).")
            case Build():
                if record.module_requests is not None:
                    self._once("Of the config's modules, only those that the guest asks for are built.")
                for repair in record.repairs:
                    self._once(f"Repair: {repair}.")
                for warning in record.warnings:
                    self._once(f"Warning: {warning}.")
                for patch, why in record.patches_left_out.items():
                    name = record.subject.short
                    self._once(f"Warning: the patch {patch} does not apply to {name} ({why}).", key=patch)
                for caveat in environment.config_caveats(trail):
                    self._once(f"Warning: {caveat}", key=caveat.partition(":")[0])
            case ModuleRequests():
                asked = textwrap.shorten(labels.listing(record.requests), 200, placeholder=" and more")
                self.note(f"The guest asks modprobe for {asked}, so {record.subject.short} is built again.")
            case Failure() if record.purpose == END_PROFILE:
                self.note(f"The search goes on without the profiles of the ends: {record.cause}")
            case Failure() | Sample() if record.length_s and record.purpose != END_PROFILE:
                if record.subject not in trail.start.given:
                    self._once(
                        f"Runs of {record.length_s} s tell the ends apart too, so commits are probed with "
                        "those. Whole runs will confirm the answer."
                    )
            case Sample() if record.purpose == PATCH and (test := trail.last_patch_test):
                subject = replace(record.subject, layout=0)
                runs = next(one for one in patch_tests.runs_of(trail, test) if one.subject == subject)
                self.note(f"{runs.label}, run {len(runs.samples)}: {patch_tests.result(trail, record.value)}")
            case Sample() if record.guest_busy is not None:
                if caveat := environment.host_load_caveat(trail) or environment.qemu_caveat(trail):
                    self._once(
                        f"Warning: {caveat} {environment.HOST_LOAD_ADVICE}", key=environment.HOST_LOAD_ADVICE
                    )
            case Sample() if record.qemu_load and (caveat := environment.qemu_caveat(trail)):
                self._once(f"Warning: {caveat} {environment.QEMU_ADVICE}", key=environment.QEMU_ADVICE)
            case Failure() if record.action != "stop" or name:
                then = _ACTIONS[record.action]
                detail = failures.cause_and_log(record, self._context.state.folder)
                self.print(
                    f"{about}{labels.short(trail, record.subject)}{labels.changes(record.subject)} "
                    f"{labels.FAILURE_VERBS[record.stage]}; {then}:{detail}"
                )
            case TriedGuest():
                where = f"With {record.name}" if record.settings else "In fresh runs"
                self.note(f"{where}: {tried_guests.result(trail, record)}.")
            case Narrowed() if record.summary.outcome == "unfinished":
                if record.summary.improved is not None and (left := record.summary.hunks_left) > 1:
                    self._once(f"{left:,} hunks are left.", key=f"{record.id} {left} {len(record.hunks)}")
                for place in map(hunks.place_of, record.hunks):
                    self._once(f"Confirmed: {place}.")
            case Summary():
                self._announce(record, trail)

    def _announce(self, summary: Summary, trail: Trail) -> None:
        if summary.outcome != "unfinished":
            return
        if summary.improved is not None and summary.change and not self._ends_known:
            self._ends_known = True
            noise = "" if summary.noise is None else f", and runs vary by {summary.noise:.1%}"
            self.note(
                f"The ends differ by {number_format.change(summary.change.value)}{noise}: "
                f"{trail.terms.old} then {trail.terms.new}. {labels.work_left(trail)}."
            )
        for culprit in summary.culprits:
            effect = number_format.change(culprit.change.value)
            change = rebased.change_of(trail, culprit.commit)
            name = labels.cite(trail, culprit.commit) + f" was {change}" * (change != "added")
            self._once(f"Confirmed: {name}, {effect}.", key=culprit.commit)
        for one in summary.options:
            effect = number_format.change(one.change.value)
            self._once(f"Confirmed: {labels.at_new_end(one.option)}, {effect}.", key=one.option.name)

    def _short(self, subject: Subject) -> str:
        is_own = self.trail and labels.origin(self.trail, subject.commit)
        return labels.short(self.trail, subject) if self.trail and is_own else subject.short

    def _once(self, sentence: str, key: str = "") -> None:
        if (key or sentence) not in self._said:
            self._said.add(key or sentence)
            self.note(sentence)


def _findings(summary: Summary, trail: Trail) -> Iterator[str]:
    """Of one benchmark in a suite. Each is told once, by the words before its colon."""
    if summary.improved is not None and summary.change:
        way = labels.way(trail.start, summary.change.value > 0)
        yield f"the new end is {way}: {number_format.change(summary.change.value)}."
    for culprit in summary.culprits:
        name = labels.commit_name(trail, culprit.commit)
        yield f"confirmed {name}: {number_format.change(culprit.change.value)}."
    if summary.outcome == "no-difference":
        yield "the ends do not differ."
    for one in summary.comparisons if summary.outcome == "compared" else ():
        yield f"{labels.name(trail, one.subject)} is {one.verdict}: {number_format.change(one.change.value)}."


def _reason(start: Start, trail: Trail) -> str:
    """Why the metric of a pasted line is now this one."""
    if trail.samples:
        return f"Its {trail.starts[-2].metric} shows no change, so "
    return "It prints no result, so " if start.metric == ELAPSED else "Of what it prints, "


_REMINDER_S = 60.0


class LogLines(Messages):
    """Prints a line for each build, and one whenever a commit's verdict changes."""

    def __init__(self, context: CommandContext) -> None:
        super().__init__(context)
        self._verdicts: dict[Subject, str] = {}
        self._doing: dict[str, tuple[str, str, float]] = {}  # by worker: the phase, its detail, and its start
        self._printed = time.monotonic()
        self._outlook = ""  # of a suite, whose steps are too many to list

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
                        elapsed = number_format.duration(now - since)
                        self.print(f"{phase} {detail}".strip() + f", {elapsed}{self._outlook}")

        threading.Thread(target=remind, daemon=True).start()
        try:
            yield self
        finally:
            done.set()

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        self.worker("", subject, phase, detail)

    def worker(self, name: str, subject: Subject | None, phase: str = "", detail: str = "") -> None:
        if subject:
            what = f"{self._short(subject)}{f' on {name}' if name else ''}: {phase}"
            before, _, since = self._doing.get(name, ("", "", 0.0))
            self._doing[name] = (what, detail, since if before == what else time.monotonic())
        else:
            self._doing.pop(name, None)
        if phase == "wait":
            self._once(f"Waiting {detail}.")
        elif phase == "checkout" and subject and self.trail:
            doing = f"building on {name}" if name else "building"
            self.print(text.shorten(f"{self._short(subject)} {doing}: {labels.title(self.trail, subject)}"))

    def recorded(self, record: Record, trail: Trail) -> None:
        is_of_all = isinstance(record, Boot) or (isinstance(record, Summary) and not record.benchmark)
        if trail.benchmarks and is_of_all:
            self._outlook = f"; {labels.work_left(trail)}" * (trail.summary.outcome == "unfinished")
        if isinstance(record, Summary) and not trail.benchmarks:
            for row in trail_rows(trail):
                verdict = row.verdict(trail)
                if row.runs and self._verdicts.get(row.subject) != verdict:
                    self._verdicts[row.subject] = verdict
                    name = labels.short(trail, row.subject) + labels.changes(row.subject)
                    if row.subject.reverts and row.subject.commit == trail.start.new:
                        name = labels.title(trail, row.subject)
                    name = labels.name(trail, row.subject) if trail.start.is_comparison else name
                    runs = number_format.count(row.runs, "run")
                    left = (
                        f"; {labels.work_left(trail)}" if verdict and record.outcome == "unfinished" else ""
                    )
                    self.print(f"{name} {verdict or 'measured'}: {row.result(trail)}, {runs}{left}")
        super().recorded(record, trail)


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
            self._console.print(Text(blocks.printable(line)), soft_wrap=True)

    def opened(self, trail: Trail, resumed: bool) -> None:
        super().opened(trail, resumed)
        self._update(trail)

    def reopened(self, trail: Trail) -> None:
        super().reopened(trail)
        self._is_searching, self._outlook = False, ""

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        name = f"{self._short(subject)} {labels.title(self.trail, subject) if self.trail else ''}"
        if self._doing is None or self._doing[:2] != (name, phase):
            self._since = time.monotonic()
        self._doing = (name, phase, detail)

    def worker(self, name: str, subject: Subject | None, phase: str = "", detail: str = "") -> None:
        doing = phase or "idle"
        if subject and self.trail:
            title = labels.title(self.trail, subject)
            doing = f"{self._short(subject)} {f'{phase} {detail}'.strip()}: {title}"
        self._workers = {**self._workers, name: doing}

    def recorded(self, record: Record, trail: Trail) -> None:
        super().recorded(record, trail)
        is_of_one = trail.benchmarks and not (isinstance(record, Summary) and not record.benchmark)
        if self._is_searching and not is_of_one:  # the table of a suite takes too long for every sample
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
                *((blocks.one_line(f"{name}: {what}"), "cyan") for name, what in sorted(workers.items())),
            ]
        if doing or workers:
            lines.append((self._outlook, ""))
        return Group(*(Text(line, style, no_wrap=True, overflow="ellipsis") for line, style in lines))


class PhaseLines(Messages):
    """Prints a line for each phase, and another each minute while the phase lasts."""

    _phase, _since = "", 0.0

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        if phase != self._phase or time.monotonic() - self._since > 60:
            self._phase, self._since = phase, time.monotonic()
            self.note(f"{subject.short}: {phase} {detail}")


@contextlib.contextmanager
def display(context: CommandContext) -> Iterator[Listener]:
    console = Console(stderr=True, highlight=False, markup=False, emoji=False)
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        with LogLines(context).reminding() as lines:
            yield lines
        return
    screen = LiveScreen(context, console)
    live = Live(console=console, get_renderable=screen.draw, refresh_per_second=1, redirect_stdout=False)
    live.start()
    try:
        yield screen
    finally:
        screen.finish()
        with contextlib.suppress(OSError):  # the terminal may be gone
            live.stop()
