"""What a report, a mail and the end of `narrow` say about the hunks of a culprit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from bisectperf.hunk_records import Hunk, Narrowed
from bisectperf.journal import Trail
from bisectperf.model import Estimate, FoundHunks
from bisectperf.report import labels, number_format, stored_files
from bisectperf.report.blocks import Block, FieldList, Paragraph, Verbatim
from bisectperf.report.number_format import count, percent
from bisectperf.system.git import hunks

_SHOWN_AT_MOST = 5
_LINES_AT_MOST = 40  # of all hunks together


def place_of(hunk: Hunk) -> str:
    line = f":{hunk.line}" if hunk.line else ""
    return f"{hunk.file}{line}" + (f", in {hunk.function}()" if hunk.function else "")


def blocks(trail: Trail, commit: str, advice: bool = True) -> Iterator[Block]:
    """Nothing, unless it has been narrowed. Advice is meant for the user, and not for a mail."""
    if not (narrowed := trail.narrowed.get(commit)):
        return
    summary, whole = narrowed.summary, f"{count(narrowed.count, 'hunk')} in {count(narrowed.files, 'file')}"
    if narrowed.hunks:
        yield from _found(narrowed, whole)
    elif advice:
        yield Paragraph(_not_found(narrowed, whole))
    for note in summary.notes if advice or narrowed.hunks else ():
        yield Paragraph(note if advice else note.partition("\n")[0])


def _not_found(narrowed: Narrowed, whole: str) -> str:
    summary = narrowed.summary
    if summary.outcome == "no-difference":
        return f"In fresh runs it did not differ from its parent, so its {whole} were not searched."
    left = f", with {summary.hunks_left:,} still in question" if summary.hunks_left else ""
    return f"The search among its {whole} is {summary.outcome}{left}. `bisectperf narrow` goes on with it."


def _found(narrowed: Narrowed, whole: str) -> Iterator[Block]:
    found, named = narrowed.summary.hunks, narrowed.hunks
    assert found
    these = "these bring" if named[1:] else "this one brings"
    so_far = " The search for more is unfinished." * (narrowed.summary.outcome == "unfinished")
    if narrowed.count > 1:
        yield Paragraph(f"Of its {whole}, {these} the change.{so_far}")
    for hunk in named[:_SHOWN_AT_MOST]:
        lines = [line[:1] + line[1:].expandtabs() for line in hunk.lines]
        room = _LINES_AT_MOST // len(named[:_SHOWN_AT_MOST])
        yield Verbatim(labels.at_most(lines, room, "(and more)"), f"{place_of(hunk)}:")
    if more := named[_SHOWN_AT_MOST:]:
        yield Verbatim(tuple(map(place_of, more)), "And these:")
    if narrowed.count > 1:
        yield FieldList(tuple(_fields(narrowed, found)))
    if len(named) > len(found.groups):
        yield Paragraph("Some of these do not build or run apart, so the cause may lie in only one of them.")


def _fields(narrowed: Narrowed, found: FoundHunks) -> Iterator[tuple[str, str]]:
    yield "probability", number_format.probability(found.probability)
    if found.revert:
        yield "undone", f"takes back {_part(found.revert)}"
    if narrowed.others:
        others = labels.short_listing([place_of(replace(hunk, function="")) for hunk in narrowed.others])
        yield "with it", f"{others} had to be undone too, for the kernel to build"
    if found.alone:
        yield "on the parent", f"brings {_part(found.alone)}"
    if found.layouts:
        yield "layout", labels.holds_in_layouts(found.layouts)


def _part(part: Estimate) -> str:
    return f"{percent(part.value, 0)} of the commit's change ({percent(part.low)} to {percent(part.high)})"


def undo_patch(trail: Trail, commit: str) -> bytes:
    """The patch that undoes those hunks on the commit, as it was measured. It is empty if none has worked."""
    if not (narrowed := trail.narrowed.get(commit)):
        return b""
    found, path = narrowed.summary.hunks, stored_files.path(trail, f"patches/{narrowed.diff}.diff")
    if not (found and found.undone and path):
        return b""
    return hunks.select(path.read_bytes(), found.undone.undone or range(narrowed.count))
