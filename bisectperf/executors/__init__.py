"""Where trials run."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping

from bisectperf.config import Settings
from bisectperf.contracts import Progress
from bisectperf.errors import UsageError
from bisectperf.executors.base import Executor, Ledger, TrialFailed
from bisectperf.executors.inprocess import InProcess
from bisectperf.system.repository import Repository
from bisectperf.trial import Rig


def check(settings: Settings) -> None:
    if settings.cluster.wanted and not importlib.util.find_spec("distributed"):
        raise UsageError(
            "a cluster needs Dask, which is not installed",
            "`pipx inject bisectperf distributed` adds it; in a venv, `pip install distributed`.",
        )


def start(rigs: Mapping[str, Rig], ledger: Ledger, repository: Repository, progress: Progress) -> Executor:
    if not next(iter(rigs.values())).settings.cluster.wanted:
        return InProcess(rigs, ledger)
    from bisectperf.executors.cluster.coordinator import Cluster

    return Cluster(rigs, ledger, repository, progress)


__all__ = ["Executor", "InProcess", "Ledger", "TrialFailed", "check", "start"]
