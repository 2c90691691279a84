"""The process in which a worker carries out trials.

Dask cannot stop a task that is running, but a process can be ended, and takes its children with it.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import signal
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bisectperf.built_kernel import Kernel
from bisectperf.config import Settings
from bisectperf.errors import BisectperfError, HostError, Interrupted
from bisectperf.executors.base import TrialFailed
from bisectperf.executors.cluster import transfer
from bisectperf.executors.local import LocalExecutor
from bisectperf.guest import remote_cleanup
from bisectperf.guest.base import LEFTOVERS
from bisectperf.journal import Record, Trail
from bisectperf.journal.state_folder import hold_spare
from bisectperf.model import GuestSetup, Subject
from bisectperf.planning import Request
from bisectperf.progress import Progress
from bisectperf.system import archive, files, host, signals
from bisectperf.system.git.command import PrivateGit
from bisectperf.system.git.repository import Repository
from bisectperf.testbed.testbed import Testbed

_BEAT_S = 2.0
_IDLE_S = 900.0  # then its coordinator is taken to be gone; another task would start a new agent
_RECENT_TREES = 16


@dataclass(frozen=True)
class Assignment:
    """What a worker must know of a bisection."""

    bisection: str
    variants: Mapping[str, Settings]
    ends: tuple[str, ...]
    object_format: str
    tree: Path | None  # for workers on the coordinator's own host, which use its files as they are
    inputs: str  # the hash of their parcel
    machine: str
    cpus: frozenset[int]


@dataclass(frozen=True)
class Activity:
    subject: Subject
    phase: str
    detail: str


@dataclass(frozen=True)
class Delivery:
    """Records for the journal, after the files that they name."""

    files: Mapping[str, bytes]
    records: Sequence[Record] = ()


@dataclass(frozen=True)
class Answer:
    value: Any = None
    error: Exception | None = None


class Agent(Progress):
    """Its public methods are the tasks. To the executor inside it, it is also the ledger."""

    def __init__(self, stack: contextlib.ExitStack, assignment: Assignment, send: Callable[[object], None]):
        self._stack, self._assignment, self._send = stack, assignment, send
        self._home = files.cache_folder("lab") / assignment.bisection
        self._state = hold_spare(stack, self._home / "worker", tag=uuid.uuid4().hex[:6])
        remote_cleanup.clear(self._state.folder / LEFTOVERS)
        self._sent: dict[Path, tuple[int, int]] = {}
        self._testbeds: dict[str, Testbed] = {}
        self._contents: dict[str, list[Path]] = {}  # the files of each kernel that has arrived, by its hash
        self._covered = False
        self._timeout_s = 0.0
        self.trail = Trail()
        self._store = PrivateGit(files.cache_folder("lab") / f"{assignment.object_format}.git", bare=True)

    def check(self, inputs: bytes, builds: bool, measures: bool) -> dict[str, dict[str, str]]:
        """Take in the inputs, and tell by variant what would decide this machine's kernels."""
        if inputs and not self._inputs.exists():
            transfer.unpack(inputs, self._inputs)
        testbeds = self._open_testbeds()
        for testbed in testbeds.values() if measures else ():
            testbed.guest.inputs()
        return {name: testbed.builder.toolchain() for name, testbed in testbeds.items()} if builds else {}

    def lacks(self, commits: Sequence[str]) -> tuple[list[str], list[str]]:
        """Those that it needs to be sent, and some that it has."""
        repository, log = self._repository(), self._store.folder / "received"
        had = log.read_text().split()[-_RECENT_TREES:] if log.exists() else []
        return [commit for commit in commits if not repository.find(commit)], had

    def build(
        self, request: Request, reuse: bool, pack: bytes, commits: Sequence[str]
    ) -> tuple[Kernel, bytes]:
        if pack:
            self._store.output("index-pack", "--stdin", stdin=[pack])
            with (self._store.folder / "received").open("a") as log:
                log.write("".join(f"{commit}\n" for commit in commits))
        testbeds = self._open_testbeds()
        for testbed in testbeds.values() if self._assignment.ends and not self._covered else ():
            testbed.builder.cover(self._assignment.ends)
        self._covered, self.trail = True, Trail()
        kernel = LocalExecutor(testbeds, self).build(request, reuse=reuse)
        return kernel, archive.pack({".": kernel.folder})

    def measure(
        self,
        requests: Sequence[Request],
        kernels: Mapping[Subject, Kernel],
        arrivals: Mapping[str, bytes],
        choices: Mapping[str, GuestSetup],
        timeout_s: float,
    ) -> None:
        shelf = self._home / "kernels"
        for name, parcel in arrivals.items():
            if not all(map(os.path.lexists, self._contents.get(name, ()))):
                files.remove(shelf / name)
            transfer.unpack(parcel, shelf / name)
        self._timeout_s, self.trail = timeout_s, Trail(guests=dict(choices))
        executor = LocalExecutor(self._open_testbeds(), self, has_tree=bool(self._assignment.tree))
        for kernel in kernels.values():
            folder = shelf / kernel.hash
            if kernel.hash in arrivals or kernel.hash not in self._contents:
                self._contents[kernel.hash] = [folder, *folder.rglob("*")]
            executor.adopt(replace(kernel, folder=folder), self._contents[kernel.hash])
        executor.measure(requests)

    def rest(self) -> None:
        """Nothing. When this task has run, the one before it has ended."""

    def refresh(self) -> None:
        pass

    def record(self, *records: Record) -> None:
        for record in records:
            self.trail.add(record)
        self._send(Delivery(self._new_files(), records))

    def run_timeout_s(self, settings: Settings) -> float:
        return settings.benchmark.timeout or self._timeout_s

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        self._send(Activity(subject, phase, detail))

    def note(self, text: str) -> None:
        self._send(text)

    @property
    def _inputs(self) -> Path:
        return self._home / f"inputs-{self._assignment.inputs[:16]}"

    def _repository(self) -> Repository:
        assignment = self._assignment
        if not assignment.tree and not self._store.folder.exists():
            draft = PrivateGit(files.renew(self._state.private / "draft.git"), bare=True)
            draft.output("init", "--quiet", "--bare", f"--object-format={assignment.object_format}")
            files.publish(draft.folder, self._store.folder)
        return Repository(assignment.tree) if assignment.tree else Repository(self._store.folder, self._store)

    def _open_testbeds(self) -> dict[str, Testbed]:
        for name, settings in () if self._testbeds else self._assignment.variants.items():
            here = settings if self._assignment.tree else transfer.relocate(settings, self._inputs)
            testbed = Testbed(here, self._repository(), self._state, self)
            self._testbeds[name] = self._stack.enter_context(contextlib.closing(testbed))
        return self._testbeds

    def _new_files(self) -> dict[str, bytes]:
        found = {}
        for path in self._state.folder.glob("b*/*/**/*"):
            status = path.stat()
            if path.is_file() and self._sent.get(path) != (stamp := (status.st_size, status.st_mtime_ns)):
                found[self._state.stored(path)], self._sent[path] = path.read_bytes(), stamp
        return found


