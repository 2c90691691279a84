"""The records of one question, folded into what holds now."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from bisectperf.hunk_records import Narrowed
from bisectperf.journal.history import History
from bisectperf.model import (
    ALL_MODULES,
    END_PROFILE,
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
    ModuleRequests,
    Sample,
    Side,
    Start,
    Subject,
    Summary,
    TriedGuest,
)
from bisectperf.patch_records import PatchTest
from bisectperf.profile_records import Profile
from bisectperf.watch_records import WatchRecord

_MOST_NEEDLESS_BUILDS = 5  # for requests that no module has answered

# Of a follow-up. They belong to the trail that it follows.
AnswerRecord = Profile | PatchTest | TriedGuest | Narrowed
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
    | ModuleRequests
    | AnswerRecord
    | WatchRecord
)


class Terms(NamedTuple):
    old: str
    new: str

    def of(self, side: Side) -> str:
        return self.old if side == "old" else self.new


@dataclass
class Trail:
    starts: list[Start] = field(default_factory=list)
    invocations: list[Invocation] = field(default_factory=list)
    guests: dict[str, GuestSetup] = field(default_factory=dict)  # by variant
    commits: dict[str, Commit] = field(default_factory=dict)
    builds: list[Build] = field(default_factory=list)
    boots: list[Boot] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)  # every whole run, the withdrawn ones too
    summaries: list[Summary] = field(default_factory=list)
    runs_at_summary: list[int] = field(default_factory=list)  # the number of samples at each summary
    summary: Summary = field(default_factory=Summary)  # the last one, unless something has outdated it
    standing: list[Build | Sample | Failure | Mark] = field(default_factory=list)  # not withdrawn; in order
    mark_count: int = 0
    changes: int = 0  # how many of its records can change a plan
    ever_marked: set[str] = field(default_factory=set)
    inputs: Inputs | None = None
    commit_order: CommitOrder = field(default_factory=CommitOrder)
    culprit_info: dict[str, CulpritInfo] = field(default_factory=dict)
    folder: Path | None = None  # holds the files that the records name
    profiles: dict[tuple[Subject, Subject], Profile] = field(default_factory=dict)  # the latest is last
    patch_tests: dict[str, PatchTest] = field(default_factory=dict)  # by id; the latest is last
    tried: dict[str, TriedGuest] = field(default_factory=dict)  # by name
    narrowed: dict[str, Narrowed] = field(default_factory=dict)  # by commit
    follow_ups: dict[str, Trail] = field(default_factory=dict)  # of those four, by id
    _by_metric: dict[str, Any] = field(default_factory=dict)  # those four, while another metric decides
    module_requests: list[ModuleRequests] = field(default_factory=list)
    # These two only tell the search where to look, and count in no figure and against no commit.
    end_profiles: dict[Subject, Sample | Failure] = field(default_factory=dict)
    short_runs: list[Sample | Failure] = field(default_factory=list)  # not withdrawn
    # In a suite, each benchmark is a question with a trail, which has all records that are not another's.
    benchmarks: dict[str, Trail] = field(default_factory=dict)
    history: History = field(default_factory=History)  # of a watched branch
    id: str = ""  # of the question in its journal; that of the first is empty
    first_stage: Trail | None = None  # the search among ready-built kernels that `start.narrows` names

    @property
    def start(self) -> Start:
        return self.starts[-1]

    @property
    def question_id(self) -> str:
        """For a benchmark, that of its suite."""
        return self.id.partition("/")[0]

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
    def standing_samples(self) -> list[Sample]:
        return [record for record in self.standing if isinstance(record, Sample)]

    @property
    def standing_builds(self) -> list[Build]:
        return [record for record in self.standing if isinstance(record, Build)]

    @property
    def standing_marks(self) -> list[Mark]:
        """In order, each with those of its commits that no later mark names."""
        return [record for record in self.standing if isinstance(record, Mark) and record.commits]

    @property
    def spent_s(self) -> float:
        work = (self.builds, self.boots, self.samples, self.short_samples, self.end_profiles.values())
        return sum(part.seconds for parts in (*work, self.failures) for part in parts)

    @property
    def short_samples(self) -> list[Sample]:
        return [run for run in self.short_runs if isinstance(run, Sample)]

    @property
    def runs(self) -> list[Sample]:
        """The samples that count, with one that is infinitely bad for each failure that counts as slow."""
        worst, runs = -math.inf if self.start.better == "higher" else math.inf, list[Sample]()
        for one in self.standing:
            if isinstance(one, Sample):
                runs.append(one)
            elif isinstance(one, Failure) and one.action == "slow":
                order = runs[-1].order if runs else 0
                runs.append(
                    Sample(one.subject, one.kernel, "", one.machine, order, one.purpose, worst, one.about)
                )
        return runs

    @property
    def marks(self) -> dict[str, Mark]:
        """The mark in force for each commit."""
        return {commit: mark for mark in self.standing_marks for commit in mark.commits}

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

    def of(self, benchmark: str) -> Trail:
        """The trail of that benchmark of the suite. Outside a suite, this is the trail itself."""
        return self.benchmarks.get(benchmark, self)

    def of_culprit(self, commit: str) -> Trail:
        """That of the benchmark whose figures a suite gives for the commit, or else the trail itself."""
        culprit = next((one for one in self.summary.culprits if one.commit == commit), None)
        return next((own for own in self.benchmarks.values() if culprit in own.summary.culprits), self)

    @property
    def stopped_by(self) -> Failure | None:
        """For a benchmark of a suite: its failure on an end, after which it gets no more runs."""
        stops = (one for one in self.failures if one.benchmark and one.action == "stop")
        return next(
            (one for one in stops if one.subject in (*self.start.given, *self.start.ready_built)), None
        )

    def add(self, record: Record) -> None:
        name = getattr(record, "benchmark", "")
        if name and self.starts and name in self.start.benchmarks:
            if name not in self.benchmarks:
                self.benchmarks[name] = Trail(
                    commits=self.commits, folder=self.folder, id=f"{self.id}/{name}"
                )
                self.benchmarks[name].standing += [one for one in self.standing if isinstance(one, Mark)]
            self.benchmarks[name].add(record)
            if isinstance(record, Start | Summary):
                return
        elif isinstance(record, Start) and not (self.starts and record.id == self.start.id):
            self.benchmarks = {}
        elif not isinstance(record, Start | Summary | Commit):
            for own in self.benchmarks.values():
                own.add(_for_benchmark(record, own.start) if isinstance(record, Invocation) else record)
        self._add(record)

    def _add(self, record: Record) -> None:
        self.changes += not isinstance(record, Boot | Summary | ReportRecord)
        match record:
            case Start():
                if self.starts and record.id != self.start.id:  # the set-up changed before the first sample
                    self.guests, self.inputs = {}, None
                    self.standing = [kept for kept in self.standing if isinstance(kept, Mark)]
                if self.starts and record.metric != self.start.metric:
                    self._decide_by(record)
                self.summary = self._summary_by(record.better)
                if not self.starts or record != replace(self.start.renamed(record.moved), files=record.files):
                    self._reopen()
                self.starts.append(record)
            case Invocation():
                self.invocations.append(record)
            case GuestSetup():
                self.guests[record.variant] = record
            case Commit():
                self.commits[record.id] = self.history.commits[record.id] = record
            case Inputs():
                self.inputs = record
            case CommitOrder():
                self.commit_order = record
            case CulpritInfo():
                self.culprit_info[record.commit] = record
            case Profile():
                self.profiles.pop((record.old, record.new), None)
                self.profiles[record.old, record.new] = record
            case PatchTest():
                self.patch_tests.pop(record.id, None)
                self.patch_tests[record.id] = record
            case TriedGuest():
                self.tried[record.name] = record
            case Narrowed():
                self.narrowed[record.commit] = record
            case ModuleRequests():
                self.module_requests.append(record)
            case Sample() | Failure() if record.purpose == END_PROFILE:
                self.end_profiles[record.subject] = record
            case Sample() | Failure() if record.length_s:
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
                self._withdraw(Failure, lambda subject: subject in record.subjects, record.benchmark)
                self._reopen()
            case Mark():
                self._mark(record)
            case Summary():
                self.summary = record
                self.summaries.append(record)
                self.runs_at_summary.append(len(self.samples))
            case _:
                self.history.add(record)

    def _decide_by(self, start: Start) -> None:
        """Each sample holds all that its run has measured, so another metric can take over."""
        old, new = self.start.metric, start.metric

        def converted(sample: Sample) -> Sample:
            scaled = {old: sample.value * sample.unit} if sample.unit not in (0, 1) else {}
            return replace(sample, value=sample.metrics[new], metrics=sample.metrics | scaled, unit=1)

        changed = {id(sample): converted(sample) for sample in self.samples if new in sample.metrics}
        self.short_runs = []  # what they are worth was settled for the old metric
        if not (start.first_metric or start.may_be_timed):  # the user has named it
            self._by_metric[old] = self.profiles, self.patch_tests, self.tried, self.narrowed
            answers = self._by_metric.get(new, ({}, {}, {}, {}))
            self.profiles, self.patch_tests, self.tried, self.narrowed = answers
        elif own := self.tried.get(""):
            self.tried[""] = replace(own, shows="")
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
                self._withdraw(kind, lambda subject: (subject.id or subject.image) in commits)
            self.short_runs = [run for run in self.short_runs if run.subject.id not in commits]
        else:
            self.standing.append(mark)
        self._reopen()
        verdicts = {commit: side for commit, side in self.summary.verdicts.items() if commit not in commits}
        self.summary = replace(self.summary, verdicts=verdicts)

    def _withdraw(
        self, kind: type[Sample] | type[Failure], matches: Callable[[Subject], bool], benchmark: str = ""
    ) -> None:
        self.standing = [
            kept
            for kept in self.standing
            if not (isinstance(kept, kind) and benchmark in ("", kept.benchmark) and matches(kept.subject))
        ]

    def _reopen(self) -> None:
        """Withdraw the conclusion, since the evidence for it has changed."""
        self.summary = replace(
            self.summary, outcome="unfinished", culprits=(), options=(), kernels=(), notes=()
        )


def _for_benchmark(invocation: Invocation, start: Start) -> Invocation:
    settings, name = invocation.settings, start.benchmark
    facts = {key: value for key, value in invocation.facts.items() if not key.startswith("benchmark")}
    return replace(
        invocation,
        settings={**settings, "benchmark": settings["benchmarks"][name]},
        facts={**facts, "benchmark": invocation.facts.get(f"benchmark {name}", name)},
    )


def is_bisection(trail: Trail) -> bool:
    return trail.start.kind == "run" and not trail.start.is_comparison


def is_watched(trail: Trail) -> bool:
    return trail.start.kind == "watch"
