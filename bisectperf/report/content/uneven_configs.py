"""Says where the kernels of one session were not configured alike, although all began with one config."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from bisectperf.journal import Trail
from bisectperf.model import Build
from bisectperf.report import labels

_OPTIONS_AT_MOST = 5


def caveats(trail: Trail) -> Iterator[str]:
    """Each variant is taken by itself, because variants are meant to differ."""
    for variant in dict.fromkeys(build.subject.variant for build in trail.builds):
        builds = [one for one in trail.builds if one.subject.variant == variant and one.preemption]
        builds = [one for one in builds if not one.subject.to_build.settings]  # and so are mixtures
        ends = (trail.start.old, trail.start.new)
        builds.sort(key=lambda build: [build.subject.commit != end for end in ends])  # they are named first
        if models := _uneven(trail, builds, [build.preemption for build in builds]):
            yield f"The preemption model is not the same in all kernels: it is {models}."
        uneven = {}
        for name in dict.fromkeys(name for build in builds for name in build.changed_options):
            values = [build.changed_options.get(name, "as set") for build in builds]
            if text := _uneven(trail, builds, values):
                uneven[name] = f"CONFIG_{name} is {text}"
        if uneven:
            yield f"Not all kernels have the options that the config sets: {_shortened(uneven)}."


def _uneven(trail: Trail, builds: Sequence[Build], values: Sequence[str]) -> str:
    """Names each value with the kernels that have it. It is empty if they all have the same."""
    having: dict[str, dict[str, None]] = {}
    for build, value in zip(builds, values, strict=True):
        having.setdefault(value, {})[labels.name(trail, build.subject)] = None
    parts = [f"{value} in {labels.short_listing(list(names))}" for value, names in having.items()]
    return ", but ".join(parts) if len(parts) > 1 else ""


def _shortened(phrases: Mapping[str, str]) -> str:
    more = len(phrases) - _OPTIONS_AT_MOST
    text = "; ".join(list(phrases.values())[:_OPTIONS_AT_MOST])
    return f"{text}; and {more:,} more options differ" if more > 0 else text
