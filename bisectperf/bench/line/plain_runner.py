"""Runs a line that has no known tool. It gives its number, or else it is timed."""

from __future__ import annotations

import shlex
from dataclasses import replace

from bisectperf.bench.base import UNNAMED, BadOutput, Metric, Reading
from bisectperf.bench.command.benchmark import read_value
from bisectperf.bench.line import needs, recognise, shell_syntax, timing
from bisectperf.bench.line.own_programs import OwnPrograms
from bisectperf.bench.line.pasted_line import call_of
from bisectperf.bench.line.runner import Runner
from bisectperf.bench.line.settings import LineSettings
from bisectperf.bench.metrics import select_metric
from bisectperf.errors import UsageError
from bisectperf.kernel_requirements import Requirements
from bisectperf.system.capture import Result
from bisectperf.system.machine import Machine


class PlainRunner(Runner):
    def __init__(self, settings: LineSettings, own: OwnPrograms) -> None:
        self._settings = settings
        self._text = shell_syntax.text_of([*map(own.rewritten, settings.commands)])
        if needs.needs_bash(self._text):
            self._text = f"bash -c {shlex.quote(self._text)}"
            self.requirements = Requirements(plain_programs=("bash",))
        self._name = settings.metric or UNNAMED
        if settings.metric_command or self._name in (one.name for one in timing.METRICS):
            self.metric, self._name = select_metric(settings, "the line", timing.METRICS), ""
        else:
            self.metric = Metric(self._name, settings.better or "higher")
            self.metric = replace(self.metric, may_be_timed=not (settings.metric or settings.pattern))

    def check(self) -> None:
        """The time of a tool that runs for a set time is the same on every kernel."""
        commands = self._settings.commands
        known = [call for call in map(call_of, commands) if recognise.is_known(call)]
        makes_number = commands[1:] and commands[-2].ending in ("|", "|&")
        if known and self.metric.may_be_timed and not makes_number:
            raise UsageError(
                f"the line runs {known[0].name} among other commands, so its output would not be read",
                f"End the line with one run of {known[0].name}, and put what follows into "
                "`benchmark.teardown`. To measure the whole line, give --pattern or --metric time.elapsed.",
            )

    def describe(self) -> str:
        return self._text

    def read(self, machine: Machine, result: Result) -> Reading:
        try:
            number, unit = read_value(result, self._settings.pattern)
        except BadOutput:
            if self._name and not self.metric.may_be_timed:
                raise
            return Reading({})
        except UsageError:
            if self._name:
                raise
            return Reading({})  # the number would decide nothing
        if not self._name:
            return Reading({"command" if self.metric.from_command else UNNAMED: number})
        return Reading({self._name: number}, printed_unit=unit)
