"""Finds the threads of a running QEMU through its machine protocol, and pins them to the host's CPUs."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Sequence

from bisectperf.errors import TransientError, UsageError
from bisectperf.system import host

_TIMEOUT_S = 60.0


def qmp_arguments(descriptor: int) -> list[str]:
    """`descriptor` is one end of a socket pair, which QEMU inherits."""
    return ["-chardev", f"socket,id=qmp,fd={descriptor}", "-qmp", "chardev:qmp"]


def vcpu_threads(connection: socket.socket) -> list[int]:
    """The id of each vCPU's thread. Under the instruction clock, one thread runs them all.

    The names of the threads would tell too, but QEMU makes no promise about those.
    """
    connection.settimeout(_TIMEOUT_S)
    try:
        connection.sendall(b'{"execute": "qmp_capabilities"}\n{"execute": "query-cpus-fast", "id": "cpus"}\n')
        with connection.makefile() as lines:
            answer = next(reply for reply in map(json.loads, lines) if reply.get("id") == "cpus")
    except (OSError, StopIteration) as error:
        raise TransientError("QEMU did not say which threads run its vCPUs") from error
    return [cpu["thread-id"] for cpu in sorted(answer["return"], key=lambda cpu: cpu["cpu-index"])]


def check(pin: Sequence[int]) -> None:
    if not pin:
        return
    host.require_programs(["taskset"])
    # Not our own affinity: CPUs set aside with isolcpus= are outside it, and are the best ones to pin to.
    before = os.sched_getaffinity(0)
    try:
        for cpu in pin:
            os.sched_setaffinity(0, {cpu})
    except OSError as error:
        raise UsageError(f"guest.pin: this host has no CPU {cpu} for us", "See `lscpu -e`.") from error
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
