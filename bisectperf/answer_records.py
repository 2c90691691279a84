"""What a planner concludes, as the journal stores it. `model` exports these names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from bisectperf.option_records import Option, Setting
from bisectperf.subject import Subject

Outcome = Literal["found", "no-difference", "inconclusive", "unfinished", "compared"]
Side = Literal["old", "new"]
Verdict = Literal["different", "same", "undecided"]


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class SlowBoots:
    """Boots come in a fast and a slow mode, and a commit has changed how often each comes."""

    slow: int  # boots with the commit
    boots: int
    slow_before: int
    boots_before: int
    change: float  # the metric in a slow boot over that in a fast one, minus 1


@dataclass(frozen=True)
class Culprit:
    commit: str
    probability: float
    change: Estimate  # the metric at the commit over the metric before it, minus 1
    share: float = 1.0  # of the whole change between the ends
    parents: dict[str, Estimate] = field(default_factory=dict)  # the change against each parent
    revert: Estimate | None = None  # the part of the whole change that a revert on the new end takes back
    interaction: bool = False  # a merge whose parents are all fine
    layouts: int = 0  # under how many other layouts of the code the change has held
    slow_boots: SlowBoots | None = None
    needs: tuple[Option, ...] = ()  # it makes its change only with these, as the new end has them
    settings: tuple[Setting, ...] = ()  # with which it and its parents were then measured

    @property
    def subject(self) -> Subject:
        return Subject(self.commit, settings=self.settings)


@dataclass(frozen=True)
class OptionCulprit:
    option: Option
    probability: float
    change: Estimate  # from `before` to `after`, which differ in this option
    before: Subject
    after: Subject
    share: float = 1.0  # this and the next two are parts of the whole change
    alone: Estimate | None = None  # what switching only this on the old end brings
    revert: Estimate | None = None  # what switching only this back on the new end takes back
    needs: tuple[Option, ...] = ()  # Kconfig allows it only with these, which do nothing by themselves
    layouts: int = 0
    default_from: str = ""  # the culprit that has changed its default, if that is why it differs


@dataclass(frozen=True)
class KernelStep:
    """A change from one ready-built kernel to the next that works. They are named by their paths."""

    before: str
    after: str
    change: Estimate | None  # None if it rests on marks alone
    probability: float
    share: float
    skipped: tuple[str, ...] = ()  # those between the two

    @property
    def subjects(self) -> tuple[Subject, Subject]:
        return Subject("", image=self.before), Subject("", image=self.after)

    @property
    def name(self) -> str:
        return f"{self.before}..{self.after}"


@dataclass(frozen=True)
class FoundHunks:
    groups: tuple[tuple[int, ...], ...]  # their places in the diff; those of a group could not be parted
    probability: float
    layouts: int = 0
    undone: Subject | None = None  # the commit without them and without those that need them, if that works
    revert: Estimate | None = None  # this and the next are parts of the commit's change
    alone: Estimate | None = None  # what they bring on the parent, with those that they need


@dataclass(frozen=True)
class Transient:
    """A change that a later commit undoes, so that it is no part of the difference between the ends."""

    commit: str
    undone_by: str
    change: Estimate


@dataclass(frozen=True)
class Candidate:
    commit: str
    probability: float


@dataclass(frozen=True)
class Comparison:
    """A subject of `compare` against its baseline."""

    subject: Subject
    baseline: Subject
    change: Estimate  # the subject over the baseline, minus 1
    real: bool  # whether the difference is more than noise, given how many comparisons are made
    min_change: float | None = None  # the smallest difference that was looked for
    same_binary: bool = False  # the kernel, the guest and the benchmark are those of the baseline
    layouts: int = 0  # under how many other layouts of the code a real difference has held
    is_layout: bool = False  # the builds differ, but not once their code is placed otherwise

    @property
    def within(self) -> float | None:
        """Where the runs rule out a difference that matters: the size which none exceeds."""
        reach = max(-self.change.low, self.change.high)
        return self.min_change if self.min_change and reach < self.min_change and not self.real else None

    @property
    def verdict(self) -> Verdict:
        if self.real:
            return "different"
        return "same" if self.same_binary or self.within or self.is_layout else "undecided"


@dataclass(frozen=True)
class Summary:
    """What a planner concludes from the evidence. Reports show it and compute no statistics of their own."""

    outcome: Outcome = "unfinished"
    phase: str = "ends"
    improved: bool | None = None  # whether the new end is the better one by `Start.better`, once known
    change: Estimate | None = None  # the new end over the old end, minus 1
    noise: float | None = None  # relative spread from run to run
    detectable: float | None = None  # for "no difference": the smallest change that would have shown
    culprits: tuple[Culprit, ...] = ()  # confirmed so far, largest first
    candidates: tuple[Candidate, ...] = ()  # what remains, likeliest first; may be cut short
    commits_left: int = 0
    builds_left: int = 0
    seconds_left: float | None = None
    verdicts: dict[str, Side] = field(default_factory=dict)  # of measured or marked commits, where clear
    notes: tuple[str, ...] = ()  # findings, as whole sentences; a second line is advice for whoever runs it
    comparisons: tuple[Comparison, ...] = ()
    transient: tuple[Transient, ...] = ()
    options: tuple[OptionCulprit, ...] = ()
    options_left: tuple[str, ...] = ()  # the names of those that are still in question
    commit_share: Estimate | None = None  # of the whole change, where both commits and options differ
    package_change: Estimate | None = None  # between the ready-built kernels that were given as ends
    range_left: tuple[str, ...] = ()  # two commits, such that FIRST..SECOND holds all candidates
    kernels: tuple[KernelStep, ...] = ()  # in place of culprits, among ready-built kernels
    hunks: FoundHunks | None = None  # this and the next are for `narrow`
    hunks_left: int = 0
    benchmark: str = ""  # if it is about one benchmark of a suite


@dataclass(frozen=True)
class TriedGuest:
    """What the ends have shown in a guest, in any metric."""

    settings: dict[str, Any] = field(default_factory=dict)  # by dotted key; none for the question's own guest
    change: Estimate | None = None  # of the metric that decided at the time
    moved: dict[str, Estimate] = field(default_factory=dict)
    shows: str = ""  # the metric by which the change can be bisected there, if any
    is_better: bool = False  # that metric has improved
    looked_at: tuple[str, ...] = ()  # the metrics
    cause: str = ""  # why there is no figure
    is_put_off: bool = False  # the cause lies with this host or with the budget, so a resume tries again
    is_bisected: bool = False  # it seemed to show a change, and the bisection in it has found none
    runs: int = 0
    seconds: float = 0.0

    @property
    def assignments(self) -> list[str]:
        """Its settings as `--set` takes them."""
        pairs = self.settings.items()
        return [f"{key}=[{','.join(one)}]" if isinstance(one, list) else f"{key}={one}" for key, one in pairs]

    @property
    def name(self) -> str:
        return " ".join(self.assignments)
