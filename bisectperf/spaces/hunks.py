"""The hunks between a culprit and its parent, with the hints that save builds."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from bisectperf.builders.kbuild.used_sources import ObjectSources
from bisectperf.builders.patches import LIMIT_BYTES
from bisectperf.errors import UsageError
from bisectperf.hunk_records import Hunk
from bisectperf.journal import Trail
from bisectperf.model import Origin, Sample, Subject
from bisectperf.planning import Evidence, HunkSet
from bisectperf.spaces import changed_functions, hints
from bisectperf.spaces.hunk_needs import Change, HunkNames, code_of
from bisectperf.spaces.profile_weights import ProfiledCode, Scores, fast_and_slow
from bisectperf.system import hashing
from bisectperf.system.git import hunks
from bisectperf.system.git.hunks import DiffHunk
from bisectperf.system.git.repository import Repository

MOST_HUNKS = 20_000
_LINES_AT_MOST = 200
_UNBUILT_WEIGHT = 1e-5
_LOG_TAIL_BYTES = 1 << 20
_AT_THE_MARGIN = re.compile(r"(?!\w+:|__(acquires|releases|must_hold))[A-Za-z_]|#\s*define")
# git then puts the head of a function after a hunk's line numbers, or else a line that is outside of any.
_HEADING = "^[A-Za-z_].*[(;{].*$|^[}].*|^# *define.*"
_HEADINGS = [f"diff.{driver}.xfuncname={_HEADING}" for driver in ("default", "cpp")]
_DIFF_TREE = ("diff-tree", "--patch", "--full-index", "--no-ext-diff", "--no-textconv")


class CulpritHunks:
    """Raises UsageError if there are too many."""

    def __init__(self, repository: Repository, parent: Subject, commit: Subject) -> None:
        self._repository, self._parent, self._commit = repository, parent, commit
        for one in (parent, commit):
            repository.fetch_files(one.commit)
        command = (*(word for one in _HEADINGS for word in ("-c", one)), *_DIFF_TREE, "--binary", "-M")
        undo = repository.git.output(*command, commit.commit, parent.commit)
        self.undo = os.fsencode(f"{undo}\n")  # the diff that undoes all of them
        self.id = hashing.digest(self.undo.decode("latin-1"))[:16]
        parts = hunks.split(self.undo)
        if len(parts) > MOST_HUNKS or len(self.undo) > 4 * LIMIT_BYTES:
            raise UsageError(
                f"{commit.short} has {len(parts):,} hunks in {len(self.undo) >> 20} MiB, which is too large",
                "If it is a merge, bisect the commits that it brings in, without --first-parent.",
            )
        read = [_read(part) for part in parts]
        self.hunks = [hunk for hunk, _, _ in read]
        self.changes = [change for _, change, _ in read]
        self._functions = [functions for _, _, functions in read]
        self._names = HunkNames(self.changes)
        self._in_errors: dict[Subject, list[frozenset[int]]] = {}

    def as_in(self, origin: Origin | None, place: int) -> Hunk:
        """In a commit of our own, the line may have another number than in the user's that it stands for."""
        hunk, repository = self.hunks[place], self._repository
        if not (origin and (hunk.line or origin.change == "dropped") and repository.find(origin.commit)):
            return hunk
        repository.fetch_files(origin.commit, [hunk.file])
        selection = (self._commit.commit, origin.commit, "--", f":(top,literal){hunk.file}")
        diff = repository.git.run(*_DIFF_TREE, "--unified=0", *selection).stdout
        return replace(hunk, line=hunks.line_after(diff, hunk.line or 1, is_gap=origin.change == "dropped"))

    def as_set(self, bisection: Trail) -> HunkSet:
        """It uses what the builds and the profiles of the bisection have shown."""
        ends = [Subject(bisection.start.old), Subject(bisection.start.new)]
        folders = [] if self._commit.settings else hints.folders_of(bisection, ends)
        read = hints.files_read(self._repository.git, ends, folders)
        built = {
            place: one.path
            for place, one in enumerate(self.changes)
            if (read is None or one.path in read) and (one.added or one.removed or not self.hunks[place].line)
        }
        objects = hints.object_sources_in(folders[1]) if folders else None
        shares = self._shares_by_profile(bisection, objects, built) if objects else {}
        usual = (1 - sum(shares.values())) / max(len(built), 1)
        return HunkSet(
            parent=self._parent,
            commit=self._commit,
            diff=self.id,
            weights=[
                shares.get(str(place), 0.0) + usual * (1 if place in built else _UNBUILT_WEIGHT)
                for place in range(len(self.hunks))
            ],
            needs=[one for one in self._names.needs() if built.keys() >= one.users | one.needed],
            costly=[place for place, path in built.items() if objects and hints.outdated_by([path], objects)],
        )

    def _shares_by_profile(self, trail: Trail, objects: ObjectSources, built: dict[int, str]) -> Scores:
        """The profile of the culprit is better than that of the ends."""
        own = trail.profiles.get((self._parent, self._commit))
        runs = [*own.old_runs, *own.new_runs] if own else [*trail.end_profiles.values()]
        profiles = [run for run in runs if isinstance(run, Sample)]
        if len({run.subject for run in profiles}) < 2:
            return {}
        try:
            slow, *stacks = fast_and_slow(trail, profiles)
        except OSError:  # the stacks may have been deleted to make room
            return {}
        files = {str(place): [path] for place, path in built.items()}
        functions = {str(place): self._functions[place] for place in built}
        return ProfiledCode(self._repository, slow.commit, objects, stacks[0], stacks[1]).weigh(
            files, functions
        )

    def add_hints(self, evidence: Evidence, trail: Trail) -> Evidence:
        for failure in trail.failures:
            subject = failure.subject
            if subject.hunks and failure.action == "skip" and subject not in self._in_errors:
                path, log = trail.folder and trail.folder / failure.log, failure.cause
                if failure.stage == "build" and path and path.is_file():
                    log = path.read_bytes()[-_LOG_TAIL_BYTES:].decode(errors="replace")
                self._in_errors[subject] = self._names.in_errors(log, frozenset(subject.undone))
        return replace(evidence, hunks_in_errors=self._in_errors)


