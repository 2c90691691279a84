"""Writes the report as markdown, for GitHub and other trackers."""

from __future__ import annotations

import re
from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.report import blocks
from bisectperf.report.blocks import AnswerLine, Block, FieldList, Paragraph, Table, Verbatim
from bisectperf.report.content import outline
from bisectperf.report.redaction import Redactor

# GitHub makes a link, a mention or an emoji of these even when they are escaped, but not in a code span.
_LINKED = re.compile(r"((?<!\S)(?=\S*(?:@|://|www\.|#\d|:[a-z_]+:))\S+)")
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_A_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]+(?: |$)))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render(trail: Trail, redactor: Redactor) -> str:
    parts = [f"# {_escaped(outline.headline(trail))}"]
    for section in outline.sections(trail, redactor):
        if section.title and section.blocks:
            parts.append(f"## {_escaped(section.title)}")
        parts += ["\n".join(_lines(block)) for block in section.blocks]
    return "\n\n".join(parts) + "\n"


def _lines(block: Block) -> Iterator[str]:
    match block:
        case AnswerLine():
            yield f"**{_escaped(block.text)}**" + (f": {_escaped(block.detail)}" if block.detail else "")
        case Paragraph():
            yield ("> **Caveat:** " if block.caveat else "") + _escaped(block.text)
        case FieldList():
            yield from (f"- **{_escaped(name)}:** {_escaped(value)}" for name, value in block.fields)
        case Table():
            yield from _table(block)
        case Verbatim():
            lines = [blocks.one_line(line) for line in block.lines]
            fence = _backticks(" ".join(lines), 3)
            if block.caption:
                yield from (_escaped(block.caption), "")
            yield from (fence, *lines, fence)


def _table(table: Table) -> Iterator[str]:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |"

    yield line([_escaped(cell, in_table=True) for cell in table.header])
    yield line(["--:" if letter == "r" else "---" for letter in table.align])
    for row in table.rows:
        cells = [_escaped(cell, in_table=True) for cell in row.cells]
        cells = [f"**{cell}**" if cell and row.bold else cell for cell in cells]
        notes = [_code(note, in_table=True) for note in row.notes]
        cells[-1] = "<br>".join(filter(None, [cells[-1], *notes]))
        yield line(cells)


def _escaped(text: str, in_table: bool = False) -> str:
    parts = _LINKED.split(blocks.one_line(text).strip())
    escaped = "".join(
        _code(part, in_table) if index % 2 else _MARKUP.sub(r"\\\g<0>", part).translate(_ENTITIES)
        for index, part in enumerate(parts)
    )
    return _OPENS_A_BLOCK.sub(r"\1\\", escaped, count=1)


def _code(text: str, in_table: bool) -> str:
    text = blocks.one_line(text).strip()
    ticks, pad = _backticks(text, 1), " " if "`" in text else ""
    inner = text.replace("|", "\\|") if in_table else text
    return f"{ticks}{pad}{inner}{pad}{ticks}" if text else ""


def _backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
