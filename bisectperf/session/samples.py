"""Turns the result of a run into the journal's next sample: numbered, and in the unit of the earlier ones."""

from __future__ import annotations

from dataclasses import replace

from bisectperf.bench.command.quantities import rounded
from bisectperf.executors.base import Fault
from bisectperf.journal import Trail
from bisectperf.model import ELAPSED, Sample, Start
from bisectperf.testbed.run_result import RunResult


def timed(start: Start) -> Start:
    """The question once a line has turned out to print no number."""
    better = "lower" if start.assumed else start.better
    return replace(start, metric=ELAPSED, unit="s", better=better, assumed=False)


def is_first_without_number(result: RunResult, trail: Trail) -> bool:
    return trail.start.may_be_timed and not trail.samples and trail.start.metric not in result.metrics


def missing_number(result: RunResult, trail: Trail) -> Fault | None:
    """A line whose first run printed a number has failed if it prints none."""
    if trail.start.metric in result.metrics:
        return None
    return Fault(
        request=result.request,
        stage="benchmark",
        cause="the last line of its output is not a number, as it was in the first run",
        log=result.output,
        kernel=result.kernel,
        machine=result.machine,
        seconds=result.seconds,
    )


def next_sample(result: RunResult, trail: Trail) -> Sample:
    """Where `benchmark.pattern` leaves the unit open, 1.1 GB/s after a first 800 MB/s becomes 1100."""
    result = replace(result, value=result.metrics[trail.start.metric])
    unit = next((earlier.unit for earlier in trail.samples if earlier.unit), result.printed_unit)
    if unit != 1:
        value = rounded(result.value / unit)
        result = replace(result, value=value, metrics=result.metrics | {trail.start.metric: value})
    return result.as_sample(order=len(trail.samples), unit=unit)
