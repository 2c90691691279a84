"""Runs trials in this process, one after the other."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisectperf.built_kernel import Kernel
from bisectperf.errors import CommitError, TransientError
from bisectperf.executors.base import Ledger, TrialFailed, TrialTroubled
from bisectperf.model import Boot, Build, Failure, Sample, Subject
from bisectperf.planning import Plan, Request
from bisectperf.system import clock, host
from bisectperf.testbed.measure import Measurement
from bisectperf.testbed.testbed import Testbed


class LocalExecutor:
    slots = 1
    pending: Sequence[Request] = ()

    def __init__(self, testbeds: Mapping[str, Testbed], ledger: Ledger, *, has_tree: bool = True) -> None:
        """Without the tree, it can only measure kernels that it is given."""
        self._testbeds = testbeds  # by variant
        self._ledger = ledger
        self._has_tree = has_tree
        self._kernels: dict[Subject, Kernel] = {}
        self._contents: dict[Subject, list[Path]] = {}  # the files of each kernel
        self._last_built: Subject | None = None

    def advance(self, plan: Plan) -> None:
        self.carry_out(plan.requests)

    def carry_out(self, requests: Sequence[Request]) -> None:
        # All builds come first, so that none lies between two runs that are to be compared.
        for request in requests:
            if request.subject not in self._kernels or not self._is_whole(request.subject):
                self.build(request, reuse=True)
        self.measure(requests)

    def rebuild(self, subject: Subject) -> None:
        self.build(Request(subject, 0, "control"), reuse=False)

    def close(self) -> None:
        pass

    def build(self, request: Request, reuse: bool) -> Kernel:
        with self._testbeds[request.subject.variant].turn(request.subject, measuring=False):
            return self._build(request, reuse)

    def _build(self, request: Request, reuse: bool) -> Kernel:
        subject, before, self._last_built = request.subject, self._last_built, None
        with self._attributed(request):
            kernel, build = self._testbeds[subject.variant].build(subject, reuse=reuse)
        self._last_built = before if kernel.cached else subject
        self.adopt(kernel, [kernel.folder, *kernel.folder.rglob("*")])
        known = {(old.subject, old.kernel) for old in self._ledger.trail.standing if isinstance(old, Build)}
        if not build.cached or (build.subject, build.kernel) not in known:
            self._ledger.record(build)
        return kernel

    def adopt(self, kernel: Kernel, contents: list[Path]) -> None:
        """Take a kernel that was built elsewhere, with the list of its files."""
        self._kernels[kernel.subject], self._contents[kernel.subject] = kernel, contents

    def measure(self, requests: Sequence[Request]) -> None:
        marks, first = self._ledger.trail.mark_count, requests[0].subject
        with self._testbeds[first.variant].turn(first, measuring=True):
            for request in requests:
                if self._ledger.trail.mark_count != marks:
                    return  # the user has stepped in, so the plan is out of date
                self._measure(request, self._kernels[request.subject])

    def _measure(self, request: Request, kernel: Kernel) -> None:
        ledger, variant = self._ledger, request.subject.variant
        testbed = self._testbeds[variant]
        overwritten = request.subject.commit and request.subject != self._last_built
        if overwritten and self._has_tree and not testbed.builder.is_self_contained(kernel):
            kernel = self._build(request, reuse=False)
        per_boot = testbed.settings.benchmark.runs_per_boot or request.runs
        for done in range(0, request.runs, per_boot):
            with self._attributed(request, kernel):
                if (choice := ledger.trail.guests.get(variant)) is None:
                    ledger.record(choice := replace(testbed.choose(kernel), variant=variant))
                part = replace(request, runs=min(per_boot, request.runs - done))
                measurement = Measurement(part, kernel, choice, ledger.run_timeout_s(testbed.settings))
                testbed.measurer.measure(measurement, partial(self._record, request.subject))

    def _record(self, subject: Subject, record: Boot | Sample) -> None:
        self._require_whole(subject)
        self._ledger.record(record)

    def _is_whole(self, subject: Subject) -> bool:
        return all(map(os.path.lexists, self._contents.get(subject, ())))

    def _require_whole(self, subject: Subject) -> None:
        """A kernel that has lost files, as to a cleaner of caches, says nothing about its commit."""
        if not self._is_whole(subject):
            raise TransientError(f"files were deleted from {self._kernels[subject].folder}")

    @contextlib.contextmanager
    def _attributed(self, request: Request, kernel: Kernel | None = None) -> Iterator[None]:
        began = clock.now()
        try:
            try:
                yield
            except Exception:
                if kernel:
                    self._require_whole(request.subject)
                raise
        except TransientError as error:
            name = request.subject.commit[:12] or request.subject.image
            raise TrialTroubled(f"with {name}, {error}", error.hint, request.subject) from error
        except CommitError as error:
            failure = Failure(
                subject=request.subject,
                stage=error.stage,
                action="stop",
                cause=str(error),
                log=self._testbeds[request.subject.variant].state.stored(error.log),
                kernel=kernel.hash if kernel else "",
                machine=host.machine_name(),
                purpose=request.purpose,
                about=request.about,
                seconds=clock.now() - began,
            )
            raise TrialFailed(failure) from error
