"""Turns the result of a run into the journal's next sample: numbered, and in the unit of the earlier ones."""

from __future__ import annotations

from dataclasses import replace

from bisectperf.bench.command.quantities import rounded
from bisectperf.journal import Trail
from bisectperf.model import Sample
from bisectperf.testbed.run_result import RunResult


def next_sample(result: RunResult, trail: Trail) -> Sample:
    """Where `benchmark.pattern` leaves the unit open, 1.1 GB/s after a first 800 MB/s becomes 1100."""
    unit = next((earlier.unit for earlier in trail.samples if earlier.unit), result.printed_unit)
    if unit != 1:
        value = rounded(result.value / unit)
        result = replace(result, value=value, metrics=result.metrics | {trail.start.metric: value})
    return result.as_sample(order=len(trail.samples), unit=unit)
