"""The records in which the journal stores profiles. They never count as evidence in a search."""

from __future__ import annotations

from dataclasses import dataclass, field

from bisectperf.model import Estimate, Subject

PROFILE = "profile"  # the purpose of a run under the profiler


@dataclass(frozen=True)
class Recording:
    """What the profiler says of one run, besides the stacks."""

    event: str  # that sampled the CPUs: cycles or cpu-clock
    elapsed_s: float  # by the guest's clock, as is the next
    task_cpu_s: float  # of the benchmark's tasks
    lost: float = 0.0  # the share of the samples for which there was no room
    user_only: bool = False  # the user was not allowed to profile the kernel


@dataclass(frozen=True)
class ProfiledRun:
    subject: Subject  # as the user knows it, without the options that profiling may have added
    place: int  # among the subjects that are profiled together, one of which may stand twice
    value: float
    rate: float  # how much work it did in a second, in any unit; 0 if no metric says so
    recording: Recording
    cpu_stacks: str = ""  # this and the next: files of folded stacks, relative to the state folder
    sleep_stacks: str = ""
    counters: dict[str, float] = field(default_factory=dict)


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
    old_runs: tuple[ProfiledRun, ...]
    new_runs: tuple[ProfiledRun, ...]
    functions: tuple[Share, ...] = ()  # this and the next: the largest growth first
    waits: tuple[Share, ...] = ()
    counters: tuple[CounterChange, ...] = ()  # the largest change first
    change: Estimate | None = None  # of the deciding metric, in these runs
    touched: tuple[str, ...] | None = None  # the functions whose source differs, if that is known
    options: tuple[str, ...] = ()  # the lines that the kernel config got for profiling
    lacking: tuple[str, ...] = ()  # those that it needed and could not get
    names: tuple[str, ...] = ()  # of the two, if the user has named them
