"""What every guest is given, and what it must do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from bisectperf.built_kernel import Kernel
from bisectperf.guests.settings import GuestSettings
from bisectperf.kernel_requirements import Requirements
from bisectperf.model import GuestSetup
from bisectperf.progress import Progress
from bisectperf.system.arch import X86_64, Arch
from bisectperf.system.machine import Machine
from bisectperf.system.sandbox import Sandbox, no_sandbox

CLEANUP_FOLDER = "leftovers"


@dataclass(frozen=True)
class GuestContext:
    settings: GuestSettings
    folder: Path  # what relative paths start from
    needs: Requirements  # the benchmark's
    private: Path  # a folder for what only this bisection may use
    progress: Progress = field(default_factory=Progress)
    arch: Arch = X86_64
    sandbox: Callable[[], Sandbox] = no_sandbox  # for running what a stranger's patch has built on this host

    @property
    def cleanup_folder(self) -> Path:
        """It lists what is still to be removed on other machines. Unlike `private`, it outlasts a restart."""
        return self.private.with_name(CLEANUP_FOLDER)


class Guest(Protocol):
    requirements: Requirements
    boots: bool  # whether runs that share a boot have something in common
    is_virtual: bool  # whether its disks are thrown away after each boot
    on_this_host: bool  # whether a build here would disturb it

    def fingerprint(self) -> dict[str, str]:
        """Its part of the fingerprint besides the settings. Raises UsageError if a program is missing."""

    def describe(self) -> list[str]:
        """The commands that would start it, for a dry run."""

    def default_choices(self) -> dict[str, str]:
        """Those entries of a setup's `choices` that the code and the settings fix, on any host and kernel.

        Every default that can affect a measurement is among them. It needs no boot and no connection.
        """

    def decide_setup(self, kernel: Kernel, folder: Path) -> GuestSetup:
        """Decides what only a try can tell. It is called once in a bisection, and logs into the folder."""

    def boot(self, kernel: Kernel, setup: GuestSetup, folder: Path) -> AbstractContextManager[Machine]:
        """Starts from fresh disks, proves which kernel answers, and leaves nothing running afterwards.

        A crash, during the boot or in the block, comes out as CommitError.
        """

    def close(self) -> None: ...


def variables(artifacts: str, scratch: str, disks: Mapping[str, str]) -> dict[str, str]:
    """What every guest tells the commands in it. `disks` are devices, by their names in the config."""
    named = {f"BISECTPERF_DISK_{name.upper()}": device for name, device in disks.items()}
    return {"BISECTPERF_ARTIFACTS": artifacts, "BISECTPERF_SCRATCH": scratch, **named}
