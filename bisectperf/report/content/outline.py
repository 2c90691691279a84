"""The sections that the text, markdown, HTML and mail have in common."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.model import Culprit, Subject
from bisectperf.report import formatting, run_groups
from bisectperf.report.blocks import Block, Facts, Paragraph, Section, Verbatim
from bisectperf.report.content import (
    answer,
    compare_table,
    environment,
    metric_table,
    reproduce,
    system_differences,
)
from bisectperf.report.content.trail_table import trail_table
from bisectperf.report.redaction import Redactor
from bisectperf.report.run_groups import Side

_FILES_AT_MOST = 8


def sections(trail: Trail, redactor: Redactor) -> list[Section]:
    top = Section("answer", "", (*answer.outcome(trail), *answer.remarks(trail)))
    return [top, *evidence(trail, redactor, brief=False)]


def evidence(trail: Trail, redactor: Redactor, brief: bool) -> list[Section]:
    """All but the answer. `brief` is for a mail: shorter, and without the names of local files."""
    found = []
    if trail.start.subjects:
        found.append(Section("sides", "Side by side", tuple(_compared(trail, redactor, brief))))
    else:
        for index, culprit in enumerate(trail.summary.culprits):
            title = f"Before and after {culprit.commit[:12]}"
            blocks = tuple(_culprit(trail, culprit, redactor, brief))
            found.append(Section("other" if index else "sides", title, blocks))
        if not found:
            blocks = tuple(_against(trail, run_groups.ends(trail), redactor, brief))
            found.append(Section("sides", "The ends", blocks))
        found.append(Section("trail", "Trail", tuple(_trail(trail, brief))))
    found.append(Section("setup", "Set-up", tuple(_setup(trail, brief))))
    return [*found, Section("repeat", "To repeat", tuple(reproduce.blocks(trail, redactor)))]


def _compared(trail: Trail, redactor: Redactor, brief: bool) -> Iterator[Block]:
    yield from compare_table.grid(trail)
    measured = [side for side in run_groups.principal(trail) if side.samples]
    for side in measured[1:]:
        figures, counters = metric_table.moved(trail, measured[0], side)
        if figures[1:] or counters:
            blocks = list(metric_table.blocks(trail, measured[0], side, brief or len(measured) > 2))
            yield from blocks[: 1 if len(measured) > 2 else None]  # many tables do without their footnotes
    yield from _differences(trail, measured, redactor, brief)


def _culprit(trail: Trail, culprit: Culprit, redactor: Redactor, brief: bool) -> Iterator[Block]:
    pair = run_groups.across(trail, culprit)
    named = [(side.label, formatting.cite(trail, side.subject.commit)) for side in pair]
    yield Facts((*named, *_background(trail, culprit.commit, brief)))
    yield from _against(trail, pair, redactor, brief)
    reverted = Subject(trail.start.new, reverts=(culprit.commit,))
    undone, new, old = run_groups.on_one_machine(
        [run_groups.side(trail, reverted), *reversed(run_groups.ends(trail))]
    )
    if undone.samples and new.samples and old.samples:
        yield Paragraph(
            f"With {culprit.commit[:12]} reverted, {new.label} gives {_result(trail, undone)}. As it stands "
            f"it gives {_result(trail, new)}, and {old.label} gives {_result(trail, old)}."
        )


def _result(trail: Trail, side: Side) -> str:
    return f"{formatting.quantity(side.median, trail.start.unit)} (n={len(side.samples)})"


def _background(trail: Trail, commit: str, brief: bool) -> Iterator[tuple[str, str]]:
    known, background = trail.commits[commit], trail.culprit_info.get(commit)
    if known.author and not brief:
        yield "author", known.author
        yield "committed", known.date[:10]
    if background and background.files and not brief:
        files = background.files[:_FILES_AT_MOST]
        more = background.file_count - len(files)
        yield "changes", ", ".join(files) + (f" and {more:,} more" if more else "")


def _against(trail: Trail, pair: list[Side], redactor: Redactor, brief: bool) -> Iterator[Block]:
    before, after = pair
    yield from metric_table.blocks(trail, before, after, brief)
    for side in pair:
        if twins := sorted(
            {formatting.name(trail, one.subject) for one in side.samples if one.subject != side.subject}
        ):
            yield Paragraph(
                f"The runs of {side.label} are those of {formatting.listing(twins)}: the same binary."
            )
    own = {sample.machine for side in pair for sample in side.samples}
    if len(own) == 1 and len(environment.machines(trail)) > 1:
        yield Paragraph(f"These runs are all from one machine, {own.pop()}.")
    yield from _differences(trail, pair, redactor, brief)


def _differences(trail: Trail, among: list[Side], redactor: Redactor, brief: bool) -> Iterator[Block]:
    return system_differences.blocks(redactor.data(system_differences.find(trail, among)), 8 if brief else 25)


def _trail(trail: Trail, brief: bool) -> Iterator[Block]:
    start = trail.start
    kernels = formatting.count(len({sample.subject for sample in trail.samples}), "kernel")
    yield Paragraph(
        f"{formatting.count(len(trail.samples), 'run')} on {kernels}, in a range of "
        f"{formatting.count(start.commits, 'commit')}. The spread is the standard deviation over the mean."
    )
    yield trail_table(trail, reasons=True, logs=not brief)
    if trail.summary.outcome == "unfinished" and trail.summary.candidates:
        yield Paragraph("The likeliest commits so far:")
        yield from answer.candidates(trail)


def _setup(trail: Trail, brief: bool) -> Iterator[Block]:
    pairs = list(environment.facts(trail).items())
    if trail.invocations[0].command and trail.inputs and not brief:
        pairs.append(("started as", shlex.join(trail.invocations[0].command)))
    yield Facts(tuple(pairs))
    if warnings := environment.warnings(trail):
        yield Verbatim(tuple(warnings), "Warnings from the builds:")
