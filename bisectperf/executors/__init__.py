"""Where trials run."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping

from bisectperf.config import Settings
from bisectperf.errors import UsageError
from bisectperf.executors.base import Executor, Ledger, TrialFailed
from bisectperf.executors.local import LocalExecutor
from bisectperf.progress import Progress
from bisectperf.system.git.repository import Repository
from bisectperf.testbed.testbed import Testbed


def check(settings: Settings) -> None:
    if settings.cluster.wanted and not importlib.util.find_spec("distributed"):
        raise UsageError(
            "a cluster needs Dask, which is not installed",
            "`pipx inject bisectperf distributed` adds it; in a venv, `pip install distributed`.",
        )


def start(
    testbeds: Mapping[str, Testbed], ledger: Ledger, repository: Repository, progress: Progress
) -> Executor:
    if not next(iter(testbeds.values())).settings.cluster.wanted:
        return LocalExecutor(testbeds, ledger)
    from bisectperf.executors.cluster.coordinator import Cluster

    return Cluster(testbeds, ledger, repository, progress)


__all__ = ["Executor", "Ledger", "LocalExecutor", "TrialFailed", "check", "start"]
