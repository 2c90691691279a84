"""Several machines that work for one planner, on a simulated clock.

The planner is asked whenever a plan ends. Nothing is built ahead, and kernels move between machines for free.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.simulation.executor import Machine, SimulatedExecutor
from bisectperf.model import Summary
from bisectperf.planning import Planner, Request


@dataclass
class _Job:
    requests: Sequence[Request]
    steps: Iterator[float]
    due_s: float  # when its current step ends


class Cluster:
    def __init__(self, executor: SimulatedExecutor, machines: Sequence[Machine]) -> None:
        self.executor = executor
        self.machines = machines
        self.clock_s = 0.0
        self._jobs: dict[int, _Job] = {}  # by machine

    def finish(self, planner: Planner) -> Summary:
        while (summary := self._fill(planner)).outcome == "unfinished":
            self._await_an_end()
        return summary

    def _fill(self, planner: Planner) -> Summary:
        """Hand out plans until all machines are busy, or the planner has none."""
        while True:
            pending = [request for job in self._jobs.values() for request in job.requests]
            plan = planner.plan(self.executor.evidence(pending))
            for place, job in list(self._jobs.items()):
                if all(request in plan.useless for request in job.requests):
                    del self._jobs[place]
            if not plan.requests:
                if plan.summary.outcome == "unfinished" and not self._jobs:
                    raise ValueError("the planner waits, but nothing is pending")
                return plan.summary
            if self.executor.unusable.intersection(request.subject for request in plan.requests):
                raise ValueError("the planner asks for a subject that is known to be unusable")
            place = min(set(range(len(self.machines))) - self._jobs.keys())
            steps = self.executor.carry_out(plan.requests, self.machines[place])
            self._jobs[place] = _Job(plan.requests, steps, self.clock_s)
            if len(self._jobs) == len(self.machines):
                return plan.summary

    def _await_an_end(self) -> None:
        while True:
            place, job = min(self._jobs.items(), key=lambda item: item[1].due_s)
            self.clock_s = job.due_s
            seconds = next(job.steps, None)
            if seconds is None:
                del self._jobs[place]
                return
            job.due_s += seconds
