"""Numbers, times and commits as people read them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from bisectperf.journal import Trail
from bisectperf.journal.metric_direction import guess
from bisectperf.model import Better, Estimate, Start, Subject

_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MANY_FOLD = 1e9  # from here on, a ratio is written with an exponent
_SCALES = {
    "ns": ((1e9, "s"), (1e6, "ms"), (1e3, "us")),
    "B/s": ((2**30, "GiB/s"), (2**20, "MiB/s"), (2**10, "KiB/s")),
}


def harmless(text: str) -> str:
    """Text from a commit or a guest, without anything that a terminal would obey."""
    return _CONTROL.sub(lambda match: " " if match[0] == "\t" else "?", _ESCAPE.sub("", text))


def one_line(text: str) -> str:
    return harmless(text).replace("\n", " ")


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def scale(value: float, unit: str) -> tuple[float, str]:
    """The multiple of the unit that suits the value, and its name."""
    return next(((size, name) for size, name in _SCALES.get(unit, ()) if abs(value) >= size), (1, unit))


def quantity(value: float, unit: str) -> str:
    size, name = scale(value, unit)
    return f"{number(value / size)} {name}".strip()


def change(ratio_less_one: float, factor_from: float = 3) -> str:
    if not abs(ratio_less_one) < _MANY_FOLD:
        return f"x{1 + ratio_less_one:.3g}"
    if 1 + ratio_less_one >= factor_from:
        return f"x{1 + ratio_less_one:,.{2 if ratio_less_one < 9 else 1}f}"
    return f"{ratio_less_one:+.2%}" if abs(ratio_less_one) < 0.01 else f"{ratio_less_one:+.1%}"


def movement(ratio_less_one: float) -> str:
    if not abs(ratio_less_one) < _MANY_FOLD:
        return f"{'rises' if ratio_less_one > 0 else 'falls'} {abs(ratio_less_one):.3g}-fold"
    if ratio_less_one >= 2:
        return f"rises {1 + ratio_less_one:,.1f}-fold"
    return f"{'rises' if ratio_less_one > 0 else 'falls'} by {change(ratio_less_one)[1:]}"


def effect(estimate: Estimate) -> str:
    return f"{change(estimate.value)} (95% interval {change(estimate.low)} to {change(estimate.high)})"


def ratio(ratio_less_one: float) -> str:
    value = 1 + ratio_less_one
    if not abs(value) < _MANY_FOLD:
        return f"{value:.3g}"
    return f"{value:.3f}" if abs(value) < 10 else f"{value:,.1f}"


def percent(fraction: float | None, digits: int = 1) -> str:
    if fraction is None:
        return ""
    return f"{fraction:.{digits}%}" if abs(fraction) < _MANY_FOLD else f"{100 * fraction:.3g}%"


def probability(value: float) -> str:
    """Rounded down, and never a claim of certainty."""
    if not math.isfinite(value):
        return "unknown"
    return "over 99.9%" if value > 0.999 else f"{math.floor(value * 1000) / 10:.1f}%"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def count(how_many: int, noun: str) -> str:
    return f"{how_many:,} {noun}{'' if how_many == 1 else 's'}"


def listing(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def is_release(name: str) -> bool:
    return bool(re.fullmatch(r"v\d+(\.\d+)+(-rc\d+)?", name))


def metric(trail: Trail) -> str:
    """The deciding metric, for a reader who has not seen the set-up yet."""
    kind, name = (
        trail.invocations[-1].settings.get("benchmark", {}).get("kind", "command"),
        trail.start.metric,
    )
    if kind != "command":
        return f"{kind} {name}"
    return "the benchmark's result" if name == "value" else name


def direction(trail: Trail) -> str:
    """Which way is better, as a phrase to put in brackets after the metric."""
    return direction_of(trail.start)


def direction_of(start: Start) -> str:
    return f"{better(start)} is {'assumed to be ' if start.assumed else ''}better"


def better(start: Start) -> Better:
    """The searches of earlier releases assumed `higher` even of a time."""
    return guess(start.metric) if start.assumed else start.better


def title(trail: Trail, subject: Subject) -> str:
    if subject.reverts:
        return f"with {' and '.join(commit[:12] for commit in subject.reverts)} reverted"
    known = trail.commits.get(subject.commit)
    return one_line(known.subject) if known else ""


def name(trail: Trail, subject: Subject) -> str:
    """A subject by the user's name for it, or else by its id."""
    start = trail.start
    names = start.names or {start.old: start.old_name, start.new: start.new_name}
    kernel = names.get(subject.commit or subject.image, subject.image or subject.commit)
    kernel = kernel[:12] if kernel == subject.commit else kernel
    if subject.variant and len(names) == 1:
        return one_line(subject.variant)
    return one_line(
        " ".join(filter(None, (kernel, subject.variant, "with the revert" * bool(subject.reverts))))
    )


def span(trail: Trail) -> str:
    return "..".join(name(trail, Subject(end)) for end in (trail.start.old, trail.start.new))


def cite(trail: Trail, commit: str) -> str:
    """A commit as the kernel cites it."""
    return f'{commit[:12]} ("{title(trail, Subject(commit))}")'


def outlook(trail: Trail) -> str:
    """How much is left to do."""
    summary = trail.summary
    if subjects := trail.start.subjects:
        done = f"{count(len(trail.samples), 'run')} of {count(len(subjects), 'subject')} so far"
        return f"{done}, about {duration(summary.seconds_left)} left" if summary.seconds_left else done
    if summary.improved is None:
        return f"{count(trail.start.commits, 'commit')} left; measuring the ends"
    parts = [f"{count(summary.commits_left, 'commit')} left", f"about {count(summary.builds_left, 'step')}"]
    return ", ".join(parts + ([duration(summary.seconds_left)] if summary.seconds_left else []))
