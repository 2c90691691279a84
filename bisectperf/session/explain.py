"""`explain`: profiles kernels side by side, and records how they differ."""

from __future__ import annotations

import random
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisectperf import config
from bisectperf.builders import prebuilt
from bisectperf.config import Settings
from bisectperf.errors import HostError, UsageError
from bisectperf.journal import Record, State, Trail
from bisectperf.model import PROFILE, Estimate, Sample, Subject, Summary
from bisectperf.options import kconfig_file
from bisectperf.planning import Evidence, Plan, Request
from bisectperf.profile_records import Profile
from bisectperf.profiles import changes, kernel_options
from bisectperf.report import labels, number_format, stored_files, subject_runs
from bisectperf.session import suite
from bisectperf.session.compare import compare, subject_named
from bisectperf.session.follow_up import FollowUp
from bisectperf.session.open import ask
from bisectperf.session.preparation import Preparation, prepare
from bisectperf.session.request import Listener, RunRequest
from bisectperf.spaces import changed_functions
from bisectperf.spaces.hints import config_of

_SHARE_OF_TIME = 0.1  # that a bisection spends on a profile unasked
_ALWAYS_WORTH_S = 120.0
_LEAST_RUNS = 2  # with fewer, nothing shows how much a profile varies
_RUNS_TO_COMPARE = 3
_RATES = ("iops", "ops")  # they stand in where the deciding metric is a latency


def explain(state: State, request: RunRequest, listener: Listener | None = None) -> Trail:
    """If the request names two kernels and the folder has no settings for them, they are compared first."""
    names = request.revisions
    if len(names) not in (0, 2):
        raise UsageError("name two kernels, the old one first, or else none")
    brings_settings = request.config_file or "benchmark.kind" in request.overrides or request.restart
    if brings_settings and not names:
        raise UsageError("another config or benchmark needs two kernels, as in `bisectperf explain OLD NEW`")
    if names and (brings_settings or not state.journal_file.exists()):
        settings, overrides = config.load(request.config_file, request.overrides), dict(request.overrides)
        if "runs" not in settings.compare.model_fields_set:
            overrides["compare.runs"] = _RUNS_TO_COMPARE
        distinct = tuple(dict.fromkeys(names))
        compared = compare(state, replace(request, revisions=distinct, overrides=overrides), listener)
        state = replace(state, question=None)
        if any(failure.action == "skip" for failure in compared.failures):
            raise HostError(
                "a kernel has failed, so there is nothing to profile", "`bisectperf report` says why."
            )
    with prepare(
        suite.one_benchmark(state), RunRequest(overrides=request.overrides), listener
    ) as preparation:
        return ask(preparation, _Profiling(preparation, names))


def explain_if_worthwhile(state: State, trail: Trail, settings: Settings, listener: Listener) -> Trail:
    """Profile what a bisection has found. Whatever goes wrong here, its answer stands."""
    if trail.benchmarks:
        for own in [trail.of_culprit(one.commit) for one in trail.summary.culprits]:
            explain_if_worthwhile(replace(state, benchmark=own.start.benchmark), own, settings, listener)
        return state.read(lambda one: one.id == trail.id)
    when = settings.explain.after_run
    is_found = trail.summary.outcome == "found" or trail.summary.kernels
    if not is_found or when == "never" or (when == "auto" and not settings.guest.boots):
        return trail
    old, new = subject_runs.main_subjects(trail)
    if (old.subject, new.subject) in trail.profiles or not (old.samples and new.samples):
        return trail
    later = f"`bisectperf explain{state.flag}`"
    try:
        with prepare(state, RunRequest(), listener) as preparation:
            question = _Profiling(preparation)
            allowed_s = max(_SHARE_OF_TIME * trail.spent_s, _ALWAYS_WORTH_S)
            if trail.start.kernels:  # a profile is much of what can be said of two packages
                allowed_s = question.cost_s(question.runs)
            while (
                when == "auto" and question.runs >= _LEAST_RUNS and question.cost_s(question.runs) > allowed_s
            ):
                question.runs -= 1
            if question.runs >= _LEAST_RUNS:
                return ask(preparation, question)
            cost = number_format.duration(question.cost_s(settings.explain.runs))
            listener.note(f"A profile would take about {cost}, so it is left to {later}.")
    except Exception as error:
        listener.note(f"There is no profile, but the answer stands: {error}. {later} tries again.")
    return trail


def _short(names: Sequence[str], subjects: Sequence[Subject]) -> list[str]:
    named = dict(zip(names, subjects, strict=True))
    short = prebuilt.short_names({name: Path(one.image) for name, one in named.items() if one.image})
    return [name[:12] if name == named[name].commit else short.get(name, name) for name in names]


def _subjects_of(trail: Trail) -> list[Subject]:
    failed = {failure.subject for failure in trail.failures if failure.action == "skip"}
    subjects = [runs.subject for runs in subject_runs.main_subjects(trail) if runs.subject not in failed]
    if len(subjects) < 2:
        raise UsageError(
            "this folder has no two working kernels to set against each other",
            "Name them, as in `bisectperf explain OLD NEW`.",
        )
    return subjects


