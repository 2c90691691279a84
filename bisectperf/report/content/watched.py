"""What the end of a pass, `status` and the reports say about a watched branch."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence

from bisectperf.errors import UsageError
from bisectperf.journal import State, Trail
from bisectperf.journal.history import Change
from bisectperf.report import labels, number_format, stored_files
from bisectperf.report.blocks import AnswerLine, Block, FieldList, Paragraph, ReportSection
from bisectperf.report.number_format import count
from bisectperf.watch_records import Check

_ENDED_AT_MOST = 5  # of the alerts that are no longer open, and of the improvements, in a short answer


def standing_in(check: Check, old: str) -> str:
    then = f"{old[:12]} stands in for it" if old else "the tip is measured alone"
    return f"{check.old[:12]} is gone or no longer works, so {then}."


def day(check: Check) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(check.time))


def name_of(trail: Trail, change: Change) -> str:
    if change.commit:
        return ("the loss of " if change.dropped else "") + labels.cite(trail, change.commit)
    span = "..".join(commit[:12] for commit in change.range)
    return f"a gradual change in {span}" if change.is_gradual else f"a change within {span}"


def _figures(changes: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {number_format.change(change)}" for name, change in changes.items())


def about(trail: Trail, change: Change) -> Iterator[Block]:
    heading = f"Alert {change.number} ({change.state})" if change.number else "Improvement"
    yield AnswerLine(f"{heading}, of {day(change.check)}", name_of(trail, change))
    fields = [("worse", _figures(change.worse)), ("better", _figures(change.better))]
    fields.append(("fixed by", labels.cite(trail, change.fixed_by) if change.fixed_by else ""))
    yield FieldList(tuple(field for field in fields if field[1]))


def left_undone(trail: Trail) -> dict[str, str]:
    """The benchmarks that the latest pass could not account for, each with the cause."""
    last, causes = trail.history.last, dict[str, str]()
    for check in reversed(trail.history.checks.values()):
        if last and check.in_pass != last.in_pass:
            break
        for name, result in check.results.items():
            is_done = result.outcome in ("measured", "flat", "moved")
            if check.kind != "reference" or result.outcome == "unfinished":
                causes.setdefault(name, "" if is_done else result.cause or f"it is {result.outcome}")
    return {name: cause for name, cause in causes.items() if cause}


def headline(trail: Trail) -> str:
    alerts = [one for one in trail.history.alerts if one.state == "open"]
    return f"{trail.start.new_name}: {count(len(alerts), 'open alert') if alerts else 'no open alerts'}"


def answer(trail: Trail, ended_at_most: int | None = _ENDED_AT_MOST) -> Iterator[Block]:
    history, last = trail.history, trail.history.last
    yield AnswerLine(headline(trail))
    if last:
        yield Paragraph(f"Pass {last.in_pass:,}, on {day(last)}, was at {labels.cite(trail, last.new)}.")
    by_cause: dict[str, list[str]] = {}
    for name, cause in left_undone(trail).items():
        by_cause.setdefault(cause.partition("\n")[0].rstrip("."), []).append(name)
    for cause, names in by_cause.items():
        yield Paragraph(f"It could not finish {labels.short_listing(names)}: {cause}.", caveat=True)
    others = [one for one in reversed(history.changes) if not one.number or one.state != "open"]
    for change in (
        *(one for one in reversed(history.alerts) if one.state == "open"),
        *others[:ended_at_most],
    ):
        yield from about(trail, change)


def announcement(trail: Trail, alerts: Sequence[Change], flag: str) -> Iterator[Block]:
    yield AnswerLine(f"{trail.start.new_name}: {count(len(alerts), 'new alert')}")
    for alert in alerts:
        yield from about(trail, alert)
        if alert.commit:
            yield Paragraph(
                f"`bisectperf report{flag} --culprit {alert.commit[:12]} --format email` writes the mail."
            )


def sections(trail: Trail) -> list[ReportSection]:
    return [ReportSection("answer", "", tuple(answer(trail, None)))]


def change_named(trail: Trail, name: str) -> Change:
    """By the start of its commit's id, or of an end of its range. Without a name, the latest open alert."""
    history, wanted = trail.history, name.strip().lower().rpartition("..")[2]
    found = [
        one
        for one in (history.changes if name else [one for one in history.alerts if one.state == "open"])
        if any(commit.startswith(wanted) for commit in ((one.commit,) if one.commit else one.range[1:]))
    ]
    if not found or (name and len(wanted) < 4):
        known = [one.commit[:12] or "..".join(end[:12] for end in one.range) for one in history.alerts[-10:]]
        what = f"alert or improvement for {name!r}" if name else "open alert"
        raise UsageError(
            f"{trail.start.new_name} has no {what}", f"Its alerts are: {', '.join(known)}." * bool(known)
        )
    return max(reversed(found), key=lambda one: bool(one.commit))


def bisection_of(trail: Trail, change: Change) -> Trail | None:
    """The trail of the check that has found it, unless its folder was removed."""
    journal = stored_files.path(trail, f"{change.check.folder}/journal.sqlite")
    return State(journal.parent).read() if journal else None