def _perform(agent: Agent, method: str, arguments: Sequence[Any]) -> Answer:
    try:
        return Answer(getattr(agent, method)(*arguments))
    except (BisectperfError, TrialFailed) as error:
        return Answer(error=error)
    except Exception as error:
        return Answer(error=HostError(str(error) if isinstance(error, OSError) else repr(error)))


def main() -> None:
    line, parent, sending = Connection(os.dup(0)), os.getppid(), threading.Lock()
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    busy = threading.Event()

    def send(message: object) -> None:
        with sending, contextlib.suppress(OSError):
            line.send(message)

    def watch() -> None:
        for tick in itertools.count():
            time.sleep(_BEAT_S / 4)
            if os.getppid() != parent:
                os.kill(os.getpid(), signal.SIGTERM)
                return
            if busy.is_set() and tick % 4 == 0:
                send(None)

    signals.interrupt_on([signal.SIGTERM])
    with contextlib.suppress(Interrupted, EOFError), contextlib.ExitStack() as stack:
        assignment: Assignment = line.recv()
        os.sched_setaffinity(0, assignment.cpus)
        os.environ[host.MACHINE_VARIABLE] = assignment.machine
        threading.Thread(target=watch, daemon=True).start()
        agent = None
        while line.poll(_IDLE_S):
            method, arguments = line.recv()
            busy.set()
            try:
                agent = agent or Agent(stack, assignment, send)
            except (BisectperfError, OSError) as error:
                answer = Answer(error=HostError(str(error)))
            else:
                answer = _perform(agent, method, arguments)
                agent.record()
            busy.clear()
            send(answer)
