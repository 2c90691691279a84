"""What a report is made of. Blocks hold plain text, and each format lays it out and escapes it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Lead:
    """An answer, on a line that is never wrapped."""

    text: str
    detail: str = ""


@dataclass(frozen=True)
class Paragraph:
    text: str
    caveat: bool = False


@dataclass(frozen=True)
class Facts:
    pairs: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Line:
    cells: tuple[str, ...]
    notes: tuple[str, ...] = ()  # shown below the cells
    strong: bool = False


@dataclass(frozen=True)
class Table:
    header: tuple[str, ...]
    align: str  # a letter for each column: l or r, or c for code, which is on the left too
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class Verbatim:
    """Commands and quotations, which are never wrapped or cut."""

    lines: tuple[str, ...]
    caption: str = ""


Block = Lead | Paragraph | Facts | Table | Verbatim


@dataclass(frozen=True)
class Section:
    key: str  # by which a format leaves it out, or puts a plot into it
    title: str
    blocks: tuple[Block, ...]
