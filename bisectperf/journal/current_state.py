"""The journal's records, folded into what holds now."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from bisectperf.journal import upgrade
from bisectperf.model import (
    Better,
    Boot,
    Build,
    Commit,
    CommitOrder,
    CulpritInfo,
    Failure,
    FailuresWithdrawn,
    GuestSetup,
    Inputs,
    Invocation,
    Mark,
    Sample,
    Side,
    Start,
    Subject,
    Summary,
)
from bisectperf.patch_records import PatchRun, PatchTest
from bisectperf.profile_records import Profile, ProfiledRun
from bisectperf.search_records import ALL_MODULES, EndProfile, ModuleRequests, ShortRun

_MOST_NEEDLESS_BUILDS = 5  # for requests that no module has answered

SearchRecord = ModuleRequests | EndProfile | ShortRun
FollowUpRecord = ProfiledRun | Profile | PatchTest | PatchRun
ReportRecord = Commit | Inputs | CommitOrder | CulpritInfo
Record = (
    Start
    | Invocation
    | GuestSetup
    | Build
    | Boot
    | Sample
    | Failure
    | FailuresWithdrawn
    | Mark
    | Summary
    | ReportRecord
    | SearchRecord
    | FollowUpRecord
)


class Terms(NamedTuple):
    old: str
    new: str

    def of(self, side: Side) -> str:
        return self.old if side == "old" else self.new


@dataclass
class Trail:
    starts: list[Start] = field(default_factory=list)
    sittings: list[Invocation] = field(default_factory=list)
    guests: dict[str, GuestSetup] = field(default_factory=dict)  # by variant
    commits: dict[str, Commit] = field(default_factory=dict)
    builds: list[Build] = field(default_factory=list)
    boots: list[Boot] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)  # every one, the withdrawn ones too
    summaries: list[Summary] = field(default_factory=list)
    runs_at_summary: list[int] = field(default_factory=list)  # the number of samples at each summary
    summary: Summary = field(default_factory=Summary)  # the last one, unless something has outdated it
    standing: list[Build | Sample | Failure | Mark] = field(default_factory=list)  # not withdrawn; in order
    mark_count: int = 0
    ever_marked: set[str] = field(default_factory=set)
    inputs: Inputs | None = None
    lineup: CommitOrder = field(default_factory=CommitOrder)
    backgrounds: dict[str, CulpritInfo] = field(default_factory=dict)
    folder: Path | None = None  # holds the files that the records name
    profiles: dict[tuple[Subject, Subject], Profile] = field(default_factory=dict)  # the latest is last
    profiled_runs: list[ProfiledRun] = field(default_factory=list)  # that are in no profile yet
    patch_tests: dict[str, PatchTest] = field(default_factory=dict)  # by id; the latest is last
    patch_runs: dict[str, list[PatchRun]] = field(default_factory=dict)  # by the id of their test
    module_requests: list[ModuleRequests] = field(default_factory=list)
    end_profiles: dict[Subject, EndProfile] = field(default_factory=dict)
    short_runs: list[ShortRun] = field(default_factory=list)  # not withdrawn

    # The released names of three fields stay, and these are what the code calls them.
    @property
    def invocations(self) -> list[Invocation]:
        return self.sittings

    @property
    def commit_order(self) -> CommitOrder:
        return self.lineup

    @property
    def culprit_info(self) -> dict[str, CulpritInfo]:
        return self.backgrounds

    @property
    def start(self) -> Start:
        return self.starts[-1]

    @property
    def guest(self) -> GuestSetup | None:
        return next(iter(self.guests.values()), None)

    @property
    def terms(self) -> Terms:
        if self.start.assumed:  # good and bad are then the user's own words, where those fit git's order
            usual = Terms("old", "new") if self.start.swapped else Terms("good", "bad")
        else:
            usual = Terms("broken", "fixed") if self.summary.improved else Terms("good", "bad")
        old, new = self.invocations[-1].term_old, self.invocations[-1].term_new
        return Terms(
            old or (usual.old if usual.old != new else "old"),
            new or (usual.new if usual.new != old else "new"),
        )

    @property
    def failures(self) -> list[Failure]:
        return [record for record in self.standing if isinstance(record, Failure)]

    @property
    def short_samples(self) -> list[Sample]:
        return [run.sample for run in self.short_runs if run.sample]

    @property
    def marks(self) -> dict[str, Mark]:
        """The mark in force for each commit."""
        return {commit: mark for mark in self.standing if isinstance(mark, Mark) for commit in mark.commits}

    @property
    def mixtures(self) -> dict[str, Subject]:
        """Those that were tried, by their ids."""
        subjects = {one.subject for one in self.builds} | {one.subject for one in self.failures}
        return {subject.id: subject for subject in subjects if subject.settings and not subject.layout}

    @property
    def also_old(self) -> list[str]:
        """The further good commits, except those that the user has since marked as something else."""
        old = {commit for commit, mark in self.marks.items() if mark.word == "old"}
        return [commit for commit in self.start.also_old if commit in old or commit not in self.ever_marked]

    @property
    def last_patch_test(self) -> PatchTest | None:
        return next(reversed(self.patch_tests.values()), None)

    def wanted_modules(self) -> frozenset[str]:
        """What guests have asked for, or else all modules.

        A benchmark may ask for other made-up names in every run, and only all modules end that. And where the
        samples are of kernels with all modules, later ones need them too, or equal code would hash otherwise.
        """
        wanted: set[str] = set()
        askers = []
        for record in self.module_requests:
            if not wanted.issuperset(record.requests):  # several workers may report the same
                askers.append((record.subject, record.kernel))
            wanted.update(record.requests)
        has_samples = any(sample.subject.commit for sample in self.samples)
        had_all = has_samples and all(build.module_requests is None for build in self.builds)
        needs_all = had_all or len(askers) - len(set(askers)) >= _MOST_NEEDLESS_BUILDS
        return frozenset({*wanted, ALL_MODULES} if needs_all else wanted)

    def directed(self, better: Better) -> Trail:
        """A view in which this direction is stated. The journal stays as it is."""
        start = replace(self.start, better=better, assumed=False)
        return replace(self, starts=[*self.starts, start], summary=self._summary_by(better))

    def _summary_by(self, better: Better) -> Summary:
        if self.summary.improved is None or better == self.start.better:
            return self.summary
        return replace(self.summary, improved=not self.summary.improved)

    def add(self, record: Record) -> None:
        match record:
            case Start():
                if self.starts and record.id != self.start.id:  # the set-up changed before the first sample
                    self.guests, self.inputs = {}, None
                    self.standing = [kept for kept in self.standing if isinstance(kept, Mark)]
                if self.starts and record.metric != self.start.metric:
                    self._decide_by(record.metric)
                self.summary = self._summary_by(record.better)
                if not self.starts or record != replace(self.start.renamed(record.moved), files=record.files):
                    self._reopen()
                self.starts.append(record)
            case Invocation():
                self.invocations.append(record)
                self.starts[-1:] = [upgrade.complete_start(start, record) for start in self.starts[-1:]]
            case GuestSetup():
                self.guests[record.variant] = record
            case Commit():
                self.commits[record.id] = record
            case Inputs():
                self.inputs = record
            case CommitOrder():
                self.lineup = record
            case CulpritInfo():
                self.backgrounds[record.commit] = record
            case ProfiledRun():
                self.profiled_runs.append(record)
            case Profile():
                self.profiles.pop((record.old, record.new), None)
                self.profiles[record.old, record.new] = record
                self.profiled_runs = []
            case PatchTest():
                self.patch_tests.pop(record.id, None)
                self.patch_tests[record.id] = record
            case PatchRun():
                self.patch_runs.setdefault(record.test, []).append(record)
            case ModuleRequests():
                self.module_requests.append(record)
            case EndProfile():
                self.end_profiles[record.subject] = record
            case ShortRun():
                self.short_runs.append(record)
            case Boot():
                self.boots.append(record)
            case Build():
                self.builds.append(record)
                self.standing.append(record)
            case Sample():
                self.samples.append(record)
                self.standing.append(record)
            case Failure():
                self.standing.append(record)
            case FailuresWithdrawn():
                self._withdraw(Failure, lambda subject: subject in record.subjects)
                self._reopen()
            case Mark():
                self._mark(record)
            case Summary():
                self.summary = (
                    upgrade.complete_summary(record, self.invocations[-1]) if self.invocations else record
                )
                self.summaries.append(self.summary)
                self.runs_at_summary.append(len(self.samples))

    def _decide_by(self, metric: str) -> None:
        """Each sample holds all that its run has measured, so another metric can take over."""
        changed = {
            id(sample): replace(sample, value=sample.metrics[metric])
            for sample in self.samples
            if metric in sample.metrics
        }
        self.samples = [changed.get(id(sample), sample) for sample in self.samples]
        self.standing = [changed.get(id(record), record) for record in self.standing]
        self.summary = Summary()

    def _mark(self, mark: Mark) -> None:
        commits = set(mark.commits)
        self.mark_count += 1
        self.ever_marked |= commits
        self.standing = [
            replace(kept, commits=tuple(commit for commit in kept.commits if commit not in commits))
            if isinstance(kept, Mark)
            else kept
            for kept in self.standing
        ]
        if mark.word == "unknown":
            for kind in (Sample, Failure):
                self._withdraw(kind, lambda subject: subject.id in commits)
            self.short_runs = [run for run in self.short_runs if run.subject.id not in commits]
        else:
            self.standing.append(mark)
        self._reopen()
        verdicts = {commit: side for commit, side in self.summary.verdicts.items() if commit not in commits}
        self.summary = replace(self.summary, verdicts=verdicts)

    def _withdraw(self, kind: type[Sample] | type[Failure], matches: Callable[[Subject], bool]) -> None:
        self.standing = [
            kept for kept in self.standing if not (isinstance(kept, kind) and matches(kept.subject))
        ]

    def _reopen(self) -> None:
        """Withdraw the conclusion, since the evidence for it has changed."""
        self.summary = replace(self.summary, outcome="unfinished", culprits=(), options=(), notes=())
