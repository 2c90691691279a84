"""The report for GitHub and other trackers that take markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.report import formatting
from bisectperf.report.blocks import Block, Facts, Lead, Paragraph, Table, Verbatim
from bisectperf.report.content import answer, outline
from bisectperf.report.redaction import Redactor

# GitHub makes a link, a mention or an emoji of these even when they are escaped, but not in a code span.
_LINKED = re.compile(r"((?<!\S)(?=\S*(?:@|://|www\.|#\d|:[a-z_]+:))\S+)")
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_A_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]+(?: |$)))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render(trail: Trail, redactor: Redactor) -> str:
    parts = [f"# {_text(answer.headline(trail))}"]
    for section in outline.sections(trail, redactor):
        parts += [f"## {_text(section.title)}"] if section.title and section.blocks else []
        parts += ["\n".join(_lines(block)) for block in section.blocks]
    return "\n\n".join(parts) + "\n"


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Lead():
            yield f"**{_text(block.text)}**" + (f": {_text(block.detail)}" if block.detail else "")
        case Paragraph():
            yield ("> **Caveat:** " if block.caveat else "") + _text(block.text)
        case Facts():
            yield from (f"- **{_text(name)}:** {_text(value)}" for name, value in block.pairs)
        case Table():
            yield from _table(block)
        case Verbatim():
            lines = [formatting.one_line(line) for line in block.lines]
            fence = _ticks(" ".join(lines), 3)
            yield from [_text(block.caption), ""] if block.caption else []
            yield from (fence, *lines, fence)


def _table(table: Table) -> Iterator[str]:
    def row(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |"

    yield row([_text(cell, in_table=True) for cell in table.header])
    yield row(["--:" if side == "r" else "---" for side in table.align])
    for line in table.lines:
        cells = [_text(cell, in_table=True) for cell in line.cells]
        cells = [f"**{cell}**" if cell and line.strong else cell for cell in cells]
        cells[-1] = "<br>".join(filter(None, [cells[-1], *(_code(note, True) for note in line.notes)]))
        yield row(cells)


def _text(text: str, in_table: bool = False) -> str:
    parts = _LINKED.split(formatting.one_line(text).strip())
    escaped = "".join(
        _code(part, in_table) if index % 2 else _MARKUP.sub(r"\\\g<0>", part).translate(_ENTITIES)
        for index, part in enumerate(parts)
    )
    return _OPENS_A_BLOCK.sub(r"\1\\", escaped, count=1)


def _code(text: str, in_table: bool) -> str:
    text = formatting.one_line(text).strip()
    ticks, pad = _ticks(text, 1), " " if "`" in text else ""
    inner = text.replace("|", "\\|") if in_table else text
    return f"{ticks}{pad}{inner}{pad}{ticks}" if text else ""


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
