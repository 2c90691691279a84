"""Builds and measures single requests on this machine, for the local executor and for a cluster's agent."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from bisectperf.built_kernel import Kernel
from bisectperf.config import Settings
from bisectperf.errors import CommitError, HostError, TransientError, UsageError
from bisectperf.executors.base import Fault, Results, SubjectFailed, TransientSubjectError
from bisectperf.model import END_PROFILE, Build, GuestSetup, Subject
from bisectperf.planning import Request
from bisectperf.system import awake_clock, host
from bisectperf.system.generators import consuming
from bisectperf.testbed.measure import Measurement
from bisectperf.testbed.testbed import Testbed


class RequestRunner:
    def __init__(
        self,
        testbeds: Mapping[str, Testbed],
        *,
        guest_setups: Mapping[str, GuestSetup] | None = None,
        can_build: bool = True,
        modules: Callable[[], Collection[str]] = tuple,
    ) -> None:
        """Both mappings are by variant. A runner that cannot build measures the kernels that it adopts.

        `modules` tells which ones guests have asked for so far.
        """
        self._modules = modules
        self._testbeds = testbeds
        self._guest_setups = dict(guest_setups or {})
        self._can_build = can_build
        self._kernels: dict[Subject, Kernel] = {}
        self._kernel_files: dict[Subject, list[Path]] = {}
        self._last_built: Subject | None = None

    def has_kernel(self, subject: Subject) -> bool:
        kernel = self._kernels.get(subject)
        return kernel is not None and self._is_complete(subject) and not kernel.may_lack(self._modules())

    def adopt(self, kernel: Kernel, files: list[Path]) -> None:
        """Take a finished kernel, with the list of the files that it must have."""
        self._kernels[kernel.subject], self._kernel_files[kernel.subject] = kernel, files

    def build(self, request: Request, *, reuse: bool) -> tuple[Kernel, Build]:
        with self._testbeds[request.subject.variant].lock_cpus(request.subject, measuring=False):
            return self._build(request, reuse)

    def lock_cpus_for_measuring(self, subject: Subject) -> AbstractContextManager[None]:
        return self._testbeds[subject.variant].lock_cpus(subject, measuring=True)

    def measure(self, request: Request, run_timeout_s: Callable[[Settings], float]) -> Results:
        """Measure a kernel that was built or adopted. The caller holds the lock on the CPUs."""
        subject = request.subject
        testbed, kernel = self._testbeds[subject.variant], self._kernels[subject]
        maybe_overwritten = subject.commit and subject.to_build != self._last_built
        if maybe_overwritten and self._can_build and not testbed.builder.is_self_contained(kernel):
            kernel, build = self._build(request, reuse=False)
            yield build
        per_boot = testbed.settings.benchmark.runs_per_boot or request.runs
        for done in range(0, request.runs, per_boot):
            with self._attributing_errors(request, kernel):
                yield from self._choose_guest(kernel)
                measurement = Measurement(
                    request=replace(request, runs=min(per_boot, request.runs - done)),
                    kernel=kernel,
                    guest_setup=self._guest_setups[subject.variant],
                    timeout_s=run_timeout_s(testbed.settings),
                )
                with consuming(testbed.measurer.measure(measurement)) as results:
                    for result in results:
                        self._require_complete(subject)
                        yield result

    def try_set_up(self, request: Request) -> Results:
        """Boot a kernel that was built, and run nothing but the set-up. That raises what a run would."""
        subject = request.subject
        testbed, kernel = self._testbeds[subject.variant], self._kernels[subject]
        with self.lock_cpus_for_measuring(subject), self._attributing_errors(request, kernel):
            yield from self._choose_guest(kernel)
            folder = testbed.state.new_folder("boots", subject)
            with testbed.measurer.booted(kernel, self._guest_setups[subject.variant], folder):
                pass

    def _choose_guest(self, kernel: Kernel) -> Results:
        variant = kernel.subject.variant
        if variant not in self._guest_setups:
            self._guest_setups[variant] = replace(self._testbeds[variant].choose(kernel), variant=variant)
            yield self._guest_setups[variant]

    def _build(self, request: Request, reuse: bool) -> tuple[Kernel, Build]:
        subject, built_before, self._last_built = request.subject, self._last_built, None
        with self._attributing_errors(request):
            kernel, build = self._testbeds[subject.variant].build(
                subject, reuse=reuse, modules=self._modules()
            )
        self._last_built = built_before if kernel.cached else subject.to_build
        self.adopt(kernel, [kernel.folder, *kernel.folder.rglob("*")])
        return kernel, build

    def _is_complete(self, subject: Subject) -> bool:
        return all(map(os.path.lexists, self._kernel_files[subject]))

    def _require_complete(self, subject: Subject) -> None:
        """A kernel that has lost files, for example to a cache cleaner, says nothing about its commit."""
        if not self._is_complete(subject):
            raise TransientError(f"files were deleted from {self._kernels[subject].folder}")

    @contextlib.contextmanager
    def _attributing_errors(self, request: Request, kernel: Kernel | None = None) -> Iterator[None]:
        """Turn the errors of the block into ones that name the subject."""
        subject, began = request.subject, awake_clock.now()
        try:
            try:
                yield
            except Exception as error:
                if kernel:
                    self._require_complete(subject)
                if kernel and request.purpose == END_PROFILE and isinstance(error, HostError | UsageError):
                    raise CommitError("benchmark", str(error)) from error  # the search can do without it
                raise
        except TransientError as error:
            raise TransientSubjectError(f"with {subject.short}, {error}", error.hint, subject) from error
        except CommitError as error:
            fault = Fault(
                request=request,
                stage=error.stage,
                cause=str(error),
                log=self._testbeds[subject.variant].state.stored(error.log),
                kernel=kernel.hash if kernel else "",
                machine=host.machine_name(),
                seconds=awake_clock.now() - began,
            )
            raise SubjectFailed(fault) from error
