"""The two ways to bisect: the whole search, or one step of `git bisect run`."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from bisectperf.config import Settings
from bisectperf.errors import HostError, UsageError
from bisectperf.journal import Record, State, Trail, is_bisection
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Commit, Failure, Mark, Start, Subject, Summary
from bisectperf.planning import Evidence, Goal, Plan, Planner
from bisectperf.session import (
    distribution_patches,
    fingerprint,
    given_ends,
    hidden_change,
    patched_ends,
    ready_built,
    suite,
)
from bisectperf.session.estimate import TimeEstimate, estimate
from bisectperf.session.explain import explain_if_worthwhile
from bisectperf.session.hidden_change import HiddenChange
from bisectperf.session.narrow import narrow_if_worthwhile
from bisectperf.session.open import answer_under_other_defaults, ask, asks_the_same, open_session
from bisectperf.session.preparation import Preparation, prepare
from bisectperf.session.question import Question
from bisectperf.session.request import Listener, RunRequest
from bisectperf.spaces.base import Space
from bisectperf.spaces.bisect_log import check_terms, import_log
from bisectperf.spaces.commit_ends import moved_names
from bisectperf.spaces.commit_graph import FurtherGoodCommits, count_candidates
from bisectperf.spaces.commits import CommitRange
from bisectperf.spaces.kernels import KernelRange
from bisectperf.spaces.options import OptionRange
from bisectperf.spaces.rebased import RebasedRange, commit_range

StepVerdict = Literal["old", "new", "skip", "abort"]


def bisect(
    state: State,
    request: RunRequest,
    listener: Listener | None = None,
    stop_if: Callable[[Trail], bool] = lambda trail: False,
) -> Trail:
    """Once `stop_if` holds, it returns the trail as it is, which may have no outcome."""
    listener = listener or Listener()
    hidden, asked = HiddenChange(listener), (state, request)
    while True:
        with prepare(*asked, listener) as preparation:
            question = suite.as_asked(Bisection(preparation, hidden), preparation)
            if answered := answer_under_other_defaults(preparation, question):
                return answered
            trail = ask(preparation, question, lambda trail: hidden.needs_pause or stop_if(trail))
        if stop_if(trail):
            return trail
        further = hidden.go_on(state, trail, request) or distribution_patches.go_on(state, trail, listener)
        if not further:
            state = state if asked[0] is state else replace(state, question=None)
            trail = explain_if_worthwhile(state, trail, question.settings, listener)
            if narrower := ready_built.next_request(trail, question.settings, listener):
                return bisect(replace(state, question=None), narrower, listener)
            return narrow_if_worthwhile(state, trail, request, question.settings, listener)
        asked = further


def step(state: State, request: RunRequest, listener: Listener | None = None) -> tuple[StepVerdict, Trail]:
    """Judge the commit that `git bisect` has checked out. `run` can take the journal over at any time."""
    with prepare(state, request, listener) as preparation:
        question = _Step(preparation)
        start, commit = question.start, question.commit
        with open_session(preparation, question) as session:
            if commit in (start.old, start.new):
                return "old" if commit == start.old else "new", session.trail
            summary, trail = session.run(), session.trail
    if summary.outcome == "found":
        return summary.verdicts[commit], trail
    return "skip" if summary.phase == "judge" else "abort", trail  # that phase begins once the ends differ


class Bisection(Question):
    makes_commits = True  # whether it may search the differences between diverged ends

    def __init__(self, preparation: Preparation, hidden: HiddenChange | None = None) -> None:
        first = preparation.earlier
        start, testbed, self.space, marks = _check_request(preparation, self.makes_commits)
        super().__init__(
            replace(start, narrows=ready_built.narrows(preparation, first, start)), {"": testbed}
        )
        self.ends = self.space.ends
        self.first_records += marks
        if not preparation.continued:
            distribution_patches.usable_queues(preparation, start)  # to warn before the first build
        if first and (guest := preparation.request.shown_by) and not preparation.continued:
            self.first_records += hidden_change.records_for_new_question(first, guest)
        self._hidden = None if self.settings.is_suite else hidden
        if self.settings.is_suite and preparation.request.from_log:
            raise UsageError("the verdicts of a bisect log are about one benchmark, and this is a suite")
        self._planner: tuple[tuple[Start, int], Planner] | None = None
        commits = self.space.commits if isinstance(self.space, OptionRange) else self.space
        self._rebased = commits if isinstance(commits, RebasedRange) else None

    def plan(self, trail: Trail, evidence: Evidence) -> Plan:
        # The runs show what a line's result is, and whether the search must turn to other commits.
        goal, key = self.goal(trail), (trail.start, id(self.space.history))
        if not self._planner or self._planner[0] != key:
            self._planner = key, self._new_planner(trail.start, goal)
        tries_s = sum(one.seconds for one in trail.tried.values())
        with_tries = replace(evidence, spent_s=evidence.spent_s + tries_s)
        plan = self._planner[1].plan(self.space.add_hints(with_tries, trail))
        if self._rebased:
            if self._rebased.turn_to_differences(plan.summary, trail):
                return self.plan(trail, evidence)
            plan = self._rebased.go_on(plan, trail, with_tries, goal)
        plan = replace(plan, summary=distribution_patches.with_advice(plan.summary, trail.start))
        return self._hidden.check(plan, trail, self.testbed) if self._hidden else plan

    def _new_planner(self, start: Start, goal: Goal) -> Planner:
        from bisectperf.search import CommitOrOption, KernelSearch  # after the checks, as scipy is slow

        if start.kernels:
            return KernelSearch(start.kernels, goal, "max_culprits" in self.settings.search.model_fields_set)
        return CommitOrOption(start, self.space.history, goal)

    def report_records(self, trail: Trail) -> Sequence[Record]:
        return self.space.report_records(trail)

    def subjects_to_decide(self, summary: Summary, trail: Trail) -> Sequence[Subject]:
        return self.space.subjects_to_decide(summary, trail)

    def skip_command(self, subject: Subject) -> str:
        return self.space.skip_command(subject)

    def end_failed(self, failure: Failure, folder: Path, withdrawn: int) -> HostError:
        error = super().end_failed(failure, folder, withdrawn)
        if keys := self.start.chosen_guest:
            error.hint = (
                f"bisectperf has chosen {keys} for this guest, since the change showed there. For another "
                f"value, give your `run` again with --restart and --set. {error.hint}"
            )
        return error


class _Step(Bisection):
    makes_commits = False

    def __init__(self, preparation: Preparation) -> None:
        super().__init__(preparation)
        if not isinstance(self.space, CommitRange) or self.start.queues:
            raise UsageError(
                "`git bisect` knows only commits, and these ends have other options, patches or packages",
                "Use `bisectperf run`.",
            )
        if self.settings.is_suite:
            raise UsageError(
                "`git bisect` has one verdict for each commit, and this is a suite", "Use `bisectperf run`."
            )
        self.commit = self.space.checked_out()

    def _new_planner(self, start: Start, goal: Goal) -> Planner:
        from bisectperf.search import StepPlanner

        return StepPlanner(start.old, start.new, self.commit, replace(goal, slots=1))

    def records_of(self, plan: Plan, trail: Trail) -> Sequence[Record]:
        """One commit's verdict does not conclude the bisection."""
        summary = plan.summary
        outcome = "unfinished" if summary.phase == "judge" else summary.outcome
        summary = replace(summary, outcome=outcome, verdicts={**trail.summary.verdicts, **summary.verdicts})
        return super().records_of(Plan(summary), trail)


