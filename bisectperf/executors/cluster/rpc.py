"""Sends tasks to workers and takes in what comes back, each record once. It notices a worker's loss."""

from __future__ import annotations

import contextlib
import pickle
import queue
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client

from bisectperf.config import Settings
from bisectperf.errors import HostError
from bisectperf.executors.base import Ledger
from bisectperf.executors.cluster import tasks, timeouts
from bisectperf.executors.cluster.agent import Activity, Answer, Delivery
from bisectperf.executors.cluster.workers import Kind, Lab, Member, Trial
from bisectperf.journal import State
from bisectperf.progress import Progress
from bisectperf.system import clock
from bisectperf.system.deadline import Deadline

_ROLL_CALL_S = 1.0
_FAREWELL_S = 30.0


class WorkerLost(HostError):
    pass


class Post:
    def __init__(
        self,
        client: Client,
        lab: Lab,
        ledger: Ledger,
        state: State,
        progress: Progress,
        variants: Sequence[Settings],
    ) -> None:
        self._client, self._lab, self._ledger, self._state = client, lab, ledger, state
        self._progress, self._variants, self._patience_s = progress, variants, variants[0].cluster.patience
        self._topic = f"bisectperf-{uuid.uuid4().hex}"
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # events; or empty, for a task's end
        self._seen: set[str] = set()
        self._present: dict[str, Any] = {}
        self._called = 0.0
        client.subscribe_topic(self._topic, lambda event: self._inbox.put(event[1]))

    def newcomers(self) -> list[Member]:
        if clock.now() - self._called >= _ROLL_CALL_S:
            try:
                if self._client.status != "running":
                    raise OSError("the connection was closed")
                self._present = self._client.scheduler_info(n_workers=-1)["workers"]
            except (OSError, KeyError) as error:
                raise HostError(f"the cluster's scheduler is gone: {error}") from error
            self._called = clock.now()
        new = [Member.from_dask(*entry) for entry in self._present.items() if entry[0] not in self._seen]
        self._seen.update(self._present)
        return new

    def greet(self, member: Member, then: Callable[[Any], None]) -> None:
        self._submit(member, "check", then, uuid.uuid4().hex, tasks.hello)

    def send(
        self, member: Member, kind: Kind, then: Callable[[Any], None], method: str, *arguments: Any
    ) -> Trial:
        trial, order = uuid.uuid4().hex, pickle.dumps((member.assignment, method, arguments))
        return self._submit(member, kind, then, trial, tasks.perform, self._topic, trial, order)

    def cancel(self, member: Member) -> None:
        """It stays busy until its processes have ended."""
        assert member.trial is not None
        member.trial.future.cancel()
        self._progress.worker(member.name, None)
        self.send(member, "rest", _ignore, "rest")

    def collect(self, timeout_s: float) -> Iterator[tuple[Member, Trial, Answer]]:
        """Wait for news, and yield the trials that have ended."""
        with contextlib.suppress(queue.Empty):
            while True:
                if data := self._inbox.get(timeout=timeout_s):
                    self._take(pickle.loads(data))
                timeout_s = 0
        for member in self._lab:
            trial = member.trial
            if trial and (answer := self._answer(member, trial)):
                member.trial = None
                trial.future.cancel()  # a task that is pinned to a dead worker would wait for ever
                self._progress.worker(member.name, None)
                yield member, trial, answer

    def is_present(self, member: Member) -> bool:
        return member.address in self._present

    def close(self) -> None:
        """Ends all trials, and waits until the agents have cleared up."""
        if self._client.status != "running":
            return
        with contextlib.suppress(OSError, CancelledError):  # they also end by themselves, with their tasks
            self._client.cancel([trial.future for trial in self._lab.trials])
            members = [member for member in self._lab if self.is_present(member) and member.assignment]
            deadline = Deadline(_FAREWELL_S)
            for trial in [
                self._submit(one, "rest", _ignore, uuid.uuid4().hex, tasks.dismiss) for one in members
            ]:
                trial.future.exception(timeout=max(0.1, deadline.remaining_s))

    def _submit(
        self, member: Member, kind: Kind, then: Callable[[Any], None], name: str, *call: Any
    ) -> Trial:
        future = self._client.submit(
            *call, key=f"{kind}-{name}", pure=False, workers=[member.address], allow_other_workers=False
        )
        future.add_done_callback(lambda _: self._inbox.put(b""))
        member.trial = Trial(name, kind, future, then)
        return member.trial

    def _answer(self, member: Member, trial: Trial) -> Answer | None:
        if trial.future.done():
            try:
                result = trial.future.result(timeout=self._patience_s)
            except Exception as error:  # it cannot import bisectperf, or died with the result
                return Answer(
                    error=WorkerLost(str(error.__cause__ or error).partition("\n")[0] or repr(error))
                )
            if isinstance(result, dict):
                return Answer(result)
            outcome: tasks.Outcome = pickle.loads(result)
            for event in outcome.deliveries:
                self._take(event)
            return outcome.answer
        if not self.is_present(member):
            return Answer(error=WorkerLost("it has left the cluster"))
        if clock.now() - trial.heard > self._patience_s:
            return Answer(error=WorkerLost(f"it has been silent for {self._patience_s:.0f} s"))
        if clock.now() - trial.moved > self._patience_s + self._limit_s(trial):
            where = (
                f"{trial.activity.phase} of {trial.activity.subject.commit[:12]}"
                if trial.activity
                else trial.kind
            )
            return Answer(
                error=WorkerLost(f"it has been stuck in the {where} for {clock.now() - trial.moved:.0f} s")
            )
        return None

    def _limit_s(self, trial: Trial) -> float:
        return max(
            timeouts.phase_s(trial.activity, one, self._ledger.run_timeout_s(one)) for one in self._variants
        )

    def _take(self, event: tasks.Event) -> None:
        member = next((one for one in self._lab if one.trial and one.trial.id == event.trial), None)
        if member is None or (trial := member.trial) is None:
            return
        trial.heard, message = clock.now(), event.message
        if isinstance(message, Activity | Delivery):
            trial.moved = trial.heard
        if isinstance(message, Activity):
            trial.activity = message
            self._progress.worker(member.name, message.subject, message.phase, message.detail)
        elif isinstance(message, str):
            self._progress.note(f"{member.name}: {message}")
        elif isinstance(message, Delivery):
            trial.attempt = trial.attempt or event.attempt
            if (event.attempt, event.number) == (trial.attempt, trial.delivered):
                trial.delivered += 1
                for name, data in message.files.items():
                    (self._state.folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (self._state.folder / name).write_bytes(data)
                if message.records:
                    self._ledger.record(*message.records)


def _ignore(_: object) -> None:
    pass
