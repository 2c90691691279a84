"""What every benchmark must do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from bisectperf.contracts import Requirements
from bisectperf.model import Better
from bisectperf.system.capture import Result
from bisectperf.system.runner import Machine


class BadOutput(Exception):
    """The run failed, was cut short, or printed no result. It is never a sample."""


@dataclass(frozen=True)
class Metric:
    name: str
    better: Better
    unit: str = ""


class Benchmark(Protocol):
    requirements: Requirements
    metric: Metric  # the one that decides
    title: str

    def inputs(self) -> dict[str, str]:
        """What decides the result besides the settings, by a name that a user knows."""

    def prepare(self, machine: Machine) -> None:
        """Once a boot."""

    def command(self, machine: Machine) -> str:
        """The script for one run."""

    def parse(self, result: Result) -> dict[str, float]:
        """All metrics of a run that exited with 0. Raises BadOutput."""
