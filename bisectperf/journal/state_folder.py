"""The state folder: the journal, its lock, and the logs and outputs stored beside it."""

from __future__ import annotations

import contextlib
import difflib
import errno
import itertools
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.journal.store import Journal
from bisectperf.journal.trail import Trail, is_watched
from bisectperf.model import Subject
from bisectperf.system import files, known_folders, lock, process

DEFAULT_FOLDER = ".bisectperf"
_IGNORE_ALL = "*\n"
_STORED = ("builds", "boots", "inputs", "patches", "passes")


class FolderInUse(UsageError):
    """Another process has locked it."""


@dataclass(frozen=True)
class State:
    folder: Path
    tag: str = ""  # goes into the names of new folders, if several processes make them for one journal
    question: int | None = None  # the number of the one that the user means, if that is not the latest
    benchmark: str = ""  # the name of the one that the user means, if the question has a suite
    shared: Path | None = None  # a `private` that several state folders use in turn

    @property
    def journal_file(self) -> Path:
        return self.folder / "journal.sqlite"

    @property
    def private(self) -> Path:
        """Checkouts and other work that can be done again."""
        return self.shared or self.folder / "private"

    @property
    def commits(self) -> Path:
        """The git objects of the commits that we have made."""
        return self.folder / "commits"

    @property
    def flag(self) -> str:
        """What a command line needs to find this folder from here."""
        is_default = self.folder == Path.cwd() / DEFAULT_FOLDER
        state = "" if is_default else f" --state {shlex.quote(str(self.folder))}"
        state += f" --question {self.question}" if self.question else ""
        return f"{state} --benchmark {shlex.quote(self.benchmark)}" if self.benchmark else state

    def stored(self, path: Path | None) -> str:
        """A file's name as the journal holds it."""
        return str(path.relative_to(self.folder)) if path else ""

    def patch_file(self, id: str) -> Path:
        return self.folder / "patches" / f"{id}.diff"

    def keep_patch(self, id: str, diff: bytes) -> None:
        path = self.patch_file(id)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(diff)

    def new_folder(self, kind: str, subject: Subject, benchmark: str = "") -> Path:
        """Make a folder for the files of one build or one boot."""
        parent = self.folder / kind
        parent.mkdir(exist_ok=True)
        files.require_space(parent, 1 << 20, "the bisection's state")
        name = (subject.id[:12] or "image") + ("-reverted" if subject.reverts else "")
        name += "-patched" if subject.patch else ""
        name += f"-layout{subject.layout}" if subject.layout else ""
        name += f"-{self.tag}" if self.tag else ""
        return self.folder_in(parent, f"{name}-{benchmark}")

    @staticmethod
    def folder_in(parent: Path, name: str) -> Path:
        """Make a folder with a number after what is harmless of the name, which may be a user's text."""
        name = "-".join(re.findall(r"\w+", name, re.ASCII))[:100] or "benchmark"
        folder = next(path for n in itertools.count(1) if not (path := parent / f"{name}-{n}").exists())
        folder.mkdir()
        return folder

    def open(self, suits: Callable[[Trail], bool] = bool) -> Journal:
        """The journal, with the user's question selected, or the latest that suits, or else the latest."""
        with contextlib.ExitStack() as stack:
            if self.journal_file.is_file():
                journal = stack.enter_context(Journal(self.journal_file))
                if journal.trail.starts:
                    journal.select(self._choose(journal, suits).id)
                    stack.pop_all()
                    return journal
        raise UsageError(
            f"there is no bisection in {self.folder}",
            "Start one with `bisectperf run --good REV --bad REV`, or name its folder with --state.",
        )

    def _choose(self, journal: Journal, suits: Callable[[Trail], bool]) -> Trail:
        if self.question is None:
            fitting = (one for one in journal.latest_first if suits(one) or suits(one.of(self.benchmark)))
            return next(fitting, journal.trail)
        if not 1 <= self.question <= len(journal.questions):
            raise UsageError(
                f"{self.folder} has no question {self.question}", "`bisectperf status` lists them."
            )
        return journal.questions[self.question - 1]

    def read(self, suits: Callable[[Trail], bool] = bool) -> Trail:
        with self.open(suits) as journal:
            return self.benchmark_in(journal.trail)

    def benchmark_in(self, trail: Trail) -> Trail:
        if not (name := self.benchmark):
            return trail
        known = {
            *trail.benchmarks,
            *(one for check in trail.history.checks.values() for one in check.results),
        }
        if name not in known:
            names = difflib.get_close_matches(name, known, 10, 0)
            hint = f"It has {', '.join(names)}." if names else "It has no suite, so leave --benchmark out."
            raise UsageError(f"{self.folder} has no benchmark named {name!r}", hint)
        if is_watched(trail):
            return replace(
                trail, starts=[replace(trail.start, benchmark=name)], history=trail.history.of(name)
            )
        return trail.of(name)

    def running_pid(self) -> int | None:
        holder = lock.holder(self.folder / "lock")
        return holder.pid if holder else None

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        """Make the folder if need be, and lock it. No process that we start outlives the block."""
        self._make()
        with contextlib.ExitStack() as stack:
            try:
                # We wait a little, since `status` takes the lock for an instant to see who has it.
                stack.enter_context(lock.hold(self.folder / "lock", patience_s=0.5))
            except lock.Busy as busy:
                raise FolderInUse(
                    f"process {busy.holder.pid} is already running the bisection in {self.folder}",
                    f"`bisectperf status{self.flag}` shows it. For another bisection, use --state.",
                ) from busy
            # This keeps `clean` away from the cache.
            stack.enter_context(lock.shared(known_folders.cache_folder("")))
            stack.enter_context(process.killing_owned_processes())
            yield

    def _make(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not self._is_ours():
                raise UsageError(f"{self.folder} holds other files", "Give --state a new or empty folder.")
            if not (ignore := self.folder / ".gitignore").exists():
                ignore.write_text(_IGNORE_ALL)
            (self.folder / "lock").touch()
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EEXIST, errno.ENOTDIR, errno.EROFS):
                raise
            hint = "Name another folder with --state."
            raise UsageError(f"cannot keep state in {self.folder}: {error.strerror}", hint) from error

    def _is_ours(self) -> bool:
        """Folders such as `private` are removed from it, so it must hold nothing of the user's."""
        names = {path.name for path in self.folder.iterdir()}
        if self.journal_file.name in names or names <= {".gitignore"}:
            return True
        ignore = self.folder / ".gitignore"
        return "lock" in names and ignore.is_file() and ignore.read_bytes() == _IGNORE_ALL.encode()

    def set_aside(self) -> Path:
        """Move the bisection into `earlier/N`, which is a state folder in its own right."""
        target = next(
            path for n in itertools.count(1) if not (path := self.folder / "earlier" / str(n)).exists()
        )
        target.mkdir(parents=True)
        for name in ("journal.sqlite", *_STORED):
            for path in sorted(self.folder.glob(f"{name}*")):
                path.rename(target / path.name)
        if self.commits.is_dir():  # `resume --restart` still needs them here
            shutil.copytree(self.commits, State(target).commits)
        files.remove(self.folder / "private")
        return target


def hold_spare(stack: contextlib.ExitStack, stem: Path, tag: str = "") -> State:
    """Lock the first unused folder among STEM-0, STEM-1 and so on, and remove the old logs from it."""
    for slot in itertools.count():
        state = State(stem.with_name(f"{stem.name}-{slot}"), tag)
        try:
            if state.running_pid() is None:
                stack.enter_context(state.hold())
                break
        except UsageError:
            if state.running_pid() is None:
                raise
    for name in _STORED:
        files.remove(state.folder / name)
    return state
