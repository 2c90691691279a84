"""Admits the workers that have the right version and toolchain, and dismisses those that fail."""

from __future__ import annotations

import hashlib
import os
from functools import partial
from pathlib import Path
from typing import Any

from bisectperf import __version__
from bisectperf.config.settings import is_loopback
from bisectperf.measure.cluster import transfer
from bisectperf.measure.cluster.messages import Assignment
from bisectperf.measure.cluster.rpc import TaskClient
from bisectperf.measure.cluster.workers import Worker, WorkerPool
from bisectperf.measure.executor import ExecutorContext


class Admission:
    def __init__(self, pool: WorkerPool, client: TaskClient, context: ExecutorContext) -> None:
        self._pool, self._client = pool, client
        self._testbeds, self._progress, self._start = context.testbeds, context.progress, context.trail.start
        first, self._journal_id = context.first_testbed, context.journal_id
        self._repository, self._ends = first.repository, first.ends
        self._settings, self._guest = first.settings.cluster, first.settings.guest
        self._variants = {
            name: transfer.pin(testbed.settings, self._repository) for name, testbed in self._testbeds.items()
        }
        patches = {subject.patch for subject in self._start.subjects if subject.patch}
        self._diffs = {id: first.state.patch_file(id).read_bytes() for id in patches}
        self._own_commits = first.state.commits.absolute()
        self._inputs = b""
        if self._settings.address:
            self._inputs = transfer.pack_inputs(self._variants.values(), context.trail)
        self.workers_seen = 0
        self.last_problem = "none has joined"

    @property
    def missing_role(self) -> str:
        """`build` or `measure` if no worker can do that, or else an empty string."""
        workers = self._pool.admitted
        if self._ends and not any(worker.builds for worker in workers):
            return "build"
        return "" if any(worker.measures for worker in workers) else "measure"

    def update(self) -> None:
        """Take the next step in admitting each new worker, and dismiss those that have left."""
        for worker in self._client.new_workers():
            self._pool.by_address[worker.address] = worker
            self.workers_seen += 1
            if worker.address.startswith("tls://") or is_loopback(worker.address):
                self._client.ask_for_description(worker, partial(self._assign, worker))
            else:
                self.dismiss(worker, "it is not on loopback and does not use TLS")
        for worker in self._pool:
            if not worker.task and not self._client.is_present(worker):
                self.dismiss(worker, "it has left the cluster")
            elif worker.assignment and not worker.admitted and self._pool.may_start(worker, "check", []):
                arguments = (self._inputs, worker.builds and bool(self._ends), worker.measures)
                self._client.send(worker, "check", partial(self._admit, worker), "check", *arguments)

    def dismiss(self, worker: Worker, why: str) -> None:
        del self._pool.by_address[worker.address]
        status = "lost" if worker.admitted else "refused"
        self._progress.worker(worker.name, None, status)
        self.last_problem = f"{worker.name} is {status}: {why}"
        self._progress.note(f"{self.last_problem}.")

    def _assign(self, worker: Worker, description: dict[str, Any]) -> None:
        if description["version"] != __version__:
            self.dismiss(worker, f"it has bisectperf {description['version']}, not {__version__}")
            return
        cpus, local = description["cpus"], not self._settings.address
        if local and self._settings.split_cpus:
            share = len(cpus) // (self._settings.workers or 1)
            cpus = cpus[share * sum(bool(one.assignment) for one in self._pool) :][:share]
        worker.assignment = Assignment(
            bisection=self._journal_id,
            variants=self._variants,
            unusable={name: testbed.unusable for name, testbed in self._testbeds.items()},
            ends=self._ends,
            object_format=self._repository.object_format if self._ends else "sha1",
            tree=Path(os.path.normpath(self._repository.path.absolute())) if local else None,
            own_commits=self._own_commits,
            inputs=hashlib.sha256(self._inputs).hexdigest(),
            machine=worker.locate(description["host"], frozenset(cpus), description["all_cpus"], self._guest),
            cpus=frozenset(cpus),
            diffs=self._diffs,
        )

    def _admit(self, worker: Worker, toolchains: dict[str, dict[str, str]]) -> None:
        for variant, theirs in toolchains.items():
            for name, ours in self._testbeds[variant].toolchain().items():
                if theirs.get(name) != ours:
                    self.dismiss(worker, f"its {name} is {theirs.get(name)}, not {ours}")
                    return
        worker.admitted = True