class _Profiling(FollowUp):
    """Each subject after the first is set against the first. The runs of an interrupted call are kept."""

    def __init__(self, preparation: Preparation, names: Sequence[str] = ()) -> None:
        super().__init__(preparation)
        variant = next(iter(self.testbeds))
        named = [replace(subject_named(self.repository, name), variant=variant) for name in names]
        self._subjects, self._names = named or _subjects_of(self.parent), tuple(_short(names, named))
        self.runs = self.settings.explain.runs
        self._is_announced = False
        unfinished = (
            one
            for one in reversed(self.parent.follow_ups.values())
            if (one.start.kind, one.summary.outcome) == ("explain", "unfinished")
            and (one.start.subjects, one.start.inputs) == (tuple(self._subjects), self.start.inputs)
        )
        self.begin("explain", self._subjects, next(unfinished, None))
        self.ends = self._subjects

    def cost_s(self, runs: int) -> float:
        trail = self.parent
        boot_s = statistics.median([boot.seconds for boot in trail.boots] or [0.0])
        round_s = sum(
            boot_s
            + statistics.fmean([one.seconds for one in subject_runs.runs_of(trail, subject).samples] or [0])
            for subject in self._subjects
        )
        whole_build_s = max((build.seconds for build in trail.builds), default=0.0)
        return runs * round_s + (whole_build_s if self._options(trail) else 0.0)

    def plan(self, trail: Trail, evidence: Evidence) -> Plan:
        if evidence.pending:  # a round belongs on one machine
            return Plan(Summary())
        if unbuilt := [one for one in dict.fromkeys(self._subjects) if one not in evidence.built]:
            return Plan(Summary(), [Request(subject, 0, PROFILE) for subject in unbuilt])
        self._announce(trail)
        profiled = self._to_profile(trail)
        self.ends = [*self._subjects, *profiled]
        counts = [len(self._runs_at(trail, place)) for place in range(len(profiled))]
        if min(counts) >= self.runs:
            return Plan(Summary("compared", "done"))
        behind = [place for place, count in enumerate(counts) if count == min(counts)]
        random.Random(min(counts)).shuffle(behind)
        return Plan(Summary(), [Request(profiled[place], 1, PROFILE, about=str(place)) for place in behind])

    def records_of(self, plan: Plan, trail: Trail) -> Sequence[Record]:
        if plan.summary.outcome == "unfinished":
            return []
        return [*(self._profile(trail, place) for place in range(1, len(self._subjects))), plan.summary]

    def _announce(self, trail: Trail) -> None:
        if not self._is_announced:
            names = labels.listing(self._names or [labels.name(self.parent, one) for one in self._subjects])
            lines = _lines(self._options(trail))
            built = f" They are built again with {' '.join(lines)}." if lines else ""
            self.listener.note(
                f"Profiling {names}, with {number_format.count(self.runs, 'run')} each.{built}"
            )
            self._is_announced = True

    def _missing_in(self, trail: Trail, subjects: Iterable[Subject]) -> dict[str, str]:
        """The options that a profile needs, and that the builds of these lack."""
        builds, missing = {build.subject: build for build in trail.builds}, dict[str, str]()
        for subject in subjects:
            if subject in builds and self.testbeds[subject.variant].guest.boots:
                options = config_of(trail, subject)
                missing |= kernel_options.missing(options, builds[subject].has_symbols) if options else {}
        return missing

    def _options(self, trail: Trail) -> dict[str, str]:
        return self._missing_in(trail, filter(self._can_configure, self._subjects))

    def _can_configure(self, subject: Subject) -> bool:
        return not subject.image and self.testbeds[subject.variant].settings.build.makes_kernels

    def _to_profile(self, trail: Trail) -> list[Subject]:
        added = tuple(kconfig_file.setting(name, value) for name, value in self._options(trail).items())
        return [
            replace(one, settings=one.settings + added) if self._can_configure(one) else one
            for one in self._subjects
        ]

    def _runs_at(self, trail: Trail, place: int) -> tuple[Sample, ...]:
        """They get their subject as the user knows it, without the options that profiling may have added."""

        def rate(run: Sample) -> float:
            other = next((run.metrics[name] for name in _RATES if name in run.metrics), 0.0)
            return run.value if trail.start.better == "higher" else other

        runs = (run for run in trail.samples if run.place == place)
        return tuple(replace(run, subject=self._subjects[place], rate=rate(run)) for run in runs)

    def _profile(self, trail: Trail, place: int) -> Profile:
        old, new = self._subjects[0], self._subjects[place]
        old_runs, new_runs = self._runs_at(trail, 0), self._runs_at(trail, place)
        touched = None
        if old.commit and new.commit and old.commit != new.commit:
            touched = changed_functions.between(self.repository, old.commit, new.commit)
        sides = changes.Sides(_with_stacks(trail, old_runs), _with_stacks(trail, new_runs), touched or ())
        lacking = _lines(self._missing_in(trail, self._to_profile(trail)))
        return Profile(
            old=old,
            new=new,
            old_runs=old_runs,
            new_runs=new_runs,
            functions=sides.functions(),
            waits=sides.waits(),
            counters=sides.counters(),
            change=_change([*old_runs, *new_runs]),
            touched=touched,
            options=tuple(line for line in _lines(self._options(trail)) if line not in lacking),
            lacking=lacking,
            names=self._names,
        )


def _with_stacks(trail: Trail, runs: Sequence[Sample]) -> list[changes.Run]:
    read = partial(stored_files.read_stacks, trail)
    return [changes.Run(run, read([run.cpu_stacks]), read([run.sleep_stacks])) for run in runs]


def _lines(options: dict[str, str]) -> tuple[str, ...]:
    return tuple(f"CONFIG_{name}={value}" for name, value in options.items() if value != "n")


def _change(runs: Sequence[Sample]) -> Estimate | None:
    """As `compare` would estimate it, between the runs of the first place and those of the other."""
    from bisectperf.search.planners.compare import ComparePlanner

    sides = (Subject("old"), Subject("new"))
    made = [Sample(sides[bool(run.place)], "", "", "", 0, PROFILE, run.value) for run in runs]
    comparisons = ComparePlanner(sides, runs=1, min_change=0.0).plan(Evidence(made)).summary.comparisons
    return comparisons[0].change if comparisons else None
