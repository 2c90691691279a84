"""What every collector must do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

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

    It runs nothing itself. The commands of all collectors go to the machine in one round trip, and each
    collector is given the `outputs` of its own. The output of a command that fails is empty.

    A collector raises CommitError if the kernel has failed, and TransientError if a run must not count.
    """

    commands: Sequence[str]

    def wrap(self, script: str) -> str:
        """Return the script of a run, with whatever must happen right before or after it."""
        return script

    def after_boot(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        """Called once, between the warm-up runs and the first run that counts."""
        return Collected()

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        """Called after each run, including the warm-up runs."""
        return Collected()
