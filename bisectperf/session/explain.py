"""`explain`: profiles kernels side by side, and records how they differ."""

from __future__ import annotations

import random
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisectperf import config
from bisectperf.build import prebuilt
from bisectperf.built_kernel import Kernel
from bisectperf.config import Settings
from bisectperf.errors import HostError, UsageError
from bisectperf.journal import State, Trail
from bisectperf.model import Estimate, Sample, Subject
from bisectperf.options import kconfig_file
from bisectperf.planning import Evidence
from bisectperf.profile_records import PROFILE, Profile, ProfiledRun
from bisectperf.profiles import changes, kernel_options
from bisectperf.ranges import changed_functions
from bisectperf.report import labels, number_format, profile_stacks, subject_runs
from bisectperf.session import samples
from bisectperf.session.compare import compare, subject_named
from bisectperf.session.follow_up import FollowUp, reopen
from bisectperf.session.listener import Listener
from bisectperf.session.planner_input import evidence_of
from bisectperf.session.user_options import RunRequest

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
        if any(failure.action == "skip" for failure in compared.failures):
            raise HostError(
                "a kernel has failed, so there is nothing to profile", "`bisectperf report` says why."
            )
    with reopen(state, RunRequest(overrides=request.overrides), listener) as follow_up:
        variant = next(iter(follow_up.testbeds))
        subjects = [replace(subject_named(follow_up.repository, name), variant=variant) for name in names]
        profiler = _Profiler(follow_up, subjects or _subjects_of(follow_up.trail), _short(names, subjects))
        profiler.run(follow_up.settings.explain.runs)
        return follow_up.trail


def explain_if_worthwhile(state: State, trail: Trail, settings: Settings, listener: Listener) -> Trail:
    """Profile what a bisection has found. Whatever goes wrong here, its answer stands."""
    when = settings.explain.after_run
    suits = settings.guest.boots and not settings.cluster.address
    if trail.summary.outcome != "found" or when == "never" or (when == "auto" and not suits):
        return trail
    old, new = subject_runs.main_subjects(trail)
    if (old.subject, new.subject) in trail.profiles or not (old.samples and new.samples):
        return trail
    later = f"`bisectperf explain{state.flag}`"
    try:
        with reopen(state, RunRequest(), listener) as follow_up:
            profiler = _Profiler(follow_up, [old.subject, new.subject])
            runs = settings.explain.runs
            allowed_s = max(_SHARE_OF_TIME * evidence_of(trail, settings).spent_s, _ALWAYS_WORTH_S)
            while when == "auto" and runs >= _LEAST_RUNS and profiler.cost_s(runs) > allowed_s:
                runs -= 1
            if runs >= _LEAST_RUNS:
                profiler.run(runs)
                return follow_up.trail
            cost = number_format.duration(profiler.cost_s(settings.explain.runs))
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


