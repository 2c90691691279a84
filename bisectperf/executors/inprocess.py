"""Runs trials in this process, one after the other."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bisectperf.contracts import Kernel
from bisectperf.errors import CommitError
from bisectperf.executors.base import Ledger, TrialFailed
from bisectperf.measuring import Measurement
from bisectperf.model import Build, Failure, Subject
from bisectperf.planning import Plan, Request
from bisectperf.system import host
from bisectperf.trial import Rig


class InProcess:
    slots = 1
    pending: Sequence[Request] = ()

    def __init__(self, rigs: Mapping[str, Rig], ledger: Ledger) -> None:
        self._rigs = rigs  # by variant
        self._ledger = ledger
        self._kernels: dict[Subject, Kernel] = {}

    def advance(self, plan: Plan) -> None:
        self.carry_out(plan.requests)

    def carry_out(self, requests: Sequence[Request]) -> None:
        # All builds come first, so that none lies between two runs that are to be compared.
        for request in requests:
            kernel = self._kernels.get(request.subject)
            if kernel is None or not kernel.folder.exists():
                self.build(request, reuse=True)
        self.measure(requests, self._kernels)

    def rebuild(self, subject: Subject) -> None:
        self.build(Request(subject, 0, "control"), reuse=False)

    def close(self) -> None:
        pass

    def build(self, request: Request, reuse: bool) -> Kernel:
        rig = self._rigs[request.subject.variant]
        with rig.turn(request.subject, measuring=False), self._attributed(request):
            kernel, build = rig.build(request.subject, reuse=reuse)
        self._kernels[request.subject] = kernel
        known = {(old.subject, old.kernel) for old in self._ledger.trail.standing if isinstance(old, Build)}
        if not build.cached or (build.subject, build.kernel) not in known:
            self._ledger.record(build)
        return kernel

    def measure(self, requests: Sequence[Request], kernels: Mapping[Subject, Kernel]) -> None:
        marks, first = self._ledger.trail.mark_count, requests[0].subject
        with self._rigs[first.variant].turn(first, measuring=True):
            for request in requests:
                if self._ledger.trail.mark_count != marks:
                    return  # the user has stepped in, so the plan is out of date
                self._measure(request, kernels[request.subject])

    def _measure(self, request: Request, kernel: Kernel) -> None:
        ledger, variant = self._ledger, request.subject.variant
        rig = self._rigs[variant]
        per_boot = rig.settings.benchmark.runs_per_boot or request.runs
        for done in range(0, request.runs, per_boot):
            with self._attributed(request, kernel):
                if (choice := ledger.trail.guests.get(variant)) is None:
                    ledger.record(choice := replace(rig.choose(kernel), variant=variant))
                part = replace(request, runs=min(per_boot, request.runs - done))
                rig.measurer.measure(
                    Measurement(part, kernel, choice, ledger.run_timeout_s(rig.settings)), ledger.record
                )

    @contextlib.contextmanager
    def _attributed(self, request: Request, kernel: Kernel | None = None) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except CommitError as error:
            failure = Failure(
                subject=request.subject,
                stage=error.stage,
                action="stop",
                cause=str(error),
                log=self._rigs[request.subject.variant].state.stored(error.log),
                kernel=kernel.hash if kernel else "",
                machine=host.machine_name(),
                purpose=request.purpose,
                about=request.about,
                seconds=time.monotonic() - began,
            )
            raise TrialFailed(failure) from error
