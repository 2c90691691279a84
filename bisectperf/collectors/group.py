"""Runs several collectors at the cost of one round trip to the machine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from bisectperf.collectors.base import Collected, Collector, PathFor
from bisectperf.system.machine import Machine

_DIVIDER = "--- bisectperf ---"


class CollectorGroup:
    def __init__(self, machine: Machine, collectors: Sequence[Collector]) -> None:
        self._machine = machine
        self._collectors = collectors

    def wrap(self, script: str) -> str:
        for collector in self._collectors:
            script = collector.wrap(script)
        return script

    def after_boot(self, path_for: PathFor) -> Collected:
        collected = Collected()
        for collector, outputs in self._run_commands():
            collected |= collector.after_boot(outputs, path_for)
        return collected

    def after_run(self, path_for: PathFor) -> Collected:
        collected = Collected()
        for collector, outputs in self._run_commands():
            collected |= collector.after_run(outputs, path_for)
        return collected

    def _run_commands(self) -> Iterator[tuple[Collector, list[str]]]:
        commands = [command for collector in self._collectors for command in collector.commands]
        if not commands:
            return
        script = "".join(f"{command} 2> /dev/null; echo '{_DIVIDER}'; " for command in commands)
        outputs = iter(self._machine.check(script, "reading the kernel's state").text.split(f"{_DIVIDER}\n"))
        for collector in self._collectors:
            yield collector, [next(outputs, "") for _ in collector.commands]
