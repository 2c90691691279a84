"""The top of every report, and the order of the sections that follow it."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Protocol

from bisectperf.journal import Trail
from bisectperf.profile_records import Profile
from bisectperf.report import labels
from bisectperf.report.blocks import AnswerLine, Block, FieldList, Paragraph, ReportSection, Table, Verbatim
from bisectperf.report.content import (
    bisection,
    comparison,
    environment,
    kernel_answer,
    patch_tests,
    profile,
    reproduce,
    results,
    suite,
    tried_guests,
)
from bisectperf.report.redaction import Redactor


class Content(Protocol):
    """The parts of a report in which a bisection, a comparison and a suite differ. Each has such a module."""

    def headline(self, trail: Trail) -> str:
        """States the outcome in one line, for a title or the subject of a mail."""

    def outcome(self, trail: Trail) -> Iterator[Block]:
        """States the outcome with its figures."""

    def evidence(self, trail: Trail, redactor: Redactor, brief: bool) -> Iterator[ReportSection]:
        """Gives the sections that back the outcome up."""

    def status_table(self, trail: Trail) -> Table:
        """Lists what has been measured so far."""


def content_of(trail: Trail) -> Content:
    if trail.start.benchmarks:
        return suite
    return comparison if trail.start.is_comparison else bisection


def headline(trail: Trail) -> str:
    return content_of(trail).headline(trail)


def outcome(trail: Trail) -> Iterator[Block]:
    if trail.summary.outcome == "unfinished":
        yield Paragraph(f"Unfinished: {labels.work_left(trail)}.")
    if comparison.is_gate(trail) and not trail.start.benchmarks:
        yield AnswerLine(f"{suite.verdict(trail, results.of(trail))}.")
    yield from content_of(trail).outcome(trail)


def remarks(trail: Trail, advice: bool = True) -> Iterator[Block]:
    """Gives the notes and caveats. Advice is meant for the user, so a mail to others leaves it out."""
    if trail.start.benchmarks:
        yield from suite.remarks(trail, advice)
    else:
        yield from map(Paragraph, labels.notes(trail, advice))
        yield from (Paragraph(caveat, caveat=True) for caveat in environment.caveats(trail))
    if advice and any(own.start.assumed for own in results.trails(trail)):
        yield Paragraph(
            "To state the direction, give `--better higher` or `--better lower` to `bisectperf report` for "
            "one report, or to `bisectperf resume` for all later ones. No run is repeated."
        )
    if advice:
        yield from dict.fromkeys(block for own in results.trails(trail) for block in comparison.advice(own))
        yield from tried_guests.advice(trail)
        yield from kernel_answer.advice(trail)


def sections(trail: Trail, redactor: Redactor) -> list[ReportSection]:
    top = ReportSection("answer", "", (*outcome(trail), *remarks(trail)))
    tests = [section for own in results.trails(trail) for section in patch_tests.sections(own, redactor)]
    profiled = (profile.section(own, one, key) for key, (own, one) in profiles(trail).items())
    return [top, *tests, *profiled, *sections_after_answer(trail, redactor, brief=False)]


def profiles(trail: Trail) -> dict[str, tuple[Trail, Profile]]:
    """Each with the trail of its benchmark, by the key of its section. A benchmark's latest comes first."""
    found = ((own, one) for own in results.trails(trail) for one in reversed(own.profiles.values()))
    return {f"profile-{number}" if number > 1 else "profile": pair for number, pair in enumerate(found, 1)}


def sections_after_answer(trail: Trail, redactor: Redactor, brief: bool) -> list[ReportSection]:
    """A mail sets `brief`, which shortens the lists and leaves out the names of local files."""
    return [
        *content_of(trail).evidence(trail, redactor, brief),
        *([] if brief else _of_first_stage(trail, redactor)),
        ReportSection("setup", "Set-up", tuple(_setup(trail, brief))),
        ReportSection("repeat", "To repeat", tuple(reproduce.blocks(trail, redactor, brief))),
    ]


def _of_first_stage(trail: Trail, redactor: Redactor) -> list[ReportSection]:
    if not (stage := kernel_answer.stage_of(trail)) or stage is trail:
        return []
    notes = map(Paragraph, labels.notes(stage, advice=False))
    top = ReportSection("answer", "The ready-built kernels", (*bisection.outcome(stage), *notes))
    profiled = (profile.section(stage, one, key) for key, (_, one) in profiles(stage).items())
    own = [top, *profiled, *bisection.evidence(stage, redactor, brief=False)]
    titles = {"trail": "Trail of the ready-built kernels"}
    return [ReportSection(f"kernels-{one.key}", titles.get(one.key, one.title), one.blocks) for one in own]


def _setup(trail: Trail, brief: bool) -> Iterator[Block]:
    fields = list(environment.facts(trail).items())
    if trail.invocations[0].command and trail.inputs and not brief:
        fields.append(("started as", shlex.join(trail.invocations[0].command)))
    yield FieldList(tuple(fields))
    if warnings := environment.build_warnings(trail):
        yield Verbatim(tuple(warnings), "Warnings from the builds:")
