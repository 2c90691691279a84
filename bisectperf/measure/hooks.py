"""Runs the user's hooks, such as `benchmark.setup`, and ends the daemons that they start."""

from __future__ import annotations

import itertools
import shlex
import textwrap
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisectperf.bench import failures
from bisectperf.errors import CommitError
from bisectperf.system import error_lines, process
from bisectperf.system.machine import Machine

_OWNER_VARIABLE = "BISECTPERF_STEPS"  # in the environment of all that the hooks start on this host


class Hooks:
    """Runs the hooks of one boot. Their output goes into one log."""

    def __init__(self, machine: Machine, log: Path, on_this_host: bool) -> None:
        self._machine = machine
        self.log = log
        self._on_this_host = on_this_host
        self._numbers = itertools.count()
        self._owner = uuid.uuid4().hex
        self._used = False

    def run(self, key: str, commands: Sequence[str], timeout_s: float) -> None:
        for command in commands:
            self._used = True
            # A daemon keeps its output open, and SSH would wait for the end of a pipe.
            output = shlex.quote(f"{self._machine.files}/step-{next(self._numbers)}.txt")
            # On this host, a command's process group ends with it, and so would its daemons.
            shell = f"{_OWNER_VARIABLE}={self._owner} setsid sh" if self._on_this_host else "sh"
            checked = failures.checked(command, self._machine.files, is_run=False)
            script = f"{shell} -ec {shlex.quote(checked)} < /dev/null > {output} 2>&1; status=$?"
            result = self._machine.run(f"{script}; cat {output}; exit $status", timeout_s=timeout_s)
            with self.log.open("a", errors="replace") as log:
                log.write(f"$ {command.strip()}\n{result.all_text}")
            what = f"benchmark.{key} `{textwrap.shorten(command, 60, placeholder=' ...')}`"
            if result.timed_out:
                cause = f"{what} did not end within {timeout_s:g} s (benchmark.setup_timeout)"
                raise CommitError("benchmark", cause, self.log)
            if not result.ok:
                # With `set -e`, the command that failed is the last one that printed anything.
                end = b"\n".join(result.stdout.splitlines()[-10:])
                cause = f"{what} failed: {error_lines.explain(replace(result, stdout=end))}"
                raise CommitError("benchmark", cause, self.log)

    def end_daemons(self) -> None:
        """End whatever the hooks have started. In a guest, the shutdown does that."""
        if self._on_this_host and self._used:
            process.kill_owned_processes(self._owner, _OWNER_VARIABLE)
