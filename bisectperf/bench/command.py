"""`benchmark.kind: command`: any command that prints a number."""

from __future__ import annotations

import re
import shlex
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from bisectperf.bench import background_jobs, failures, find_value, quantities
from bisectperf.bench.base import (
    UNNAMED,
    BadOutput,
    Benchmark,
    BenchmarkContext,
    HostsToolRefuses,
    Metric,
    Reading,
)
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.config_fields.section import Role
from bisectperf.config_fields.units import Seconds
from bisectperf.errors import UsageError
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result


def _check_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    if pattern and not groups:
        raise ValueError("the pattern needs a group in brackets around the number")
    return pattern


Pattern = Annotated[str, AfterValidator(_check_pattern)]


class CommandBenchmarkSettings(BenchmarkSettings):
    command: Annotated[str, Role.SHELL_COMMAND] = ""
    """The shell command to measure."""
    pattern: Pattern = ""
    """A regular expression whose first group picks the number from the output."""
    length: Seconds | None = None
    """How many seconds the command runs. It must take that from `$BISECTPERF_LENGTH`."""

    implied_by = "command"
    suggested = {"better": ("lower", "or higher; until then no report judges a change")}  # noqa: RUF012

    @model_validator(mode="after")
    def _check_command(self) -> Self:
        if not self.command:
            raise ValueError("`kind: command` needs `command`")
        return self

    @property
    def is_users_command(self) -> bool:
        return True


class CommandBenchmark(Benchmark):
    name = "command"
    settings = CommandBenchmarkSettings
    is_long = False
    _settings: CommandBenchmarkSettings

    def __init__(self, settings: CommandBenchmarkSettings, context: BenchmarkContext) -> None:
        super().__init__(settings, context)
        self.metric = Metric(
            settings.metric or UNNAMED, settings.better or "higher", "", bool(settings.metric_command)
        )
        self.title, self.expected_s = settings.command, settings.length
        self.has_jobs = bool(background_jobs.jobs_in(settings.command))

    def check(self) -> None:
        for key in ("command", "metric_command"):
            text = getattr(self._settings, key)
            if text and (error := failures.syntax_error(text)) is not None:
                raise HostsToolRefuses(
                    f"benchmark.{key} is no valid shell command: {error}",
                    "It runs in `sh`. Check its quotes, and give what only bash knows to `bash -c`.",
                )

    def fingerprint(self) -> dict[str, str]:
        return super().fingerprint() | self._fingerprint_of_load(background_jobs.leaves_load(self.title, {}))

    def describe(self) -> str:
        return f"{self._length()}{self._settings.command}"

    def _length(self) -> str:
        return f"export BISECTPERF_LENGTH={self.expected_s:.10g}; " if self.expected_s else ""

    def shortened(self, length_s: int) -> CommandBenchmark | None:
        if not self.expected_s:
            return None
        return CommandBenchmark(self._settings.model_copy(update={"length": length_s}), self._context)

    def command(self, machine: Machine) -> str:
        move = f"cd {shlex.quote(machine.scratch)} && " if self._settings.directory else ""
        script = failures.checked(failures.waiting_for_jobs(self._settings.command), machine.files)
        return f"{self._length()}{move}exec sh -c {shlex.quote(script)}"

    def read(self, machine: Machine, result: Result) -> Reading:
        name = "command" if self.metric.from_command else self.metric.name
        try:
            number, unit = find_value.read_value(result, self._settings.pattern)
        except (BadOutput, UsageError):
            if self.metric.from_command and not self._settings.pattern:
                return Reading({})  # the command is only the load
            raise
        if self.metric.from_command:  # it decides nothing, and is kept as it was printed
            return Reading({name: quantities.rounded(number / unit)})
        return Reading({name: number}, printed_unit=unit)
