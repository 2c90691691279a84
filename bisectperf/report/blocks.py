"""The blocks that a report is made of. They hold plain text, which each format lays out and escapes."""

from __future__ import annotations

import re
from dataclasses import dataclass

_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Drops escape sequences, and replaces all control characters except for the newline."""
    return _CONTROL.sub(lambda match: " " if match[0] == "\t" else "?", _ESCAPE.sub("", text))


def one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


@dataclass(frozen=True)
class AnswerLine:
    """A line that states an answer. It is never wrapped, so scripts can look for it."""

    text: str
    detail: str = ""


@dataclass(frozen=True)
class Paragraph:
    text: str
    caveat: bool = False
    is_footnote: bool = False  # of the table before it


@dataclass(frozen=True)
class FieldList:
    fields: tuple[tuple[str, str], ...]  # each is a name and a value


@dataclass(frozen=True)
class TableRow:
    cells: tuple[str, ...]
    notes: tuple[str, ...] = ()  # these are shown below the cells
    bold: bool = False
    minor: bool = False  # a page folds it away


@dataclass(frozen=True)
class Table:
    header: tuple[str, ...]
    align: str  # one letter for each column: l for left, r for right, or c for code, which is on the left
    rows: tuple[TableRow, ...]


@dataclass(frozen=True)
class Verbatim:
    """Commands and quotations, which are never wrapped."""

    lines: tuple[str, ...]
    caption: str = ""


@dataclass(frozen=True)
class Folded:
    """A page shows the blocks on a click. A terminal and a mail have only the summary."""

    summary: str
    blocks: tuple[Block, ...]


Block = AnswerLine | Paragraph | FieldList | Table | Verbatim | Folded


@dataclass(frozen=True)
class ReportSection:
    key: str  # the HTML report uses this as an id, and to put each plot into its section
    title: str
    blocks: tuple[Block, ...]
