"""The report for a terminal or a bug tracker: the answer first."""

from __future__ import annotations

import shlex
import textwrap
from pathlib import Path

from bisectperf.journal import Trail
from bisectperf.report import answer as answers
from bisectperf.report import comparison, differences, sides, words
from bisectperf.report.plain import Page
from bisectperf.report.rows import trail_table

WIDTH = 79
_TERMINAL = Page(WIDTH, strict=True)
_DIFFERENCES_AT_MOST = 4


def render(trail: Trail, folder: Path) -> str:
    facts = {**trail.sittings[-1].facts, **(trail.guest.facts if trail.guest else {})}
    warnings = dict.fromkeys(warning for build in trail.builds for warning in build.warnings)
    sections = [
        answer(trail),
        "" if trail.start.subjects else "Trail\n" + table(trail, reasons=True),
        "Set-up\n" + "\n".join(_wrap(f"{name}: {value}", "  ", "    ") for name, value in facts.items()),
        "Kernel config\n" + "\n".join(_wrap(warning, "  ", "    ") for warning in warnings)
        if warnings
        else "",
        f"To repeat\n  {shlex.join(trail.sittings[0].command)}" if trail.sittings[0].command else "",
    ]
    return words.harmless("\n\n".join(filter(None, sections))) + "\n"


def answer(trail: Trail) -> str:
    """The outcome with its grounds and its caveats, short enough for the end of a run."""
    blocks = list(answers.outcome(trail))
    if trail.start.subjects:
        found = differences.find(trail, sides.principal(trail), (differences.MESSAGES, differences.MOUNTS))
        blocks += differences.blocks(found, _DIFFERENCES_AT_MOST)
    return _TERMINAL.blocks([*blocks, *answers.remarks(trail)])


def table(trail: Trail, reasons: bool = False) -> str:
    make = comparison.table if trail.start.subjects else trail_table
    return (Page(WIDTH) if reasons else _TERMINAL).blocks([make(trail, reasons)])


def shorten(line: str) -> str:
    return _TERMINAL.shorten(line)


def _wrap(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
