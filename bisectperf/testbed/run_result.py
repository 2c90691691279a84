"""What one benchmark run has measured."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bisectperf.model import PrintedResult, Sample
from bisectperf.planning import Request


@dataclass(frozen=True)
class RunResult:
    """It becomes a Sample in the journal, which alone knows its number and the unit of the earlier ones."""

    request: Request
    kernel: str
    boot: str
    machine: str
    value: float
    printed_unit: float  # the size of the unit that was printed, where benchmark.pattern leaves it open, or 1
    metrics: dict[str, float]
    seconds: float
    time: float
    output: str
    series: dict[str, str]
    collected: Mapping[str, Any]  # the fields of the Sample that collectors fill
    results: tuple[PrintedResult, ...] = ()  # those of the metrics that may decide, the most likely first

    def as_sample(self, order: int, unit: float = 1.0) -> Sample:
        return Sample(
            subject=self.request.subject,
            kernel=self.kernel,
            boot=self.boot,
            machine=self.machine,
            order=order,
            purpose=self.request.purpose,
            about=self.request.about,
            value=self.value,
            unit=unit,
            metrics=self.metrics,
            seconds=self.seconds,
            time=self.time,
            output=self.output,
            series=self.series,
            length_s=self.request.length_s,
            **self.collected,
        )
