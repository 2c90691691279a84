"""The style and the axes that all plots share, and their export as SVG and PNG."""

from __future__ import annotations

import contextlib
import html
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from bisectperf.report import blocks, number_format

# These are Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED, GREEN, PINK, AMBER, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
INK, GREY, BAND = "#1c2128", "#6e7781", "#fff3d1"

WIDTH_INCHES = 9.0
_LARGEST = 1e30  # matplotlib's own arithmetic overflows on an axis that nears the limits of a float
_LOG_FROM = 30  # an axis is logarithmic if its largest value is this many times its smallest


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Plots are drawn and saved inside this block, where the user's matplotlibrc has no effect."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()
        matplotlib.rc("text", parse_math=False, color=INK)  # a commit's subject may have dollars
        matplotlib.rc("font", size=9, monospace=["DejaVu Sans Mono"])
        matplotlib.rc("svg", fonttype="none", hashsalt="bisectperf")
        matplotlib.rc("axes", grid=True, axisbelow=True, edgecolor=GREY, labelcolor=INK)
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("grid", color="#e6e9ed")
        matplotlib.rc("legend", frameon=False)
        yield


@dataclass
class Plot:
    name: str
    section: str  # the key of the report's section that it belongs to
    title: str
    caption: str
    height_inches: float = 3.8
    _tooltips: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.figure = Figure(figsize=(WIDTH_INCHES, self.height_inches), layout="constrained")
        self.axes: Axes = self.figure.add_subplot()

    def add_tooltip(self, artist: Artist, text: str) -> None:
        """A browser shows the text while the pointer is over the artist."""
        artist.set_gid(f"tip{len(self._tooltips)}")
        self._tooltips.append(blocks.one_line(text))

    def add_legend(self, entries: dict[str, Artist]) -> None:
        labels = [shortened(name, 34) for name in entries]
        columns = max(1, min(len(labels), 120 // (max(map(len, labels), default=0) + 8)))
        rows = max(1, math.ceil(len(labels) / columns))
        columns = max(1, math.ceil(len(labels) / rows))
        self.figure.set_figheight(self.height_inches + 0.2 * (rows - 1))
        self.figure.legend(list(entries.values()), labels, loc="outside upper center", ncols=columns)

    def png(self) -> bytes:
        data = io.BytesIO()
        self.figure.savefig(data, format="png", dpi=110, metadata={"Software": None})
        return data.getvalue()

    def svg(self) -> str:
        """Returns an element for a page with several plots. It has no prolog, and no ids that could clash."""
        text = io.StringIO()
        with matplotlib.rc_context({"svg.hashsalt": self.name}):
            self.figure.savefig(text, format="svg")
        whole = text.getvalue()
        box = re.findall(r'viewBox="[^"]*"', whole)[0]
        body = whole.partition("</metadata>")[2]
        body = re.sub(r'<g id="tip(\d+)">', lambda tip: self._tooltip_element(int(tip[1])), body)
        body = re.sub(r'<g id="[^"]*"', "<g", body)
        return f'<svg {box} role="img" aria-label="{html.escape(blocks.one_line(self.title))}">{body}'

    def _tooltip_element(self, tip: int) -> str:
        return f"<g><title>{html.escape(self._tooltips[tip])}</title>"


def shortened(text: str, length: int) -> str:
    text = blocks.one_line(text)
    return text if len(text) <= length else text[: length - 1] + "…"


def drawable(value: float) -> float:
    """Returns where a value is drawn, which is at the edge if it is huge and at zero if it is tiny."""
    return max(-_LARGEST, min(value, _LARGEST)) if abs(value) >= 1 / _LARGEST else 0.0


def set_up_axis(
    axes: Axes,
    axis: Axis,
    name: str,
    unit: str,
    values: Sequence[float],
    ticks: int = 7,
    from_zero: bool = False,
) -> None:
    """Labels an axis in a unit that suits the values, and makes it logarithmic if they are far apart."""
    beyond = f"cut off at {_LARGEST:g}" if any(abs(value) > _LARGEST for value in values) else ""
    values = [drawable(value) for value in values]
    scale, unit = number_format.suitable_unit(max(map(abs, values), default=0), unit)
    logarithmic = bool(values) and min(values) > 0 and max(values) / min(values) >= _LOG_FROM
    if logarithmic:
        (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)("log")
        wide = max(values) / min(values) > 3000
        axis.set_major_locator(LogLocator(subs=(1,) if wide or ticks < 7 else (1, 2, 5)))
        axis.set_minor_formatter(NullFormatter())
    else:
        axis.set_major_locator(_RoundTicks(scale, ticks))
        if from_zero and min(values) >= 0:
            axes.set_ylim(0, 1.06 * max(values) or 1)
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / scale:,.10g}"))
    notes = ", ".join(filter(None, (unit, "logarithmic" if logarithmic else "", beyond)))
    axis.set_label_text(shortened(name, 60) + (f" ({notes})" if notes else ""))


class _RoundTicks(MaxNLocator):
    """Puts ticks at round numbers of the unit that is shown, such as MiB."""

    def __init__(self, scale: float, ticks: int) -> None:
        super().__init__(ticks, steps=[1, 2, 5, 10])
        self._scale = scale

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        return [tick * self._scale for tick in super().tick_values(vmin / self._scale, vmax / self._scale)]
