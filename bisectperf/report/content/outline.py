"""The order of the sections, which the text, markdown, HTML and mail formats have in common."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.report.blocks import Block, FieldList, ReportSection, Verbatim
from bisectperf.report.content import answer, environment, patch_tests, profile, reproduce
from bisectperf.report.redaction import Redactor


def sections(trail: Trail, redactor: Redactor) -> list[ReportSection]:
    top = ReportSection("answer", "", (*answer.outcome(trail), *answer.remarks(trail)))
    follow_ups = [*patch_tests.sections(trail, redactor), *profile.sections(trail)]
    return [top, *follow_ups, *sections_after_answer(trail, redactor, brief=False)]


def sections_after_answer(trail: Trail, redactor: Redactor, brief: bool) -> list[ReportSection]:
    """A mail sets `brief`, which shortens the lists and leaves out the names of local files."""
    return [
        *answer.content_of(trail).evidence(trail, redactor, brief),
        ReportSection("setup", "Set-up", tuple(_setup(trail, brief))),
        ReportSection("repeat", "To repeat", tuple(reproduce.blocks(trail, redactor, brief))),
    ]


def _setup(trail: Trail, brief: bool) -> Iterator[Block]:
    fields = list(environment.facts(trail).items())
    if trail.invocations[0].command and trail.inputs and not brief:
        fields.append(("started as", shlex.join(trail.invocations[0].command)))
    yield FieldList(tuple(fields))
    if warnings := environment.build_warnings(trail):
        yield Verbatim(tuple(warnings), "Warnings from the builds:")
