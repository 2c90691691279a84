"""All that we use of Dask beyond its stable interface, which offers no way to answer these questions.

Read it against each new release before raising the upper bound of `distributed` in pyproject.toml.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from distributed import Client, Worker


def is_connected(client: Client) -> bool:
    """Without this, a call to a scheduler that is gone would block until the client's time-out."""
    return bool(client.status == "running")


def is_wanted(worker: Worker, key: str) -> bool:
    """Whether a running task is to go on. It is cancelled on request, and also when its client has died."""
    task = worker.state.tasks.get(key)
    return task is not None and task.state != "cancelled" and worker.status.name in ("running", "paused")


def resources(info: Mapping[str, Any]) -> Mapping[str, float]:
    """What a worker was given with `--resources`. `info` is its entry in `Client.scheduler_info`."""
    return dict(info["resources"])
