"""`benchmark.kind: command`: any command that prints a number."""

from __future__ import annotations

import math
import re
import shlex
from pathlib import Path

from bisectperf.bench.base import BadOutput, Metric
from bisectperf.config.benchmark import BenchmarkSettings
from bisectperf.contracts import Requirements
from bisectperf.system.capture import Result
from bisectperf.system.runner import Machine

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class CommandBenchmark:
    requirements = Requirements()

    def __init__(self, settings: BenchmarkSettings, folder: Path) -> None:
        self._settings = settings
        self.metric = Metric(settings.metric or "value", settings.better or "higher")
        self.title = settings.command

    def inputs(self) -> dict[str, str]:
        return {}

    def prepare(self, machine: Machine) -> None:
        pass

    def command(self, machine: Machine) -> str:
        return f"exec sh -c {shlex.quote(self._settings.command)}"

    def parse(self, result: Result) -> dict[str, float]:
        return {self.metric.name: read_number(result, self._settings.pattern)}


def read_number(result: Result, pattern: str = "") -> float:
    """The last line of the output, or the first group of the pattern's last match."""
    if pattern:
        found = [*re.finditer(pattern, result.text, re.M)] or [*re.finditer(pattern, result.all_text, re.M)]
        if not found:
            raise BadOutput(f"benchmark.pattern {pattern!r} matches nothing in the output")
        text, hint = (found[-1][1] or "").strip(), "the group in benchmark.pattern must hold just the number"
    else:
        text, hint = result.text.strip().rpartition("\n")[2].strip(), "benchmark.pattern can pick one out"
    if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise BadOutput(f"the benchmark's result, {text[:80]!r}, is not a number; {hint}")
    return float(text)
