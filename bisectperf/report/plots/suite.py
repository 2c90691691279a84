"""The plot of a whole suite: each benchmark's change with its interval."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.ticker import FuncFormatter

from bisectperf.report import number_format
from bisectperf.report.content import suite
from bisectperf.report.content.results import Result
from bisectperf.report.plots import axes_and_export
from bisectperf.report.plots.axes_and_export import AMBER, BLUE, GREY, INK, PINK, RED, Plot

_MARKERS = {"worse": (RED, "^"), "better": (BLUE, "s"), "higher": (PINK, "D"), "lower": (PINK, "D")}
_NAMED_AT_MOST = 60  # beyond this, the rows that show nothing move close together and lose their names
_FARTHEST = 1000  # an interval is cut off at this factor


def draw(found: Sequence[Result]) -> Plot:
    is_named = [len(found) <= _NAMED_AT_MOST or not one.is_quiet for one in found]
    places = list(itertools.accumulate(1 if named else 0.04 for named in [True, *is_named[:-1]]))
    caption = "Each row is a benchmark, with its change and the 95% interval. What has moved comes first."
    caption += " The rows without a name show no change." * (not all(is_named))
    plot = Plot("suite", "suite", "The whole suite", caption, height_inches=1.15 + 0.22 * places[-1])
    axes, entries, ratios = plot.axes, dict[str, Artist](), [1.0]
    has_revisions = len({one.revision for one in found}) > 1
    names = [f"{one.name} on {one.revision}" if has_revisions else one.name for one in found]
    axes.axvline(1, color=INK, lw=0.8)
    for result, name, place, named in zip(found, names, places, is_named, strict=True):
        if not (change := result.change) or math.isnan(change.low + change.value + change.high):
            axes.text(0.01, place, result.word * named, transform=axes.get_yaxis_transform(), va="center")
            continue
        xs = [min(max(1 + x, 1 / _FARTHEST), _FARTHEST) for x in (change.low, change.value, change.high)]
        colour, shape = _MARKERS.get(result.word, (GREY if result.is_quiet else AMBER, "o"))
        (line,) = axes.plot(xs, [place] * 3, color=colour, marker=shape, markevery=[1])
        line.set(lw=1.6 if named else 0.5, ms=6 if named else 1.5)
        plot.add_tooltip(
            line, f"{name}: {number_format.change_with_interval(change)}; {suite.in_words(result)}"
        )
        entries.setdefault(result.word, line)
        ratios += xs
    shortened = [axes_and_export.shortened(name, 44) for name in itertools.compress(names, is_named)]
    axes.set_yticks(list(itertools.compress(places, is_named)), shortened, family="monospace", size=8)
    axes.tick_params("y", length=0)
    axes.set_ylim(places[-1] + 0.6, 0.4)
    axes_and_export.set_up_axis(axes, axes.xaxis, "change of each benchmark's own metric", "", ratios)
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: f"x{x:g}" if x >= 3 else f"{100 * (x - 1):+.4g}%")
    )
    plot.add_legend(entries)
    return plot
