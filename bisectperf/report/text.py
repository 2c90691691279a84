"""The report for a terminal or a bug tracker: the answer first."""

from __future__ import annotations

from bisectperf.journal import Trail
from bisectperf.report import answer as answers
from bisectperf.report import comparison, differences, sides
from bisectperf.report.plain import Page
from bisectperf.report.rows import trail_table
from bisectperf.report.secrets import Censor

WIDTH = 79
_TERMINAL = Page(WIDTH, strict=True)
_DIFFERENCES_AT_MOST = 4


def render(trail: Trail, censor: Censor) -> str:
    from bisectperf.report import content  # `status` does without

    return Page(WIDTH).sections(content.sections(trail, censor)) + "\n"


def answer(trail: Trail) -> str:
    """The outcome with its grounds and its caveats, short enough for the end of a run."""
    blocks = list(answers.outcome(trail))
    if trail.start.subjects:
        found = differences.find(trail, sides.principal(trail), (differences.MESSAGES, differences.MOUNTS))
        blocks += differences.blocks(found, _DIFFERENCES_AT_MOST)
    return _TERMINAL.blocks([*blocks, *answers.remarks(trail)])


def table(trail: Trail) -> str:
    make = comparison.table if trail.start.subjects else trail_table
    return _TERMINAL.blocks([make(trail, reasons=False)])


def shorten(line: str) -> str:
    return _TERMINAL.shorten(line)
