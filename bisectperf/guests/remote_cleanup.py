"""Records what is about to be made on another machine, so that a later invocation can remove it."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bisectperf.errors import HostError
from bisectperf.system import error_lines, files, process
from bisectperf.system.ssh.openssh import Remote, Unreachable

CONNECT_TIMEOUT_S = 120.0
_MAY_CYCLE_POWER_S = 3600.0  # after that, somebody else may be using the machine, so its power is left alone
_POWER_TIMEOUT_S = 600.0


@dataclass(frozen=True)
class PendingCleanup:
    """It holds all that it needs, since the config may have changed by the time that it is run."""

    name: str
    script: str  # removes only what carries the name, and may be run twice
    host: str
    ssh_config: str = ""
    power_cycle: str = ""
    folder: str = "."  # where that command starts
    boot_timeout_s: float = CONNECT_TIMEOUT_S

    def save(self, cleanup_folder: Path) -> None:
        cleanup_folder.mkdir(exist_ok=True)
        (draft := cleanup_folder / f"{self.name}.draft").write_bytes(msgspec.json.encode(self))
        files.move_into_place(draft, cleanup_folder / f"{self.name}.json")

    def is_saved(self, cleanup_folder: Path) -> bool:
        return (cleanup_folder / f"{self.name}.json").exists()

    def run(self, remote: Remote, cleanup_folder: Path) -> None:
        remote.check(self.script, f"removing {self.name}")
        (cleanup_folder / f"{self.name}.json").unlink(missing_ok=True)

    def cycle_power(self) -> None:
        result = process.run(
            ["sh", "-c", self.power_cycle],
            cwd=Path(self.folder),
            env=process.user_environment(),
            timeout_s=_POWER_TIMEOUT_S,
        )
        if not result.ok:
            raise HostError(f"guest.power_cycle failed: {error_lines.explain(result)}")


def run_pending(cleanup_folder: Path) -> list[str]:
    """Runs the cleanups that are left, and returns their names."""
    names = []
    for path in sorted(cleanup_folder.glob("*.json")):
        cleanup = msgspec.json.decode(path.read_bytes(), type=PendingCleanup)
        config = Path(cleanup.ssh_config) if cleanup.ssh_config else None
        with contextlib.closing(Remote(cleanup.host, config)) as remote:
            try:
                _connect(remote, cleanup, time.time() - path.stat().st_mtime)
                cleanup.run(remote, cleanup_folder)
            except HostError as error:
                hint = f"{error.hint} If {cleanup.name} is gone from there for good, delete {path}."
                raise HostError(f"cannot clear up after an earlier run: {error}", hint.strip()) from error
        names.append(cleanup.name)
    return names


def _connect(remote: Remote, cleanup: PendingCleanup, age_s: float) -> None:
    try:
        remote.connect(cleanup.boot_timeout_s)
    except Unreachable:
        if not cleanup.power_cycle or age_s > _MAY_CYCLE_POWER_S:
            raise
        cleanup.cycle_power()
        remote.connect(cleanup.boot_timeout_s)
