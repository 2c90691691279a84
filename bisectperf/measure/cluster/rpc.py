"""Sends tasks to workers, receives each of their results exactly once, and notices a lost worker."""

from __future__ import annotations

import contextlib
import math
import pickle
import queue
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

from distributed import Client

from bisectperf.config import Settings
from bisectperf.errors import HostError
from bisectperf.measure.cluster import dask_tasks
from bisectperf.measure.cluster.messages import Activity, Answer, Delivery, Event, Reply
from bisectperf.measure.cluster.workers import Task, TaskKind, Worker, WorkerPool
from bisectperf.measure.executor import ExecutorContext, Result
from bisectperf.system import clock
from bisectperf.system.clock import Deadline
from bisectperf.system.machine import STEP_TIMEOUT_S


def phase_limit_s(activity: Activity | None, settings: Settings, run_timeout_s: float) -> float:
    """The sum of the time-outs that the agent itself applies before it next reports progress."""
    benchmark = settings.benchmark
    match activity.phase if activity else "":
        case "wait":
            return math.inf  # it waits for another bisection, which has its own time-outs
        case "checkout" | "config" | "build":
            return settings.build.timeout
        case "boot":
            # The 2 are the upload and the tool's set-up.
            hooks = 2 + max(len(benchmark.setup), len(benchmark.teardown))
            return 3 * settings.guest.boot_timeout + hooks * benchmark.setup_timeout
        case "run":
            hooks = len(benchmark.before_run) + bool(benchmark.metric_command) + bool(benchmark.warmup)
            return run_timeout_s + hooks * benchmark.setup_timeout + 2 * STEP_TIMEOUT_S
    return benchmark.setup_timeout


_LIST_WORKERS_INTERVAL_S = 1.0
_SHUTDOWN_S = 30.0


class EndedTask(NamedTuple):
    worker: Worker
    task: Task
    answer: Answer


