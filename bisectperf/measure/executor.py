"""What an executor must do, and the one that builds and measures in this process."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TypeVar

from bisectperf.built_kernel import Kernel
from bisectperf.config import Settings
from bisectperf.errors import CommitError, HostError, TransientError, UsageError
from bisectperf.journal import Trail
from bisectperf.measure.boot import Measurement, RunResult
from bisectperf.measure.testbed import Testbed
from bisectperf.model import END_PROFILE, Action, Boot, Build, Failure, GuestSetup, Stage, Subject
from bisectperf.planning import Plan, Request
from bisectperf.progress import Progress
from bisectperf.system import clock, host

Result = Build | GuestSetup | Boot | RunResult
Results = Generator[Result, None, None]


@dataclass(frozen=True)
class Fault:
    """A subject did not apply, build, boot or run. It becomes a Failure once an action has been decided."""

    request: Request
    stage: Stage
    cause: str
    log: str
    kernel: str
    machine: str
    seconds: float

    @property
    def subject(self) -> Subject:
        return self.request.subject

    def as_failure(self, action: Action) -> Failure:
        return Failure(
            subject=self.subject,
            stage=self.stage,
            action=action,
            cause=self.cause,
            log=self.log,
            kernel=self.kernel,
            machine=self.machine,
            purpose=self.request.purpose,
            about=self.request.about,
            seconds=self.seconds,
            length_s=self.request.length_s if self.stage in ("benchmark", "timeout") else 0,
        )


class SubjectFailed(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


class TransientSubjectError(TransientError):
    """The host disturbed one subject's build or runs, perhaps because of what that subject does."""

    def __init__(self, message: str, hint: str = "", subject: Subject | None = None) -> None:
        super().__init__(message, hint)
        self.subject = subject


@dataclass(frozen=True)
class ExecutorContext:
    testbeds: Mapping[str, Testbed]  # by variant
    trail: Trail  # only to be read; it grows as the yielded results are recorded
    refresh_trail: Callable[[], object]  # reads the marks that the user has made meanwhile
    run_timeout_s: Callable[[Settings], float]
    progress: Progress
    journal_id: str  # all questions of a journal have the same, so that workers keep their builds

    @property
    def first_testbed(self) -> Testbed:
        return next(iter(self.testbeds.values()))


class Executor(Protocol):
    """Its methods yield each result as soon as it is known, and go on once the caller has recorded it.

    They hold guests and locks while suspended, so the caller reads them in a `consuming` block. When a
    subject fails or lacks a module, they raise SubjectFailed or ModulesMissing and drop the rest of its plan.
    """

    slots: int  # how many plans it can carry out at once

    @property
    def pending(self) -> Sequence[Request]: ...

    def advance(self, plan: Plan) -> Results:
        """Work on the plan until it is time to make another."""

    def carry_out(self, requests: Sequence[Request]) -> Results:
        """Build and measure all of the requests."""

    def rebuild(self, subject: Subject) -> Results:
        """Build without the cache, to see whether building still works."""

    def close(self) -> None: ...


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
        subject, began = request.subject, clock.now()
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
                seconds=clock.now() - began,
            )
            raise SubjectFailed(fault) from error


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


T = TypeVar("T")


@contextlib.contextmanager
def consuming(generator: Generator[T, None, None]) -> Iterator[Iterator[T]]:
    """Raise any exception of the block inside the suspended generator, and close that afterwards.

    Closing alone would hide the cause, and clean-up depends on it: a real machine is rebooted after an
    error, but not while the user waits after Ctrl-C.
    """
    with contextlib.closing(generator):
        try:
            yield generator
        except BaseException as error:
            with contextlib.suppress(StopIteration):
                generator.throw(error)
            raise
