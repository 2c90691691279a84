"""What an executor must do, and the one that builds and measures in this process."""

from __future__ import annotations

import contextlib
import itertools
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
from bisectperf.measure.runs import BenchmarkRuns, Measurement, RunResult
from bisectperf.measure.testbed import Testbed
from bisectperf.model import END_PROFILE, PROFILE, Action, Boot, Build, Failure, GuestSetup, Stage, Subject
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

    @property
    def benchmark(self) -> str:
        """In a suite, the one that has failed. A failed build or boot holds for all."""
        return self.request.benchmark if self.stage in ("benchmark", "timeout") else ""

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
            benchmark=self.benchmark,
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
    run_timeout_s: Callable[[Settings], float]  # in a suite, they are those of one benchmark
    progress: Progress
    journal_id: str  # all questions of a journal have the same, so that workers keep their builds

    @property
    def first_testbed(self) -> Testbed:
        return next(iter(self.testbeds.values()))

    def settings_for(self, requests: Sequence[Request]) -> list[Settings]:
        """Those of each variant, for each benchmark that the requests may run."""
        names = {"", *(request.benchmark for request in requests)}
        views = (bed.of(name or bed.benchmark_name) for bed in self.testbeds.values() for name in names)
        return [view.settings for view in views]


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


class _Begun:
    """The request under way, and when its work began."""

    def __init__(self, request: Request) -> None:
        self.go_on_with(request)

    def go_on_with(self, request: Request) -> None:
        self.request, self.time = request, clock.now()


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

    def by_boot(self, requests: Sequence[Request]) -> list[list[Request]]:
        """Neighbours for one subject and different benchmarks share a boot, unless one needs its own."""
        groups: list[list[Request]] = []
        for _, neighbours in itertools.groupby(map(self._named, requests), lambda one: one.subject):
            shared: list[Request] = []
            for request in neighbours:
                is_profiled = request.purpose in (PROFILE, END_PROFILE)
                if not request.benchmark or request.alone or is_profiled or self._of(request).needs_own_boot:
                    groups.append([request])
                elif shared and all(one.benchmark != request.benchmark for one in shared):
                    shared.append(request)
                else:
                    groups.append(shared := [request])
        return groups

    def measure(self, requests: Sequence[Request], run_timeout_s: Callable[[Settings], float]) -> Results:
        """Measure one group of `by_boot` on a kernel that was built or adopted. The caller has the CPUs."""
        first = requests[0]
        subject = first.subject
        testbed, kernel = self._of(first), self._kernels[subject]
        maybe_overwritten = subject.commit and subject.to_build != self._last_built
        if maybe_overwritten and self._can_build and not testbed.builder.is_self_contained(kernel):
            kernel, build = self._build(first, reuse=False)
            yield build
        for request in requests:
            self._require_usable(request, kernel)
        with self._attributing_errors(_Begun(first), kernel):
            yield from self._choose_guest(kernel)

        def turn(request: Request) -> tuple[BenchmarkRuns, Measurement]:
            own, setup = self._of(request), self._guest_setups[subject.variant]
            return own.measurer.runs, Measurement(request, kernel, setup, run_timeout_s(own.settings))

        if per_boot := testbed.settings.benchmark.runs_per_boot:
            boots = [[replace(first, runs=min(per_boot, left))] for left in range(first.runs, 0, -per_boot)]
        else:
            boots = [list(requests)]
        for left in boots:
            while left:  # a benchmark may leave the guest unfit for the next one
                begun, turns = _Begun(left[0]), [*map(turn, left)]
                work = self._of(left[0]).measurer.measure(turns[0][1], turns[1:])
                with self._attributing_errors(begun, kernel), consuming(work) as results:
                    for result in results:
                        self._require_complete(subject)
                        if isinstance(result, Request):
                            begun.go_on_with(result)
                        else:
                            yield result
                del left[: left.index(begun.request) + 1]

    def try_set_up(self, request: Request) -> Results:
        """Boot a kernel that was built, and run nothing but the set-up. That raises what a run would."""
        request, subject = self._named(request), request.subject
        testbed, kernel = self._of(request), self._kernels[subject]
        self._require_usable(request, kernel)
        with self.lock_cpus_for_measuring(subject), self._attributing_errors(_Begun(request), kernel):
            yield from self._choose_guest(kernel)
            folder = testbed.state.new_folder("boots", subject)
            with testbed.measurer.booted(
                kernel, self._guest_setups[subject.variant], folder, request.benchmark
            ):
                pass

    def _of(self, request: Request) -> Testbed:
        return self._testbeds[request.subject.variant].of(request.benchmark)

    def _named(self, request: Request) -> Request:
        """A request that names no benchmark of a whole suite is for the first one that can run."""
        testbed = self._of(request)
        return replace(request, benchmark=testbed.benchmark_name) if testbed.settings.is_suite else request

    def _require_usable(self, request: Request, kernel: Kernel) -> None:
        if cause := self._of(request).unusable.get(request.benchmark):
            with self._attributing_errors(_Begun(request), kernel):
                raise CommitError("benchmark", cause)

    def _choose_guest(self, kernel: Kernel) -> Results:
        variant = kernel.subject.variant
        if variant not in self._guest_setups:
            self._guest_setups[variant] = replace(self._testbeds[variant].choose(kernel), variant=variant)
            yield self._guest_setups[variant]

    def _build(self, request: Request, reuse: bool) -> tuple[Kernel, Build]:
        subject, built_before, self._last_built = request.subject, self._last_built, None
        with self._attributing_errors(_Begun(request)):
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
    def _attributing_errors(self, begun: _Begun, kernel: Kernel | None = None) -> Iterator[None]:
        """Turn the errors of the block into ones that name the request which it has begun last."""
        subject = begun.request.subject
        try:
            try:
                yield
            except Exception as error:
                if kernel:
                    self._require_complete(subject)
                    if begun.request.purpose == END_PROFILE and isinstance(error, HostError | UsageError):
                        raise CommitError("benchmark", str(error)) from error  # the search can do without it
                raise
        except TransientError as error:
            raise TransientSubjectError(f"with {subject.short}, {error}", error.hint, subject) from error
        except CommitError as error:
            fault = Fault(
                request=begun.request,
                stage=error.stage,
                cause=str(error),
                log=self._testbeds[subject.variant].state.stored(error.log),
                kernel=kernel.hash if kernel else "",
                machine=host.machine_name(),
                seconds=clock.now() - begun.time,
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
            for group in self._runner.by_boot(measured):
                if self._trail.mark_count != marks:
                    return  # the user has marked a commit, so the plan is out of date
                yield from self._runner.measure(group, self._run_timeout_s)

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
