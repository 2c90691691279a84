"""The tables of `compare`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bisectperf.journal import Trail
from bisectperf.model import Comparison
from bisectperf.report import words
from bisectperf.report.blocks import Block, Line, Paragraph, Table
from bisectperf.report.rows import Row, trail_rows


@dataclass(frozen=True)
class Entry:
    name: str
    row: Row
    is_baseline: bool
    against: Comparison | None


def entries(trail: Trail) -> list[Entry]:
    subjects, found = trail.start.subjects, {one.subject: one for one in trail.summary.comparisons}
    rows = [row for row in trail_rows(trail) if row.subject in subjects]
    # If the first subject fails, the next one stands in.
    baselines = [one.baseline for one in found.values()] + [row.subject for row in rows if not row.skipped]
    return [
        Entry(words.name(trail, row.subject), row, [row.subject] == baselines[:1], found.get(row.subject))
        for row in rows
    ]


def table(trail: Trail, reasons: bool) -> Table:
    lines = []
    for entry in entries(trail):
        row, against = entry.row, entry.against
        if against:
            low, high = words.ratio(against.change.low), words.ratio(against.change.high)
            judged = (words.ratio(against.change.value), f"{low}..{high}", verdict(trail, against))
        else:
            judged = ("1", "", "baseline") if entry.is_baseline and row.values else ("", "", "")
        cells = (entry.name, row.result(trail), str(len(row.values) or ""), words.percent(row.spread))
        lines.append(Line(cells + judged, row.reasons() if reasons else (), bool(against and against.real)))
    return Table(("", "median", "n", "spread", "ratio", "95% interval", "real?"), "lrrrrrl", tuple(lines))


def verdict(trail: Trail, against: Comparison) -> str:
    if not against.real:
        return "no"
    return "yes, better" if (against.change.value > 0) == (trail.start.better == "higher") else "yes, worse"


def grid(trail: Trail) -> Iterator[Block]:
    """Variants down and kernels across, where there are several of both."""
    rows = {entry.row.subject: entry.row for entry in entries(trail)}
    kernels = list(dict.fromkeys(replace(subject, variant="") for subject in rows))
    variants = list(dict.fromkeys(subject.variant for subject in rows))
    if min(len(kernels), len(variants)) < 2:
        return
    yield Paragraph(f"The median {trail.start.metric} of each variant on each kernel:")
    yield Table(
        ("", *(words.name(trail, kernel) for kernel in kernels)),
        "l" + "r" * len(kernels),
        tuple(
            Line((variant, *(rows[replace(kernel, variant=variant)].result(trail) for kernel in kernels)))
            for variant in variants
        ),
    )
