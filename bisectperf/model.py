"""The records that the journal stores. Their fields are a promise: add with a default, never remove."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bisectperf.answer_records import Candidate as Candidate
from bisectperf.answer_records import Comparison as Comparison
from bisectperf.answer_records import Culprit as Culprit
from bisectperf.answer_records import Estimate as Estimate
from bisectperf.answer_records import FoundHunks as FoundHunks
from bisectperf.answer_records import KernelStep as KernelStep
from bisectperf.answer_records import OptionCulprit as OptionCulprit
from bisectperf.answer_records import Outcome as Outcome
from bisectperf.answer_records import Side as Side
from bisectperf.answer_records import SlowBoots as SlowBoots
from bisectperf.answer_records import Summary as Summary
from bisectperf.answer_records import Transient as Transient
from bisectperf.answer_records import TriedGuest as TriedGuest
from bisectperf.answer_records import Verdict as Verdict
from bisectperf.option_records import Option as Option
from bisectperf.option_records import OptionDifferences as OptionDifferences
from bisectperf.option_records import Setting as Setting
from bisectperf.subject import Subject as Subject

Better = Literal["higher", "lower"]
Stage = Literal["patch", "build", "boot", "benchmark", "timeout"]
Action = Literal["retry", "skip", "slow", "stop"]
Word = Literal["old", "new", "skip", "unknown"]

FIRST_AVERAGED_LAYOUT = 13  # lower numbers check one suspect; with these, a search averages over layouts

# The purposes of runs that more than one planner must know of.
END_PROFILE = "end-profile"  # it shows the search which functions an end executes
PROFILE = "profile"
PATCH = "patch"
REVERTS = "reverts"  # of a kernel with many commits reverted; it shows the search where to look
TRY = "try"  # it looks for a change in another metric or guest

IN_THE_DISTRIBUTION = "distribution"  # the last phase, if own builds lack the change between two packages
ALL_MODULES = "all"  # among requests for modules, it stands for every one
ELAPSED = "time.elapsed"  # the metric that holds how long a run of a pasted line took


@dataclass(frozen=True)
class Origin:
    """What a commit of our own stands for. Its id exists nowhere but in the state folder."""

    patch: str = ""  # the name of a patch in a queue
    commit: str = ""  # a commit of the user's
    change: Literal["added", "dropped", "changed"] = "added"  # what the new end has done with that
    earlier: str = ""  # if it was changed: the old end's version of the commit
    is_strangers: bool = False  # it, or a patch before it, has come by mail and is not trusted

    @property
    def name(self) -> str:
        return self.patch or self.commit[:12]


@dataclass(frozen=True)
class Commit:
    """What reports need to know of a commit, so that they work without the repository."""

    id: str
    subject: str
    parents: tuple[str, ...] = ()
    author: str = ""
    date: str = ""
    message: str = ""
    origin: Origin | None = None  # only for a commit of our own


@dataclass(frozen=True)
class Queue:
    """The patches that make an end out of a commit of the user's."""

    base: str
    base_name: str
    folder: str = ""  # holds a copy of them, if there are any; it lies beside our own commits


@dataclass(frozen=True)
class PrintedResult:
    """A number in the output of a pasted line that may be its result."""

    name: str
    better: Better | None  # None if its label and its unit do not say
    unit: str = ""
    tool: str = ""  # if the output is that of a known one


