"""Draws the plots. Each is drawn only if the journal has the data for it."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping

from matplotlib.artist import Artist
from matplotlib.ticker import MaxNLocator

from bisectperf.journal import Trail
from bisectperf.model import Subject
from bisectperf.report import labels, number_format, stored_files, subject_runs
from bisectperf.report.content import results
from bisectperf.report.content.metric_table import PERCENTILE
from bisectperf.report.plots import appearance, axes_and_export, suite
from bisectperf.report.plots.axes_and_export import AMBER, BAND, BLUE, GREEN, GREY, INK, PINK, RED, SKY, Plot
from bisectperf.report.subject_runs import SubjectRuns

Curve = list[tuple[float, float]]

_POINTS_AT_MOST = 240


def over_time(trail: Trail, runs: SubjectRuns, series: str) -> Curve:
    """Takes the run with the middle result, since an average of runs would hide what the plot is for."""
    samples = sorted((one for one in runs.samples if series in one.series), key=lambda one: one.value)
    text = stored_files.text(trail, samples[len(samples) // 2].series[series]) if samples else None
    points = [point for line in (text or "").split("\n") if (point := _point(line))]
    size = math.ceil(len(points) / _POINTS_AT_MOST) or 1
    groups = (points[at : at + size] for at in range(0, len(points), size))
    return [(group[-1][0], statistics.mean(value for _, value in group)) for group in groups]


def _point(line: str) -> tuple[float, float] | None:
    try:
        time_s, value = map(float, line.split(","))
    except ValueError:  # the header
        return None
    return (time_s, value) if math.isfinite(time_s + value) else None


def percentiles(trail: Trail, runs: SubjectRuns) -> dict[tuple[str, str], Curve]:
    """Returns the median of each percentile, by the latency's name and unit, such as read.clat and ns."""
    values: dict[tuple[str, str], dict[float, list[float]]] = {}
    for sample in runs.samples:
        for name, value in sample.metrics.items():
            if (match := PERCENTILE.fullmatch(name)) and 0 < float(match[2]) < 100 and value > 0:
                latency = match[1], trail.start.unit_of(name)
                values.setdefault(latency, {}).setdefault(float(match[2]), []).append(value)
    return {
        latency: [(percent, number_format.median(own)) for percent, own in sorted(by_percent.items())]
        for latency, by_percent in values.items()
        if len(by_percent) >= 3
    }


def commits_left(trail: Trail) -> Curve:
    """Returns how many commits were still in question after each number of runs."""
    left = {0: trail.start.commits}
    for runs, summary in zip(trail.runs_at_summary, trail.summaries, strict=True):
        if summary.commits_left or summary.culprits:
            left[runs] = summary.commits_left or 1
    return list(left.items())


_COLOURS = (BLUE, RED, GREEN, PINK, AMBER, SKY, INK)
# Lines of good kernels get cold colours, and lines of bad kernels get warm ones.
_SIMILAR_COLOURS = {BLUE: (BLUE, SKY), RED: (RED, AMBER, PINK, INK), GREEN: (GREEN,)}
_SHAPES = "o^sDvPX"
_DASHES = ("-", "--", ":", "-.")
_SERIES = {"iops": ("IOPS", ""), "bw": ("Bandwidth", "B/s"), "lat": ("Latency", "ns")}
_PERCENT_TICKS = (1, 10, 50, 90, 99, 99.9, 99.99, 99.999)


def draw(trail: Trail) -> Iterator[Plot]:
    """Call this inside `axes_and_export.style`, and save the plots there too."""
    if trail.start.benchmarks:
        yield from _of_suite(trail)
        return
    if not (with_runs := [row.subject for row in appearance.rows(trail) if row.values]):
        return
    yield _overview(trail)
    measured = [runs for runs in subject_runs.main_subjects(trail) if runs.samples]
    if 2 <= len(measured) <= len(_COLOURS):
        yield _run_by_run(trail, measured)
    kernels = {subject: subject_runs.runs_of(trail, subject) for subject in with_runs}
    kernels |= {runs.subject: runs for runs in measured}
    yield from _over_time(trail, kernels)
    yield from _percentiles(trail, kernels)
    if trail.start.commits and len({count for _, count in commits_left(trail)}) > 1:
        yield _narrowing(trail)


def _of_suite(trail: Trail) -> Iterator[Plot]:
    if any(one.change for one in results.of(trail)):
        yield suite.draw(results.of(trail))
    for number, (first, *_) in enumerate(results.by_culprit(trail).values(), 1):
        if first.trail.samples:
            plot = _overview(first.trail)
            plot.name, plot.section = f"history-{number}", f"culprit-{number}"
            plot.title += f", in {first.name}"
            yield plot


