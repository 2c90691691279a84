"""What every collector must do, and the group that runs several in one round trip."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from bisectperf.system.machine import Machine

PathFor = Callable[[str], Path]  # from a name such as dmesg.txt to that file of this boot or run


@dataclass(frozen=True)
class Collected:
    """What is to go into the record of a boot or of a run."""

    fields: Mapping[str, Any] = field(default_factory=dict)  # by the name of a field of Boot or Sample
    # The same, for a field that names a file. The text is stored only if the record is.
    texts: Mapping[str, str] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)  # more entries for Boot.facts

    def __or__(self, other: Collected) -> Collected:
        return Collected(
            fields={**self.fields, **other.fields},
            texts={**self.texts, **other.texts},
            facts={**self.facts, **other.facts},
        )


class Collector(Protocol):
    """Gathers one kind of information during one boot. A subclass overrides the methods that it needs.

    It runs nothing itself. All collectors share one round trip to the machine, and each is given its own
    `outputs`: the texts of its files, and then those of its commands. Whatever fails is empty.

    A collector raises CommitError if the kernel has failed, and TransientError if a run must not count.
    """

    files: Sequence[str] = ()
    commands: Sequence[str] = ()

    def wrap(self, script: str) -> str:
        """Return the script of a run, with whatever must happen right before or after it."""
        return script

    def after_boot(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        """Called once, between the warm-up runs and the first run that counts."""
        return Collected()

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        """Called after each run, including the warm-up runs."""
        return Collected()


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
        paths = dict.fromkeys(path for collector in self._collectors for path in collector.files)
        commands = [command for collector in self._collectors for command in collector.commands]
        if not (paths or commands):
            return
        # Under emulation each program takes a tenth of a second to start, so one reads all files.
        commands.insert(0, shlex.join(["grep", "-a", "^", *paths, "/dev/null"]) if paths else ":")
        script = "".join(f"{command} 2> /dev/null; echo '{_DIVIDER}'; " for command in commands)
        outputs = iter(self._machine.check(script, "reading the kernel's state").text.split(f"{_DIVIDER}\n"))
        lines = next(outputs)
        for collector in self._collectors:
            texts = [
                "".join(re.findall(rf"(?m)^{re.escape(path)}:(.*\n)", lines)) for path in collector.files
            ]
            yield collector, [*texts, *(next(outputs, "") for _ in collector.commands)]
