"""Carries plans out on the workers of a cluster. Only this process writes the journal."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bisectperf.built_kernel import Kernel
from bisectperf.errors import HostError, TransientError, UsageError
from bisectperf.measure.cluster import connection, transfer
from bisectperf.measure.cluster.admission import Admission
from bisectperf.measure.cluster.rpc import EndedTask, TaskClient
from bisectperf.measure.cluster.workers import Batch, Task, TaskKind, Worker, WorkerPool
from bisectperf.measure.executor import ExecutorContext, Fault, RequestRunner, Results, SubjectFailed
from bisectperf.measure.wanted_modules import ModulesMissing
from bisectperf.model import Subject
from bisectperf.planning import Plan, Request
from bisectperf.system import archive, files
from bisectperf.system.clock import Deadline

_HOST_TRIES = 3  # a worker is dismissed after this many transient errors in a row
_MAX_FALSE_FAILURES = 2  # or once this many commits have failed on it and worked elsewhere


class ClusterExecutor:
    def __init__(self, context: ExecutorContext) -> None:
        self._context = context
        self._testbeds, self._trail, self._progress = context.testbeds, context.trail, context.progress
        self._settings = context.first_testbed.settings.cluster
        self._kernel_archives = files.make_empty_folder(context.first_testbed.state.private / "kernels")
        self._pool = WorkerPool()
        self._batches: list[Batch] = []
        self._ahead: Sequence[Subject] = ()
        self._kernels: dict[Subject, Kernel] = {}
        self._needs_plan = False  # something has happened since the last plan
        # The failures that another machine has yet to confirm, with the worker on which each happened.
        # The name is that of a suite's benchmark, if only that has failed.
        self._unconfirmed: dict[tuple[TaskKind, Subject, str], Worker] = {}
        with contextlib.ExitStack() as stack:
            dask = stack.enter_context(connection.connect(self._settings))
            self._client = TaskClient(dask, self._pool, context)
            stack.callback(self._client.close)
            self._admission = Admission(self._pool, self._client, context)
            results = list(self._await_workers(self._settings.workers or 1))
            assert not results, "nothing has been built or measured yet"
            self._stack = stack.pop_all()
        self.slots = len(self._pool.admitted)

    @property
    def pending(self) -> list[Request]:
        return [request for batch in self._batches for request in batch.requests]

    def advance(self, plan: Plan) -> Results:
        self._ahead, self._needs_plan = plan.ahead, False
        for batch in [batch for batch in self._batches if set(batch.requests) <= set(plan.useless)]:
            self._drop(batch)
            self._needs_plan = True
        if plan.requests and (not self._batches or self._has_room()):
            self._batches.append(Batch(list(plan.requests)))
            yield from self._dispatch(ahead=False)
            self._needs_plan = self._needs_plan or self._has_room()
        marks = self._trail.mark_count
        while not self._needs_plan and self._batches and self._trail.mark_count == marks:
            yield from self._dispatch(ahead=True)
            yield from self._poll()
        if self._trail.mark_count != marks:  # the user has marked a commit, so the plans are out of date
            for batch in [*self._batches]:
                self._drop(batch)

    def carry_out(self, requests: Sequence[Request]) -> Results:
        return self._finish(Batch(list(requests)))

    def rebuild(self, subject: Subject) -> Results:
        return self._finish(Batch([Request(subject, 0, "control")], reuse=False))

    def close(self) -> None:
        self._stack.close()

    def _finish(self, batch: Batch) -> Results:
        self._batches.insert(0, batch)
        while batch in self._batches:
            yield from self._dispatch(ahead=False)
            yield from self._poll()

    def _has_room(self) -> bool:
        """A plan is best made late, when a worker can start on it at once."""
        reserved = [*self._reserve().values()]
        free = (worker for worker in self._pool.admitted if self._pool.may_start(worker, "build", reserved))
        return len(self._batches) < len(self._pool.admitted) and any(free)

    def _drop(self, batch: Batch) -> None:
        self._batches.remove(batch)
        wanted = {*self._ahead, *(request.subject for request in self.pending)}
        for worker in self._pool:
            task = worker.task
            if task and (
                task.batch is batch or (task.subject in batch.subjects and task.subject not in wanted)
            ):
                self._client.cancel(worker)

    # Giving tasks to workers

    def _ready_batches(self) -> list[Batch]:
        measuring = [task.batch for task in self._pool.tasks if task.batch]
        ready = [batch for batch in self._batches if batch.reuse and batch not in measuring]
        ready = [batch for batch in ready if all(subject in self._kernels for subject in batch.subjects)]
        if len(self._trail.guests) < len(self._testbeds):  # one machine chooses the guest for all
            return [] if measuring else ready[:1]
        return ready

    def _candidates(self, kind: TaskKind, subjects: Sequence[Subject]) -> list[Worker]:
        """The workers for a task. A machine on which it has failed is used only if there is no other."""
        able = [one for one in self._pool.admitted if (one.builds if kind == "build" else one.measures)]
        hosts = {one.host for key, one in self._unconfirmed.items() if key[0] == kind and key[1] in subjects}
        return [worker for worker in able if worker.host not in hosts] or able

    def _reserve(self) -> dict[Batch, Worker]:
        """For each batch that is ready, the worker that can measure it soonest, as far as there are any."""
        reserved: dict[Batch, Worker] = {}
        for batch in self._ready_batches():
            others = [
                worker
                for worker in self._candidates("measure", batch.subjects)
                if not any(one is worker or one.disturbs("measure", worker) for one in reserved.values())
            ]
            if others:
                reserved[batch] = min(others, key=lambda worker: len(self._pool.blocking(worker)))
        return reserved

    def _dispatch(self, ahead: bool) -> Results:
        modules = self._trail.wanted_modules()
        self._kernels = {key: kernel for key, kernel in self._kernels.items() if not kernel.may_lack(modules)}
        for batch in [batch for batch in self._batches if not any(one.runs for one in batch.requests)]:
            if batch.reuse and all(subject in self._kernels for subject in batch.subjects):
                self._batches.remove(batch)  # it has asked only for builds
                self._needs_plan = True
        pool, reservations = self._pool, self._reserve()
        for batch, worker in reservations.items():
            if not pool.blocking(worker):
                self._measure(worker, batch)
        reserved = [*reservations.values()]
        building = [task.subject.to_build for task in pool.tasks if task.subject]
        wanted = [(batch, request) for batch in self._batches for request in batch.requests]
        if ahead and not reserved:
            wanted += [(Batch([]), Request(subject, 0, "ahead")) for subject in self._ahead]
        for batch, request in wanted:
            if request.subject.to_build in building or (batch.reuse and request.subject in self._kernels):
                continue
            built = [
                one for one in self._kernels.values() if one.subject.to_build == request.subject.to_build
            ]
            if built and batch.reuse:  # it only boots that kernel with other options
                testbed = self._testbeds[request.subject.variant]
                kernel = self._kernels[request.subject] = testbed.booted_as(built[0], request.subject)
                record = next(one for one in self._trail.builds[::-1] if one.subject == built[0].subject)
                self._needs_plan = True
                yield replace(record, subject=kernel.subject, seconds=0.0, cached=True)
                continue
            if request.subject.image:
                kernel, build = RequestRunner(self._testbeds).build(request, reuse=True)
                yield build
                self._keep_kernel(batch, (kernel, archive.pack({".": kernel.folder})))
                continue
            if free := [
                one
                for one in self._candidates("build", [request.subject])
                if pool.may_start(one, "build", reserved)
            ]:
                building.append(request.subject.to_build)
                self._build(min(free, key=lambda worker: worker.measures), batch, request)

    def _build(self, worker: Worker, batch: Batch, request: Request) -> None:
        subject, testbed = request.subject, self._testbeds[request.subject.variant]
        repository = testbed.repository

        def start(answer: tuple[list[str], list[str]]) -> None:
            missing, received = answer
            known = [*filter(repository.find, received)]
            pack = transfer.pack_commits(repository, missing, known) if missing else b""
            arguments = (request, batch.reuse, self._trail.wanted_modules(), pack, missing)
            self._client.send(
                worker, "build", partial(self._keep_kernel, batch), "build", *arguments
            ).subject = subject

        if not self._settings.address:
            start(([], []))
            return
        changes = [*subject.reverts, *testbed.builder.picked_commits(subject.commit)]
        parents = [parent for commit in repository.describe(changes) for parent in commit.parents]
        needed = [*dict.fromkeys([subject.commit, *testbed.ends, *changes, *parents])]
        self._client.send(worker, "build", start, "missing_commits", needed).subject = subject

    def _keep_kernel(self, batch: Batch, built: tuple[Kernel, bytes]) -> None:
        """The coordinator keeps every kernel, so that none is lost with the worker that built it."""
        kernel, packed = built
        (self._kernel_archives / kernel.hash).write_bytes(packed)
        self._kernels[kernel.subject] = kernel
        if not batch.reuse and batch in self._batches:
            self._batches.remove(batch)
        self._needs_plan = True

    def _measure(self, worker: Worker, batch: Batch) -> None:
        kernels = {subject: self._kernels[subject] for subject in batch.subjects}
        # Only local workers that take turns on this host can build it again and keep other builds away.
        if self._settings.address or self._settings.split_cpus or worker.guest_host:
            for subject, kernel in kernels.items():
                if subject.commit and not self._testbeds[subject.variant].builder.is_self_contained(kernel):
                    raise UsageError(
                        f"the build of {subject.short} is not all in $BISECTPERF_ARTIFACTS, "
                        "so these workers could measure another commit's build",
                        "Copy all that the benchmark uses into that folder, or go on with --workers 0. "
                        "If it uses nothing of the build, write $BISECTPERF_COMMIT to a file there.",
                    )
        unsent = {kernel.hash for kernel in kernels.values()} - worker.kernels
        archives = {name: (self._kernel_archives / name).read_bytes() for name in unsent}
        timeouts_s: dict[str, float] = {}
        for settings in self._context.settings_for(batch.requests):
            name = settings.benchmark_name
            timeouts_s[name] = max(timeouts_s.get(name, 0), self._context.run_timeout_s(settings))

        def done(_: None) -> None:
            worker.kernels |= unsent
            self._batches.remove(batch)
            self._needs_plan = True

        requests = [one for one in batch.requests if one.runs]
        if "measure" not in worker.last_succeeded:  # a faulty machine is to fail on the baseline first
            requests.sort(key=lambda one: self._is_judged(one.subject))
        arguments = (requests, kernels, archives, self._trail.guests, timeouts_s)
        self._client.send(worker, "measure", done, "measure", *arguments).batch = batch

    # Handling what comes back

    def _poll(self) -> Results:
        """Raises SubjectFailed, or HostError once no worker is left to build, or none to measure."""
        self._context.refresh_trail()
        self._admission.update()
        yield from self._collect()
        if self._admission.missing_role:
            yield from self._await_workers(1)

    def _collect(self) -> Results:
        for received in self._client.poll(0.5):
            if not isinstance(received, EndedTask):
                yield received
                continue
            worker, task, answer = received
            if answer.error:
                self._handle_error(worker, task, answer.error)
                continue
            task.on_success(answer.value)
            if worker.task is None:  # otherwise that was only the first of two steps
                self._handle_success(worker, task)

    def _handle_success(self, worker: Worker, task: Task) -> None:
        """Note a success, and hold it against a worker on which the same subject has failed."""
        self._needs_plan, worker.host_failures = True, 0
        worker.last_succeeded.add(task.kind)
        requests = task.batch.requests if task.batch else ()
        worked = {(one.subject, name) for one in requests for name in ("", one.benchmark)}
        for subject, name in worked or ([(task.subject, "")] if task.subject else []):
            failed_on = self._unconfirmed.pop((task.kind, subject, name), None)
            if failed_on and failed_on.host != worker.host and failed_on in self._pool.admitted:
                failed_on.false_failures += 1
                if failed_on.false_failures >= _MAX_FALSE_FAILURES:
                    self._abandon(failed_on.task)
                    self._admission.dismiss(failed_on, "commits fail there that work on other machines")

    def _handle_error(self, worker: Worker, task: Task, error: Exception) -> None:
        self._needs_plan = True
        self._abandon(task)
        if isinstance(error, SubjectFailed):
            if self._needs_confirmation(worker, task.kind, error.fault):
                return
            fault = error.fault
            for batch in [*self._batches]:
                own = (one for one in batch.requests if one.subject == fault.subject)
                if any(fault.benchmark in ("", one.benchmark) for one in own):
                    self._drop(batch)
            raise error
        if isinstance(error, ModulesMissing) or (isinstance(error, UsageError) and worker.admitted):
            raise error
        worker.host_failures += 1
        worker.kernels.clear()  # its cache may have been emptied
        if isinstance(error, TransientError) and worker.admitted and worker.host_failures < _HOST_TRIES:
            self._progress.note(f"Trying again: {worker.name}: {error}")
        else:
            self._admission.dismiss(worker, str(error))

    def _is_judged(self, subject: Subject) -> bool:
        """Whether a comparison sets it against a baseline. Then a crash on any machine is a result."""
        return replace(subject, layout=0) in self._trail.start.subjects[1:]

    def _needs_confirmation(self, worker: Worker, kind: TaskKind, fault: Fault) -> bool:
        """Whether another machine is to try first. A worker is trusted if its last such task worked."""
        key, trusted = (kind, fault.subject, fault.benchmark), kind in worker.last_succeeded
        worker.last_succeeded.discard(kind)
        alone = all(other.host == worker.host for other in self._candidates(kind, ()))
        proven = {run.machine for run in self._trail.samples} if kind == "measure" else set()
        counts = worker.assignment and worker.assignment.machine in proven and self._is_judged(fault.subject)
        if self._unconfirmed.pop(key, None) or trusted or alone or counts or fault.stage == "patch":
            return False
        self._unconfirmed[key] = worker
        self._progress.note(f"{fault.subject.short} fails on {worker.name}; another machine will try it.")
        return True

    def _abandon(self, task: Task | None) -> None:
        """Some of the batch's samples may be recorded already, so the rest is left to the next plan."""
        if task:
            task.future.cancel()
            self._batches = [batch for batch in self._batches if batch is not task.batch]

    def _await_workers(self, number: int) -> Results:
        deadline, admission = Deadline(self._settings.patience), self._admission
        while True:
            admission.update()
            checking = any(not worker.admitted for worker in self._pool)
            if (
                not checking
                and not admission.missing_role
                and (admission.workers_seen >= number or deadline.expired)
            ):
                return
            if not checking and (deadline.expired or not self._settings.address):
                raise HostError(
                    f"no worker can {admission.missing_role}; {admission.last_problem}",
                    "Start one, or go on without the cluster: bisectperf resume --workers 0",
                )
            yield from self._collect()
