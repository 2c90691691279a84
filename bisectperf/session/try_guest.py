"""The question whether the ends of a bisection differ in any metric, in one guest."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from bisectperf.errors import UsageError
from bisectperf.journal import Record, Trail
from bisectperf.measure.suite import benchmark_of
from bisectperf.model import TRY, Subject, Summary, TriedGuest
from bisectperf.planning import Evidence, Plan, Request
from bisectperf.report import labels
from bisectperf.session.follow_up import FollowUp
from bisectperf.session.other_metrics import look_at, names_metric
from bisectperf.session.preparation import Preparation
from bisectperf.system import hashing

OUT_OF_TIME = "the time is used up"


def id_of(parent: Trail, guest: TriedGuest) -> str:
    return hashing.digest(parent.start.id, guest.name)[:12]


class Trying(FollowUp):
    """Measures the ends in one guest. In the bisection's own, only the suspected metrics are looked at."""

    def __init__(
        self, preparation: Preparation, guest: TriedGuest, expected: dict[str, float], left_s: float
    ) -> None:
        super().__init__(preparation, is_other_guest=bool(guest.settings))
        self._guest, self._expected, self._left_s = guest, expected, left_s
        self._look = look = look_at(self.parent, self.testbed)
        if not guest.settings:
            names = (self.start.metric, *expected, *guest.looked_at)
            self._look = replace(
                look, metrics={key: one for key, one in look.metrics.items() if key in names}
            )
        self._may_decide = [name for name in self._look.metrics if self._can_decide(name)]
        self._result = guest
        id = id_of(self.parent, guest)
        self.begin("try", look.ends, self.parent.follow_ups.get(id), id)

    def _can_decide(self, metric: str) -> bool:
        settings, own = self.settings, self.settings.benchmark
        if metric == self.start.metric:
            return bool(self._guest.settings)
        with contextlib.suppress(UsageError):
            benchmark_of(settings.model_copy(update={"benchmark": own.model_copy(update={"metric": metric})}))
            return not names_metric(settings)
        return False

    def plan(self, trail: Trail, evidence: Evidence) -> Plan:
        ends, samples = self._look.ends, evidence.samples
        usable = [end for end in ends if end not in evidence.unusable]
        unbuilt = [Request(end, 0, TRY) for end in usable if end not in evidence.built]
        if evidence.pending or (unbuilt and usable == [*ends]):  # a round belongs on one machine
            return Plan(Summary(), () if evidence.pending else unbuilt)
        if usable != [*ends]:
            result = self._after_failure(trail, usable)
            requests = [Request(end, 1, TRY) for end in usable]
        elif samples[1:] and evidence.built[ends[0]] == evidence.built[ends[1]]:
            # It takes a run to know which modules belong to it.
            result = TriedGuest(cause="both ends build the very same kernel")
        else:
            result = self._look.judge(samples, self._expected, self._may_decide)
            requests = self._look.next_round(samples, self.start.seed)
        if result:
            self._result = replace(
                result, settings=self._guest.settings, runs=len(samples), seconds=evidence.spent_s
            )
            return Plan(Summary("compared", "done"))
        if evidence.spent_s > self._left_s:
            raise UsageError(OUT_OF_TIME)
        return Plan(Summary(), requests)

    def _after_failure(self, trail: Trail, usable: Sequence[Subject]) -> TriedGuest | None:
        """An end that never gets through in time, while the other easily does, is the slower one."""
        failure = next(one for one in reversed(trail.failures) if one.action == "skip")
        name = labels.name(self.parent, failure.subject)
        cause = f"{name} {labels.FAILURE_VERBS[failure.stage]}: {failure.cause}"
        is_alone = all(run.subject in usable and run.seconds < failure.seconds / 2 for run in trail.samples)
        if not (failure.stage == "timeout" and is_alone and usable and self._guest.settings):
            return TriedGuest(cause=cause)
        return TriedGuest(cause=cause, shows=self.start.metric) if trail.samples[1:] else None

    def records_of(self, plan: Plan, trail: Trail) -> Sequence[Record]:
        return [] if plan.summary.outcome == "unfinished" else [self._result, plan.summary]
