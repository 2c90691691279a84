"""Runs commands where the benchmark runs, in the same way on this host and in a guest."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from bisectperf.errors import CommitError
from bisectperf.system import error_lines, process
from bisectperf.system.process import Result

STEP_TIMEOUT_S = 120.0


class Runner(Protocol):
    def run(self, script: str, *, timeout_s: float, stdin: bytes = b"") -> Result:
        """Runs a script with `sh`. A time-out is reported in the result, and losing the machine raises."""

    def interact(self, script: str) -> int:
        """Runs a script on the user's terminal, and returns its exit status."""


class LocalRunner:
    def run(self, script: str, *, timeout_s: float, stdin: bytes = b"") -> Result:
        result = process.run(
            ["sh", "-c", script], timeout_s=timeout_s, stdin=stdin, env=process.user_environment()
        )
        if not result.ok:
            error_lines.raise_if_hosts_fault(result, "the benchmark")
        return result

    def interact(self, script: str) -> int:
        return process.interact(["sh", "-c", script])


@dataclass(frozen=True)
class Port:
    """A TCP port of a guest that this host can reach. Both are an address with a port's number."""

    in_guest: tuple[str, int]
    from_host: tuple[str, int]

    @classmethod
    def direct(cls, address: str, number: int) -> Port:
        return cls((address, number), (address, number))


@dataclass(frozen=True)
class Machine:
    """The place where a benchmark runs, which is a booted guest or this host."""

    runner: Runner
    scratch: str  # an empty folder on the disk to be measured
    files: str  # a folder elsewhere, for job files and logs
    home: str  # where the user's own commands start
    env: Mapping[str, str] = field(default_factory=dict)
    vcpu_threads: tuple[int, ...] = ()  # their ids, if it is a guest of a QEMU on this host
    port: Port | None = None  # if the benchmark requires one

    def run(self, script: str, *, timeout_s: float, cwd: str | None = None, stdin: bytes = b"") -> Result:
        return self.runner.run(self._with_cwd_and_env(script, cwd), timeout_s=timeout_s, stdin=stdin)

    def interact(self, script: str, cwd: str | None = None) -> int:
        return self.runner.interact(self._with_cwd_and_env(script, cwd))

    def _with_cwd_and_env(self, script: str, cwd: str | None) -> str:
        exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in self.env.items())
        return f"cd {shlex.quote(cwd or self.home)} || exit; {exports}{script}"

    def check(
        self, script: str, what: str, *, stdin: bytes = b"", timeout_s: float = STEP_TIMEOUT_S
    ) -> Result:
        """Runs a step that a measurement depends on, and raises CommitError if it fails."""
        result = self.run(script, timeout_s=timeout_s, stdin=stdin)
        if not result.ok:
            cause = f"no answer in {timeout_s:.0f} s" if result.timed_out else error_lines.explain(result)
            raise CommitError("benchmark", f"{what} failed: {cause}")
        return result