@dataclass(frozen=True)
class Start:
    """A question, as it was fixed when it began."""

    id: str
    tree: str
    old: str
    new: str
    old_name: str  # as the user spelt it
    new_name: str
    commits: int  # how many could be the culprit
    metric: str
    better: Better
    unit: str = ""
    first_parent: bool = False
    paths: tuple[str, ...] = ()
    seed: int = 0
    inputs: dict[str, str] = field(default_factory=dict)  # samples are mixed only while these stay equal
    # Only for `compare`: what is measured side by side, the baseline first. `old` and `new` are then the
    # commits of the first and the last.
    subjects: tuple[Subject, ...] = ()
    names: dict[str, str] = field(default_factory=dict)  # of their commits, images and patches, as spelt
    # Nobody has stated `better`, and the metric is a command's number. The search needs a direction, but no
    # report may then call a change good or bad.
    assumed: bool = False
    swapped: bool = False  # the user called the newer end good
    also_old: dict[str, str] = field(default_factory=dict)  # the further good commits, with their names
    units: dict[str, str] = field(default_factory=dict)  # of each metric that the benchmark declares
    may_be_timed: bool = False  # the first run shows what decides: a result that it prints, or its time
    differences: OptionDifferences = field(default_factory=OptionDifferences)  # as they are on the new commit
    packages: dict[Side, str] = field(default_factory=dict)  # the ready-built kernels that were given as ends
    tool: str = ""  # the program that gives the metric
    other_results: tuple[PrintedResult, ...] = ()  # one of them decides if `metric` turns out to show nothing
    # The digests of the scripts and other files that the commands read. None in journals of earlier releases.
    files: dict[str, str] | None = None
    moved: dict[str, str] = field(default_factory=dict)  # names that point elsewhere now, with their commits
    kind: str = "run"  # the command that asks it
    follows: str | None = None  # for a profile or the test of a patch: the id of the trail that it adds to
    shown_with: dict[str, Any] = field(default_factory=dict)  # the keys of a guest that we have chosen
    first_metric: str = ""  # if we have chosen `metric`: the one that showed no change
    queues: dict[Side, Queue] = field(default_factory=dict)  # of the ends that are commits of our own
    # Only for a suite: the line of each benchmark by its name. The metric is then that of the first.
    benchmarks: dict[str, str] = field(default_factory=dict)
    benchmark: str = ""  # each of them has a Start of its own, with its name here
    # Only for a search among ready-built kernels: their names by their paths, the oldest first.
    kernels: dict[str, str] = field(default_factory=dict)
    narrows: str = ""  # the id of the Start of such a search, if that has found the ends of this one

    @property
    def chosen_guest(self) -> str:
        """The name of the guest that we have chosen, if any."""
        return TriedGuest(self.shown_with).name

    def unit_of(self, metric: str) -> str:
        return self.unit if metric == self.metric else self.units.get(metric, "")

    @property
    def is_comparison(self) -> bool:
        return bool(self.subjects)

    @property
    def given(self) -> tuple[Subject, ...]:
        """What the user named: the subjects of a comparison, or else the two ends."""
        if paths := [*self.kernels]:
            return Subject("", image=paths[0]), Subject("", image=paths[-1])
        settings = self.differences.settings_for(self.differences.options)
        return self.subjects or (Subject(self.old), Subject(self.new, settings=settings))

    @property
    def unpatched(self) -> Start:
        """With the ends as the user has named them, before the queues were applied."""
        ends: dict[str, Any] = {side: queue.base for side, queue in self.queues.items()}
        ends |= {f"{side}_name": queue.base_name for side, queue in self.queues.items()}
        return replace(self, queues={}, **ends)

    def renamed(self, moved: dict[str, str]) -> Start:
        """Calls the commits by their ids, since those names no longer mean them."""

        def name(old: str) -> str:
            base, plus, queues = old.partition(" + ")
            return moved[base][:12] + plus + queues if base in moved else old

        return replace(
            self,
            old_name=name(self.old_name),
            new_name=name(self.new_name),
            also_old={commit: name(old) for commit, old in self.also_old.items()},
            names={key: name(old) if moved.get(old) == key else old for key, old in self.names.items()},
            moved=self.moved | moved,
            queues={side: replace(one, base_name=name(one.base_name)) for side, one in self.queues.items()},
        )

    @property
    def commits_by_name(self) -> dict[str, str]:
        """Each name under which the user has given a commit, also one that has moved since."""
        ends = self.unpatched
        sides = (("old", ends.old_name, ends.old), ("new", ends.new_name, ends.new))
        named = {name: commit for side, name, commit in sides if commit and side not in self.packages}
        named |= {self.names[one.commit]: one.commit for one in self.subjects if one.commit}
        return named | {name: commit for commit, name in self.also_old.items()} | self.moved

    @property
    def ready_built(self) -> tuple[Subject, ...]:
        """The two ends as they were given, if one of them is a package."""
        ends = dict[Side, Subject](zip(("old", "new"), self.given, strict=False)) if self.packages else {}
        for side, path in self.packages.items():
            booted = tuple(one for one in ends[side].settings if one.kind != "kconfig")
            ends[side] = Subject("", image=path, settings=booted)
        return tuple(ends.values())


