"""Where builds and measurements run: in this process, or on a cluster."""

from __future__ import annotations

import importlib.util

from bisectperf.config import Settings
from bisectperf.errors import UsageError
from bisectperf.executors.base import Executor, ExecutorContext
from bisectperf.executors.local import LocalExecutor

__all__ = ["Executor", "ExecutorContext", "check", "start"]


def check(settings: Settings) -> None:
    if settings.cluster.wanted and not importlib.util.find_spec("distributed"):
        raise UsageError(
            "a cluster needs Dask, which is not installed",
            "Run `pipx inject bisectperf distributed`, or in a venv `pip install distributed`.",
        )


def start(context: ExecutorContext) -> Executor:
    if not context.first_testbed.settings.cluster.wanted:
        return LocalExecutor(context)
    from bisectperf.executors.cluster.coordinator import ClusterExecutor

    return ClusterExecutor(context)
