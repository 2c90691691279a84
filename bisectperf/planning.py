"""The interface between the loop and whatever decides what to measure next."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from bisectperf.model import Better, Mark, Option, Sample, Subject, Summary

BEGINNING = "beginning"  # the purpose of a short run that is worked out from the beginning of a whole one
RUN_LENGTHS_S = tuple(2**power for power in range(12))  # to which a run may be shortened


@dataclass(frozen=True)
class History:
    """The merge graph between the ends. Parents come before their children; the new end is last.

    The first `outside` commits are reachable from the old end: that end itself, the merge bases, and the
    points where side branches fork. They can be measured but not blamed, and list no parents.
    """

    commits: Sequence[str]
    parents: Sequence[Sequence[int]]
    outside: int
    old: str
    bases: Sequence[str] = ()  # the merge bases, where the old end is no ancestor of the new one
    priors: Sequence[float] | None = None  # relative weights: 0 excludes a commit, over 1 marks a suspect
    # For a commit, the later ones whose messages say that they revert or fix it; reverts come first.
    follow_ups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    own_tip: str = ""  # if commits of our own lead to the new end's tree: the last of them
    folded: int = 0  # how many more of the user's commits those stand for than they are

    @property
    def new(self) -> str:
        return self.commits[-1]

    @property
    def tip(self) -> str:
        """The commit from which git finds the others."""
        return self.own_tip or self.new


class Need(NamedTuple):
    """A kernel with any of these hunks is believed to build only with all of those."""

    users: frozenset[int]
    needed: frozenset[int]


@dataclass(frozen=True)
class HunkSet:
    """The hunks between a commit and its parent. They are known by their places in the diff."""

    parent: Subject
    commit: Subject
    diff: str  # the id of the patch that undoes all of them
    weights: Sequence[float]  # how likely each is to be the cause
    needs: Sequence[Need] = ()
    costly: Sequence[int] = ()  # those that outdate many objects


@dataclass(frozen=True)
class Goal:
    """The user's settings for a search. Budgets count what `Evidence` says was spent."""

    better: Better = "higher"
    confidence: float = 0.99
    min_change: float = 0.01
    threshold: float | None = None  # a value that lies between the old and the new behaviour
    max_culprits: int = 3
    max_builds: int = 100
    max_seconds: float | None = None
    max_runs: int = 2000
    seed: int = 0
    slots: int = 1  # how many plans can be carried out at once
    check_layout: bool = True  # whether subjects may be built again with their code placed otherwise
    check_neighbours: bool = True  # whether a verdict on two subjects is checked on those near them
    benchmarks: int = 1  # how many share the budget for false alarms
    max_flat: float = 0.1  # however noisy a benchmark is, a change of this size has to be ruled out
    flat_within_noise: bool = False  # whether a noisy benchmark may count a larger change as none


@dataclass(frozen=True)
class Costs:
    """Seconds, as seen so far."""

    build_s: float = 10.0
    boot_s: float = 0.0
    run_s: float = 1.0
    runs_per_boot: int | None = None  # a longer request is split over several boots
    length_s: float = 0.0  # what the benchmark's settings give as a run's length, if a shorter one can be set
    link_s: float = 0.0  # of a build that compiles nothing, if that is known
    object_s: float = 0.0  # for each object, likewise


@dataclass(frozen=True)
class Request:
    """Build the subject if need be, boot it afresh, and run the benchmark `runs` times, which may be 0."""

    subject: Subject
    runs: int
    purpose: str
    about: str = ""
    length_s: int = 0  # if it is set, the runs end after that time, and come back among the short ones
    benchmark: str = ""  # in a suite. Neighbouring requests for one subject and several of them share a boot
    alone: bool = False  # it shares its boot with no other benchmark


@dataclass(frozen=True)
class Evidence:
    """All that is known. A run that counts as "slow" is a sample whose value is infinitely bad."""

    samples: Sequence[Sample] = ()  # in the order in which they were taken
    built: Mapping[Subject, str] = field(default_factory=dict)  # subject to kernel hash
    unusable: frozenset[Subject] = frozenset()  # failed, or skipped by the user: never to be requested
    marks: Sequence[Mark] = ()  # `old` and `new` only; the user's overrule, imported ones are evidence
    pending: Sequence[Request] = ()  # all requests of the plans under way, with or without those done
    costs: Costs = Costs()
    spent_builds: int = 0
    spent_s: float = 0.0
    other_runs: int = 0  # whole runs that count for the budget, and are not among the samples
    # Commits that change no file which the builds of the ends read. Very likely, yet not surely, innocent.
    inert: frozenset[str] = frozenset()
    cached: frozenset[str] = frozenset()  # commits that cost nothing to build
    rebuilds: Mapping[str, int] = field(default_factory=dict)  # for a commit that outdates many objects
    # For a commit and some that it contains: those that revert cheaply on it, one after another.
    revertible: Callable[[str, frozenset[str]], Sequence[str]] | None = field(default=None, compare=False)
    shown_by_reverts: Sequence[str] = ()  # commits whose turn to be reverted has taken a step back
    # Shares of the prior probability that go to these commits. The rest is spread over all as it was.
    weights: Mapping[str, float] = field(default_factory=dict)
    suspects: Sequence[str] = ()  # commits that other benchmarks of a suite have put to the checks
    large_steps: Sequence[str] = ()  # commits at which such checks show more than code layout can do
    can_profile: frozenset[Subject] = frozenset()  # the ends whose profiles would bring such weights
    short_runs: Sequence[Sample] = ()
    short_failures: Sequence[Subject] = ()  # a short run has failed for each, which may be due to the length
    unused_options: frozenset[str] = frozenset()  # that seem to change nothing in the running kernel
    overridden: Mapping[Subject, Sequence[str]] = field(default_factory=dict)  # as in model.Build
    # For a suspect whose revert does not apply, the later commits that take most of its diff back.
    undoing: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # For a suspect, the options that have another value in its kernel than in its parent's.
    changed_defaults: Mapping[str, Sequence[Option]] = field(default_factory=dict)
    # For a mixture of hunks that has failed, the groups of hunks that its errors speak of.
    hunks_in_errors: Mapping[Subject, Sequence[frozenset[int]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """Requests to carry out in order, on one machine.

    There are none once the summary has an outcome, or if it is best to wait for the pending ones.
    Any request may be cut short or dropped, by a failure or an interruption.
    A plan under way is to be cancelled once all its pending requests are among the `useless`.
    """

    summary: Summary
    requests: Sequence[Request] = ()
    ahead: Sequence[Subject] = ()  # worth building while a machine is idle, likeliest first
    useless: Sequence[Request] = ()  # those of the pending ones that can teach nothing any more
    of_benchmarks: Sequence[Summary] = ()  # in a suite, the summary of each
    # While it searches among commits: how much a probe of a subject would teach, to compare with other plans.
    teaches: Callable[[Subject], float] | None = field(default=None, compare=False)


class Planner(Protocol):
    def plan(self, evidence: Evidence) -> Plan:
        """The same evidence gives the same plan, also in a new process."""
