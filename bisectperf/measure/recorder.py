"""Compiles the program that records call stacks, and puts it on the machine."""

from __future__ import annotations

import shlex

from bisectperf.bench.line.c_program import CProgram
from bisectperf.errors import HostError, UsageError
from bisectperf.measure.collectors.stacks.collector import SOURCE
from bisectperf.measure.collectors.stacks.recording import RECORDER
from bisectperf.system.arch import Arch
from bisectperf.system.machine import Machine


def compiled(arch: Arch) -> bytes:
    """A static program runs in any image. Fedora and others lack the static C library unless asked for it."""
    try:
        return CProgram(SOURCE, (), "-O2 -s -static", arch).program.read_bytes()
    except UsageError:
        try:
            return CProgram(SOURCE, (), "-O2 -s", arch).program.read_bytes()
        except UsageError as error:
            raise HostError(str(error), f"Profiling needs gcc and the C library for {arch.name}.") from error


def install(machine: Machine, arch: Arch) -> None:
    path = shlex.quote(f"{machine.files}/{RECORDER}")
    machine.check(f"cat > {path} && chmod 755 {path}", "uploading the profiler", stdin=compiled(arch))
