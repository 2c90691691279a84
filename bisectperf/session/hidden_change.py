"""Looks at other metrics and in other guests, before a bisection says that its ends do not differ.

The bisection pauses for that. A metric that has moved takes over in the same question, while a guest that
shows a change gets a question of its own, because its samples do not compare with the earlier ones.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from bisectperf.errors import HostError, TransientError, UsageError
from bisectperf.journal import Record, State, Trail
from bisectperf.journal.store import StateDeleted
from bisectperf.measure import wanted_modules
from bisectperf.measure.testbed import Testbed
from bisectperf.model import TRY, Summary, TriedGuest
from bisectperf.planning import Plan
from bisectperf.report.content import tried_guests
from bisectperf.session import other_guests
from bisectperf.session.open import ask, asks_the_same
from bisectperf.session.other_metrics import look_at, names_metric
from bisectperf.session.preparation import Preparation, prepare
from bisectperf.session.request import Listener, RunRequest
from bisectperf.session.try_guest import OUT_OF_TIME, Trying, id_of

# Ruling out a small change can take hundreds of runs. So once these have shown no sign of one, a guest is
# tried as soon as the runs so far have cost as much as it would.
EARLY_RUNS = 24
_LEAST_BUILD_S = 120.0  # since the ends may have come from the cache
SUSPECT_CHANCES = {False: 0.001, True: 0.02}  # for a metric to get fresh runs: early, and at the end
_BUDGET_S = 6 * 3600.0  # for all other guests, unless search.max_time is set


class HiddenChange:
    """It lasts for one invocation. All that it has found out is in the journal."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._seen: set[str] = set()  # the guests that this invocation has dealt with
        self._step: TriedGuest | None = None
        self._expected: dict[str, float] = {}

    @property
    def needs_pause(self) -> bool:
        """Whether the last `check` has found something to look at first."""
        return self._step is not None

    def check(self, plan: Plan, trail: Trail, testbed: Testbed) -> Plan:
        """The bisection's plan, or one without requests if it has to pause."""
        summary = plan.summary
        if self._has_step(trail, summary, testbed):
            return Plan(replace(summary, outcome="unfinished", phase=TRY, notes=()))
        causes = {one.cause for one in trail.tried.values() if one.name in self._seen}
        if summary.outcome == "no-difference" and OUT_OF_TIME in causes:
            note = "The ends do not differ so far, but not all was tried.\nRaise search.max_time, and resume."
            return Plan(replace(summary, outcome="inconclusive", notes=(*summary.notes, note)))
        return plan

    def _has_step(self, trail: Trail, summary: Summary, testbed: Testbed) -> bool:
        self._step, change = None, summary.package_change or summary.change
        is_over = summary.outcome == "no-difference"
        is_flat = summary.outcome == "unfinished" and change and change.low < 0 < change.high
        if not (is_over or (is_flat and summary.improved is None and len(trail.samples) >= EARLY_RUNS)):
            return False
        if testbed.settings.search.threshold is not None:  # it is about one metric in one guest
            return False
        from bisectperf.search.planners.any_metric import LARGE_CHANGE

        start, settings, look = trail.start, testbed.settings, look_at(trail, testbed)
        runs = [one for one in trail.standing_samples if one.subject in look.ends]
        is_same = len({run.subject.as_booted(run.kernel) for run in runs}) < 2
        tried = {
            name: replace(one, shows="") if names_metric(settings) and one.shows != start.metric else one
            for name, one in trail.tried.items()
            if name in self._seen or not one.is_put_off
        }
        own = tried.get("", TriedGuest())
        self._expected = {} if is_same else look.suspects(runs, SUSPECT_CHANCES[is_over])
        self._expected.pop(start.metric, None)
        is_suspected = self._expected.keys() - own.looked_at and not own.cause
        if (own.shows and not own.is_better) or is_suspected:
            self._step = own if own.shows and not is_suspected else TriedGuest(looked_at=own.looked_at)
            return True
        guests: list[other_guests.OtherGuest] = []
        if settings.search.other_guests and not start.shown_with:
            texts = wanted_modules.texts_of(settings, testbed.benchmark)
            guests = other_guests.choose(settings, texts, runs[:6], is_built=not look.ends[0].image)
        build_s = max(_LEAST_BUILD_S, max((build.seconds for build in trail.builds), default=0))
        runs_s = sum(run.seconds for run in runs) + sum(boot.seconds for boot in trail.boots)
        may_build = is_over or runs_s > 2 * build_s
        due = [one for one in guests if (may_build if one.needs_builds else not is_same)]
        # Between two releases something has often improved. That is bisected only if nothing is worse.
        worse = {name: replace(one, shows="") if one.is_better else one for name, one in tried.items()}
        self._step, self._expected = other_guests.next_step(due, worse), {start.metric: LARGE_CHANGE}
        if not self._step and (may_build or due == guests):
            self._step = own if own.shows else other_guests.next_step(due, tried)
        return self._step is not None

    def go_on(self, state: State, trail: Trail, request: RunRequest) -> tuple[State, RunRequest] | None:
        """Does what the bisection has paused for, and returns how to resume it. None if it has its answer.

        `request` is the user's, whose budgets and other keys hold in each guest.
        """
        step, start = self._step, trail.start
        keys = {key: value for key, value in request.overrides.items() if not key.startswith("benchmark.")}
        resume = RunRequest(command=request.command, overrides=keys)
        if not step:
            is_misled = trail.summary.outcome == "no-difference" and start.shown_with
            first = _having(state, trail, {}) if is_misled else None
            return (first, resume) if first and _withdraw_find(first, trail) else None
        here = _having(state, trail, start.shown_with)
        assert here
        if not step.shows:
            self._try(here, step)
            return here, resume
        self._listener.note(tried_guests.announcement(trail, step))
        begun = _having(state, trail, step.settings) if step.settings else None
        return begun or here, replace(resume, shown_by=step)

    def _try(self, state: State, step: TriedGuest) -> None:
        """What goes wrong on this host is put down to that guest, which the next invocation tries again."""
        self._seen.add(step.name)
        with prepare(state, RunRequest(), self._listener) as preparation:
            parent, limit_s = preparation.earlier, preparation.settings.search.max_time
            assert parent
            left_s = limit_s - parent.spent_s if limit_s else _BUDGET_S
            left_s -= sum(one.seconds for one in parent.tried.values() if one.name != step.name)
            try:
                if left_s <= 0:
                    raise UsageError(OUT_OF_TIME)
                preparation.override(other_guests.overrides(step.settings, preparation.settings))
                self._listener.note(tried_guests.trying(parent, step, [*self._expected]))
                ask(preparation, Trying(preparation, step, self._expected, left_s))
            except (TransientError, StateDeleted):
                raise
            except (HostError, UsageError) as error:
                with state.open() as journal:
                    own = journal.trail.follow_ups.get(id_of(parent, step))
                    spent_s = own.spent_s if own else 0.0
                    journal.append(replace(step, cause=str(error), is_put_off=True, seconds=spent_s))


