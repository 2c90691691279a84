"""`guest.pin`: each vCPU gets one of the host's CPUs, and QEMU's other threads get the rest."""

from __future__ import annotations

import os
from collections.abc import Sequence

from bisectperf.errors import UsageError
from bisectperf.system import host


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
    return ["taskset", "-c", ",".join(map(str, pin[vcpus:] or pin)), *argv]


def place_vcpus(threads: Sequence[int], pin: Sequence[int]) -> None:
    """`threads` has the id of each vCPU's thread, and several vCPUs may share one."""
    for thread, cpu in zip(dict.fromkeys(threads), pin, strict=False):
        os.sched_setaffinity(thread, {cpu})
