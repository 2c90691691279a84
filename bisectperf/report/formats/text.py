"""The report for a terminal or a bug tracker: the answer first."""

from __future__ import annotations

from bisectperf.journal import Trail
from bisectperf.report import run_groups
from bisectperf.report.content import answer as answers
from bisectperf.report.content import compare_table, system_differences
from bisectperf.report.content.trail_table import trail_table
from bisectperf.report.formats.text_layout import Page
from bisectperf.report.redaction import Redactor

WIDTH = 79
_TERMINAL = Page(WIDTH, strict=True)
_DIFFERENCES_AT_MOST = 4


def render(trail: Trail, redactor: Redactor) -> str:
    from bisectperf.report.content import outline  # `status` does without

    return Page(WIDTH).sections(outline.sections(trail, redactor)) + "\n"


def answer(trail: Trail) -> str:
    """The outcome with its grounds and its caveats, short enough for the end of a run."""
    blocks = list(answers.outcome(trail))
    if trail.start.subjects:
        found = system_differences.find(
            trail, run_groups.principal(trail), (system_differences.MESSAGES, system_differences.MOUNTS)
        )
        blocks += system_differences.blocks(found, _DIFFERENCES_AT_MOST)
    return _TERMINAL.blocks([*blocks, *answers.remarks(trail)])


def table(trail: Trail) -> str:
    make = compare_table.table if trail.start.subjects else trail_table
    return _TERMINAL.blocks([make(trail, reasons=False)])


def shorten(line: str) -> str:
    return _TERMINAL.shorten(line)
