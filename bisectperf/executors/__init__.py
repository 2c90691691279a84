"""Where trials run."""

from bisectperf.executors.base import Executor, Ledger, TrialFailed
from bisectperf.executors.inprocess import InProcess

__all__ = ["Executor", "InProcess", "Ledger", "TrialFailed"]