@dataclass(frozen=True)
class Invocation:
    """One call of `run` or `resume` on a journal."""

    time: float
    version: str
    machine: str
    command: tuple[str, ...]
    config_file: str  # empty if there was none
    overrides: dict[str, Any]  # what flags set, by dotted config key
    settings: dict[str, Any]  # all settings in force
    term_old: str = ""  # empty: the default for the direction of the change
    term_new: str = ""
    facts: dict[str, str] = field(default_factory=dict)  # host, compiler, hypervisor, benchmark

    @property
    def metric(self) -> str:
        """The one that the settings name, if any."""
        return str(self.settings.get("benchmark", {}).get("metric") or "")

    @property
    def better(self) -> str:
        """The direction that the settings state, if any."""
        return str(self.settings.get("benchmark", {}).get("better") or "")


@dataclass(frozen=True)
class GuestSetup:
    """What was decided about the guest by trying it. It holds for the whole bisection."""

    choices: dict[str, str]
    facts: dict[str, str] = field(default_factory=dict)
    caveats: tuple[str, ...] = ()
    variant: str = ""  # `compare` has a guest for each


@dataclass(frozen=True)
class Build:
    subject: Subject
    kernel: str  # hash of what was built
    seconds: float
    cached: bool = False
    release: str = ""
    warnings: tuple[str, ...] = ()
    folder: str = ""  # holds the log and the .config; relative to the state folder
    repairs: tuple[str, ...] = ()  # what was changed so that an old kernel builds or boots
    patches_left_out: dict[str, str] = field(default_factory=dict)  # of `build.patches`, with git's reason
    preemption: str = ""  # the model in its config, such as voluntary; empty if the config was not looked at
    # The options that the user has set and that this kernel has with another value, with that value.
    changed_options: dict[str, str] = field(default_factory=dict)
    overridden: tuple[str, ...] = ()  # the names of the subject's settings that Kconfig has not kept
    # If it has only some of its config's modules: the names and aliases for which they were chosen.
    module_requests: tuple[str, ...] | None = None
    objects: int = 0  # how many make has compiled for it
    has_symbols: bool = False  # it has come with a System.map


@dataclass(frozen=True)
class ModuleRequests:
    """A guest has asked for modules that its kernel was not built for. Later builds answer these too."""

    subject: Subject
    kernel: str
    requests: tuple[str, ...]  # names and aliases, as modprobe got them


@dataclass(frozen=True)
class Boot:
    id: str
    subject: Subject
    kernel: str
    machine: str
    seconds: float  # until the first run could start
    folder: str = ""  # holds the console and raw outputs; relative to the state folder
    dmesg: str = ""  # a file with dmesg up to the first run; relative to the state folder
    mounts: dict[str, str] = field(default_factory=dict)  # by mount point: the type and the options in force
    facts: dict[str, str] = field(default_factory=dict)  # versions, as the guest states them


@dataclass(frozen=True)
class QemuLoad:
    """How many of the host's CPUs the threads of QEMU have kept busy, on average over a run."""

    vcpus: float
    own_threads: float  # all that are not vCPUs, such as those that serve the disks
    busiest_own_thread: float


@dataclass(frozen=True)
class Recording:
    """What the profiler says of one run, besides the stacks."""

    event: str = ""  # that sampled the CPUs: cycles or cpu-clock; empty for a run without the profiler
    elapsed_s: float = 0.0  # by the guest's clock, as is the next
    task_cpu_s: float = 0.0  # of the benchmark's tasks
    lost: float = 0.0  # the share of the samples for which there was no room
    user_only: bool = False  # the user was not allowed to profile the kernel


