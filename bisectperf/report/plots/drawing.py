"""The plots. Each is drawn only where the journal has its data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.ticker import MaxNLocator

from bisectperf.journal import Trail
from bisectperf.model import Subject
from bisectperf.report import formatting, run_groups
from bisectperf.report.content.trail_table import Row
from bisectperf.report.plots import canvas, curves
from bisectperf.report.plots.canvas import AMBER, BAND, BLUE, GREEN, GREY, INK, PINK, RED, SKY, Plot
from bisectperf.report.plots.curves import Curve
from bisectperf.report.run_groups import Side

_COLOURS = (BLUE, RED, GREEN, PINK, AMBER, SKY, INK)
_AKIN = {BLUE: (BLUE, SKY), RED: (RED, AMBER, PINK, INK), GREEN: (GREEN,)}
_SHAPES = "o^sDvPX"
_DASHES = ("-", "--", ":", "-.")
_SERIES = {"iops": ("IOPS", ""), "bw": ("Bandwidth", "B/s"), "lat": ("Latency", "ns")}
_PERCENT_TICKS = (1, 10, 50, 90, 99, 99.9, 99.99, 99.999)


class _Look(NamedTuple):
    name: str
    colour: str
    shape: str


def draw(trail: Trail) -> Iterator[Plot]:
    """To be called, and its plots to be saved, inside `canvas.style`."""
    rows = curves.along_history(trail)
    if not any(row.values for row in rows):
        return
    principal = run_groups.principal(trail)
    yield _history(trail, rows)
    if 2 <= len(measured := [side for side in principal if side.samples]) <= len(_COLOURS):
        yield _runs(trail, measured)
    kernels = {row.subject: run_groups.side(trail, row.subject) for row in rows if row.values}
    kernels |= {side.subject: side for side in measured}
    lines = _Lines(trail, rows, curves.landmarks(trail, principal))
    yield from _over_time(trail, kernels, lines)
    yield from _percentiles(kernels, lines)
    if not trail.start.subjects and len({count for _, count in curves.narrowing(trail)}) > 1:
        yield _narrowing(trail)


def _look(trail: Trail, row: Row) -> _Look:
    if trail.start.subjects:
        return _Look("a run", BLUE, "o")
    if row.subject.reverts:
        return _Look("with the revert", GREEN, "s")
    if row.side:
        return _Look(trail.terms.of(row.side), *((BLUE, "o") if row.side == "old" else (RED, "^")))
    return _Look("no verdict", GREY, "D")


def _history(trail: Trail, rows: list[Row]) -> Plot:
    start, height = trail.start, 1.15 + 0.24 * len(rows)
    if start.subjects:
        plot = Plot("subjects", "answer", "Every run", "A dot for each run, and a bar at the median.", height)
    else:
        caption = "A row for each kernel, the oldest at the top. A dot is a run, and a bar is the median."
        plot = Plot("history", "answer", "Along the history", caption, height)
    axes, entries = plot.axes, dict[str, Artist]()
    blamed = {Subject(culprit.commit): culprit for culprit in trail.summary.culprits}
    for place, row in enumerate(rows):
        if row.subject in blamed:
            band = axes.axhspan(place - 0.5, place + 0.5, color=BAND, zorder=0)
            entries["the fix" if run_groups.helps(trail, blamed[row.subject]) else "the culprit"] = band
        if row.median is None:
            note = f"{row.verdict(trail)}: " * row.skipped + row.result(trail)
            axes.text(0.01, place, note, transform=axes.get_yaxis_transform(), va="center", color=GREY)
            continue
        look = _look(trail, row)
        # Equal values would hide each other.
        offsets = [place + 0.11 * ((index * 2 + 2) % 5 - 2) for index in range(len(row.values))]
        across = [canvas.drawable(value) for value in row.values]
        (dots,) = axes.plot(across, offsets, look.shape, color=look.colour, ms=5.5, alpha=0.75, mew=0)
        plot.tip(dots, f"{_name(trail, row.subject)}: {row.result(trail)}, n={len(row.values)}")
        axes.plot([canvas.drawable(row.median)] * 2, [place - 0.4, place + 0.4], color=INK, lw=1, zorder=1.9)
        entries.setdefault(look.name, dots)
    names = [canvas.label(_name(trail, row.subject), 54) for row in rows]
    axes.set_yticks(range(len(rows)), names, family="monospace", size=8, ha="left")
    # Names start at one margin, as in a log. A letter of this font is 0.602 of its size wide.
    axes.tick_params("y", length=0, pad=8 + 0.602 * 8 * max(map(len, names)))
    for text, row in zip(axes.get_yticklabels(), rows, strict=True):
        text.set(weight="bold" if row.subject in blamed else "normal", color=INK if row.values else GREY)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    values = [value for row in rows for value in row.values]
    canvas.measure(axes, axes.xaxis, start.metric, start.unit, values, ticks=5)
    axes.set_xlabel(f"{axes.get_xlabel()}; {formatting.direction(trail)}")
    if not start.subjects:
        plot.legend(dict(sorted(entries.items(), key=lambda entry: entry[0].startswith("the "))))
    return plot


def _name(trail: Trail, subject: Subject) -> str:
    if trail.start.subjects:
        return formatting.name(trail, subject)
    name, title = formatting.name(trail, Subject(subject.commit)), formatting.title(trail, subject)
    return f"{name:12} {title}"


def _runs(trail: Trail, measured: list[Side]) -> Plot:
    caption = (
        "Each run in the order in which it was made, and a line at each median. "
        "A host that drifts would move all sides together."
    )
    plot = Plot("sides", "sides", "Run by run", caption, 2.8)
    axes, entries = plot.axes, dict[str, Artist]()
    for side, colour, shape in zip(measured, _COLOURS, _SHAPES, strict=False):
        axes.axhline(canvas.drawable(side.median), color=colour, lw=0.8, alpha=0.6)
        orders = [sample.order + 1 for sample in side.samples]
        up = [canvas.drawable(value) for value in side.values]
        entries[side.label] = axes.plot(orders, up, shape, color=colour, ms=5.5)[0]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("number of the run")
    axes.margins(y=0.15)
    values = [value for side in measured for value in side.values]
    canvas.measure(axes, axes.yaxis, trail.start.metric, trail.start.unit, values)
    plot.legend(entries)
    return plot


class _Lines:
    """A line for each kernel. Few stand out, and the rest take the colour of their verdict."""

    def __init__(self, trail: Trail, rows: list[Row], landmarks: Mapping[Subject, str]) -> None:
        self._trail, self._landmarks = trail, landmarks
        self._looks = {row.subject: _look(trail, row) for row in rows}

    def draw(self, plot: Plot, lines: Mapping[Subject, Curve]) -> None:
        entries: dict[str, Artist] = {}
        # Cold colours stay with the old behaviour, and warm ones with the new.
        akin = {colour: itertools.cycle(own) for colour, own in _AKIN.items()}
        any_colour = itertools.cycle(_COLOURS)
        for (subject, name), dashes in zip(self._landmarks.items(), itertools.cycle(_DASHES)):
            if lines.get(subject):
                look = None if self._trail.start.subjects else self._looks.get(subject)
                own = akin.get(look.colour) if look else None
                colour = next(own or any_colour)
                entries[name] = self._line(plot, subject, lines[subject], colour, dashes, bold=True)
        for subject, curve in lines.items():
            if curve and subject not in self._landmarks:
                look = self._looks[subject]
                line = self._line(plot, subject, curve, look.colour, "--" if look.colour == RED else "-")
                entries.setdefault(f"others, {look.name}", line)
        plot.legend(entries)

    def _line(
        self, plot: Plot, subject: Subject, curve: Curve, colour: str, dashes: str, bold: bool = False
    ) -> Artist:
        across, up = zip(*(map(canvas.drawable, point) for point in curve), strict=True)
        (line,) = plot.axes.plot(across, up, color=colour, ls=dashes, marker="." if len(curve) < 3 else "")
        line.set(lw=1.9 if bold else 0.8, alpha=1 if bold else 0.35, zorder=3 if bold else 2)
        plot.tip(line, _name(self._trail, subject))
        return line


def _over_time(trail: Trail, kernels: Mapping[Subject, Side], lines: _Lines) -> Iterator[Plot]:
    drawn = []
    for key, (name, unit) in _SERIES.items():
        if key == "bw" and "iops" in drawn and not trail.start.metric.endswith("bw"):
            continue  # it would be the same picture
        found = {subject: curves.over_time(trail, side, key) for subject, side in kernels.items()}
        if not any(len(curve) > 1 for curve in found.values()):
            continue
        caption = "A line for each kernel, from the run with its middle result."
        plot = Plot(f"{key}-over-time", "curves", f"{name} over time", caption, 3.8)
        lines.draw(plot, found)
        values = [value for curve in found.values() for _, value in curve]
        canvas.measure(plot.axes, plot.axes.yaxis, name, unit, values, from_zero=True)
        plot.axes.set(xlabel="time into the run (s)", xlim=(0, None))
        drawn.append(key)
        yield plot


def _percentiles(kernels: Mapping[Subject, Side], lines: _Lines) -> Iterator[Plot]:
    def stretched(percent: float) -> float:
        """Each further nine takes the same room."""
        return math.log10(percent / (100 - percent))

    found = {subject: curves.percentiles(side) for subject, side in kernels.items()}
    for number, kind in enumerate(sorted({kind for own in found.values() for kind in own})[:4], 1):
        caption = "A line for each kernel: the median of each percentile over its runs."
        plot = Plot(f"percentiles-{number}", "curves", f"Latency percentiles: {kind}", caption, 3.8)
        own = {subject: kinds.get(kind, []) for subject, kinds in found.items()}
        lines.draw(plot, {one: [(stretched(at), ns) for at, ns in curve] for one, curve in own.items()})
        percents, values = zip(*(point for curve in own.values() for point in curve), strict=True)
        ticks = [tick for tick in _PERCENT_TICKS if min(percents) <= tick <= max(percents)]
        plot.axes.set_xticks([stretched(tick) for tick in ticks], [f"{tick:g}" for tick in ticks])
        plot.axes.set_xlabel("percentile (%)")
        canvas.measure(plot.axes, plot.axes.yaxis, kind, "ns", values, from_zero=True)
        yield plot


def _narrowing(trail: Trail) -> Plot:
    caption = "The commits that were still in question."
    plot = Plot("narrowing", "trail", "How the range narrowed", caption, 2.4)
    points = curves.narrowing(trail)
    runs, left = zip(*points, (len(trail.samples), points[-1][1]), strict=True)
    plot.axes.step(runs, left, where="post", color=BLUE, lw=1.9)
    plot.axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    plot.axes.set(xlabel="runs made", xlim=(0, None))
    canvas.measure(plot.axes, plot.axes.yaxis, "commits left", "", left, from_zero=True)
    return plot
