"""What the user can ask of a state folder. Each question is a subclass, and one loop answers them all."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from bisectperf.config import Settings
from bisectperf.errors import HostError
from bisectperf.journal import Record, Trail
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Failure, Start, Subject, Summary
from bisectperf.planning import Evidence, Goal, Plan
from bisectperf.session import failures, fingerprint, samples
from bisectperf.session.planner_input import goal_of


class Question:
    """Its constructor checks the request and writes nothing. The loop calls `plan` until it concludes."""

    def __init__(self, start: Start, testbeds: Mapping[str, Testbed]) -> None:
        self.start = start
        self.testbeds = testbeds  # by variant
        # These must work. Their failure stops the loop, and they show whether another failure is the host's.
        self.ends: Sequence[Subject] = ()
        self.first_records: list[Record] = []  # they go into the journal together with the start
        self.diffs: dict[str, bytes] = {}  # of the subjects' patches, by id
        self.follows: Trail | None = None  # the question that this one adds to
        self.slots = 1  # how many plans the executor can carry out at once; the loop sets it

    @property
    def testbed(self) -> Testbed:
        """That of the first variant, or the only one."""
        return next(iter(self.testbeds.values()))

    @property
    def settings(self) -> Settings:
        return self.testbed.settings

    def of(self, benchmark: str) -> Self:
        """The same question about one benchmark of its suite."""
        part = copy.copy(self)
        part.testbeds = {variant: testbed.of(benchmark) for variant, testbed in self.testbeds.items()}
        return part

    def fingerprint(self) -> dict[str, str]:
        """That of its testbeds, with the ready-built kernels of its start."""
        start = self.start
        if not start.is_comparison:
            return fingerprint.of_bisection(self.testbed, start.packages, start.kernels)
        kernels = {start.names[one.commit or one.image]: one for one in start.given}
        return fingerprint.of_comparison(self.testbeds, kernels)

    def goal(self, trail: Trail, is_gate: bool = False) -> Goal:
        from bisectperf.search.decisions.false_alarms import goal_in_suite

        goal = replace(goal_of(self.settings, trail.start), slots=self.slots)
        count, stated = len(self.settings.benchmarks), self.settings.search.model_fields_set
        if count or is_gate or "max_flat" in stated:
            return goal_in_suite(goal, count or 1, "min_change" in stated)
        return goal

    def records_at_opening(self, trail: Trail) -> Sequence[Record]:
        """They follow the start, and precede the invocation."""
        return ()

    def plan(self, trail: Trail, evidence: Evidence) -> Plan:
        """What to measure next, or else a summary with an outcome. It depends on its arguments alone."""
        raise NotImplementedError

    def with_other_metric(self, summary: Summary, trail: Trail) -> Start | None:
        """The start, if another metric is to decide from now on."""
        start = trail.start
        may_be_worse = any(
            not one.real or start.assumed or (one.change.value < 0) == (start.better == "higher")
            for one in summary.comparisons
            if one.verdict != "same"
        )
        if may_be_worse and self.settings.compare.fail_if_worse:
            return None  # a plainer gain in another result must not clear it
        return samples.with_other_result(trail, summary.outcome)

    def records_of(self, plan: Plan, trail: Trail) -> Sequence[Record]:
        """What the journal is to say about the plan."""
        return [] if plan.summary == trail.summary else [plan.summary]

    def report_records(self, trail: Trail) -> Sequence[Record]:
        """What the reports need and the journal still lacks. Most calls find nothing."""
        return ()

    def subjects_to_decide(self, summary: Summary, trail: Trail) -> Sequence[Subject]:
        """Those whose results would end an inconclusive search, the most useful first."""
        return ()

    def skip_command(self, subject: Subject) -> str:
        """The command with which the user can skip the subject, or an empty string."""
        return ""

    def end_failed(self, failure: Failure, folder: Path, withdrawn: int) -> HostError:
        """`withdrawn` is the number of skips that no longer count because of this failure."""
        return failures.end_failed(self.start, failure, folder, withdrawn=withdrawn)
