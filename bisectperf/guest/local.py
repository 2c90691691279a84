"""`guest.kind: local`: nothing is booted, and the benchmark runs on this host."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from bisectperf.contracts import Kernel, Requirements
from bisectperf.guest.base import GuestContext, variables
from bisectperf.model import GuestChoice
from bisectperf.system import files, host
from bisectperf.system.runner import LocalRunner, Machine


class LocalGuest:
    requirements = Requirements()
    boots = False
    on_this_host = True

    def __init__(self, context: GuestContext) -> None:
        self._context = context

    def inputs(self) -> dict[str, str]:
        return {name: host.version_of(name) for name in host.require_programs(self._context.needs.programs)}

    def describe(self) -> list[str]:
        return ["# none: the benchmark runs on this host"]

    def close(self) -> None:
        pass

    def choose(self, kernel: Kernel, folder: Path) -> GuestChoice:
        return GuestChoice({}, {"guest": "none: the benchmark ran on the host"})

    @contextlib.contextmanager
    def boot(self, kernel: Kernel, choice: GuestChoice, folder: Path) -> Iterator[Machine]:
        area = self._context.private / "local"
        scratch, own_files = files.renew(area / "scratch"), files.renew(area / "files")
        env = variables(str(kernel.folder), str(scratch), {})
        try:
            yield Machine(LocalRunner(), str(scratch), str(own_files), str(self._context.folder), env)
        finally:
            files.remove(area)
