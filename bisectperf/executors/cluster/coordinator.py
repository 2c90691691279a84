"""Carries plans out on the workers of a cluster. Only this process writes the journal."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial

from bisectperf.built_kernel import Kernel
from bisectperf.errors import HostError, TransientError, UsageError
from bisectperf.executors.base import Ledger, TrialFailed
from bisectperf.executors.cluster import connection, transfer
from bisectperf.executors.cluster.admission import Roster
from bisectperf.executors.cluster.rpc import Post
from bisectperf.executors.cluster.workers import Job, Kind, Lab, Member, Trial
from bisectperf.executors.local import LocalExecutor
from bisectperf.model import Failure, Subject
from bisectperf.planning import Plan, Request
from bisectperf.progress import Progress
from bisectperf.system import archive, files
from bisectperf.system.deadline import Deadline
from bisectperf.system.git.repository import Repository
from bisectperf.testbed.testbed import Testbed

_TRIES = 3  # of a worker, in a row
_REFUTALS = 2


class Cluster:
    def __init__(
        self, testbeds: Mapping[str, Testbed], ledger: Ledger, repository: Repository, progress: Progress
    ):
        self._testbeds, self._ledger, self._repository, self._progress = (
            testbeds,
            ledger,
            repository,
            progress,
        )
        first = next(iter(testbeds.values()))
        self._settings = first.settings.cluster
        self._shelf = files.renew(first.state.private / "kernels")
        self._lab = Lab()
        self._jobs: list[Job] = []
        self._ahead: Sequence[Subject] = ()
        self._kernels: dict[Subject, Kernel] = {}
        self._news = False  # since the last plan
        self._accusers: dict[tuple[Kind, Subject], Member] = {}  # of failures that await a second opinion
        with contextlib.ExitStack() as stack:
            client = stack.enter_context(connection.connect(self._settings))
            self._post = Post(
                client,
                self._lab,
                ledger,
                first.state,
                progress,
                [testbed.settings for testbed in testbeds.values()],
            )
            stack.callback(self._post.close)
            self._roster = Roster(self._lab, self._post, testbeds, ledger.trail, repository, progress)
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
        reserved = [*self._reserve().values()]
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
        if len(self._ledger.trail.guests) < len(self._testbeds):  # one machine chooses the guest for all
            return [] if measuring else ready[:1]
        return ready

    def _able(self, kind: Kind, subjects: Sequence[Subject]) -> list[Member]:
        """The workers for a task. One that has failed at it comes in only if no other machine can."""
        able = [one for one in self._lab.admitted if (one.builds if kind == "build" else one.measures)]
        hosts = {self._accusers[kind, one].host for one in subjects if (kind, one) in self._accusers}
        return [member for member in able if member.host not in hosts] or able

    def _reserve(self) -> dict[Job, Member]:
        """For each job that is ready, the worker that can measure it soonest, as far as there are any."""
        reserved: dict[Job, Member] = {}
        for job in self._ready_jobs():
            others = [
                member
                for member in self._able("measure", job.subjects)
                if not any(one is member or one.disturbs("measure", member) for one in reserved.values())
            ]
            if others:
                reserved[job] = min(others, key=lambda member: len(self._lab.in_the_way_of(member)))
        return reserved

    def _dispatch(self, ahead: bool) -> None:
        lab, reservations = self._lab, self._reserve()
        for job, member in reservations.items():
            if not lab.in_the_way_of(member):
                self._measure(member, job)
        reserved = [*reservations.values()]
        building = [trial.subject for trial in lab.trials]
        wanted = [(job, request) for job in self._jobs for request in job.requests]
        if ahead and not reserved:
            wanted += [(Job([]), Request(subject, 0, "ahead")) for subject in self._ahead]
        for job, request in wanted:
            if request.subject in building or (job.reuse and request.subject in self._kernels):
                continue
            if request.subject.image:
                kernel = LocalExecutor(self._testbeds, self._ledger).build(request, reuse=True)
                self._shelve(job, (kernel, archive.pack({".": kernel.folder})))
                continue
            if free := [
                one for one in self._able("build", [request.subject]) if lab.may_start(one, "build", reserved)
            ]:
                building.append(request.subject)
                self._build(min(free, key=lambda member: member.measures), job, request)

    def _build(self, member: Member, job: Job, request: Request) -> None:
        subject, repository = request.subject, self._repository

        def start(answer: tuple[list[str], list[str]]) -> None:
            missing, had = answer
            known = [*filter(repository.find, had)]
            pack = transfer.pack_commits(repository, missing, known) if missing else b""
            order = (request, job.reuse, pack, missing)
            self._post.send(member, "build", partial(self._shelve, job), "build", *order).subject = subject

        if not self._settings.address:
            start(([], []))
            return
        changes = [*subject.reverts, *self._testbeds[subject.variant].builder.borrowed(subject.commit)]
        parents = [parent for commit in repository.describe(changes) for parent in commit.parents]
        needed = [*dict.fromkeys([subject.commit, *self._roster.ends, *changes, *parents])]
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
        timeout_s = max(self._ledger.run_timeout_s(testbed.settings) for testbed in self._testbeds.values())

        def done(_: None) -> None:
            member.kernels |= lacking
            self._jobs.remove(job)
            self._news = True

        order = (job.requests, kernels, arrivals, self._ledger.trail.guests, timeout_s)
        self._post.send(member, "measure", done, "measure", *order).job = job

    # What comes back

    def _listen(self) -> None:
        """Raises TrialFailed, or HostError once no worker is left for one of the two tasks."""
        self._ledger.refresh()
        self._roster.call()
        self._collect()
        if self._roster.lacking:
            self._await_workers(1)

    def _collect(self) -> None:
        for member, trial, answer in self._post.collect(0.5):
            if answer.error:
                self._fail(member, trial, answer.error)
                continue
            trial.then(answer.value)
            if member.trial is None:  # or that was only the first step of a task
                self._credit(member, trial)

    def _credit(self, member: Member, trial: Trial) -> None:
        self._news, member.failures = True, 0
        member.proven.add(trial.kind)
        for subject in trial.job.subjects if trial.job else filter(None, [trial.subject]):
            accuser = self._accusers.pop((trial.kind, subject), None)
            if accuser and accuser.host != member.host and accuser in self._lab.admitted:
                accuser.refuted += 1
                if accuser.refuted >= _REFUTALS:
                    self._abandon(accuser.trial)
                    self._roster.dismiss(accuser, "commits fail there that work on other machines")

    def _fail(self, member: Member, trial: Trial, error: Exception) -> None:
        self._news = True
        self._abandon(trial)
        if isinstance(error, TrialFailed):
            if self._doubt(member, trial.kind, error.failure):
                return
            for job in [job for job in self._jobs if error.failure.subject in job.subjects]:
                self._drop(job)
            raise error
        if isinstance(error, UsageError) and member.admitted:
            raise error
        member.failures += 1
        member.kernels.clear()  # its cache may have been emptied
        if isinstance(error, TransientError) and member.admitted and member.failures < _TRIES:
            self._progress.note(f"Trying again: {member.name}: {error}")
        else:
            self._roster.dismiss(member, str(error))

    def _doubt(self, member: Member, kind: Kind, failure: Failure) -> bool:
        """A failure counts at once only from a worker whose last such task went through."""
        key, trusted = (kind, failure.subject), kind in member.proven
        member.proven.discard(kind)
        alone = all(other.host == member.host for other in self._able(kind, ()))
        if self._accusers.pop(key, None) or trusted or alone or failure.stage == "patch":
            return False
        self._accusers[key] = member
        self._progress.note(
            f"{failure.subject.commit[:12]} fails on {member.name}; another machine will try it."
        )
        return True

    def _abandon(self, trial: Trial | None) -> None:
        """Some of a job's samples may be in, so the rest is planned anew."""
        if trial:
            trial.future.cancel()
            self._jobs = [job for job in self._jobs if job is not trial.job]

    def _await_workers(self, number: int) -> None:
        deadline, roster = Deadline(self._settings.patience), self._roster
        while True:
            roster.call()
            checking = any(not member.admitted for member in self._lab)
            if not checking and not roster.lacking and (roster.met >= number or deadline.expired):
                return
            if not checking and (deadline.expired or not self._settings.address):
                raise HostError(
                    f"no worker can {roster.lacking}; {roster.last_trouble}",
                    "Start one, or go on without the cluster: bisectperf resume --workers 0",
                )
            self._collect()
