"""The functions that Dask runs on a worker. They hand the work to the worker's agent."""

from __future__ import annotations

import contextlib
import os
import pickle
import socket
import sys
import threading
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from distributed import get_worker
from distributed.worker import thread_state

from bisectperf import __version__
from bisectperf.errors import TransientError
from bisectperf.executors.cluster.agent import Activity, Answer, Assignment, Delivery
from bisectperf.system import host, process

_START = "from bisectperf.executors.cluster.agent import main; main()"
_CLEAN_UP_S = 120.0
_ACTIVITY_S = 0.5  # between two reports of the same phase


@dataclass(frozen=True)
class Event:
    trial: str
    attempt: str  # Dask may run a task again
    number: int  # among the attempt's deliveries
    message: Activity | Delivery | str | None  # a note; or None, as a sign of life


@dataclass(frozen=True)
class Outcome:
    answer: Answer
    deliveries: Sequence[Event]  # once more, since events may lag behind the result


@dataclass
class _Post:
    """A worker's agent, while it has one."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    assignment: Assignment | None = None
    line: Connection | None = None

    def line_for(self, assignment: Assignment) -> Connection:
        while self.line and self.line.poll() and self._receive():  # a late sign of life, or its end
            pass
        if self.line is None or assignment != self.assignment:
            self.end()
            ours, theirs = socket.socketpair()
            with theirs:
                argv = [sys.executable, "-P", "-c", _START]
                spawned = process.spawn(argv, env=os.environ, talk=theirs.fileno(), grace_s=_CLEAN_UP_S)
                self.stack.enter_context(spawned)
            self.line, self.assignment = self.stack.enter_context(Connection(ours.detach())), assignment
            self.line.send(assignment)
        return self.line

    def _receive(self) -> bool:
        assert self.line is not None
        try:
            self.line.recv()
        except (EOFError, OSError):
            self.end()
        return self.line is not None

    def end(self) -> None:
        self.line = None
        self.stack.close()


_POSTS: dict[str, _Post] = {}  # by worker, since a local cluster's share a process


def hello() -> dict[str, Any]:
    """Plain data, which any version can read."""
    return {
        "version": __version__,
        "host": host.machine_name(),
        "cpus": sorted(os.sched_getaffinity(0)),
        "all_cpus": os.cpu_count(),
    }


def perform(topic: str, trial: str, order: bytes) -> bytes:
    """`order` is the pickled assignment, method and arguments; Dask would look inside anything else."""
    worker, key, attempt = get_worker(), thread_state.key, uuid.uuid4().hex
    assignment, method, arguments = pickle.loads(order)
    post = _POSTS.setdefault(worker.address, _Post())
    deliveries: list[Event] = []
    phase, told = "", 0.0

    def is_wanted() -> bool:
        """A task is cancelled on request, and also when its client has died."""
        task = worker.state.tasks.get(key)
        return task is not None and task.state != "cancelled" and worker.status.name in ("running", "paused")

    with post.lock:
        try:
            line = post.line_for(assignment)
            line.send((method, arguments))
            while is_wanted():
                if not line.poll(0.1):
                    continue
                message = line.recv()
                if isinstance(message, Answer):
                    return pickle.dumps(Outcome(message, deliveries))
                if isinstance(message, Activity):
                    if message.phase == phase and time.monotonic() - told < _ACTIVITY_S:
                        continue
                    phase, told = message.phase, time.monotonic()
                event = Event(trial, attempt, len(deliveries), message)
                deliveries += [event] if isinstance(message, Delivery) else []
                worker.log_event(topic, pickle.dumps(event))
        except (EOFError, OSError):
            pass
        post.end()
        return pickle.dumps(Outcome(Answer(error=TransientError("its process has ended")), deliveries))


def dismiss() -> None:
    if post := _POSTS.get(get_worker().address):
        with post.lock:
            post.end()