def _overview(trail: Trail) -> Plot:
    start, rows = trail.start, appearance.rows(trail)
    if start.is_comparison:
        name, title, caption = "subjects", "Every run", "Each dot is a run, and each bar is a median."
    else:
        name = "history"
        title = "Along the history" if start.commits or start.kernels else "From the old options to the new"
        caption = "Each row is a kernel, the oldest first. A dot is a run, and a bar is a median."
    plot = Plot(name, "answer", title, caption, height_inches=1.15 + 0.24 * len(rows))
    axes, entries = plot.axes, dict[str, Artist]()
    culprits = {culprit.subject: culprit for culprit in trail.summary.culprits}
    for place, row in enumerate(rows):
        if culprit := culprits.get(row.subject):
            band = axes.axhspan(place - 0.5, place + 0.5, color=BAND, zorder=0)
            entries["the fix" if subject_runs.is_improvement(trail, culprit) else "the culprit"] = band
        if row.median is None:
            note = f"{row.verdict(trail)}: {row.result(trail)}" if row.skipped else row.result(trail)
            axes.text(0.01, place, note, transform=axes.get_yaxis_transform(), va="center", color=GREY)
            continue
        marker, label = appearance.marker(trail, row), appearance.label(trail, row.subject)
        xs = [axes_and_export.drawable(value) for value in row.values]
        # The dots are spread within their row, because equal values would hide each other.
        ys = [place + 0.11 * ((index * 2 + 2) % 5 - 2) for index in range(len(row.values))]
        (dots,) = axes.plot(xs, ys, marker.shape, color=marker.colour, ms=5.5, alpha=0.75, mew=0)
        plot.add_tooltip(dots, f"{label}: {row.result(trail)}, n={len(row.values)}")
        median = axes_and_export.drawable(row.median)
        axes.plot([median, median], [place - 0.4, place + 0.4], color=INK, lw=1, zorder=1.9)
        entries.setdefault(marker.legend, dots)
    names = [axes_and_export.shortened(appearance.label(trail, row.subject), 54) for row in rows]
    axes.set_yticks(range(len(rows)), names, family="monospace", size=8, ha="left")
    # The names start at one margin, as in a log. A letter of this font is 0.602 of its size wide.
    axes.tick_params("y", length=0, pad=8 + 0.602 * 8 * max(map(len, names)))
    for text, row in zip(axes.get_yticklabels(), rows, strict=True):
        text.set(weight="bold" if row.subject in culprits else "normal", color=INK if row.values else GREY)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    values = [value for row in rows for value in row.values]
    axes_and_export.set_up_axis(axes, axes.xaxis, start.metric, start.unit, values, ticks=5)
    axes.set_xlabel(f"{axes.get_xlabel()}; {labels.direction(start)}")
    if not start.is_comparison:  # only verdicts have colours of their own
        plot.add_legend(dict(sorted(entries.items(), key=lambda entry: entry[0].startswith("the "))))
    return plot


def _run_by_run(trail: Trail, measured: list[SubjectRuns]) -> Plot:
    caption = (
        "The runs are in the order in which they were made, with a line at each median. "
        "If the host drifted, all kernels would move together."
    )
    plot = Plot(name="sides", section="sides", title="Run by run", caption=caption, height_inches=2.8)
    axes, entries = plot.axes, dict[str, Artist]()
    for runs, colour, shape in zip(measured, _COLOURS, _SHAPES, strict=False):
        axes.axhline(axes_and_export.drawable(runs.median), color=colour, lw=0.8, alpha=0.6)
        xs = [sample.order + 1 for sample in runs.samples]
        ys = [axes_and_export.drawable(value) for value in runs.values]
        entries[runs.label] = axes.plot(xs, ys, shape, color=colour, ms=5.5)[0]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("number of the run")
    axes.margins(y=0.15)
    values = [value for runs in measured for value in runs.values]
    axes_and_export.set_up_axis(axes, axes.yaxis, trail.start.metric, trail.start.unit, values)
    plot.add_legend(entries)
    return plot


