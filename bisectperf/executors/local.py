"""Carries plans out in this process, one request after the other."""

from __future__ import annotations

from collections.abc import Sequence

from bisectperf.executors.base import ExecutorContext, Results
from bisectperf.executors.request_runner import RequestRunner
from bisectperf.model import Subject
from bisectperf.planning import Plan, Request


class LocalExecutor:
    slots = 1
    pending: Sequence[Request] = ()

    def __init__(self, context: ExecutorContext) -> None:
        self._trail = context.trail
        self._run_timeout_s = context.run_timeout_s
        self._runner = RequestRunner(
            context.testbeds, guest_setups=context.trail.guests, modules=context.trail.wanted_modules
        )

    def advance(self, plan: Plan) -> Results:
        return self.carry_out(plan.requests)

    def carry_out(self, requests: Sequence[Request]) -> Results:
        is_first = not self._trail.samples and self._trail.start.follows is None
        # All builds come first, so that none lies between two runs that are to be compared.
        for request in requests:
            if not self._runner.has_kernel(request.subject):
                kernel, build = self._runner.build(request, reuse=True)
                yield build
                if kernel.module_requests is not None and is_first and request is requests[0]:
                    # Once the next kernel is built, this one would have to be linked again for a module.
                    yield from self._runner.try_set_up(request)
        marks, measured = self._trail.mark_count, [request for request in requests if request.runs]
        if not measured:
            return
        with self._runner.lock_cpus_for_measuring(measured[0].subject):
            for request in measured:
                if self._trail.mark_count != marks:
                    return  # the user has marked a commit, so the plan is out of date
                yield from self._runner.measure(request, self._run_timeout_s)

    def rebuild(self, subject: Subject) -> Results:
        _, build = self._runner.build(Request(subject, 0, "control"), reuse=False)
        yield build

    def close(self) -> None:
        pass
