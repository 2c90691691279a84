"""`guest.pin`: each vCPU gets one of the host's CPUs, and QEMU's other threads get the rest."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from bisectperf.errors import HostError, UsageError
from bisectperf.system import host

# One thread runs all vCPUs under the instruction clock.
_VCPU_THREAD = re.compile(r"CPU (\d+)/\w+|ALL CPUs/TCG")


def check(pin: Sequence[int]) -> None:
    if not pin:
        return
    host.require_programs(["taskset"])
    # Not our own affinity: CPUs set aside with isolcpus= are outside it, and are the best ones to pin to.
    before = os.sched_getaffinity(0)
    try:
        for cpu in pin:
            try:
                os.sched_setaffinity(0, {cpu})
            except OSError as error:
                raise UsageError(
                    f"guest.pin: this host has no CPU {cpu} for us", "See `lscpu -e`."
                ) from error
    finally:
        os.sched_setaffinity(0, before)


def wrap(argv: list[str], pin: Sequence[int], vcpus: int) -> list[str]:
    if not pin:
        return argv
    return ["taskset", "-c", ",".join(map(str, pin[vcpus:] or pin)), *argv, "-name", "guest,debug-threads=on"]


def place_vcpus(pid: int, pin: Sequence[int]) -> None:
    if not pin:
        return
    placed = False
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # I/O threads come and go
            if match := _VCPU_THREAD.fullmatch((thread / "comm").read_text().strip()):
                os.sched_setaffinity(int(thread.name), {pin[int(match[1] or 0)]})
                placed = True
    if not placed:
        raise HostError("guest.pin: this QEMU does not name the threads of its vCPUs")
