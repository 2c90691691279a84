"""Writes the history of a watched branch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from bisectperf.errors import UsageError
from bisectperf.journal import Trail
from bisectperf.journal.history import Change
from bisectperf.report import labels, number_format
from bisectperf.report.blocks import Block, FieldList, Paragraph, Verbatim
from bisectperf.report.content import bisection, outline, reproduce, results, watched
from bisectperf.report.formats import csv, json, mail, mail_message, markdown, text
from bisectperf.report.redaction import Redactor

_COLUMNS = (
    "pass",
    "date",
    "kind",
    "old",
    "commit",
    "benchmark",
    "metric",
    "unit",
    "outcome",
    "value",
    "change",
)


def render(name: str, trail: Trail, culprit: str = "") -> bytes:
    """A mail is about the one change that `culprit` names."""
    if name == "email":
        return _mail(trail, watched.change_named(trail, culprit))
    public = Redactor(trail).data(trail)
    match name:
        case "text":
            document = text.TextLayout(text.WIDTH).sections(watched.sections(public)) + "\n"
        case "markdown":
            document = markdown.of_sections(watched.sections(public))
        case "json":
            document = json.as_text(_document(public))
        case "csv":
            document = csv.table(_COLUMNS, _rows(public))
        case "html":
            from bisectperf.report.formats import history_page

            document = history_page.render(public, trail)
        case _:
            raise UsageError(f"the history of a branch has no format {name}", "Name a commit with --culprit.")
    return document.encode(errors="replace")


def _mail(trail: Trail, change: Change) -> bytes:
    """The usual mail says what a commit does, so it fits neither a range nor a branch that was set back."""
    found = watched.bisection_of(trail, change)
    redactor, own = Redactor(found), watched.part_about(found, change, trail.start.benchmark)
    fix = change.fixed_by
    more = [Paragraph(f"It has since been fixed, as of {labels.cite(trail, fix)}.")] if fix else []
    if change.commit and not own.start.swapped:
        whole = results.with_only(found.of(trail.start.benchmark), own.summary.culprits[0].commit)
        return mail.render(redactor.data(whole), redactor, more)
    own, change = redactor.data(own), Redactor(trail).data(change)
    moved = change.worse or change.better
    first, *others = watched.by_size(moved)
    cause = f"without {labels.cite(trail, change.commit)}" if change.commit else f"in {watched.id_of(change)}"
    subject = (
        f"{first} {'gradually ' * change.is_gradual}{number_format.change_in_words(moved[first])} {cause}"
    )
    subject += f"; {number_format.count(len(others), 'other benchmark')} too" * bool(others)
    to = [*mail_message.authors(own, [one.commit for one in own.summary.culprits])]
    is_tracked = change.number and not (own.start.swapped or fix)
    to, cc = mail_message.allowed(own, to + [mail_message.REGRESSIONS] * bool(is_tracked), [])
    opening = [Paragraph("Hi,"), *_opening(trail, change, own), *more, *outline.remarks(own, advice=False)]
    opening += reproduce.in_brief(own, redactor)
    sections = outline.sections_after_answer(own, redactor, brief=True)
    parts = [
        mail_message.as_text(opening),
        f"#regzbot introduced: {watched.id_of(change)}" * bool(is_tracked),
        mail_message.as_text([one for one in sections if one.key in ("setup", "repeat")]),
    ]
    return mail_message.message("[REGRESSION] " * bool(change.number) + subject, to, cc, parts)


def _opening(trail: Trail, change: Change, own: Trail) -> Iterator[Block]:
    ends = change.range or (change.check.old, change.check.new)
    old, new = (labels.cite(trail, end) for end in ends)
    how = "was set back" if own.start.swapped else "has gone"
    yield Paragraph(
        f"I run benchmarks on {trail.start.new_name} regularly. "
        f"It {how} from {old} to {new}, and these changed:"
    )
    yield FieldList(tuple(watched.figures(change)))
    if change.commit:
        yield Verbatim((labels.cite(trail, change.commit),), "I bisected that to the loss of this commit:")
    elif change.is_gradual:
        yield Paragraph(
            "It came to light against an older kernel, and not from one tip to the next. A bisection found "
            "no commit that explains half of it."
        )
    else:
        yield Paragraph("A bisection could not trace that to one commit.")
    yield from watched.context(change, own)
    yield from bisection.results_of_ends(own)


def _rows(trail: Trail) -> Iterator[tuple[Any, ...]]:
    for name, metric, checks in watched.series(trail):
        for check in checks:
            if (one := check.results[name]).value is not None:
                about = (check.in_pass, watched.day(check), check.kind, check.old, check.new, name)
                measured = (metric.name, metric.unit) if metric else ("", "")
                yield *about, *measured, one.outcome, one.value, one.change.value if one.change else None


def _document(trail: Trail) -> dict[str, Any]:
    history = trail.history
    return {
        "format": json.FORMAT,
        "headline": watched.headline(trail),
        "branch": trail.start.new_name,
        "alerts": [_change(trail, one) for one in history.alerts],
        "improvements": [_change(trail, one) for one in history.changes if not one.number],
        "left_undone": watched.left_undone(trail),
        "checks": [
            {
                "pass": check.in_pass,
                "time": check.time,
                "kind": check.kind,
                "old": check.old or None,
                "new": check.new,
                "runs": check.runs,
                "benchmarks": [
                    {
                        "name": name,
                        "outcome": one.outcome,
                        "value": one.value,
                        "change": one.change.value if one.change else None,
                        "cause": one.cause or None,
                    }
                    for name, one in check.results.items()
                ],
            }
            for check in history.checks.values()
        ],
    }


def _change(trail: Trail, change: Change) -> dict[str, Any]:
    def listed(changes: dict[str, float]) -> list[dict[str, Any]]:
        return [{"name": name, "change": one} for name, one in changes.items()]

    known = trail.commits.get(change.commit)
    about = {
        "commit": change.commit or None,
        "subject": known.subject if known else None,
        "range": change.range or None,
        "dropped": change.dropped,
        "pass": change.check.in_pass,
        "benchmarks": listed(change.worse or change.better),
    }
    if not change.number:
        return about
    return {**about, "state": change.state, "fixed_by": change.fixed_by, "better": listed(change.better)}
