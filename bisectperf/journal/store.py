"""The journal: records in SQLite, append-only, each on disk before the work goes on."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec

from bisectperf import model, patch_records, profile_records, search_records
from bisectperf.errors import HostError, Interrupted, UsageError
from bisectperf.journal.current_state import FollowUpRecord, Record, SearchRecord, Trail

FORMAT = 2
_FIRST_FORMAT = 1  # a journal keeps it until it holds something that a reader of that format would misread

KINDS: dict[str, type[Record]] = {
    "start": model.Start,
    "sitting": model.Invocation,
    "guest": model.GuestSetup,
    "commit": model.Commit,
    "build": model.Build,
    "boot": model.Boot,
    "sample": model.Sample,
    "failure": model.Failure,
    "pardon": model.FailuresWithdrawn,
    "mark": model.Mark,
    "summary": model.Summary,
    "inputs": model.Inputs,
    "lineup": model.CommitOrder,
    "background": model.CulpritInfo,
    "profiled-run": profile_records.ProfiledRun,
    "profile": profile_records.Profile,
    "patch-test": patch_records.PatchTest,
    "patch-run": patch_records.PatchRun,
    "module-requests": search_records.ModuleRequests,
    "end-profile": search_records.EndProfile,
    "short-run": search_records.ShortRun,
}
_NAMES = {kind: name for name, kind in KINDS.items()}
_CREATE = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS records (number INTEGER PRIMARY KEY, time REAL, kind TEXT, data TEXT);
    PRAGMA user_version = {_FIRST_FORMAT};
    COMMIT;
"""


def _needs_second_format(record: Record) -> bool:
    if isinstance(record, SearchRecord | FollowUpRecord):
        return True
    if isinstance(record, model.Start):
        return bool(
            record.differences.options or record.packages or any(one.patch for one in record.subjects)
        )
    return isinstance(record, model.Build | model.Failure) and bool(record.subject.settings)


class StateDeleted(HostError):
    """The state folder was deleted under a run."""


class Journal:
    """Other processes may read it, and `mark` may append to it, while a run has it open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.trail = Trail(folder=path.parent)
        self._last_number = 0
        with self._explaining_errors():
            self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
        try:
            with self._explaining_errors():
                self._db.execute("PRAGMA synchronous = EXTRA")
            self.refresh()
        except BaseException:
            self._db.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @contextlib.contextmanager
    def restoring_if_deleted(self) -> Iterator[None]:
        """If `git clean -x` deletes the state folder, write the journal again from the file that is open."""
        handle = os.open(
            self.path, os.O_PATH
        )  # closing any other kind of handle would release SQLite's locks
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
        with self._explaining_errors():
            if not self._format():
                return self.trail
            query = "SELECT number, kind, data FROM records WHERE number > ? ORDER BY number"
            for number, kind, data in self._db.execute(query, (self._last_number,)).fetchall():
                try:
                    record = msgspec.convert(json.loads(data), KINDS[kind])
                except (KeyError, ValueError, TypeError, msgspec.ValidationError) as error:
                    raise sqlite3.DatabaseError(f"record {number} ({kind}): {error}") from error
                self.trail.add(record)
                self._last_number = number
        return self.trail

    def append(self, *records: Record) -> None:
        """Write all of the records, or none of them."""
        rows = [
            (time.time(), _NAMES[type(record)], json.dumps(msgspec.to_builtins(record))) for record in records
        ]
        with self._explaining_errors():
            if not self._format():
                self._db.executescript(_CREATE)
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                if any(map(_needs_second_format, records)):
                    self._db.execute(f"PRAGMA user_version = {FORMAT}")
                self._db.executemany("INSERT INTO records (time, kind, data) VALUES (?, ?, ?)", rows)
        self.refresh()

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
