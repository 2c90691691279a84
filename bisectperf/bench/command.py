"""`benchmark.kind: command`: any command that prints a number."""

from __future__ import annotations

import math
import re
import shlex
from pathlib import Path

from bisectperf.bench import uploads
from bisectperf.bench.base import UNNAMED, BadOutput, Metric, Reading
from bisectperf.config.benchmark import BenchmarkSettings
from bisectperf.contracts import Requirements
from bisectperf.system.capture import Result
from bisectperf.system.runner import Machine

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class CommandBenchmark:
    requirements = Requirements()
    beyond_default_image = ""
    writes: tuple[str, ...] = ()

    def __init__(self, settings: BenchmarkSettings, folder: Path) -> None:
        self._settings = settings
        self.metric = Metric(
            settings.metric or UNNAMED, settings.better or "higher", "", bool(settings.metric_command)
        )
        self.title = settings.command

    def inputs(self) -> dict[str, str]:
        return uploads.inputs(self._settings.files)

    def describe(self) -> str:
        return self._settings.command

    def prepare(self, machine: Machine) -> dict[str, str]:
        return {}

    def command(self, machine: Machine) -> str:
        move = f"cd {shlex.quote(machine.scratch)} && " if self._settings.directory else ""
        return f"{move}exec sh -c {shlex.quote(self._settings.command)}"

    def read(self, machine: Machine, result: Result) -> Reading:
        name = "command" if self.metric.from_command else self.metric.name
        try:
            return Reading({name: read_number(result, self._settings.pattern)})
        except BadOutput:
            if self.metric.from_command and not self._settings.pattern:
                return Reading({})  # the command is only the load
            raise

    def cleanup(self, machine: Machine) -> str:
        return ""


def read_number(result: Result, pattern: str = "") -> float:
    """The last line of the output, or the first group of the pattern's last match."""
    if pattern:
        found = [*re.finditer(pattern, result.text, re.M)] or [*re.finditer(pattern, result.all_text, re.M)]
        if not found:
            raise BadOutput(f"benchmark.pattern {pattern!r} matches nothing in the output")
        text, hint = (found[-1][1] or "").strip(), "the group in benchmark.pattern must hold just the number"
    else:
        text, hint = result.text.strip().rpartition("\n")[2].strip(), "benchmark.pattern can pick one out"
    if not _is_number(text):
        raise BadOutput(f"the benchmark's result, {text[:80]!r}, is not a number; {hint}")
    return float(text)


def read_metric_command(result: Result) -> float:
    text = result.text.strip().rpartition("\n")[2].strip()
    if not _is_number(text):
        raise BadOutput(f"the last line of benchmark.metric_command, {text[:80]!r}, is not a number")
    return float(text)


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and math.isfinite(float(text))
