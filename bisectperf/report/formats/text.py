"""Writes the report as plain text, for a terminal or a bug tracker."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from bisectperf.journal import Trail, is_watched
from bisectperf.report import blocks, labels, subject_runs
from bisectperf.report.blocks import (
    AnswerLine,
    Block,
    FieldList,
    Folded,
    Paragraph,
    ReportSection,
    Table,
    Verbatim,
)
from bisectperf.report.content import hunks as hunk_content
from bisectperf.report.content import (
    kernel_answer,
    outline,
    patch_tests,
    profile,
    system_differences,
    watched,
)
from bisectperf.report.redaction import Redactor

_INDENT = "  "
_GAP = "  "


@dataclass(frozen=True)
class TextLayout:
    width: int
    cut_verbatim: bool = False  # whether commands and quotations are cut to the width too
    unfolds: bool = False

    def sections(self, sections: Iterable[ReportSection]) -> str:
        return "\n\n".join(self._section(section) for section in sections if section.blocks)

    def blocks(self, blocks: Iterable[Block]) -> str:
        return "\n\n".join("\n".join(self._lines(block)) for block in blocks)

    def shorten(self, line: str) -> str:
        line = line.rstrip()
        return line if len(line) <= self.width else line[: self.width - 3] + "..."

    def _section(self, section: ReportSection) -> str:
        # A title is not underlined with dashes, because git takes three of them for the end of a message.
        title = blocks.one_line(section.title)
        heading = f"{title}\n{'=' * min(len(title), self.width)}\n\n" if title else ""
        return heading + self.blocks(section.blocks)

    def _lines(self, block: Block) -> Iterator[str]:
        match block:
            case AnswerLine():
                yield blocks.one_line(block.text)
                yield from self._wrap(block.detail, _INDENT, _INDENT)
            case Paragraph():
                yield from self._wrap(f"Caveat: {block.text}" if block.caveat else block.text)
            case FieldList():
                width = max(len(name) for name, _ in block.fields)
                for name, value in block.fields:
                    first = _INDENT + blocks.one_line(name).ljust(width) + _GAP
                    yield from self._wrap(value, first, " " * min(len(first), self.width // 3))
            case Table():
                yield from self._table(block)
            case Folded():
                yield from self._wrap(block.summary + (":" if self.unfolds else "."))
                yield from ("", self.blocks(block.blocks)) * self.unfolds
            case Verbatim():
                yield from self._wrap(block.caption)
                yield from (self._quote(line, _INDENT) for line in block.lines)

    def _quote(self, text: str, indent: str) -> str:
        line = (indent + blocks.one_line(text)).rstrip()
        return self.shorten(line) if self.cut_verbatim else line

    def _table(self, table: Table) -> Iterator[str]:
        grid = [table.header, *(row.cells for row in table.rows)]
        grid = [tuple(map(blocks.one_line, cells)) for cells in grid]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        # A last column of prose may be cut, but figures may not. A long name gets a line of its own.
        prose = table.align.endswith("l") and not table.header[-1]
        fixed = widths[1:-1] if prose else widths[1:]
        room = self.width - len(_INDENT) - sum(width + len(_GAP) for width in fixed)
        widths[0] = min(widths[0], max(room, len(table.header[0])))
        for cells, notes in zip(grid, [(), *(row.notes for row in table.rows)], strict=True):
            if len(cells[0]) > widths[0]:
                yield self._quote(cells[0], _INDENT)
                cells = ("", *cells[1:])
            line = _INDENT + _GAP.join(_padded(cells, widths, table.align))
            yield self.shorten(line) if prose else line.rstrip()
            yield from (self._quote(note, 3 * _INDENT) for note in notes)

    def _wrap(self, text: str, first: str = "", rest: str = "") -> list[str]:
        return textwrap.wrap(
            blocks.one_line(text),
            self.width,
            initial_indent=first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )


def _padded(cells: Sequence[str], widths: Sequence[int], align: str) -> Iterator[str]:
    for cell, width, letter in zip(cells, widths, align, strict=True):
        yield cell.rjust(width) if letter == "r" else cell.ljust(width)


WIDTH = 79
_TERMINAL = TextLayout(WIDTH, cut_verbatim=True)
_DIFFERENCES_AT_MOST = 4

lay_out = _TERMINAL.blocks
shorten = _TERMINAL.shorten


def render(trail: Trail, redactor: Redactor) -> str:
    return TextLayout(WIDTH, unfolds=True).sections(outline.sections(trail, redactor)) + "\n"


def answer(trail: Trail) -> str:
    """Returns the outcome with its figures and caveats, which is short enough for the end of a run."""
    if is_watched(trail):
        return lay_out(watched.answer(trail))
    blocks = list(outline.outcome(trail))
    if (trail.start.is_comparison and not trail.start.benchmarks) or trail.summary.kernels:
        of_subjects = (system_differences.DMESG, system_differences.MOUNTS)
        kinds = of_subjects if trail.start.is_comparison else (system_differences.CONFIG,)
        found = system_differences.find(trail, subject_runs.main_subjects(trail), kinds)
        blocks += system_differences.blocks(found, _DIFFERENCES_AT_MOST)
    blocks += [*profile.in_brief(trail), *kernel_answer.changelog_blocks(trail, _DIFFERENCES_AT_MOST)]
    return lay_out([*blocks, *outline.remarks(trail)])


def last_profiles(trail: Trail) -> str:
    """Those that the last call of `explain` has made. They share the runs of their old side."""
    *_, last = trail.profiles.values()
    made = [one for one in trail.profiles.values() if one.old_runs == last.old_runs]
    return _TERMINAL.sections(profile.section(trail, one) for one in made)


def hunks(trail: Trail) -> str:
    trails = {one.commit: trail.of_culprit(one.commit) for one in trail.summary.culprits}
    return lay_out(
        block
        for commit, own in trails.items()
        if commit in own.narrowed
        for block in (AnswerLine(labels.cite(own, commit)), *hunk_content.blocks(own, commit))
    )


def last_patch_test(trail: Trail) -> str:
    assert trail.last_patch_test
    return lay_out(patch_tests.answer(trail, trail.last_patch_test, Redactor(trail)))


def table(trail: Trail) -> str:
    return lay_out([outline.content_of(trail).status_table(trail)])