def _choose_earlier(preparation: Preparation) -> None:
    """The bisection that was given the same names, or else the same commits, or else the latest."""
    request = preparation.request
    typed = {*request.good[:1], request.bad}
    commits = {preparation.repository.find(name) for name in typed}

    def has_names(trail: Trail) -> bool:
        named, ends = trail.start.commits_by_name, trail.start.unpatched
        return is_bisection(trail) and {named.get(name) for name in typed} == {ends.old, ends.new}

    def has_commits(trail: Trail) -> bool:
        return is_bisection(trail) and commits == {trail.start.unpatched.old, trail.start.unpatched.new}

    preparation.choose(has_names, has_commits, lambda trail: is_bisection(trail) and not trail.start.kernels)


def _start_anew_if_moved(preparation: Preparation) -> None:
    """An answer about yesterday's branch is none about today's."""
    request, earlier = preparation.request, preparation.earlier
    if earlier and preparation.has_answer:
        for name in moved_names(preparation.repository, earlier.start):
            if name in (*request.good, request.bad) and preparation.repository.find(name):
                preparation.listener.note(f"{name} has moved since the last bisection, so this is a new one.")
                preparation.start_anew()
                return


def _has_ends(trail: Trail, ends: given_ends.GivenEnds, settings: Settings) -> bool:
    start, then = trail.start, trail.invocations[-1].settings
    options = settings.model_dump(mode="json", include={"good", "bad"})
    has_options = all(
        then.get(side, own)[key] == own[key]
        for side, own in options.items()
        for key in own.keys() - {"patches"}
    )
    has_commits = (start.old, start.new) == (ends.old.commit, ends.new.commit)
    return has_options and has_commits and start.packages == ends.packages


