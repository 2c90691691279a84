"""Shortens what follows the top of a mail, since maintainers do not read long ones. The bundle has it all."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from bisectperf.report import labels
from bisectperf.report.blocks import Block, FieldList, Paragraph, ReportSection, Table, Verbatim

LINES = 88  # at most, with the headers and without the bisect log

_TABLES = ("sides", "other")
_ROWS = 4
_QUOTED_LINES = 3

Blocks = tuple[Block, ...]


def shorter_and_shorter(sections: Sequence[ReportSection], has_log: bool) -> Iterator[list[ReportSection]]:
    """What a reader misses least goes first."""
    steps: list[tuple[Sequence[str], Callable[[Blocks], Blocks]]] = [
        (["trail"] if has_log else [], _nothing),
        (["setup"], _as_one_paragraph),
        (_TABLES, _with_few_rows),
        (["trail", "other"], _nothing),
        (_TABLES, _only_figures_and_differences),
        (["repeat"], _without_config),
        ([*_TABLES, "setup"], _with_short_quotes),
        (_TABLES, _nothing),
        (["repeat"], _only_names),
    ]
    shorter = list(sections)
    yield shorter
    for keys, shorten in steps:
        shorter = [replace(one, blocks=shorten(one.blocks)) if one.key in keys else one for one in shorter]
        yield shorter


def _nothing(blocks: Blocks) -> Blocks:
    return ()


def _as_one_paragraph(blocks: Blocks) -> Blocks:
    return tuple(
        Paragraph("; ".join(f"{name}: {value}" for name, value in block.fields) + ".")
        if isinstance(block, FieldList)
        else block
        for block in blocks
    )


def _with_few_rows(blocks: Blocks) -> Blocks:
    return tuple(
        replace(block, rows=tuple(row for row in block.rows if not row.minor)[:_ROWS])
        if isinstance(block, Table)
        else block
        for block in blocks
        if not (isinstance(block, Paragraph) and block.is_footnote)
    )


def _only_figures_and_differences(blocks: Blocks) -> Blocks:
    return tuple(block for block in blocks if isinstance(block, Table | Verbatim))


def _with_short_quotes(blocks: Blocks) -> Blocks:
    return tuple(
        replace(block, lines=(*block.lines[:_QUOTED_LINES], "(and more)"))
        if isinstance(block, Verbatim) and block.lines[_QUOTED_LINES + 1 :]
        else block
        for block in blocks
    )


def _without_config(blocks: Blocks) -> Blocks:
    """The config is the first file. A job file, which is of use without bisectperf, stays."""
    return (*blocks[1:], *_only_names(blocks[:1]))


def _only_names(blocks: Blocks) -> Blocks:
    names = [block.caption.removesuffix(":") for block in blocks if isinstance(block, Verbatim)]
    rest = (block for block in blocks if not isinstance(block, Verbatim))
    return (*([Paragraph(f"The bundle has {labels.listing(names)}.")] if names else []), *rest)
