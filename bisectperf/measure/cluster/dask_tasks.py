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
from collections.abc import Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from distributed import Client, Worker, get_worker

from bisectperf import __version__
from bisectperf.errors import TransientError
from bisectperf.measure.cluster.messages import Activity, Answer, Assignment, Delivery, Event, Reply
from bisectperf.system import host, process

# All that we use of Dask beyond its stable interface, which offers no way to answer these questions.
#
# Read it against each new release before raising the upper bound of `distributed` in pyproject.toml.


def is_connected(client: Client) -> bool:
    """Without this, a call to a scheduler that is gone would block until the client's time-out."""
    return bool(client.status == "running")


def is_wanted(worker: Worker, key: str) -> bool:
    """Whether a running task is to go on. It is cancelled on request, and also when its client has died."""
    task = worker.state.tasks.get(key)
    return task is not None and task.state != "cancelled" and worker.status.name in ("running", "paused")


def resources(info: Mapping[str, Any]) -> Mapping[str, float]:
    """What a worker was given with `--resources`. `info` is its entry in `Client.scheduler_info`."""
    return dict(info["resources"])


_AGENT_SCRIPT = "from bisectperf.measure.cluster.agent import main; main()"
_CLEAN_UP_S = 120.0
_ACTIVITY_INTERVAL_S = 0.5  # between two reports of the same phase


@dataclass
class _AgentProcess:
    """The process of a worker's agent, which is started when it is needed."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    assignment: Assignment | None = None
    connection: Connection | None = None

    def connect(self, assignment: Assignment) -> Connection:
        try:
            while self.connection and self.connection.poll():  # discard late heartbeats, and notice its end
                self.connection.recv()
        except (EOFError, OSError):
            self.end()
        if self.connection is None or assignment != self.assignment:
            self.end()
            ours, theirs = socket.socketpair()
            with theirs:
                argv = [sys.executable, "-P", "-c", _AGENT_SCRIPT]
                spawned = process.spawn(
                    argv, env=os.environ, stdio_socket=theirs.fileno(), grace_s=_CLEAN_UP_S
                )
                self.stack.enter_context(spawned)
            self.connection, self.assignment = self.stack.enter_context(Connection(ours.detach())), assignment
            self.connection.send(assignment)
        return self.connection

    def end(self) -> None:
        self.connection = None
        self.stack.close()


_AGENTS: dict[str, _AgentProcess] = {}  # by worker, since the workers of a local cluster share a process


def describe_worker() -> dict[str, Any]:
    """Describe this worker in plain data, which any version of bisectperf can read."""
    return {
        "version": __version__,
        "host": host.machine_name(),
        "cpus": sorted(os.sched_getaffinity(0)),
        "all_cpus": os.cpu_count(),
    }


def perform(topic: str, task_id: str, call: bytes) -> bytes:
    """`call` is the assignment, method and arguments. It is pickled, or Dask would look inside it."""
    worker, attempt = get_worker(), uuid.uuid4().hex
    key = worker.get_current_task()
    assignment, method, arguments = pickle.loads(call)
    agent = _AGENTS.setdefault(worker.address, _AgentProcess())
    deliveries: list[Event] = []
    phase, reported_at = "", 0.0

    with agent.lock:
        try:
            connection = agent.connect(assignment)
            connection.send((method, arguments))
            while is_wanted(worker, key):
                if not connection.poll(0.1):
                    continue
                message = connection.recv()
                if isinstance(message, Answer):
                    return pickle.dumps(Reply(message, deliveries))
                if isinstance(message, Activity):
                    if message.phase == phase and time.monotonic() - reported_at < _ACTIVITY_INTERVAL_S:
                        continue
                    phase, reported_at = message.phase, time.monotonic()
                event = Event(task_id, attempt, len(deliveries), message)
                if isinstance(message, Delivery):
                    deliveries.append(event)
                worker.log_event(topic, pickle.dumps(event))
        except (EOFError, OSError):
            pass
        agent.end()
        return pickle.dumps(Reply(Answer(error=TransientError("its process has ended")), deliveries))


def end_agent() -> None:
    """End this worker's agent, and wait until it has cleaned up."""
    if agent := _AGENTS.get(get_worker().address):
        with agent.lock:
            agent.end()
