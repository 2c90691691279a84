"""Collects how busy QEMU's threads are during a run, which tells whether the run has measured QEMU."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from bisectperf.collectors.base import Collected, Collector, PathFor
from bisectperf.model import QemuLoad
from bisectperf.system import awake_clock

_WHOLE_PROCESS = 0  # in place of a thread's id; it includes the threads that have ended


class QemuLoadCollector(Collector):
    commands = ()

    def __init__(self, vcpu_threads: Sequence[int]) -> None:
        self._vcpus = set(vcpu_threads)
        self._began = 0.0
        self._before: dict[int, float] = {}

    def wrap(self, script: str) -> str:
        self._began, self._before = awake_clock.now(), self._cpu_seconds()
        return script

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        seconds = awake_clock.now() - self._began
        load = {
            thread: (used - self._before.get(thread, 0.0)) / seconds
            for thread, used in self._cpu_seconds().items()
        }
        if _WHOLE_PROCESS not in load:  # as when `guest.qemu` starts it in a container
            return Collected()
        whole, vcpus = load.pop(_WHOLE_PROCESS), sum(load.pop(thread, 0.0) for thread in self._vcpus)
        figures = (vcpus, max(0.0, whole - vcpus), max(load.values(), default=0.0))
        return Collected(fields={"qemu_load": QemuLoad(*(round(figure, 2) for figure in figures))})

    def _cpu_seconds(self) -> dict[int, float]:
        process = Path(f"/proc/{min(self._vcpus)}")  # any of its threads leads to it
        files = {int(path.parent.name): path for path in process.glob("task/*/stat")}
        found = {}
        for thread, path in (files | {_WHOLE_PROCESS: process / "stat"}).items():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # I/O threads come and go
                user, system = path.read_bytes().rpartition(b")")[2].split()[11:13]
                found[thread] = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
        return found
