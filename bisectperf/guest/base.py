"""What every guest is given, and what it must do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from bisectperf.built_kernel import Kernel
from bisectperf.guest.settings import GuestSettings
from bisectperf.model import GuestSetup
from bisectperf.progress import Progress
from bisectperf.requirements import Requirements
from bisectperf.system.arch import X86_64, Arch
from bisectperf.system.machine import Machine

LEFTOVERS = "leftovers"


@dataclass(frozen=True)
class GuestContext:
    settings: GuestSettings
    folder: Path  # what relative paths start from
    needs: Requirements  # the benchmark's
    private: Path  # a folder for what only this bisection may use
    progress: Progress = field(default_factory=Progress)
    arch: Arch = X86_64

    @property
    def notes(self) -> Path:
        """Of what is to be removed on other machines. Unlike `private`, it outlasts a restart."""
        return self.private.with_name(LEFTOVERS)


class Guest(Protocol):
    requirements: Requirements
    boots: bool  # whether runs that share a boot have something in common
    is_virtual: bool  # whether its disks are thrown away after each boot
    on_this_host: bool  # whether a build here would disturb it

    def inputs(self) -> dict[str, str]:
        """What decides the result besides the settings. Raises UsageError if a program is missing."""

    def describe(self) -> list[str]:
        """How it would be started."""

    def choose(self, kernel: Kernel, folder: Path) -> GuestSetup:
        """Settle what only a try can tell. Called once a bisection; logs go into the folder."""

    def boot(self, kernel: Kernel, choice: GuestSetup, folder: Path) -> AbstractContextManager[Machine]:
        """Start from fresh disks, prove which kernel answers, and leave nothing running afterwards.

        A crash, during the boot or in the block, comes out as CommitError.
        """

    def close(self) -> None: ...


_Settings = TypeVar("_Settings", bound=GuestSettings)


@dataclass(frozen=True)
class GuestKind(Generic[_Settings]):
    """An entry of GUESTS. Reports import it, so slow imports belong inside `create`."""

    settings: type[_Settings]
    create: Callable[[_Settings, GuestContext], Guest]

    def __call__(self, context: GuestContext) -> Guest:
        settings: Any = context.settings
        return self.create(settings, context)


def variables(artifacts: str, scratch: str, disks: Mapping[str, str]) -> dict[str, str]:
    """What every guest tells the commands in it. `disks` are devices, by their names in the config."""
    named = {f"BISECTPERF_DISK_{name.upper()}": device for name, device in disks.items()}
    return {"BISECTPERF_ARTIFACTS": artifacts, "BISECTPERF_SCRATCH": scratch, **named}
