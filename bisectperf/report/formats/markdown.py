"""Writes the report as markdown, for GitHub and other trackers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bisectperf.journal import Trail
from bisectperf.report import blocks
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
from bisectperf.report.content import comparison, outline, results, suite
from bisectperf.report.redaction import Redactor

# GitHub makes a link, a mention or an emoji of these even when they are escaped, but not in a code span.
_LINKED = r"@|://|www\.|#\d|:[a-z_]+:"
_LINKED_IN_A_COMMENT = rf"{_LINKED}|(?i:gh-)\d|[!%&][\w\"]"  # with GitLab's merge requests, milestones, epics
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_A_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]+(?: |$)))")
_LONGEST_DETAIL = 8000  # GitHub refuses a comment of more than 65,536 characters
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def of_sections(sections: list[ReportSection]) -> str:
    return "\n\n".join(_Writer(_LINKED).sections(sections)) + "\n"


def render(trail: Trail, redactor: Redactor) -> str:
    sections = outline.sections(trail, redactor)
    if comparison.is_gate(trail) or (trail.start.is_comparison and trail.start.benchmarks):
        parts = _comment(trail, sections[1:])
    else:
        writer = _Writer(_LINKED)
        parts = [f"# {writer.escaped(outline.headline(trail))}", *writer.sections(sections)]
    return "\n\n".join(parts) + "\n"


def _comment(trail: Trail, details: list[ReportSection]) -> list[str]:
    """For a merge request. It shows the verdict and the rows that matter, and folds the rest away."""
    writer, found = _Writer(_LINKED_IN_A_COMMENT), results.of(trail)
    texts = ("\n\n".join(writer.sections([section])) for section in details)
    rest = [
        *writer.blocks(outline.remarks(trail)),
        *(one for one in texts if 0 < len(one) <= _LONGEST_DETAIL),
    ]
    return [
        f"### {writer.escaped(suite.verdict(trail, found))}",
        *writer.blocks(suite.overview(trail, found, folds=True)),
        _folded("Notes, set-up and commands", rest),
    ]


@dataclass(frozen=True)
class _Writer:
    linked: str  # a word in which this pattern is found goes into a code span

    def sections(self, sections: Iterable[ReportSection]) -> Iterator[str]:
        for section in sections:
            if section.title and section.blocks:
                yield f"## {self.escaped(section.title)}"
            yield from self.blocks(section.blocks)

    def blocks(self, blocks: Iterable[Block]) -> Iterator[str]:
        return ("\n".join(self._lines(block)) for block in blocks)

    def _lines(self, block: Block) -> Iterator[str]:
        escaped = self.escaped
        match block:
            case AnswerLine():
                yield f"**{escaped(block.text)}**" + (f": {escaped(block.detail)}" if block.detail else "")
            case Paragraph():
                yield ("> **Caveat:** " if block.caveat else "") + escaped(block.text)
            case FieldList():
                yield from (f"- **{escaped(name)}:** {escaped(value)}" for name, value in block.fields)
            case Table():
                yield from self._table(block)
            case Folded():
                yield _folded(block.summary, self.blocks(block.blocks))
            case Verbatim():
                lines = [blocks.one_line(line) for line in block.lines]
                fence = _backticks(" ".join(lines), 3)
                if block.caption:
                    yield from (escaped(block.caption), "")
                yield from (fence, *lines, fence)

    def _table(self, table: Table) -> Iterator[str]:
        def line(cells: list[str]) -> str:
            return f"| {' | '.join(cells)} |"

        yield line([self.escaped(cell, in_table=True) for cell in table.header])
        yield line(["--:" if letter == "r" else "---" for letter in table.align])
        for row in table.rows:
            cells = [self.escaped(cell, in_table=True) for cell in row.cells]
            cells = [f"**{cell}**" if cell and row.bold else cell for cell in cells]
            notes = [_code(note, in_table=True) for note in row.notes]
            cells[-1] = "<br>".join(filter(None, [cells[-1], *notes]))
            yield line(cells)

    def escaped(self, text: str, in_table: bool = False) -> str:
        parts = re.split(rf"((?<!\S)(?=\S*(?:{self.linked}))\S+)", blocks.one_line(text).strip())
        escaped = "".join(
            _code(part, in_table) if index % 2 else _MARKUP.sub(r"\\\g<0>", part).translate(_ENTITIES)
            for index, part in enumerate(parts)
        )
        return _OPENS_A_BLOCK.sub(r"\1\\", escaped, count=1)


def _folded(summary: str, parts: Iterable[str]) -> str:
    """The summary is not read as markdown, so it must hold none of the user's text."""
    return "\n\n".join([f"<details><summary>{summary}</summary>", *parts, "</details>"])


def _code(text: str, in_table: bool) -> str:
    text = blocks.one_line(text).strip()
    ticks, pad = _backticks(text, 1), " " if "`" in text else ""
    inner = text.replace("|", "\\|") if in_table else text
    return f"{ticks}{pad}{inner}{pad}{ticks}" if text else ""


def _backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
