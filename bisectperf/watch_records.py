"""What `watch` has measured, as the journal stores it. The alerts follow from these records."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from bisectperf.model import Estimate

# `first` measures one commit alone, `tip` sets the tip against the last accepted kernel, and `reference`
# sets such a kernel against an older one.
CheckKind = Literal["first", "tip", "reference"]
# `moved` means that the ends differ, whether or not commits were found. `old-failed` is a failure on the
# old end, and `unfinished` means that a later pass goes on with it.
CheckOutcome = Literal["measured", "flat", "moved", "undecided", "failed", "old-failed", "unfinished"]


@dataclass(frozen=True)
class Step:
    """A confirmed change of one benchmark."""

    change: float
    is_worse: bool
    commit: str = ""  # empty if no single commit was found
    range: tuple[str, ...] = ()  # then two commits, such that FIRST..SECOND holds the change
    dropped: bool = False  # the change came when the branch lost this commit
    files: tuple[str, ...] = ()  # that the commit changes


@dataclass(frozen=True)
class Result:
    outcome: CheckOutcome
    value: float | None = None  # the median at the new end
    change: Estimate | None = None
    steps: tuple[Step, ...] = ()
    cause: str = ""  # of a failure, or why it is undecided


@dataclass(frozen=True)
class Check:
    """One comparison or bisection of a pass. A later record with the same number replaces an earlier one."""

    number: int
    kind: CheckKind
    old: str  # empty for the kind `first`
    new: str
    results: dict[str, Result]  # by benchmark
    in_pass: int = 0
    time: float = 0.0
    runs: int = 0
    folder: str = ""  # a state folder of its own, relative to this one; it is removed unless something moved
    conditions: str = ""  # a hash of the kernel config, the tools and the guest
    ancestors: tuple[str, ...] = ()  # of `new`, newest first, in case a forced push takes that away

    @property
    def is_unfinished(self) -> bool:
        return any(one.outcome == "unfinished" for one in self.results.values())


@dataclass(frozen=True)
class Metric:
    """What the values of a benchmark are, from this check on."""

    benchmark: str
    check: int
    line: str
    name: str
    unit: str
    better: str


@dataclass(frozen=True)
class Accepted:
    alerts: tuple[int, ...]  # their numbers


@dataclass(frozen=True)
class Announced:
    alerts: tuple[int, ...]
    is_notified: bool = True  # false if the user's command has failed, so that the next pass runs it again


WatchRecord = Check | Metric | Accepted | Announced


def log_of(change: float) -> float:
    """On this scale, changes add up."""
    return math.log(max(1 + change, 1e-9))


def margin_of(change: Estimate) -> float:
    """Half of its interval, on that scale."""
    return (log_of(change.high) - log_of(change.low)) / 2
