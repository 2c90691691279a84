"""Loads a kernel's external modules in the guest, and lets no run count without them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from bisectperf.errors import CommitError
from bisectperf.system import error_lines
from bisectperf.system.machine import STEP_TIMEOUT_S, Machine

# `options` begins a line of modprobe.d.
_LOADING = re.compile(r"\b(?:modprobe|insmod|options)[ \t]+(?!-r\b|--remove)([^\n;&|#]*)")
# An image may lack modprobe. The root of the first process has one.
_LOAD = """
modprobe=$(command -v modprobe) || modprobe="chroot /proc/1/root /sbin/modprobe"
$modprobe {name} || {{ dmesg | tail -n 4; exit 1; }}
"""


class ExternalModules:
    """Where the user's commands load modules of a folder, as with parameters, that folder is left to them."""

    def __init__(self, folders: list[list[str]], texts: Callable[[], Iterable[str]]) -> None:
        """Each folder is the names of its modules. `texts` are the benchmark's commands and scripts."""
        lines = " ".join(_LOADING.findall("\n".join(texts()))) if folders else ""
        words = set(re.findall(r"\w+", lines.replace("-", "_")))
        self._ours, self._required = list[str](), list[str]()
        for names in folders:
            named = [name for name in names if name.replace("-", "_") in words]
            self._ours += [] if named else names
            self._required += named or names

    def load(self, machine: Machine) -> None:
        for name in self._ours:
            result = machine.run(_LOAD.format(name=shlex.quote(name)), timeout_s=STEP_TIMEOUT_S)
            if not result.ok:
                raise CommitError(
                    "boot",
                    f"the external module {name} does not load: {error_lines.explain(result)}\n"
                    "To load only some of a folder's modules, run modprobe in benchmark.setup.",
                )

    def check(self, machine: Machine, output: Path) -> None:
        """Call this after each run."""
        if self._required:
            listing = machine.check("cat /proc/modules", "listing the loaded modules").text
            loaded = {line.partition(" ")[0] for line in listing.splitlines()}
            if missing := [name for name in self._required if name.replace("-", "_") not in loaded]:
                cause = f"the external module {missing[0]} is not loaded at the end of the run"
                raise CommitError("benchmark", cause, output)
