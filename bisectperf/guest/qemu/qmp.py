"""Asks a running QEMU through QMP, its machine protocol."""

from __future__ import annotations

import json
import socket

from bisectperf.errors import TransientError

_TIMEOUT_S = 60.0


def arguments(descriptor: int) -> list[str]:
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
