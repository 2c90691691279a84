"""Keeps a journal's samples in one unit, where `benchmark.pattern` leaves it open."""

from __future__ import annotations

from dataclasses import replace

from bisectperf.bench.command.benchmark import UNIT_SUFFIX
from bisectperf.bench.command.quantities import rounded
from bisectperf.journal import Trail
from bisectperf.model import Sample


def in_first_unit(sample: Sample, trail: Trail) -> Sample:
    """The first sample stays as it was printed, and 1.1 GB/s after 800 MB/s becomes 1100."""
    name, metrics = trail.start.metric, dict(sample.metrics)
    printed = metrics.pop(name + UNIT_SUFFIX, 1.0)
    unit = next((earlier.unit for earlier in trail.samples if earlier.unit), printed)
    if unit == 1:
        return replace(sample, metrics=metrics, unit=unit)
    value = rounded(sample.value / unit)
    return replace(sample, value=value, metrics=metrics | {name: value}, unit=unit)
