"""`benchmark.kind: command`: any command that prints a number."""

from __future__ import annotations

import shlex

from bisectperf.bench import failures, uploads
from bisectperf.bench.base import UNNAMED, BadOutput, HostsToolRefuses, Metric, Reading
from bisectperf.bench.command import find_value, quantities
from bisectperf.bench.command.settings import CommandBenchmarkSettings
from bisectperf.errors import UsageError
from bisectperf.kernel_requirements import Requirements
from bisectperf.system import process
from bisectperf.system.machine import STEP_TIMEOUT_S, Machine
from bisectperf.system.process import Result


class CommandBenchmark:
    is_long = False
    requirements = Requirements()
    beyond_default_image = ""
    writes: tuple[str, ...] = ()

    def __init__(self, settings: CommandBenchmarkSettings) -> None:
        self._settings = settings
        self.metric = Metric(
            settings.metric or UNNAMED, settings.better or "higher", "", bool(settings.metric_command)
        )
        self.title, self.expected_s = settings.command, settings.length

    def metrics(self) -> list[Metric]:
        return [self.metric]

    def check(self) -> None:
        for key in ("command", "metric_command"):
            if not (text := getattr(self._settings, key)):
                continue
            result = process.run(["sh", "-n", "-c", "--", text], timeout_s=STEP_TIMEOUT_S)
            if not result.ok:
                raise HostsToolRefuses(
                    f"benchmark.{key} is no valid shell command: {result.all_text.strip()[:300]}",
                    "It runs in `sh`. Check its quotes, and give what only bash knows to `bash -c`.",
                )

    def fingerprint(self) -> dict[str, str]:
        return uploads.fingerprint(self._settings.files)

    def describe(self) -> str:
        return f"{self._length()}{self._settings.command}"

    def _length(self) -> str:
        return f"export BISECTPERF_LENGTH={self.expected_s:.10g}; " if self.expected_s else ""

    def shortened(self, length_s: int) -> CommandBenchmark | None:
        if not self.expected_s:
            return None
        return CommandBenchmark(self._settings.model_copy(update={"length": length_s}))

    def prepare(self, machine: Machine) -> dict[str, str]:
        return {}

    def command(self, machine: Machine) -> str:
        move = f"cd {shlex.quote(machine.scratch)} && " if self._settings.directory else ""
        script = failures.checked(failures.waiting_for_jobs(self._settings.command), machine.files)
        return f"{self._length()}{move}exec sh -c {shlex.quote(script)}"

    def read(self, machine: Machine, result: Result) -> Reading:
        name = "command" if self.metric.from_command else self.metric.name
        try:
            number, unit = read_value(result, self._settings.pattern)
        except (BadOutput, UsageError):
            if self.metric.from_command and not self._settings.pattern:
                return Reading({})  # the command is only the load
            raise
        if self.metric.from_command:  # it decides nothing, and is kept as it was printed
            return Reading({name: quantities.rounded(number / unit)})
        return Reading({name: number}, printed_unit=unit)

    def cleanup(self, machine: Machine) -> str:
        return ""


def read_value(result: Result, pattern: str = "") -> find_value.Value:
    """The last line of the output, or the number at the first group of the pattern's last match."""
    if pattern:
        return find_value.Pattern(pattern).read(result)
    hint = "; benchmark.pattern can pick one out"
    return find_value.Value(find_value.last_line(result, "the benchmark's result", hint))


def read_metric_command(result: Result) -> float:
    return find_value.last_line(result, "the last line of benchmark.metric_command")
