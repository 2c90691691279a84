"""The top of every report, and the order of the sections that follow it."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Protocol

from bisectperf.journal import Trail
from bisectperf.report import labels
from bisectperf.report.blocks import Block, FieldList, Paragraph, ReportSection, Table, Verbatim
from bisectperf.report.content import (
    bisection,
    comparison,
    environment,
    patch_tests,
    profile,
    reproduce,
    tried_guests,
)
from bisectperf.report.redaction import Redactor


class Content(Protocol):
    """The parts of a report in which a bisection and a comparison differ. Each has a module with these."""

    def headline(self, trail: Trail) -> str:
        """States the outcome in one line, for a title or the subject of a mail."""

    def outcome(self, trail: Trail) -> Iterator[Block]:
        """States the outcome with its figures."""

    def evidence(self, trail: Trail, redactor: Redactor, brief: bool) -> Iterator[ReportSection]:
        """Gives the sections that back the outcome up."""

    def status_table(self, trail: Trail) -> Table:
        """Lists what has been measured so far."""


def content_of(trail: Trail) -> Content:
    return comparison if trail.start.is_comparison else bisection


def headline(trail: Trail) -> str:
    return content_of(trail).headline(trail)


def outcome(trail: Trail) -> Iterator[Block]:
    if trail.summary.outcome == "unfinished":
        yield Paragraph(f"Unfinished: {labels.work_left(trail)}.")
    yield from content_of(trail).outcome(trail)


def remarks(trail: Trail, advice: bool = True) -> Iterator[Block]:
    """Gives the notes and caveats. Advice is meant for the user, so a mail to others leaves it out."""
    notes = (labels.without_own_ids(trail, note) for note in trail.summary.notes)
    yield from (Paragraph(note if advice else note.partition("\n")[0]) for note in notes)
    yield from (Paragraph(caveat, caveat=True) for caveat in environment.caveats(trail))
    if advice and trail.start.assumed:
        yield Paragraph(
            "To state the direction, give `--better higher` or `--better lower` to `bisectperf report` for "
            "one report, or to `bisectperf resume` for all later ones. No run is repeated."
        )
    if advice:
        yield from comparison.advice(trail)
        yield from tried_guests.advice(trail)


def sections(trail: Trail, redactor: Redactor) -> list[ReportSection]:
    top = ReportSection("answer", "", (*outcome(trail), *remarks(trail)))
    follow_ups = [*patch_tests.sections(trail, redactor), *profile.sections(trail)]
    return [top, *follow_ups, *sections_after_answer(trail, redactor, brief=False)]


def sections_after_answer(trail: Trail, redactor: Redactor, brief: bool) -> list[ReportSection]:
    """A mail sets `brief`, which shortens the lists and leaves out the names of local files."""
    return [
        *content_of(trail).evidence(trail, redactor, brief),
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