def _read(part: DiffHunk) -> tuple[Hunk, Change, set[str]]:
    """The part undoes a hunk of the culprit. This also gives the functions that the hunk changes."""
    path = os.fsdecode(part.path)
    if earlier := os.fsdecode(part.renamed_to):
        return (
            Hunk(path, 0, "", (f"(renamed from {earlier})",)),
            Change(path, "", [earlier], [path], True),
            set(),
        )
    names = changed_functions.names_in(part.heading.decode(errors="replace").strip())
    number, lines = part.start, _turned_round(part.body.decode(errors="replace"))
    changed: list[tuple[str, str, int, set[str]]] = []
    for sign, text in ((line[0], line[1:]) for line in lines):
        code = code_of(text) if path.endswith((".c", ".h")) else text.rstrip()
        if _AT_THE_MARGIN.match(code):
            names = changed_functions.names_in(code.partition("{")[0])
        if sign != " ":
            changed.append((sign, code, number, names))
        names = set() if code[:1].strip() and code.rstrip(";").endswith("}") else names
        number += sign != "-"
    removed, added = ([code for own, code, _, _ in changed if own == sign and code] for sign in "-+")
    _, _, line, names = min(changed, key=lambda one: (not one[1], one[0] != "+"), default=("", "", 0, names))
    function = min(sorted(names, reverse=True), key=len, default="")  # a system call has several
    is_whole_file = bool(re.search(rb"^(new|deleted) file mode", part.header, re.MULTILINE))
    functions = {name for _, code, _, own in changed if code for name in own}
    shown = "" if is_whole_file and functions != names else function
    return (
        Hunk(path, min(line, part.start + max(part.length - 1, 0)), shown, _shown(lines)),
        Change(path, function, removed, added, is_whole_file),
        functions,
    )


def _turned_round(body: str) -> list[str]:
    """The lines of the opposite diff."""
    lines: list[str] = []
    added: list[str] = []
    for line in (*body.split("\n")[:-1], " "):
        if line.startswith("-"):
            added.append(f"+{line[1:]}")
        elif line.startswith("+"):
            lines.append(f"-{line[1:]}")
        elif not line.startswith("\\"):
            lines += [*added, line or " "]
            added = []
    return lines[:-1]


def _shown(lines: Sequence[str]) -> tuple[str, ...]:
    more = [f"({len(lines) - _LINES_AT_MOST:,} more lines)"] * (len(lines) > _LINES_AT_MOST)
    return (*(line[:500].removesuffix("\r") for line in lines[:_LINES_AT_MOST]), *more)
