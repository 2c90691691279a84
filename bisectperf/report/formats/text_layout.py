"""Blocks as plain text, for a terminal and for mail."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from bisectperf.report import formatting
from bisectperf.report.blocks import Block, Facts, Lead, Paragraph, Section, Table, Verbatim

_INDENT = "  "
_GAP = "  "


@dataclass(frozen=True)
class Page:
    width: int
    strict: bool = False  # cut quotations to the width too

    def sections(self, sections: Iterable[Section]) -> str:
        return "\n\n".join(self._section(section) for section in sections if section.blocks)

    def blocks(self, blocks: Iterable[Block]) -> str:
        return "\n\n".join("\n".join(self._lines(block)) for block in blocks)

    def shorten(self, line: str) -> str:
        line = line.rstrip()
        return line if len(line) <= self.width else line[: self.width - 3] + "..."

    def _section(self, section: Section) -> str:
        # Not dashes: a line of three of them ends the text of a mail for git.
        title = formatting.one_line(section.title)
        heading = f"{title}\n{'=' * min(len(title), self.width)}\n\n" if title else ""
        return heading + self.blocks(section.blocks)

    def _lines(self, block: Block) -> Iterator[str]:
        match block:
            case Lead():
                yield formatting.one_line(block.text)
                yield from self._wrap(block.detail, _INDENT, _INDENT)
            case Paragraph():
                yield from self._wrap(f"Caveat: {block.text}" if block.caveat else block.text)
            case Facts():
                width = max(len(name) for name, _ in block.pairs)
                for name, value in block.pairs:
                    first = _INDENT + formatting.one_line(name).ljust(width) + _GAP
                    yield from self._wrap(value, first, " " * min(len(first), self.width // 3))
            case Table():
                yield from self._table(block)
            case Verbatim():
                yield from self._wrap(block.caption)
                yield from (self._quote(line, _INDENT) for line in block.lines)

    def _quote(self, text: str, indent: str) -> str:
        line = (indent + formatting.one_line(text)).rstrip()
        return self.shorten(line) if self.strict else line

    def _table(self, table: Table) -> Iterator[str]:
        grid = [table.header, *(line.cells for line in table.lines)]
        grid = [tuple(map(formatting.one_line, cells)) for cells in grid]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        # A last column of prose is cut. Figures never are: a long name gets a line of its own instead.
        prose = table.align.endswith("l") and not table.header[-1]
        fixed = widths[1:-1] if prose else widths[1:]
        room = self.width - len(_INDENT) - sum(width + len(_GAP) for width in fixed)
        widths[0] = min(widths[0], max(room, len(table.header[0])))
        for cells, notes in zip(grid, [(), *(line.notes for line in table.lines)], strict=True):
            if len(cells[0]) > widths[0]:
                yield self._quote(cells[0], _INDENT)
                cells = ("", *cells[1:])
            row = _INDENT + _GAP.join(_padded(cells, widths, table.align))
            yield self.shorten(row) if prose else row.rstrip()
            yield from (self._quote(note, 3 * _INDENT) for note in notes)

    def _wrap(self, text: str, first: str = "", rest: str = "") -> list[str]:
        return textwrap.wrap(
            formatting.one_line(text),
            self.width,
            initial_indent=first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )


def _padded(cells: Sequence[str], widths: Sequence[int], align: str) -> Iterator[str]:
    for cell, width, side in zip(cells, widths, align, strict=True):
        yield cell.rjust(width) if side == "r" else cell.ljust(width)
