"""Helps a benchmark to declare its metrics, and selects the one that the config asks for."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import replace

from bisectperf.bench.base import UNNAMED, Metric
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.errors import UsageError

WHOLE_RUN = "whole."  # the prefix of a metric that ignores `benchmark.window`


def rate(name: str, unit: str) -> Metric:
    return Metric(name, "higher", unit)


def latency(name: str) -> Metric:
    return Metric(name, "lower", "ns")


def duration(name: str) -> Metric:
    return Metric(name, "lower", "s")


def select_metric(settings: BenchmarkSettings, tool: str, offered: Sequence[Metric]) -> Metric:
    """The metric that the settings ask for. `offered` are those that can decide, with the default first."""
    by_name = {metric.name: metric for metric in offered}
    if settings.metric_command and settings.metric not in by_name:
        return Metric(settings.metric or UNNAMED, settings.better or "higher", from_command=True)
    name = settings.metric or offered[0].name
    if name not in by_name:
        near = difflib.get_close_matches(name.lower(), by_name, 1)
        suggestion = f"Did you mean {near[0]}? " if near else ""
        raise UsageError(f"{tool} has no metric {name!r}", f"{suggestion}It has: {', '.join(by_name)}.")
    return replace(by_name[name], better=settings.better or by_name[name].better)


def selected_first(selected: Metric, metrics: Sequence[Metric]) -> list[Metric]:
    return [selected, *(metric for metric in metrics if metric.name != selected.name)]


def of_whole_run(metrics: Sequence[Metric]) -> list[Metric]:
    """With `benchmark.window`, the figures of the whole run are reported too, under these names."""
    return [replace(metric, name=WHOLE_RUN + metric.name) for metric in metrics]