def _draw_lines(trail: Trail, plot: Plot, lines: Mapping[Subject, Curve]) -> None:
    """Draws a line for each kernel. A few stand out, and the rest take the colour of their verdict."""

    def draw_line(subject: Subject, colour: str, dashes: str, bold: bool) -> Artist:
        xs, ys = zip(*(map(axes_and_export.drawable, point) for point in lines[subject]), strict=True)
        (line,) = plot.axes.plot(xs, ys, color=colour, ls=dashes, marker="." if len(xs) < 3 else "")
        line.set(lw=1.9 if bold else 0.8, alpha=1 if bold else 0.35, zorder=3 if bold else 2)
        plot.add_tooltip(line, appearance.label(trail, subject))
        return line

    entries: dict[str, Artist] = {}
    highlighted = appearance.highlighted(trail)
    markers = {row.subject: appearance.marker(trail, row) for row in appearance.rows(trail)}
    similar = {colour: itertools.cycle(colours) for colour, colours in _SIMILAR_COLOURS.items()}
    any_colour = itertools.cycle(_COLOURS)
    for (subject, name), dashes in zip(highlighted.items(), itertools.cycle(_DASHES)):
        if lines.get(subject):
            marker = None if trail.start.is_comparison else markers.get(subject)
            colours = similar.get(marker.colour, any_colour) if marker else any_colour
            entries[name] = draw_line(subject, next(colours), dashes, bold=True)
    for subject, curve in lines.items():
        if curve and subject not in highlighted:
            marker = markers[subject]
            line = draw_line(subject, marker.colour, "--" if marker.colour == RED else "-", bold=False)
            entries.setdefault(f"others, {marker.legend}", line)
    plot.add_legend(entries)


def _over_time(trail: Trail, kernels: Mapping[Subject, SubjectRuns]) -> Iterator[Plot]:
    drawn = []
    for series, (name, unit) in _SERIES.items():
        if series == "bw" and "iops" in drawn and not trail.start.metric.endswith("bw"):
            continue  # it would be the same picture
        lines = {subject: over_time(trail, runs, series) for subject, runs in kernels.items()}
        if not any(len(curve) > 1 for curve in lines.values()):
            continue
        caption = "Each line is a kernel, and shows the run that had its middle result."
        plot = Plot(name=f"{series}-over-time", section="curves", title=f"{name} over time", caption=caption)
        _draw_lines(trail, plot, lines)
        values = [value for curve in lines.values() for _, value in curve]
        axes_and_export.set_up_axis(plot.axes, plot.axes.yaxis, name, unit, values, from_zero=True)
        plot.axes.set(xlabel="time into the run (s)", xlim=(0, None))
        drawn.append(series)
        yield plot


def _percentiles(trail: Trail, kernels: Mapping[Subject, SubjectRuns]) -> Iterator[Plot]:
    def position(percent: float) -> float:
        """On this scale, 90, 99 and 99.9 lie about equally far apart."""
        return math.log10(percent / (100 - percent))

    by_subject = {subject: percentiles(trail, runs) for subject, runs in kernels.items()}
    latencies = sorted({latency for own in by_subject.values() for latency in own})
    for number, (name, unit) in enumerate(latencies[:4], 1):
        plot = Plot(
            name=f"percentiles-{number}",
            section="curves",
            title=f"Latency percentiles: {name}",
            caption="Each line is a kernel, and shows the median of each percentile over its runs.",
        )
        lines = {subject: own.get((name, unit), []) for subject, own in by_subject.items()}
        placed = {subject: [(position(x), y) for x, y in curve] for subject, curve in lines.items()}
        _draw_lines(trail, plot, placed)
        percents, values = zip(*(point for curve in lines.values() for point in curve), strict=True)
        ticks = [tick for tick in _PERCENT_TICKS if min(percents) <= tick <= max(percents)]
        plot.axes.set_xticks([position(tick) for tick in ticks], [f"{tick:g}" for tick in ticks])
        plot.axes.set_xlabel("percentile (%)")
        axes_and_export.set_up_axis(plot.axes, plot.axes.yaxis, name, unit, values, from_zero=True)
        yield plot


def _narrowing(trail: Trail) -> Plot:
    plot = Plot(
        name="narrowing",
        section="trail",
        title="How the range narrowed",
        caption="The line shows how many commits were still in question.",
        height_inches=2.4,
    )
    points = commits_left(trail)
    runs, left = zip(*points, (len(trail.samples), points[-1][1]), strict=True)
    plot.axes.step(runs, left, where="post", color=BLUE, lw=1.9)
    plot.axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    plot.axes.set(xlabel="runs made", xlim=(0, None))
    axes_and_export.set_up_axis(plot.axes, plot.axes.yaxis, "commits left", "", left, from_zero=True)
    return plot
