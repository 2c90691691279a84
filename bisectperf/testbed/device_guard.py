"""On a real machine, a benchmark writes to a block device only if `may_destroy` lists it."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from bisectperf.bench import variables
from bisectperf.errors import UsageError
from bisectperf.system.machine import Machine

_DEVICE = re.compile(r"/dev(?!/(shm(/|$)|null$|zero$))(/.*)?")


def check_names(writes: Sequence[str], allowed: Sequence[str], on_this_host: bool) -> None:
    """Check the paths as they are written, which is possible before anything is built."""
    real = os.path.realpath if on_this_host else posixpath.normpath
    for path in writes:
        if not path.startswith("/") or variables.names_in(path):
            continue
        is_device = _DEVICE.fullmatch(real(path)) or (on_this_host and Path(path).is_block_device())
        if is_device and real(path) not in map(real, allowed):
            raise _refusal(path)


def check_machine(writes: Sequence[str], allowed: Sequence[str], machine: Machine) -> None:
    """Check again on the machine: `setup` may have made a link, and a path may depend on `directory`."""
    if not writes:
        return
    listed = "".join(f'[ "$path" -ef {shlex.quote(name)} ] || ' for name in allowed)
    paths = shlex.join(variables.on_machine(path, machine.env) for path in writes)
    script = f'for path in {paths}; do [ ! -b "$path" ] || {listed}echo "$path"; done'
    found = machine.check(f"cd {shlex.quote(machine.scratch)} && {script}", "looking for block devices")
    if found.text:
        raise _refusal(found.text.splitlines()[0])


def _refusal(path: str) -> UsageError:
    return UsageError(
        f"the job would write to {path}, a device of a real machine",
        f"If all data on it may be lost, allow that with `benchmark.may_destroy: [{path}]`.",
    )
