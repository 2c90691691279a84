"""Opens a bisection: checks everything, takes the lock, and begins or resumes the journal."""

from __future__ import annotations

import contextlib
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bisectperf import __version__, config
from bisectperf.bisection import inputs
from bisectperf.bisection.history import End, count_suspects, order_ends, read_history
from bisectperf.bisection.loop import Listener, Loop
from bisectperf.bisection.takeover import Takeover, take_over
from bisectperf.bisection.terms import check_terms
from bisectperf.errors import UsageError
from bisectperf.journal import Journal, Record, State, Trail
from bisectperf.model import Sitting, Start
from bisectperf.planning import History
from bisectperf.system import files, host
from bisectperf.system.repository import Repository
from bisectperf.trial import Rig


@dataclass(frozen=True)
class Order:
    """What the user asked for. With neither ends nor a log, it is to resume."""

    good: str = ""
    bad: str = ""
    config_file: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)  # by dotted config key
    from_log: Path | None = None
    restart: bool = False
    command: tuple[str, ...] = ()  # for the report

    @property
    def resumes(self) -> bool:
        return not (self.good or self.bad or self.from_log)


@contextlib.contextmanager
def open_bisection(state: State, order: Order, listener: Listener) -> Iterator[tuple[Loop, History]]:
    """Nothing is written until all that can be checked has been."""
    with contextlib.ExitStack() as stack:
        existed = state.journal_file.exists()
        if existed:
            stack.enter_context(state.hold())
        earlier = _earlier_trail(state, order)
        order, settings = _settings(order, earlier, listener)
        repository = Repository(
            settings.tree or (Path(earlier.start.tree) if earlier and order.resumes else Path.cwd())
        )
        log = take_over(repository, order.from_log) if order.from_log else None
        if log:
            order = replace(order, overrides={**log.overrides(settings), **order.overrides})
            settings = config.load(order.config_file, order.overrides)
        check_terms(repository, settings.terms.old, settings.terms.new)
        old, new = _ends(repository, order, log, earlier, listener)
        history = read_history(
            repository, old.commit, new.commit, settings.search.first_parent, settings.search.paths
        )
        rig = Rig(settings, repository, state, listener)
        for end in (old, new):
            rig.builder.check(end.commit)
        start = _start(rig, repository, old, new, history)
        same_ends = earlier is not None and (earlier.start.old, earlier.start.new) == (start.old, start.new)
        if earlier:
            start = _continued(state, earlier, start) if same_ends else _unless_in_use(state, earlier, start)

        if not existed:
            stack.enter_context(state.hold())
        elif order.restart or (earlier and not same_ends):
            listener.note(f"The earlier bisection is kept in {state.set_aside()}.")
        if not (earlier and earlier.start.id == start.id):
            files.remove(state.private)
        stack.callback(rig.close)
        journal = stack.enter_context(Journal(state.journal_file))
        records: list[Record] = [] if journal.trail.starts[-1:] == [start] else [start]
        records.append(_sitting(order, rig))
        marks = log.marks_after(journal.trail) if log else []
        commits = dict.fromkeys(
            [old.commit, new.commit, *(commit for mark in marks for commit in mark.commits)]
        )
        records += repository.describe([commit for commit in commits if commit not in journal.trail.commits])
        journal.append(*records, *marks)
        listener.opened(journal.trail, same_ends)
        yield Loop(state, journal, repository, rig, listener), history


def _earlier_trail(state: State, order: Order) -> Trail | None:
    if order.resumes:
        return state.read()
    if order.restart or not state.journal_file.exists():
        return None
    with Journal(state.journal_file) as journal:
        return journal.trail if journal.trail.starts else None


def _settings(order: Order, earlier: Trail | None, listener: Listener) -> tuple[Order, config.Settings]:
    """A resume reads the config file again, so that a raised budget or time-out takes effect."""
    if earlier is None or not order.resumes:
        return order, config.load(order.config_file, order.overrides)
    last = earlier.sittings[-1]
    path = Path(last.config_file) if last.config_file else None
    order = replace(order, config_file=path, overrides={**last.overrides, **order.overrides})
    if path and not path.exists():
        listener.note(f"{path} is gone, so the settings are those in the journal.")
        return order, config.restore(last.settings, order.overrides)
    return order, config.load(path, order.overrides, Path(last.settings["folder"]))


def _ends(
    repository: Repository, order: Order, log: Takeover | None, earlier: Trail | None, listener: Listener
) -> tuple[End, End]:
    if earlier:
        start = earlier.start
        pinned = End(start.old_name, start.old), End(start.new_name, start.new)
        if order.resumes or {order.good, order.bad} == {start.old_name, start.new_name}:
            for end in pinned:
                repository.resolve(end.commit)
                if not order.resumes and repository.find(end.name) != end.commit:
                    listener.note(f"{end.name} has moved; this bisection stays with {end.commit[:12]}.")
            return pinned
    ends = []
    for flag, name, logged in (
        ("--good", order.good, log and log.old),
        ("--bad", order.bad, log and log.new),
    ):
        if name:
            ends.append(End(name, repository.resolve(name)))
        elif logged:
            ends.append(End(logged[:12], logged))
        else:
            raise UsageError(f"{flag} is missing", f"A bisection needs both ends. Add {flag} REV.")
    return order_ends(repository, *ends)


def _start(rig: Rig, repository: Repository, old: End, new: End, history: History) -> Start:
    metric, search = rig.benchmark.metric, rig.settings.search
    return Start(
        id=uuid.uuid4().hex,
        tree=os.path.normpath(repository.path),
        old=old.commit,
        new=new.commit,
        old_name=old.name,
        new_name=new.name,
        commits=count_suspects(history),
        metric=metric.name,
        better=metric.better,
        unit=metric.unit,
        first_parent=search.first_parent,
        paths=search.paths,
        seed=int(files.digest(old.commit, new.commit)[:8], 16),
        inputs=inputs.gather(rig),
    )


def _has_results(trail: Trail) -> bool:
    return bool(trail.samples) or any(failure.action == "slow" for failure in trail.failures)


def _continued(state: State, earlier: Trail, start: Start) -> Start:
    changes = inputs.differences(earlier.start.inputs, start.inputs)
    if not changes:
        return replace(start, id=earlier.start.id)
    if _has_results(earlier):
        raise UsageError(
            f"new samples would not compare with those in {state.folder}: {'; '.join(changes)}",
            "Undo the change to go on, or add --restart to `run` to begin anew. The old journal is kept.",
        )
    return start


def _unless_in_use(state: State, earlier: Trail, start: Start) -> Start:
    if _has_results(earlier):
        raise UsageError(
            f"{state.folder} holds another bisection, of {earlier.start.old_name}..{earlier.start.new_name}",
            "`bisectperf resume` goes on with it. --restart sets it aside, and --state keeps both.",
        )
    return start


def _sitting(order: Order, rig: Rig) -> Sitting:
    settings = rig.settings
    return Sitting(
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
            **rig.builder.facts(),
            **rig.guest.inputs(),
            "benchmark": rig.benchmark.title,
        },
    )
