"""What `explain` concludes, as the journal stores it."""

from __future__ import annotations

from dataclasses import dataclass

from bisectperf.model import Estimate, Sample, Subject


@dataclass(frozen=True)
class Share:
    """The part of each side's time that was spent in a function."""

    name: str
    old: float
    new: float
    touched: bool = False  # its source differs between the two sides
    through: str = ""  # for a wait, the function that it calls in order to sleep


@dataclass(frozen=True)
class CounterChange:
    """How much a counter grew on each side, for the work of one run of the old side."""

    name: str
    old: float
    new: float
    follows_time: bool = False  # it grew as fast as before, in runs of another length


@dataclass(frozen=True)
class Profile:
    """How two subjects differ. The lists hold only what stands out from the noise."""

    old: Subject
    new: Subject
    old_runs: tuple[Sample, ...]
    new_runs: tuple[Sample, ...]
    functions: tuple[Share, ...] = ()  # this and the next: the largest growth first
    waits: tuple[Share, ...] = ()
    counters: tuple[CounterChange, ...] = ()  # the largest change first
    change: Estimate | None = None  # of the deciding metric, in these runs
    touched: tuple[str, ...] | None = None  # the functions whose source differs, if that is known
    options: tuple[str, ...] = ()  # the lines that the kernel config got for profiling
    lacking: tuple[str, ...] = ()  # those that it needed and could not get
    names: tuple[str, ...] = ()  # of the two, if the user has named them
