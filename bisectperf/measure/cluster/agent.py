"""The process in which a worker carries out its tasks.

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
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bisectperf.built_kernel import Kernel
from bisectperf.config import Settings
from bisectperf.errors import BisectperfError, HostError, Interrupted
from bisectperf.guests import remote_cleanup
from bisectperf.guests.base import CLEANUP_FOLDER
from bisectperf.journal.state_folder import hold_spare
from bisectperf.measure.cluster import transfer
from bisectperf.measure.cluster.messages import Activity, Answer, Assignment, Delivery
from bisectperf.measure.executor import RequestRunner, Result, SubjectFailed, consuming
from bisectperf.measure.testbed import Testbed
from bisectperf.measure.wanted_modules import ModulesMissing
from bisectperf.model import GuestSetup, Subject
from bisectperf.planning import Request
from bisectperf.progress import Progress
from bisectperf.system import archive, files, host, known_folders, process
from bisectperf.system.git.command import PrivateGit
from bisectperf.system.git.repository import Repository

_HEARTBEAT_S = 2.0
_IDLE_S = 900.0  # after this, the coordinator is taken to be gone; a later task would start a new agent
_RECENT_TREES = 16


class Agent(Progress):
    """The coordinator calls `check`, `missing_commits`, `build`, `measure` and `drain` by name."""

    def __init__(self, stack: contextlib.ExitStack, assignment: Assignment, send: Callable[[object], None]):
        self._stack, self._assignment, self._send = stack, assignment, send
        self._home = known_folders.cache_folder("lab") / assignment.bisection
        self._state = hold_spare(stack, self._home / "worker", tag=uuid.uuid4().hex[:6])
        remote_cleanup.run_pending(self._state.folder / CLEANUP_FOLDER)
        for id, diff in assignment.diffs.items():
            self._state.keep_patch(id, diff)
        self._sent: dict[Path, tuple[int, int]] = {}  # the size and mtime of each file when it was sent
        self._finished: set[Path] = set()  # the folders of the builds and boots of earlier tasks
        self._kernel_files: dict[str, list[Path]] = {}  # of each kernel that has arrived, by its hash
        self._git = PrivateGit(
            known_folders.cache_folder("lab") / f"{assignment.object_format}.git", bare=True
        )

    def check(self, inputs: bytes, builds: bool, measures: bool) -> dict[str, dict[str, str]]:
        """Unpack the input files, check the guest, and return this machine's toolchain for each variant."""
        if inputs and not self._inputs.exists():
            transfer.unpack(inputs, self._inputs)
        testbeds = self._testbeds
        if measures:
            for testbed in testbeds.values():
                testbed.guest.fingerprint()
        return {name: testbed.toolchain() for name, testbed in testbeds.items()} if builds else {}

    def missing_commits(self, commits: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return those of the commits that must be sent, and some that were received lately."""
        repository, log = self._repository(), self._git.folder / "received"
        received = log.read_text().split()[-_RECENT_TREES:] if log.exists() else []
        return [commit for commit in commits if not repository.find(commit)], received

    def build(
        self, request: Request, reuse: bool, modules: Collection[str], pack: bytes, commits: Sequence[str]
    ) -> tuple[Kernel, bytes]:
        if pack:
            self._git.output("index-pack", "--stdin", stdin=[pack])
            with (self._git.folder / "received").open("a") as log:
                log.write("".join(f"{commit}\n" for commit in commits))
        kernel, build = RequestRunner(self._testbeds, modules=lambda: modules).build(request, reuse=reuse)
        self.deliver(build)
        return kernel, archive.pack({".": kernel.folder})

    def measure(
        self,
        requests: Sequence[Request],
        kernels: Mapping[Subject, Kernel],
        archives: Mapping[str, bytes],
        guest_setups: Mapping[str, GuestSetup],
        timeouts_s: Mapping[str, float],
    ) -> None:
        """`archives` holds, by hash, those of the kernels that this worker has not been sent before.

        `timeouts_s` are by benchmark.
        """
        for name, packed in archives.items():
            if not all(map(os.path.lexists, self._kernel_files.get(name, ()))):
                files.remove(self._home / "kernels" / name)
            transfer.unpack(packed, self._home / "kernels" / name)
        runner = RequestRunner(
            self._testbeds, guest_setups=guest_setups, can_build=bool(self._assignment.tree)
        )
        for kernel in kernels.values():
            folder = self._home / "kernels" / kernel.hash
            if kernel.hash in archives or kernel.hash not in self._kernel_files:
                self._kernel_files[kernel.hash] = [folder, *folder.rglob("*")]
            runner.adopt(replace(kernel, folder=folder), self._kernel_files[kernel.hash])

        def run_timeout_s(settings: Settings) -> float:
            return settings.benchmark.timeout or timeouts_s[settings.benchmark_name]

        with runner.lock_cpus_for_measuring(requests[0].subject):
            for group in runner.by_boot(requests):
                with consuming(runner.measure(group, run_timeout_s)) as results:
                    for result in results:
                        self.deliver(result)

    def drain(self) -> None:
        """Do nothing. When this task has run, the cancelled one before it is known to have ended."""

    def deliver(self, *results: Result) -> None:
        self._send(Delivery(self._new_files(), results))

    def finish_task(self) -> None:
        """Deliver the logs of a failure, and whatever was written after the last result."""
        self.deliver()
        self._finished.update(self._state.folder.glob("b*/*"))

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        self._send(Activity(subject, phase, detail))

    def note(self, text: str) -> None:
        self._send(text)

    @property
    def _inputs(self) -> Path:
        return self._home / f"inputs-{self._assignment.inputs[:16]}"

    def _repository(self) -> Repository:
        assignment = self._assignment
        if assignment.tree:
            repository = Repository(assignment.tree)
            repository.git.lay_over(assignment.own_commits)
            return repository
        if not self._git.folder.exists():
            draft = PrivateGit(files.make_empty_folder(self._state.private / "draft.git"), bare=True)
            draft.output("init", "--quiet", "--bare", f"--object-format={assignment.object_format}")
            files.move_into_place(draft.folder, self._git.folder)
        return Repository(self._git.folder, self._git)

    @cached_property
    def _testbeds(self) -> dict[str, Testbed]:
        testbeds = {}
        for name, settings in self._assignment.variants.items():
            here = settings if self._assignment.tree else transfer.relocate(settings, self._inputs)
            ends, unusable = self._assignment.ends, self._assignment.unusable[name]
            testbed = Testbed(here, self._repository(), self._state, self, ends=ends, unusable=unusable)
            testbeds[name] = self._stack.enter_context(contextlib.closing(testbed))
        return testbeds

    def _new_files(self) -> dict[str, bytes]:
        found = {}
        folders = (folder for folder in self._state.folder.glob("b*/*") if folder not in self._finished)
        for path in (path for folder in folders for path in folder.rglob("*")):
            status = path.stat()
            if path.is_file() and self._sent.get(path) != (stamp := (status.st_size, status.st_mtime_ns)):
                found[self._state.stored(path)], self._sent[path] = path.read_bytes(), stamp
        return found


def _perform(agent: Agent, method: str, arguments: Sequence[Any]) -> Answer:
    try:
        return Answer(getattr(agent, method)(*arguments))
    except (BisectperfError, SubjectFailed, ModulesMissing) as error:
        return Answer(error=error)
    except Exception as error:
        return Answer(error=HostError(str(error) if isinstance(error, OSError) else repr(error)))


def main() -> None:
    connection, parent, send_lock = Connection(os.dup(0)), os.getppid(), threading.Lock()
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    busy = threading.Event()

    def send(message: object) -> None:
        with send_lock, contextlib.suppress(OSError):
            connection.send(message)

    def watch() -> None:
        """Send heartbeats during a task, and end this process when the worker has died."""
        for tick in itertools.count():
            time.sleep(_HEARTBEAT_S / 4)
            if os.getppid() != parent:
                os.kill(os.getpid(), signal.SIGTERM)
                return
            if busy.is_set() and tick % 4 == 0:
                send(None)

    process.interrupt_on([signal.SIGTERM])
    with contextlib.suppress(Interrupted, EOFError), contextlib.ExitStack() as stack:
        assignment: Assignment = connection.recv()
        os.sched_setaffinity(0, assignment.cpus)
        os.environ[host.MACHINE_VARIABLE] = assignment.machine
        threading.Thread(target=watch, daemon=True).start()
        agent = None
        while connection.poll(_IDLE_S):
            method, arguments = connection.recv()
            busy.set()
            try:
                agent = agent or Agent(stack, assignment, send)
            except (BisectperfError, OSError) as error:
                answer = Answer(error=HostError(str(error)))
            else:
                answer = _perform(agent, method, arguments)
                agent.finish_task()
            busy.clear()
            send(answer)