class _Profiler:
    """Each subject after the first is set against the first."""

    def __init__(self, follow_up: FollowUp, subjects: Sequence[Subject], names: Sequence[str] = ()) -> None:
        self._follow_up, self._subjects, self._names = follow_up, subjects, tuple(names)
        self._options: dict[str, str] = {}  # for every kernel that can be built again
        self._lacking: dict[str, str] = {}  # in the kernels that are profiled
        for subject in subjects:
            with follow_up.failing_as_error():
                kernel = follow_up.build(subject)
            self._options |= self._missing_in(kernel) if self._can_configure(subject) else {}

    def cost_s(self, runs: int) -> float:
        trail, subjects = self._follow_up.trail, self._subjects
        boot_s = statistics.median([boot.seconds for boot in trail.boots] or [0.0])
        round_s = sum(
            boot_s
            + statistics.fmean([one.seconds for one in subject_runs.runs_of(trail, subject).samples] or [0])
            for subject in subjects
        )
        whole_build_s = max((build.seconds for build in trail.builds), default=0.0)
        return runs * round_s + (whole_build_s if self._options else 0.0)

    def run(self, runs: int) -> None:
        """Runs that an interrupted call has made are kept."""
        follow_up, trail = self._follow_up, self._follow_up.trail
        names = labels.listing(self._names or [labels.name(trail, subject) for subject in self._subjects])
        built = f" They are built again with {' '.join(_lines(self._options))}." if self._options else ""
        follow_up.listener.note(f"Profiling {names}, with {number_format.count(runs, 'run')} each.{built}")
        with follow_up.failing_as_error():
            for subject in self._subjects:
                self._lacking |= self._missing_in(follow_up.build(self._to_profile(subject)))
            for number in range(runs):
                behind = [
                    place for place in range(len(self._subjects)) if len(self._runs_at(place)) <= number
                ]
                for place in random.Random(number).sample(behind, len(behind)):
                    follow_up.record(self._profile(place))
        for profile in [self._compare(place) for place in range(1, len(self._subjects))]:
            follow_up.record(profile)

    def _missing_in(self, kernel: Kernel) -> dict[str, str]:
        options = kconfig_file.read_built(kernel.config)
        is_booted = self._follow_up.testbeds[kernel.subject.variant].guest.boots
        return kernel_options.missing(options, kernel.symbols.is_file()) if options and is_booted else {}

    def _can_configure(self, subject: Subject) -> bool:
        return not subject.image and self._follow_up.testbeds[subject.variant].settings.build.makes_kernels

    def _to_profile(self, subject: Subject) -> Subject:
        options = self._options if self._can_configure(subject) else {}
        added = (kconfig_file.setting(name, value) for name, value in options.items())
        return replace(subject, settings=(*subject.settings, *added))

    def _runs_at(self, place: int) -> tuple[ProfiledRun, ...]:
        wanted = (place, self._subjects[place])
        return tuple(run for run in self._follow_up.trail.profiled_runs if (run.place, run.subject) == wanted)

    def _profile(self, place: int) -> ProfiledRun:
        subject, trail = self._subjects[place], self._follow_up.trail
        _, result = self._follow_up.measure(self._to_profile(subject), PROFILE)
        if not (recording := result.collected.get("recording")):
            raise HostError(
                "the profiler has left no output", "Has the machine run out of memory or disk space?"
            )
        value = samples.next_sample(replace(result, collected={}), trail).value
        other_rate = next((result.metrics[name] for name in _RATES if name in result.metrics), 0.0)
        return ProfiledRun(
            subject=subject,
            place=place,
            value=value,
            rate=value if trail.start.better == "higher" else other_rate,
            recording=recording,
            cpu_stacks=result.collected["cpu_stacks"],
            sleep_stacks=result.collected["sleep_stacks"],
            counters=result.collected.get("counters", {}),
        )

    def _compare(self, place: int) -> Profile:
        old, new = self._subjects[0], self._subjects[place]
        old_runs, new_runs = self._runs_at(0), self._runs_at(place)
        touched = None
        if old.commit and new.commit and old.commit != new.commit:
            touched = changed_functions.between(self._follow_up.repository, old.commit, new.commit)
        sides = changes.Sides(self._with_stacks(old_runs), self._with_stacks(new_runs), touched or ())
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
            options=tuple(line for line in _lines(self._options) if line not in _lines(self._lacking)),
            lacking=_lines(self._lacking),
            names=self._names,
        )

    def _with_stacks(self, runs: Sequence[ProfiledRun]) -> list[changes.Run]:
        read = partial(profile_stacks.read, self._follow_up.trail)
        return [changes.Run(run, read([run.cpu_stacks]), read([run.sleep_stacks])) for run in runs]


def _lines(options: dict[str, str]) -> tuple[str, ...]:
    return tuple(f"CONFIG_{name}={value}" for name, value in options.items() if value != "n")


def _change(runs: Sequence[ProfiledRun]) -> Estimate | None:
    """As `compare` would estimate it, between the runs of the first place and those of the other."""
    from bisectperf.search.planners.compare import ComparePlanner

    sides = (Subject("old"), Subject("new"))
    made = [Sample(sides[bool(run.place)], "", "", "", 0, PROFILE, run.value) for run in runs]
    comparisons = ComparePlanner(sides, runs=1, min_change=0.0).plan(Evidence(made)).summary.comparisons
    return comparisons[0].change if comparisons else None