class TaskClient:
    def __init__(self, dask: Client, pool: WorkerPool, context: ExecutorContext) -> None:
        self._dask, self._pool, self._context = dask, pool, context
        self._progress = context.progress
        self._patience_s = context.first_testbed.settings.cluster.patience
        self._topic = f"bisectperf-{uuid.uuid4().hex}"
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # an empty item means that a task ended
        self._seen: set[str] = set()
        self._present: set[str] = set()
        self._listed_at = 0.0
        dask.subscribe_topic(self._topic, lambda event: self._inbox.put(event[1]))

    def new_workers(self) -> list[Worker]:
        if clock.now() - self._listed_at < _LIST_WORKERS_INTERVAL_S:
            return []
        try:
            self._present, new = list_workers(self._dask, self._seen)
        except (OSError, KeyError) as error:
            raise HostError(f"the cluster's scheduler is gone: {error}") from error
        self._listed_at = clock.now()
        self._seen |= self._present
        return new

    def ask_for_description(self, worker: Worker, on_success: Callable[[Any], None]) -> None:
        self._submit(worker, "check", on_success, uuid.uuid4().hex, dask_tasks.describe_worker)

    def send(
        self, worker: Worker, kind: TaskKind, on_success: Callable[[Any], None], method: str, *arguments: Any
    ) -> Task:
        task_id, call = uuid.uuid4().hex, pickle.dumps((worker.assignment, method, arguments))
        return self._submit(worker, kind, on_success, task_id, dask_tasks.perform, self._topic, task_id, call)

    def cancel(self, worker: Worker) -> None:
        """Cancel the worker's task. The worker stays busy until the task's processes have ended."""
        assert worker.task is not None
        worker.task.future.cancel()
        self._progress.worker(worker.name, None)
        self.send(worker, "drain", _ignore, "drain")

    def poll(self, timeout_s: float) -> Iterator[Result | EndedTask]:
        """Wait for events, and yield the results that have arrived and the tasks that have ended."""
        while True:
            try:
                data = self._inbox.get(timeout=timeout_s)
            except queue.Empty:
                break
            if data:
                yield from self._receive(pickle.loads(data))
            timeout_s = 0
        for worker in self._pool:
            task = worker.task
            if task and (reply := self._reply(worker, task)):
                for event in reply.deliveries:
                    yield from self._receive(event)
                worker.task = None
                task.future.cancel()  # a task that is pinned to a dead worker would wait for ever
                self._progress.worker(worker.name, None)
                yield EndedTask(worker, task, reply.answer)

    def is_present(self, worker: Worker) -> bool:
        return worker.address in self._present

    def close(self) -> None:
        """Cancel all tasks, and wait until the agents have cleaned up."""
        if not dask_tasks.is_connected(self._dask):
            return
        with contextlib.suppress(OSError, CancelledError):  # they also end by themselves, with their tasks
            self._dask.cancel([task.future for task in self._pool.tasks])
            workers = [worker for worker in self._pool if self.is_present(worker) and worker.assignment]
            deadline = Deadline(_SHUTDOWN_S)
            for task in [
                self._submit(one, "drain", _ignore, uuid.uuid4().hex, dask_tasks.end_agent) for one in workers
            ]:
                task.future.exception(timeout=max(0.1, deadline.remaining_s))

    def _submit(
        self, worker: Worker, kind: TaskKind, on_success: Callable[[Any], None], task_id: str, *call: Any
    ) -> Task:
        future = self._dask.submit(
            *call, key=f"{kind}-{task_id}", pure=False, workers=[worker.address], allow_other_workers=False
        )
        future.add_done_callback(lambda _: self._inbox.put(b""))
        worker.task = Task(task_id, kind, future, on_success)
        return worker.task

    def _reply(self, worker: Worker, task: Task) -> Reply | None:
        """None while the task is still running."""
        if not task.future.done():
            reason = self._why_lost(worker, task)
            return _lost(reason) if reason else None
        try:
            returned = task.future.result(timeout=self._patience_s)
        except Exception as error:  # the worker cannot import bisectperf, or died with the result
            return _lost(str(error.__cause__ or error).partition("\n")[0] or repr(error))
        if isinstance(returned, dict):  # from describe_worker
            return Reply(Answer(returned), deliveries=())
        reply: Reply = pickle.loads(returned)
        return reply

    def _why_lost(self, worker: Worker, task: Task) -> str:
        if not self.is_present(worker):
            return "it has left the cluster"
        if clock.now() - task.last_heard > self._patience_s:
            return f"it has been silent for {self._patience_s:.0f} s"
        stuck_s = clock.now() - task.last_progress
        if stuck_s > self._patience_s and stuck_s > self._patience_s + self._phase_limit_s(task):
            activity = task.activity
            where = f"{activity.phase} of {activity.subject.short}" if activity else task.kind
            return f"it has been stuck in the {where} for {stuck_s:.0f} s"
        return ""

    def _phase_limit_s(self, task: Task) -> float:
        each = self._context.settings_for(task.batch.requests if task.batch else ())
        return max(phase_limit_s(task.activity, one, self._context.run_timeout_s(one)) for one in each)

    def _receive(self, event: Event) -> Sequence[Result]:
        """Handle an event, and return its results unless they have been received before."""
        worker = next((one for one in self._pool if one.task and one.task.id == event.task), None)
        if worker is None or (task := worker.task) is None:
            return ()
        task.last_heard, message = clock.now(), event.message
        if isinstance(message, Activity | Delivery):
            task.last_progress = task.last_heard
        if isinstance(message, Activity):
            task.activity = message
            self._progress.worker(worker.name, message.subject, message.phase, message.detail)
        elif isinstance(message, str):
            self._progress.note(f"{worker.name}: {message}")
        elif isinstance(message, Delivery):
            task.attempt = task.attempt or event.attempt
            if (event.attempt, event.number) == (task.attempt, task.delivered):
                task.delivered += 1
                for name, data in message.files.items():
                    path = self._context.first_testbed.state.folder / name
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(data)
                return message.results
        return ()


def list_workers(dask: Client, seen: set[str]) -> tuple[set[str], list[Worker]]:
    """The addresses of all workers, and those workers that have not been seen before.

    `scheduler_info` cannot tell who has left. It may answer from a cache, which the client itself
    refills every few seconds with five workers or with none, depending on the version.
    """
    while dask_tasks.is_connected(dask):
        present = set(dask.nthreads())
        new = present - seen
        details = dask.scheduler_info(n_workers=-1)["workers"] if new else {}
        if new <= details.keys():
            return present, [Worker.from_dask(*entry) for entry in details.items() if entry[0] in new]
    raise OSError("the connection was closed")


def _lost(reason: str) -> Reply:
    return Reply(Answer(error=HostError(reason)), deliveries=())


def _ignore(_: object) -> None:
    pass
