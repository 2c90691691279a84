"""Opens the state for a question: checks everything, takes the lock, and begins or resumes the journal."""

from __future__ import annotations

import contextlib
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bisectperf import __version__, config, executors
from bisectperf.errors import UsageError
from bisectperf.guest import remote_cleanup
from bisectperf.guest.base import LEFTOVERS
from bisectperf.journal import Journal, State, Trail, metric_direction
from bisectperf.model import FailuresWithdrawn, Invocation, Mark, Start
from bisectperf.ranges.commit_graph import End, check_moved
from bisectperf.session import fingerprint
from bisectperf.session.loop import Listener, Loop
from bisectperf.system import files, host
from bisectperf.system.git.repository import Repository
from bisectperf.testbed.testbed import Testbed


@dataclass(frozen=True)
class RunRequest:
    """What the user asked for. With no ends, log or revisions, it is to resume."""

    good: tuple[str, ...] = ()
    bad: str = ""
    config_file: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)  # by dotted config key
    from_log: Path | None = None
    revisions: tuple[str, ...] = ()  # or kernel images; for `compare`
    restart: bool = False
    command: tuple[str, ...] = ()  # for the report

    @property
    def resumes(self) -> bool:
        return not (self.good or self.bad or self.from_log or self.revisions)


class Opening:
    """Nothing is written until `begin`, so that all can be checked first."""

    def __init__(
        self, stack: contextlib.ExitStack, state: State, order: RunRequest, listener: Listener
    ) -> None:
        self._stack, self._state, self._listener = stack, state, listener
        self._locked = state.journal_file.exists()
        if self._locked:
            stack.enter_context(state.hold())
        self.earlier = _earlier_trail(state, order)
        if self._locked:
            _clear_up(state, self.earlier, listener)
        self.order = order
        # What a new journal goes on from. `resume --restart` takes only the question from the earlier one.
        self.continued = None if order.restart else self.earlier
        self._last = self.earlier.invocations[-1] if self.earlier and order.resumes else None
        if self._last:
            path = Path(self._last.config_file) if self._last.config_file else None
            self.order = replace(
                order, config_file=path, overrides={**self._last.overrides, **order.overrides}
            )
            if path and not path.exists():
                listener.note(f"{path} is gone, so the settings are those in the journal.")
        tree = Path(self.earlier.start.tree) if self.earlier and order.resumes else Path.cwd()
        self.repository = Repository(self.settings().tree or tree)

    def checked_repository(self) -> Repository:
        if self.order.resumes:
            check_moved(self.repository, f"bisectperf resume{self._state.flag} --tree DIR")
        return self.repository.check()

    def settings(self, more: Mapping[str, Any] | None = None) -> config.Settings:
        """A resume reads the config file again, so that a raised budget or time-out takes effect."""
        path, overrides = self.order.config_file, {**self.order.overrides, **(more or {})}
        if self._last and path and not path.exists():
            return config.restore(self._last.settings, overrides)
        return config.load(path, overrides, Path(self._last.settings["folder"]) if self._last else None)

    def testbed(self, settings: config.Settings) -> Testbed:
        executors.check(settings)
        testbed = Testbed(settings, self.repository, self._state, self._listener)
        return self._stack.enter_context(contextlib.closing(testbed))

    def start(self, testbed: Testbed, old: End, new: End, **more: Any) -> Start:
        metric, assumed = testbed.benchmark.metric, assumes_direction(testbed)
        return Start(
            id=uuid.uuid4().hex,
            tree=os.path.normpath(self.repository.path),
            old=old.commit,
            new=new.commit,
            old_name=old.name,
            new_name=new.name,
            metric=metric.name,
            better=metric_direction.guess(metric.name) if assumed else metric.better,
            assumed=assumed,
            unit=metric.unit,
            seed=int(files.digest(old.commit, new.commit)[:8], 16),
            **more,
        )

    def begin(
        self, start: Start, testbeds: Mapping[str, Testbed], records: Sequence[Mark | FailuresWithdrawn] = ()
    ) -> Loop:
        """`testbeds` is by variant. The records go into the journal together with the start."""
        state, earlier = self._state, self.continued
        same = earlier is not None and _question(earlier.start) == _question(start)
        if earlier:
            start = _continued(state, earlier, start) if same else _unless_in_use(state, earlier, start)
        invocation = _invocation(
            self.order, self.settings(), next(iter(testbeds.values())), built=any(_commits(start))
        )

        if not self._locked:
            self._stack.enter_context(state.hold())
        elif self.order.restart or (earlier and not same):
            self._listener.note(f"The earlier journal is kept in {state.set_aside()}.")
        if not (earlier and earlier.start.id == start.id):
            files.remove(state.private)
        for testbed in testbeds.values():
            self._stack.callback(testbed.close)  # in good order, before the lock's release ends what is left
        journal = self._stack.enter_context(Journal(state.journal_file))
        marked = (commit for record in records if isinstance(record, Mark) for commit in record.commits)
        commits = dict.fromkeys([*_commits(start), *start.also_old, *marked])
        journal.append(
            *([] if journal.trail.starts[-1:] == [start] else [start]),
            invocation,
            *self.repository.describe([one for one in commits if one and one not in journal.trail.commits]),
            *records,
        )
        self._listener.opened(journal.trail, same)
        loop = Loop(state, journal, self.repository, testbeds, self._listener)
        return self._stack.enter_context(contextlib.closing(loop))