def _withdraw_find(first: State, trail: Trail) -> bool:
    """Tells the first question that the guest of this trail has misled it. False if it knows no such find."""
    with first.hold(), first.open() as journal:
        find = journal.trail.tried.get(trail.start.chosen_guest)
        if not (find and find.shows and find.shows in (trail.start.metric, trail.start.first_metric)):
            return False
        change = find.change if trail.start.first_metric else trail.summary.change
        journal.append(replace(find, shows="", moved={}, change=change, is_bisected=True))
    return True


def _having(state: State, trail: Trail, shown_with: dict[str, Any]) -> State | None:
    """The state that names the question with the ends of this trail, in that guest."""
    wanted = replace(trail.start, shown_with=shown_with)
    with replace(state, question=None).open() as journal:
        numbers = [n for n, one in enumerate(journal.questions, 1) if asks_the_same(one.start, wanted)]
    return replace(state, question=numbers[-1]) if numbers else None


def carry_over(preparation: Preparation) -> dict[str, Any]:
    """Applies the guest and the metric that the question has come to. Returns them as fields of its Start."""
    if not (earlier := preparation.continued):
        return {}
    request, settings, start = preparation.request, preparation.settings, earlier.start
    lead = request.shown_by or TriedGuest()
    shown_with, metric = lead.settings or start.shown_with, lead.shows or start.metric
    first_metric = start.first_metric or (start.metric if metric != start.metric else "")
    keys = other_guests.overrides(shown_with, settings)
    is_changed = first_metric or (earlier.invocations[-1].metric and not earlier.invocations[0].metric)
    if metric != start.metric or (is_changed and not settings.benchmark.metric):
        keys["benchmark.metric"] = metric
    preparation.override(keys)
    is_ours = preparation.settings.benchmark.metric == metric
    return {"shown_with": shown_with, "first_metric": first_metric if is_ours else ""}


def records_for_new_question(first: Trail, guest: TriedGuest) -> list[Record]:
    """What the question in another guest takes over from the one in the first."""
    own = first.tried.get("", TriedGuest())
    change = first.summary.package_change or first.summary.change
    own = TriedGuest(change=change, runs=len(first.samples) + own.runs, seconds=first.spent_s + own.seconds)
    modules = first.follow_ups[id_of(first, guest)].module_requests
    return [own, *tried_guests.guests(first), *first.standing_marks, *modules]
