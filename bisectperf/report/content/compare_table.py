"""The tables of `compare`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bisectperf.journal import Trail
from bisectperf.model import Comparison, Verdict
from bisectperf.report import formatting
from bisectperf.report.blocks import Block, Line, Paragraph, Table
from bisectperf.report.content.trail_table import Row, trail_rows


@dataclass(frozen=True)
class Entry:
    name: str
    row: Row
    is_baseline: bool
    against: Comparison | None

    @property
    def verdict(self) -> Verdict | None:
        """None for the baseline, and for a subject without a value."""
        if self.against:
            return self.against.verdict
        return "undecided" if self.row.values and not self.is_baseline else None


def entries(trail: Trail) -> list[Entry]:
    subjects, found = trail.start.subjects, {one.subject: one for one in trail.summary.comparisons}
    rows = [row for row in trail_rows(trail) if row.subject in subjects]
    # If the first subject fails, the next one stands in.
    baselines = [one.baseline for one in found.values()] + [row.subject for row in rows if not row.skipped]
    return [
        Entry(
            formatting.name(trail, row.subject), row, [row.subject] == baselines[:1], found.get(row.subject)
        )
        for row in rows
    ]


def table(trail: Trail, reasons: bool) -> Table:
    lines = []
    for entry in entries(trail):
        row, against = entry.row, entry.against
        if against:
            low, high = formatting.ratio(against.change.low), formatting.ratio(against.change.high)
            judged = (formatting.ratio(against.change.value), f"{low}..{high}", verdict(trail, against))
        else:
            judged = (
                ("1", "", "baseline") if entry.is_baseline and row.values else ("", "", entry.verdict or "")
            )
        cells = (entry.name, row.result(trail), str(len(row.values) or ""), formatting.percent(row.spread))
        lines.append(Line(cells + judged, row.reasons() if reasons else (), bool(against and against.real)))
    return Table(("", "median", "n", "spread", "ratio", "95% interval", "real?"), "lrrrrrl", tuple(lines))


def verdict(trail: Trail, against: Comparison) -> str:
    if against.same_binary:
        return "same binary"
    if not against.real:
        return f"no, under {_size(against.within)}" if against.within else "undecided"
    way = "higher" if against.change.value > 0 else "lower"
    if trail.start.assumed:
        return f"yes, {way}"
    return "yes, better" if way == trail.start.better else "yes, worse"


def findings(trail: Trail) -> Iterator[Block]:
    """What the table says of the subjects that show no difference, in full."""
    groups: dict[str, list[str]] = {}
    for entry in entries(trail):
        if sentence := _finding(entry):
            groups.setdefault(sentence, []).append(entry.name)
    yield from (Paragraph(f"{formatting.listing(names)}: {sentence}.") for sentence, names in groups.items())


def _finding(entry: Entry) -> str:
    against = entry.against
    if not against:
        return "undecided, since the runs give no interval for a ratio" if entry.verdict else ""
    if against.same_binary:
        return "the same binary as the baseline, under the same settings, so any difference is noise"
    if against.within:
        return f"no difference larger than {_size(against.within)}"
    least = f" of {_size(against.min_change)}" if against.min_change else ""
    return "" if against.real else f"undecided; the runs neither show a difference{least} nor rule it out"


def _size(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def until_decided(trail: Trail) -> bool:
    return bool(trail.invocations[-1].settings.get("compare", {}).get("until_decided"))


def advice(trail: Trail) -> Iterator[Block]:
    ended = trail.summary.outcome == "compared" and not until_decided(trail)
    if ended and any(entry.verdict == "undecided" for entry in entries(trail)):
        yield Paragraph("`bisectperf resume --until-decided` adds runs until it can tell.")


def grid(trail: Trail) -> Iterator[Block]:
    """Variants down and kernels across, where there are several of both."""
    rows = {entry.row.subject: entry.row for entry in entries(trail)}
    kernels = list(dict.fromkeys(replace(subject, variant="") for subject in rows))
    variants = list(dict.fromkeys(subject.variant for subject in rows))
    if min(len(kernels), len(variants)) < 2:
        return
    yield Paragraph(f"The median {trail.start.metric} of each variant on each kernel:")
    yield Table(
        ("", *(formatting.name(trail, kernel) for kernel in kernels)),
        "l" + "r" * len(kernels),
        tuple(
            Line((variant, *(rows[replace(kernel, variant=variant)].result(trail) for kernel in kernels)))
            for variant in variants
        ),
    )
