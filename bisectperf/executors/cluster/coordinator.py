"""Carries plans out on the workers of a cluster. Only this process writes the journal."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from bisectperf import __version__
from bisectperf.config.cluster import is_loopback
from bisectperf.contracts import Kernel, Progress
from bisectperf.errors import HostError, TransientError, UsageError
from bisectperf.executors.base import Ledger, TrialFailed
from bisectperf.executors.cluster import connection, parcels
from bisectperf.executors.cluster.agent import Answer, Assignment
from bisectperf.executors.cluster.lab import Job, Lab, Member, Trial
from bisectperf.executors.cluster.post import Post
from bisectperf.executors.inprocess import InProcess
from bisectperf.model import Subject
from bisectperf.planning import Plan, Request
from bisectperf.system import files
from bisectperf.system.deadline import Deadline
from bisectperf.system.repository import Repository
from bisectperf.trial import Rig

_TRIES = 3  # of a worker, in a row


class Cluster:
    def __init__(self, rigs: Mapping[str, Rig], ledger: Ledger, repository: Repository, progress: Progress):
        self._rigs, self._ledger, self._repository, self._progress = rigs, ledger, repository, progress
        first = next(iter(rigs.values()))
        self._settings, self._guest = first.settings.cluster, first.settings.guest
        self._shelf = files.renew(first.state.private / "kernels")
        start = ledger.trail.start
        commits = [subject.commit for subject in start.subjects] or [start.old, start.new]
        self._ends = tuple(dict.fromkeys(filter(None, commits)))
        self._variants = {name: parcels.pin(rig.settings, repository) for name, rig in rigs.items()}
        self._inputs = (
            parcels.pack_inputs(self._variants.values(), ledger.trail) if self._settings.address else b""
        )
        self._lab = Lab()
        self._jobs: list[Job] = []
        self._ahead: Sequence[Subject] = ()
        self._kernels: dict[Subject, Kernel] = {}
        self._news = False  # since the last plan
        self._met = 0
        self._last_trouble = "none has joined"
        with contextlib.ExitStack() as stack:
            client = stack.enter_context(connection.connect(self._settings))
            self._post = Post(client, self._lab, ledger, first.state, progress, self._settings.patience)
            stack.callback(self._post.close)
            self._await_workers(self._settings.workers or 1)
            self._stack = stack.pop_all()
        self.slots = len(self._lab.admitted)

    @property
    def pending(self) -> list[Request]:
        return [request for job in self._jobs for request in job.requests]

    def advance(self, plan: Plan) -> None:
        self._ahead, self._news = plan.ahead, False
        for job in [job for job in self._jobs if set(job.requests) <= set(plan.useless)]:
            self._drop(job)
            self._news = True
        if plan.requests and (not self._jobs or self._has_room()):
            self._jobs.append(Job(list(plan.requests)))
            self._dispatch(ahead=False)
            self._news = self._news or self._has_room()
        marks = self._ledger.trail.mark_count
        while not self._news and self._jobs and self._ledger.trail.mark_count == marks:
            self._dispatch(ahead=True)
            self._listen()
        if self._ledger.trail.mark_count != marks:  # the user has stepped in, so the plans are out of date
            for job in [*self._jobs]:
                self._drop(job)

    def carry_out(self, requests: Sequence[Request]) -> None:
        self._finish(Job(list(requests)))

    def rebuild(self, subject: Subject) -> None:
        self._finish(Job([Request(subject, 0, "control")], reuse=False))

    def close(self) -> None:
        self._stack.close()

    def _finish(self, job: Job) -> None:
        self._jobs.insert(0, job)
        while job in self._jobs:
            self._dispatch(ahead=False)
            self._listen()

    def _has_room(self) -> bool:
        """A plan is best made late, when a worker can start on it at once."""
        reserved = self._reserve()
        free = (member for member in self._lab.admitted if self._lab.may_start(member, "build", reserved))
        return len(self._jobs) < len(self._lab.admitted) and any(free)

    def _drop(self, job: Job) -> None:
        self._jobs.remove(job)
        wanted = {*self._ahead, *(request.subject for request in self.pending)}
        for member in self._lab:
            trial = member.trial
            if trial and (
                trial.job is job or (trial.subject in job.subjects and trial.subject not in wanted)
            ):
                self._post.cancel(member)

    # Who does what

    def _ready_jobs(self) -> list[Job]:
        measuring = [trial.job for trial in self._lab.trials if trial.job]
        ready = [job for job in self._jobs if job.reuse and job not in measuring]
        ready = [job for job in ready if all(subject in self._kernels for subject in job.subjects)]
        if len(self._ledger.trail.guests) < len(self._rigs):  # one machine chooses the guest for all
            return [] if measuring else ready[:1]
        return ready

    def _reserve(self) -> list[Member]:
        """For each job that is ready, the worker that can measure it soonest, as far as there are any."""
        reserved: list[Member] = []
        for _ in self._ready_jobs():
            others = [
                member
                for member in self._lab.admitted
                if member.measures
                and not any(one is member or one.disturbs("measure", member) for one in reserved)
            ]
            reserved += sorted(others, key=lambda member: len(self._lab.in_the_way_of(member)))[:1]
        return reserved

    def _dispatch(self, ahead: bool) -> None:
        lab, reserved = self._lab, self._reserve()
        for job, member in zip(self._ready_jobs(), reserved, strict=False):
            if not lab.in_the_way_of(member):
                self._measure(member, job)
        building = [trial.subject for trial in lab.trials]
        wanted = [(job, request) for job in self._jobs for request in job.requests]
        if ahead and not reserved:
            wanted += [(Job([]), Request(subject, 0, "ahead")) for subject in self._ahead]
        for job, request in wanted:
            if request.subject in building or (job.reuse and request.subject in self._kernels):
                continue
            if request.subject.image:
                kernel = InProcess(self._rigs, self._ledger).build(request, reuse=True)
                self._shelve(job, (kernel, parcels.pack({".": kernel.folder}, follow_links=False)))
                continue
            free = [one for one in lab.admitted if one.builds and lab.may_start(one, "build", reserved)]
            if not free:
                break
            building.append(request.subject)
            self._build(min(free, key=lambda member: member.measures), job, request)

    def _build(self, member: Member, job: Job, request: Request) -> None:
        subject, repository = request.subject, self._repository

        def start(answer: tuple[list[str], list[str]]) -> None:
            missing, had = answer
            pack = (
                parcels.pack_commits(repository, missing, [*filter(repository.find, had)]) if missing else b""
            )
            then = partial(self._shelve, job)
            self._post.send(
                member, "build", then, "build", request, job.reuse, pack, missing
            ).subject = subject

        if not self._settings.address:
            start(([], []))
            return
        changes = [*subject.reverts, *self._rigs[subject.variant].builder.borrowed(subject.commit)]
        parents = [parent for commit in repository.describe(changes) for parent in commit.parents]
        needed = [*dict.fromkeys([subject.commit, *self._ends, *changes, *parents])]
        self._post.send(member, "build", start, "lacks", needed).subject = subject

    def _shelve(self, job: Job, built: tuple[Kernel, bytes]) -> None:
        """Kernels pass through here, so that none is lost with its builder."""
        kernel, parcel = built
        (self._shelf / kernel.hash).write_bytes(parcel)
        self._kernels[kernel.subject] = kernel
        if not job.reuse and job in self._jobs:
            self._jobs.remove(job)
        self._news = True

    def _measure(self, member: Member, job: Job) -> None:
        kernels = {subject: self._kernels[subject] for subject in job.subjects}
        lacking = {kernel.hash for kernel in kernels.values()} - member.kernels
        arrivals = {name: (self._shelf / name).read_bytes() for name in lacking}
        timeout_s = max(self._ledger.run_timeout_s(rig.settings) for rig in self._rigs.values())

        def done(_: None) -> None:
            member.kernels |= lacking
            self._jobs.remove(job)
            self._news = True

        order = (job.requests, kernels, arrivals, self._ledger.trail.guests, timeout_s)
        self._post.send(member, "measure", done, "measure", *order).job = job

    # Coming and going

    def _listen(self) -> None:
        """Raises TrialFailed, or HostError once no worker is left for one of the two tasks."""
        self._meet()
        self._ledger.refresh()
        for member, trial, answer in self._post.collect(0.5):
            self._conclude(member, trial, answer)
        if self._lacking():
            self._await_workers(1)

    def _conclude(self, member: Member, trial: Trial, answer: Answer) -> None:
        error = answer.error
        if error is None:
            trial.then(answer.value)
            member.failures *= member.trial is not None  # unless that was only the first step of a task
            self._news = self._news or trial.kind == "rest"
            return
        self._news = True
        if trial.job in self._jobs:
            self._jobs.remove(trial.job)  # some of its samples may be in, so the rest is planned anew
        if isinstance(error, TrialFailed):
            for job in [job for job in self._jobs if error.failure.subject in job.subjects]:
                self._drop(job)
            raise error
        if isinstance(error, UsageError) and member.admitted:
            raise error
        member.failures += 1
        if isinstance(error, TransientError) and member.admitted and member.failures < _TRIES:
            self._progress.note(f"Trying again: {member.name}: {error}")
        else:
            self._dismiss(member, str(error))

    def _dismiss(self, member: Member, why: str) -> None:
        del self._lab.members[member.address]
        self._last_trouble = f"{member.name} is {'lost' if member.admitted else 'refused'}: {why}"
        self._progress.note(f"{self._last_trouble}.")

    def _lacking(self) -> str:
        members = self._lab.admitted
        if not any(member.builds for member in members) and self._ends:
            return "build"
        return "" if any(member.measures for member in members) else "measure"

    def _await_workers(self, number: int) -> None:
        deadline = Deadline(self._settings.patience)
        while True:
            self._meet()
            checking = any(not member.admitted for member in self._lab)
            enough = self._met >= number or deadline.expired
            if enough and not checking and not self._lacking():
                return
            if not checking and (deadline.expired or not self._settings.address):
                raise HostError(
                    f"no worker can {self._lacking()}; {self._last_trouble}",
                    "Start one, or go on without the cluster: bisectperf resume --workers 0",
                )
            for member, trial, answer in self._post.collect(0.5):
                self._conclude(member, trial, answer)

    def _meet(self) -> None:
        for member in self._post.newcomers():
            self._lab.members[member.address] = member
            self._met += 1
            if member.address.startswith("tls://") or is_loopback(member.address):
                self._post.greet(member, partial(self._assign, member))
            else:
                self._dismiss(member, "it is not on loopback and does not use TLS")
        for member in self._lab:
            if not member.trial and not self._post.is_present(member):
                self._dismiss(member, "it has left the cluster")
            elif member.assignment and not member.admitted and self._lab.may_start(member, "check", []):
                order = (self._inputs, member.builds and bool(self._ends), member.measures)
                self._post.send(member, "check", partial(self._admit, member), "check", *order)

    def _assign(self, member: Member, hello: dict[str, Any]) -> None:
        if hello["version"] != __version__:
            self._dismiss(member, f"it has bisectperf {hello['version']}, not {__version__}")
            return
        cpus, local = hello["cpus"], not self._settings.address
        if local and self._settings.split_cpus:
            share, place = (
                len(cpus) // (self._settings.workers or 1),
                sum(bool(one.assignment) for one in self._lab),
            )
            cpus = cpus[place * share : (place + 1) * share]
        member.assignment = Assignment(
            bisection=self._ledger.trail.start.id,
            variants=self._variants,
            ends=self._ends,
            object_format=self._repository.object_format if self._ends else "sha1",
            tree=Path(os.path.normpath(self._repository.path.absolute())) if local else None,
            inputs=hashlib.sha256(self._inputs).hexdigest(),
            machine=member.place(hello["host"], frozenset(cpus), hello["all_cpus"], self._guest),
            cpus=frozenset(cpus),
        )

    def _admit(self, member: Member, toolchains: dict[str, dict[str, str]]) -> None:
        for variant, theirs in toolchains.items():
            for name, ours in self._rigs[variant].builder.toolchain().items():
                if theirs.get(name) != ours:
                    self._dismiss(member, f"its {name} is {theirs.get(name)}, not {ours}")
                    return
        member.admitted = self._news = True
