"""The workers of a cluster, what each is doing, and the rule that a measuring machine does nothing else."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from distributed import Future

from bisectperf.guests.settings import GuestSettings
from bisectperf.measure.cluster import dask_tasks
from bisectperf.measure.cluster.messages import Activity, Assignment
from bisectperf.model import Subject
from bisectperf.planning import Request
from bisectperf.system import clock

TaskKind = Literal["check", "build", "measure", "drain"]


@dataclass(eq=False)
class Batch:
    """One plan's requests, which one machine measures in order once all are built."""

    requests: list[Request]
    reuse: bool = True

    @property
    def subjects(self) -> list[Subject]:
        return list(dict.fromkeys(request.subject for request in self.requests))


@dataclass
class Task:
    id: str
    kind: TaskKind
    future: Future
    on_success: Callable[[Any], None]  # is given the value that the task returns
    subject: Subject | None = None  # of a build
    batch: Batch | None = None  # of a measurement
    attempt: str = ""  # if Dask runs the task twice, only the attempt that delivers first counts
    delivered: int = 0
    last_heard: float = field(default_factory=clock.now)
    activity: Activity | None = None
    last_progress: float = field(default_factory=clock.now)  # a heartbeat is not progress


@dataclass(eq=False)
class Worker:
    address: str
    name: str
    builds: bool
    measures: bool
    host: str = ""
    cpus: frozenset[int] = frozenset()
    guest_host: str = ""  # where its guests run, if not on its own CPUs
    assignment: Assignment | None = None
    admitted: bool = False
    task: Task | None = None
    kernels: set[str] = field(default_factory=set)  # the hashes of those that it has been sent
    host_failures: int = 0  # in a row
    last_succeeded: set[TaskKind] = field(default_factory=set)  # the kinds whose last task here succeeded
    false_failures: int = 0  # how often a commit failed here, and worked on another machine

    @staticmethod
    def from_dask(address: str, info: Mapping[str, Any]) -> Worker:
        builds, measures = (role in dask_tasks.resources(info) for role in ("build", "measure"))
        name = f"worker {info.get('name', address)}"
        return Worker(address, name, builds or not measures, measures or not builds)

    def locate(self, host: str, cpus: frozenset[int], all_cpus: int, guest: GuestSettings) -> str:
        """Note where the worker runs, and return the machine name that its samples will have."""
        self.host, self.cpus, self.guest_host = host, cpus | set(guest.pin), guest.host
        own = "" if len(cpus) == all_cpus else f" (CPU {','.join(map(str, sorted(cpus)))})"
        return guest.host or host + own

    def disturbs(self, kind: TaskKind, measurer: Worker) -> bool:
        """Whether a task of that kind on this worker would disturb a measurement on the other."""
        if measurer.guest_host:
            return kind in ("measure", "drain") and self.guest_host == measurer.guest_host
        return self.host == measurer.host and bool(self.cpus & measurer.cpus)


class WorkerPool:
    def __init__(self) -> None:
        self.by_address: dict[str, Worker] = {}

    def __iter__(self) -> Iterator[Worker]:
        """One worker's result may get another dismissed, so membership is checked again at each step."""
        return (worker for worker in [*self.by_address.values()] if worker.address in self.by_address)

    @property
    def admitted(self) -> list[Worker]:
        return [worker for worker in self if worker.admitted]

    @property
    def tasks(self) -> list[Task]:
        return [worker.task for worker in self if worker.task]

    def blocking(self, measurer: Worker) -> list[Worker]:
        """The workers whose tasks must end before this one can measure. It may be among them itself."""
        return [
            other
            for other in self
            if other.task and (other is measurer or other.disturbs(other.task.kind, measurer))
        ]

    def may_start(self, worker: Worker, kind: TaskKind, reserved: list[Worker]) -> bool:
        """`reserved` are the workers that are about to measure."""
        measuring = [other for other in self if other.task and other.task.kind == "measure"]
        return not worker.task and not any(
            other is worker or worker.disturbs(kind, other) for other in (*measuring, *reserved)
        )