def assumes_direction(testbed: Testbed) -> bool:
    """Whether the metric is a command's number, and the settings do not say which way is better."""
    benchmark = testbed.settings.benchmark
    return not benchmark.better and (benchmark.kind == "command" or testbed.benchmark.metric.from_command)


def _clear_up(state: State, earlier: Trail | None, listener: Listener) -> None:
    """What a dead run has left on other machines, itself or through its workers on this host."""
    workers = files.cache_folder("lab").glob(f"{earlier.start.id}/worker-*") if earlier else ()
    for folder in (state.folder, *(one for one in workers if State(one).running_pid() is None)):
        for name in remote_cleanup.clear(folder / LEFTOVERS):
            listener.note(f"Removed {name}, which an earlier run had left.")


def _question(start: Start) -> object:
    return start.subjects or (start.old, start.new)


def _commits(start: Start) -> list[str]:
    return [subject.commit for subject in start.given]


def _earlier_trail(state: State, order: RunRequest) -> Trail | None:
    if order.resumes:
        return state.read()
    if order.restart or not state.journal_file.exists():
        return None
    with Journal(state.journal_file) as journal:
        return journal.trail if journal.trail.starts else None


def _has_results(trail: Trail) -> bool:
    return bool(trail.samples) or any(failure.action == "slow" for failure in trail.failures)


def _continued(state: State, earlier: Trail, start: Start) -> Start:
    changes = fingerprint.differences(earlier.start.inputs, start.inputs)
    if not changes:
        if start.assumed and not earlier.start.assumed:  # once stated, the direction holds
            start = replace(start, better=earlier.start.better, assumed=False)
        return replace(start, id=earlier.start.id)
    if _has_results(earlier):
        raise UsageError(
            f"new samples would not compare with those in {state.folder}: {'; '.join(changes)}",
            "Undo the change to go on, or add --restart to begin anew. The old journal is kept.",
        )
    return start


def _unless_in_use(state: State, earlier: Trail, start: Start) -> Start:
    """A finished comparison gives way, since a bisection or another comparison usually follows it."""
    if _has_results(earlier) and earlier.summary.outcome != "compared":
        kind = "comparison" if earlier.start.subjects else "bisection"
        raise UsageError(
            f"{state.folder} holds another {kind}, of {earlier.start.old_name}..{earlier.start.new_name}",
            f"`bisectperf resume{state.flag}` goes on with it. "
            "--restart sets it aside, and --state keeps both.",
        )
    return start


def _invocation(order: RunRequest, settings: config.Settings, testbed: Testbed, built: bool) -> Invocation:
    return Invocation(
        time=time.time(),
        version=__version__,
        machine=host.machine_name(),
        command=order.command,
        config_file=str(order.config_file.absolute()) if order.config_file else "",
        overrides=dict(order.overrides),
        settings=settings.model_dump(mode="json"),
        term_old=settings.terms.old,
        term_new=settings.terms.new,
        facts={
            "host": host.describe(),
            **(testbed.builder.facts() if built else {}),
            **testbed.guest.inputs(),
            "benchmark": testbed.benchmark.title,
        },
    )