def _check_request(preparation: Preparation, makes_commits: bool) -> tuple[Start, Testbed, Space, list[Mark]]:
    """Check the request and all that it needs. An imported log and further good commits become marks."""
    if ready_built.is_asked(preparation):
        start, testbed = ready_built.check_request(preparation)
        preparation.choose(lambda trail: asks_the_same(trail.start, start))
        return start, testbed, KernelRange(start, preparation.listener), []
    repository = preparation.checked_repository()
    patched_ends.fill_in_bad_end(preparation)
    _choose_earlier(preparation)
    _start_anew_if_moved(preparation)
    request = preparation.request
    earlier = preparation.earlier.start if preparation.earlier else None
    log = import_log(repository, request.from_log) if request.from_log else None
    if log:
        keys = log.overrides(preparation.settings).items()
        preparation.override({key: value for key, value in keys if key not in request.overrides})
    settings, search = preparation.settings, preparation.settings.search
    check_terms(repository, settings.terms.old, settings.terms.new)
    ends = given_ends.resolve(preparation, earlier, log)
    old, new = ends.old.commit, ends.new.commit
    chosen: dict[str, Any] = {}
    if preparation.earlier and _has_ends(preparation.earlier, ends, settings):
        chosen = hidden_change.carry_over(preparation)
        preparation.drop_direction_of_other_metric()
        settings = preparation.settings
    preparation.announce_fetching()
    testbed = preparation.open_testbed(
        given_ends.settings_for(ends, settings), [*dict.fromkeys([old, new])], trace=old != new
    )
    own, has_marks = preparation.own_commits if makes_commits else None, bool(log or ends.also_old)
    commits = (
        commit_range(testbed, own, preparation.continued, has_marks, preparation.listener)
        if old != new
        else None
    )
    history = commits.history if commits else None
    testbed.check(ready_built=bool(ends.packages))
    inputs = fingerprint.of_bisection(testbed, ends.packages)
    # Once there are samples, a resume with other inputs is refused when the session is opened.
    is_bound = request.resumes and preparation.continued and preparation.continued.samples
    is_same = (
        earlier
        and (earlier.old, earlier.new) == (old, new)
        and not fingerprint.differences(earlier.inputs, inputs)
    )
    if earlier and (is_same or is_bound):
        differences = earlier.differences  # asking Kconfig again would take a checkout
    else:
        differences = given_ends.differences(preparation, ends, testbed)
    further_goods = history and FurtherGoodCommits(repository, history, search.first_parent)
    start = preparation.new_start(
        [testbed],
        ends.old,
        ends.new,
        commits=count_candidates(history, further_goods.ruled_out(ends.also_old))
        if history and further_goods
        else 0,
        first_parent=search.first_parent,
        paths=search.paths,
        inputs=inputs,
        swapped=ends.swapped,
        also_old=ends.also_old,
        differences=differences,
        packages=ends.packages,
        queues=ends.queues,
        **chosen,
    )
    preparation.choose(lambda trail: asks_the_same(trail.start, start))
    resumed = preparation.continued
    marks = log.marks(resumed.ever_marked if resumed else set()) if log else []
    marks += further_goods.marks(start, resumed.start if resumed else None) if further_goods else []
    if commits and not (differences.options or ends.packages):
        return start, testbed, commits, marks
    return start, testbed, OptionRange(start, commits), marks


@dataclass(frozen=True)
class DryRun:
    start: Start
    ends: tuple[Commit, ...]  # none among ready-built kernels
    also_old: tuple[Commit, ...]
    bases: tuple[str, ...]  # the merge bases, where the old end is no ancestor of the new one
    is_rebased: bool
    merges: int
    build: list[str]
    guest: list[str]
    benchmark: list[str]
    steps: int
    time: TimeEstimate | None  # only for the commits of a kernel


def dry_run(request: RunRequest, listener: Listener) -> DryRun:
    """It builds nothing, and leaves the state folder alone."""
    with (
        tempfile.TemporaryDirectory(prefix="bisectperf-") as folder,
        prepare(State(Path(folder)), request, listener) as preparation,
    ):
        question = Bisection(preparation)
        start, history, testbed = question.start, question.space.history, question.testbed
        commits = [*filter(None, (start.old, start.new, *start.also_old))]
        described = {one.id: one for one in preparation.repository.describe(commits)}
        named = tuple(map(described.__getitem__, commits))
        steps = math.ceil(
            math.log2(max(1, start.commits, len(start.differences.options), len(start.kernels) - 1))
        )
        space = question.space if testbed.settings.build.makes_kernels else None
        return DryRun(
            steps=steps,
            time=estimate(testbed, space.hints, steps) if isinstance(space, CommitRange) else None,
            start=start,
            ends=named[:2],
            also_old=named[2:],
            bases=tuple(history.bases) if history else (),
            is_rebased=bool(history and history.own_tip),
            merges=sum(len(parents) > 1 for parents in history.parents) if history else 0,
            build=testbed.describe_build(start.old) if commits else [],
            guest=testbed.guest.describe(),
            benchmark=_benchmark_commands(testbed),
        )


def _benchmark_commands(testbed: Testbed) -> list[str]:
    if testbed.settings.is_suite:
        lines = []
        for name in testbed.settings.benchmarks:
            own, cause = testbed.of(name), testbed.unusable.get(name)
            apart = ", in a boot of its own" * (testbed.guest.boots and own.needs_own_boot)
            lines += (
                [f"## {name} cannot run: {cause}"]
                if cause
                else [f"## {name}{apart}", *_benchmark_commands(own)]
            )
        return lines
    settings = testbed.settings.benchmark
    scripts_by_time = {
        "once a boot": settings.setup,
        "before each run": settings.before_run,
        "each run": (testbed.benchmark.describe(),),
        "after each run": (settings.metric_command,),
        "at the end of a boot": settings.teardown,
    }
    return [
        line for when, scripts in scripts_by_time.items() if any(scripts) for line in (f"# {when}", *scripts)
    ]