@dataclass(frozen=True)
class Sample:
    """One benchmark run that went through, whatever its question and purpose."""

    subject: Subject
    kernel: str
    boot: str  # empty where nothing is booted
    machine: str
    order: int
    purpose: str  # the planner's word for why it asked
    value: float  # of the deciding metric
    about: str = ""  # the suspect that the purpose refers to, if any
    metrics: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    time: float = 0.0
    output: str = ""  # the raw output; this and the other files are relative to the state folder
    series: dict[str, str] = field(default_factory=dict)  # iops, bw or lat: a CSV file of time_s,value
    dmesg: str = ""  # a file with the lines that dmesg gained during the run, if any
    taint: int | None = None
    counters: dict[str, float] = field(default_factory=dict)  # their growth over the run: vmstat.*, disk.*
    unit: float = 0.0  # the size of the unit of `value`, where benchmark.pattern leaves it open; else 1, or 0
    qemu_load: QemuLoad | None = None
    modules: tuple[str, ...] = ()  # that were loaded when the run ended
    length_s: int = 0  # if it was ended early; its value then compares only with those of that length
    recording: Recording = Recording()
    cpu_stacks: str = ""  # this and the next: files of folded stacks, if it ran under the profiler
    sleep_stacks: str = ""
    rate: float = 0.0  # in a profile: how much work it did in a second, in any unit; 0 if no metric says so
    guest_busy: float | None = None  # under load from the host: how much of the time its busiest CPU worked
    benchmark: str = ""  # its name, in a suite

    @property
    def place(self) -> int:
        """In a profile: that of its subject among those that are profiled together."""
        return int(self.about)


@dataclass(frozen=True)
class Failure:
    """A subject did not apply, build, boot or run, and what was done about it."""

    subject: Subject
    stage: Stage
    action: Action
    cause: str
    log: str = ""  # relative to the state folder
    kernel: str = ""
    machine: str = ""
    purpose: str = ""
    about: str = ""
    seconds: float = 0.0
    length_s: int = 0  # of the run, if it was to be ended early
    benchmark: str = ""  # in a suite, unless it has failed in a build or a boot, and so for all


@dataclass(frozen=True)
class FailuresWithdrawn:
    """The failures of these subjects so far no longer count, for example since the host was at fault."""

    subjects: tuple[Subject, ...]
    reason: str
    benchmark: str = ""  # in a suite, only the failures of this one


@dataclass(frozen=True)
class Mark:
    """A verdict from the user or from an imported log. `unknown` withdraws all that was known."""

    commits: tuple[str, ...]
    word: Word
    source: Literal["user", "import"] = "user"
    kind: Literal["commit", "mixture", "option", "kernel"] = "commit"  # of what `commits` names


@dataclass(frozen=True)
class Inputs:
    """Copies of what it takes to repeat the measurements. Names are relative to the state folder."""

    config: str  # it needs nothing but the tree and the files beside it
    files: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()  # those of the files that are fio jobs, or included by one
    left_out: tuple[str, ...] = ()  # secret, too large, or no file; as the config names them


@dataclass(frozen=True)
class CommitOrder:
    """The commits that were tried, oldest first."""

    commits: tuple[str, ...] = ()


@dataclass(frozen=True)
class CulpritInfo:
    """What the repository says about a culprit."""

    commit: str
    files: tuple[str, ...] = ()  # that it changes; may be cut short
    file_count: int = 0
    release: str = ""  # the first tag that contains it
    follow_ups: dict[str, str] = field(default_factory=dict)  # subjects of commits that fix or revert it
    maintainers: tuple[str, ...] = ()  # people and lists, from get_maintainer.pl
    addresses: dict[str, str] = field(default_factory=dict)  # today's, for those in it that .mailmap replaces
    diff: str = ""  # against its first parent; may be cut short
    changelog: tuple[str, ...] = ()  # if `commit` is the name of a KernelStep: the items that came with it
