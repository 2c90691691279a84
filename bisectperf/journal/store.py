"""The journal: records in SQLite, append-only, each on disk before the work goes on."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec

from bisectperf import hunk_records, model, patch_records, profile_records, watch_records
from bisectperf.errors import HostError, Interrupted, UsageError
from bisectperf.journal import migration
from bisectperf.journal.trail import AnswerRecord, Record, Trail

FORMAT = 3

KINDS: dict[str, type[Record]] = {
    "start": model.Start,
    "invocation": model.Invocation,
    "guest": model.GuestSetup,
    "commit": model.Commit,
    "build": model.Build,
    "module-requests": model.ModuleRequests,
    "boot": model.Boot,
    "sample": model.Sample,
    "failure": model.Failure,
    "failures-withdrawn": model.FailuresWithdrawn,
    "mark": model.Mark,
    "summary": model.Summary,
    "inputs": model.Inputs,
    "commit-order": model.CommitOrder,
    "culprit-info": model.CulpritInfo,
    "profile": profile_records.Profile,
    "tried-guest": model.TriedGuest,
    "patch-test": patch_records.PatchTest,
    "check": watch_records.Check,
    "watched-metric": watch_records.Metric,
    "accepted": watch_records.Accepted,
    "announced": watch_records.Announced,
    "narrowed": hunk_records.Narrowed,
}
_NAMES = {kind: name for name, kind in KINDS.items()}


class StateDeleted(HostError):
    """The state folder was deleted under a run."""


class Journal:
    """It holds a trail for each question, and records are appended to the one that is selected.

    Other processes may read it, and `mark` may append to it, while a run has it open.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._trails: dict[str, Trail] = {}
        self._asked: list[str] = []  # the ids of the trails, in the order of their invocations
        self._last_number = 0
        with self._explaining_errors():
            self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
        try:
            with self._explaining_errors():
                self._db.execute("PRAGMA synchronous = EXTRA")
            self._read()
            self.select(self._asked[-1] if self._asked else "")
        except BaseException:
            self._db.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @property
    def questions(self) -> list[Trail]:
        """In the order in which they were begun, and without the follow-ups."""
        return [trail for trail in self._trails.values() if trail.starts and trail.start.follows is None]

    @property
    def latest_first(self) -> list[Trail]:
        return [self._trails[id] for id in dict.fromkeys(reversed(self._asked))]

    @property
    def main(self) -> Trail:
        """The selected trail, or the one that it follows."""
        follows = self.trail.start.follows
        return self.trail if follows is None else self._followed(follows)

    def select(self, id: str) -> None:
        """An id that is not known yet begins a question."""
        self.trail = self._trail_of(id)

    def _followed(self, id: str) -> Trail:
        """The id of a suite's benchmark ends in its name."""
        question, _, benchmark = id.partition("/")
        return self._trails[question].of(benchmark)

    def _trail_of(self, id: str) -> Trail:
        return self._trails.get(id) or self._trails.setdefault(id, Trail(folder=self.path.parent, id=id))

    @contextlib.contextmanager
    def restoring_if_deleted(self) -> Iterator[None]:
        """If `git clean -x` deletes the state folder, write the journal again from the file that is open."""
        # Closing any other kind of handle would release SQLite's locks.
        handle = os.open(self.path, os.O_PATH)
        try:
            yield
        except (Exception, Interrupted) as error:
            if os.fstat(handle).st_nlink or self.path.exists():
                raise
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._explaining_errors(), contextlib.closing(sqlite3.connect(self.path)) as copy:
                self._db.backup(copy)
            raise StateDeleted(
                f"{self.path.parent} was deleted during the run, as `git clean -x` does",
                "The journal has been written again with all results, so `bisectperf resume` can continue. "
                "The logs and the raw outputs so far are lost.",
            ) from error
        finally:
            os.close(handle)

    def refresh(self) -> Trail:
        """Read what has been appended since the last call."""
        self._read()
        return self.trail

    def _read(self) -> None:
        with self._explaining_errors(), self._db:
            self._db.execute("BEGIN")  # or another process could change the format between the two queries
            if not (format := self._format()):
                return
            column = "question" if format == FORMAT else "NULL"
            query = f"SELECT number, {column}, kind, data FROM records WHERE number > ? ORDER BY number"
            stored = self._db.execute(query, (self._last_number,)).fetchall()
        with self._explaining_errors():
            try:
                earlier = [(kind, json.loads(data)) for _, question, kind, data in stored if question is None]
                # These are decoded one by one, or the garbage collector would go over all of them many times.
                rows = ((id, kind, json.loads(data)) for _, id, kind, data in stored if id is not None)
                for question, kind, data in itertools.chain(migration.migrate(earlier), rows):
                    self._add(self._trail_of(question), msgspec.convert(data, KINDS[kind]))
            except (KeyError, ValueError, TypeError, msgspec.ValidationError) as error:
                raise sqlite3.DatabaseError(f"a record cannot be read: {error}") from error
        self._last_number = stored[-1][0] if stored else self._last_number

    def _add(self, trail: Trail, record: Record) -> None:
        start = record if isinstance(record, model.Start) else trail.starts[-1] if trail.starts else None
        main = trail if not start or start.follows is None else self._followed(start.follows)
        if main is not trail:
            main.follow_ups[trail.id], trail.commits = trail, main.commits
        elif isinstance(record, model.Start):
            trail.first_stage = next((one for one in self.questions if one.start.id == record.narrows), None)
        asked = main.question_id
        if isinstance(record, model.Start | model.Invocation) and self._asked[-1:] != [asked]:
            self._asked.append(asked)
        (main if isinstance(record, AnswerRecord) else trail).add(record)

    def append(self, *records: Record) -> None:
        """Write all of the records, or none of them."""
        rows = [
            (time.time(), self.trail.id, _NAMES[type(record)], json.dumps(msgspec.to_builtins(record)))
            for record in records
        ]
        with self._explaining_errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if self._format() < FORMAT:  # the rows of an earlier format are those without a question
                columns = "number INTEGER PRIMARY KEY, time REAL, kind TEXT, data TEXT"
                self._db.execute(f"CREATE TABLE IF NOT EXISTS records ({columns})")
                self._db.execute("ALTER TABLE records ADD COLUMN question TEXT")
                self._db.execute(f"PRAGMA user_version = {FORMAT}")
            self._db.executemany("INSERT INTO records (time, question, kind, data) VALUES (?, ?, ?, ?)", rows)
        self._read()

    def _format(self) -> int:
        found = int(self._db.execute("PRAGMA user_version").fetchone()[0])
        if found > FORMAT:
            raise UsageError(
                f"{self.path} has format {found}, and this bisectperf reads up to format {FORMAT}",
                "It was written by a newer release. Upgrade bisectperf.",
            )
        return found

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise HostError(f"cannot use {self.path}: {error}", "Is its disk full or read-only?") from error
        except sqlite3.DatabaseError as error:
            raise HostError(
                f"{self.path} is damaged: {error}", "`run --restart` sets it aside and starts over."
            ) from error
