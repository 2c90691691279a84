"""Pairs the commits of one branch with their versions on another.

`git range-diff` takes cubic time, prints only for people, and cannot pair a commit with two that it was
split into. Like it, this goes by the lines that the commits change, and by their subjects.
"""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from bisectperf.system.git.command import Git
from bisectperf.system.git.repository import Repository

T = TypeVar("T")

Entry = tuple[str, str] | None  # the mode and the id of a file, if it exists
Line = tuple[str, str]  # a path, and a line of a diff with its sign

_SUBMODULE = "160000"
_HEADER = "--format=%x00%x01%H %s"
_IDS_A_CALL = 500


@dataclass(eq=False)
class Patch:
    """What a commit does."""

    id: str
    subject: str
    files: dict[str, tuple[Entry, Entry]] = field(default_factory=dict)  # before and after it
    lines: Counter[Line] = field(default_factory=Counter)
    digest: int = 0  # of its diff with the context, but without line numbers

    @cached_property
    def words(self) -> set[Line]:
        """Empty lines and lone brackets say nothing about which patch it is."""
        return {line for line in self.lines if re.search(r"\w", line[1])}


@dataclass(eq=False)
class Pair:
    """The versions of a patch on both ends, oldest first. An added or dropped one has only one side."""

    old: list[Patch]
    new: list[Patch]

    @cached_property
    def paths(self) -> set[str]:
        return {path for patch in (*self.old, *self.new) for path in patch.files}

    @cached_property
    def gain(self) -> dict[Line, int]:
        """For each line of a file, how many more of it the new versions leave than the old ones."""
        gain = Counter[Line]()
        for sign, patches in (("-", self.old), ("+", self.new)):
            for (path, line), times in (item for patch in patches for item in patch.lines.items()):
                gain[path, line[1:]] += times if line[0] == sign else -times
        return {line: times for line, times in gain.items() if times}

    @property
    def has_same_lines(self) -> bool:
        """They may still stand in another order or place."""
        return bool(self.old and self.new) and (not self.gain or _lines_of(self.old) == _lines_of(self.new))

    @property
    def brings_nothing(self) -> bool:
        """Whether the old versions change every line that the new ones change."""
        return all(any(line in one.lines for one in self.old) for patch in self.new for line in patch.lines)

    @property
    def is_identical(self) -> bool:
        return {patch.digest for patch in self.old} == {patch.digest for patch in self.new}


def _lines_of(patches: Sequence[Patch]) -> set[frozenset[tuple[Line, int]]]:
    return {frozenset(patch.lines.items()) for patch in patches}


def read_patches(repository: Repository, git: Git, commits: Sequence[str]) -> list[Patch]:
    """`git` has none of the user's settings. Of a merge, it gives only the files that no parent has so."""
    patches: dict[str, Patch] = {}

    def log(*flags: str) -> Iterator[tuple[str, str]]:
        for start in range(0, len(commits), _IDS_A_CALL):
            options = ("--no-walk=unsorted", "--no-renames", "--no-abbrev", "--full-index", _HEADER, *flags)
            some = commits[start : start + _IDS_A_CALL]
            text = git.output("-c", "core.quotePath=false", "log", *options, *some, "--")
            parts = re.split(r"\0\x01([0-9a-f]{40,}) ", text)
            yield from zip(parts[1::2], parts[2::2], strict=True)

    for commit, text in log("--raw", "-z", "-c"):
        patches[commit] = patch = Patch(commit, text.partition("\0")[0].strip())
        for fields, path in re.findall(r"\0\n?:+([0-7]{6} [^\0]+)\0([^\0]+)", text):
            words = fields.split()[:-1]
            entries = [(mode, id) if int(mode) else None for mode, id in _halves(words)]
            patch.files[path] = entries[0], entries[-1]
    fetch_entries(
        repository, git, (one for patch in patches.values() for both in patch.files.values() for one in both)
    )
    for commit, text in log("--patch", "--unified=2", "--no-prefix", "--diff-merges=off"):
        patch, bodies = patches[commit], []
        for section in text.split("\ndiff --git ")[1:]:
            names, _, section = section.rstrip("\n").partition("\n")
            path, body = names[: len(names) // 2], section.partition("\n@@")[2]
            # A change to a binary file or to a mode has only a header.
            changed = re.findall(r"\n([-+].*)", body) or [f"+{section}"]
            patch.lines.update((path, line) for line in changed)
            bodies += [path, re.sub(r"(^|\n@@).*", "", body) or section]
        patch.digest = hash(tuple(bodies))
    return [*patches.values()]


def fetch_entries(repository: Repository, git: Git, entries: Iterable[Entry]) -> None:
    """A partial clone may lack these files. Unlike the clone, `git` does not try to fetch what it misses."""
    if repository.partial_clone:
        ids = sorted({f"{entry[1]}\n".encode() for entry in entries if entry and entry[0] != _SUBMODULE})
        parts = (ids[start : start + _IDS_A_CALL] for start in range(0, len(ids), _IDS_A_CALL))
        listed = "\n".join(git.output("cat-file", "--batch-check", stdin=part) for part in parts)
        if missing := re.findall(r"(\w+) missing", listed):
            repository.partial_clone.fetch_objects(missing)


def _halves(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    return zip(words[: len(words) // 2], words[len(words) // 2 :], strict=True)


def pair(old: Sequence[Patch], new: Sequence[Patch]) -> list[Pair]:
    """Those that were dropped come first, newest first, and then the others in the order of `new`."""
    sides = [{patch: frozenset(patch.lines.items()) for patch in side} for side in (old, new)]
    on_both = {*sides[0].values()} & {*sides[1].values()}
    links: dict[Patch, list[Hashable]] = {
        patch: [lines if lines in on_both else patch] for side in sides for patch, lines in side.items()
    }
    old_left, new_left = ([one for one, lines in side.items() if lines not in on_both] for side in sides)
    for earlier, later in _similar(old_left, new_left):
        links[earlier].append(later)
    place = {patch: -1 - number for number, patch in enumerate(old)}
    place |= {patch: number for number, patch in enumerate(new)}
    while True:
        groups = sorted(connected([*old, *new], links.__getitem__), key=lambda group: place[group[-1]])
        pairs = [Pair(*([one for one in group if one in side] for side in sides)) for group in groups]
        if not (fixups := [*_fixups(pairs)]):
            return pairs
        for fixup, patch in fixups:
            links[fixup] += links[patch]


def _fixups(pairs: Sequence[Pair]) -> Iterator[tuple[Patch, Patch]]:
    """A commit that one branch has squashed into a patch takes back what the versions of that differ in."""
    changed = {
        (line, times > 0): one for one in pairs if one.old and one.new for line, times in one.gain.items()
    }
    for lone in (one for one in pairs if not (one.old and one.new)):
        words = [(line, times < 0) for line, times in lone.gain.items() if re.search(r"\w", line[1])]
        for other, lines in Counter(changed[line] for line in words if line in changed).most_common(1):
            if 2 * lines >= len(words):
                yield (lone.old or lone.new)[0], other.new[0]


def _similar(old: Sequence[Patch], new: Sequence[Patch]) -> Iterator[tuple[Patch, Patch]]:
    """Two that share most of their lines, or all lines of one, or else a subject and the name of a file."""
    by_line, by_subject = defaultdict(list), defaultdict(list)
    for patch in old:
        by_subject[patch.subject].append(patch)
        for line in patch.words:
            by_line[line].append(patch)
    subjects = Counter(patch.subject for patch in new)
    for later in new:
        for earlier, shared in Counter(one for line in later.words for one in by_line.get(line, ())).items():
            fewer, more = sorted([len(earlier.words), len(later.words)])
            if shared == fewer or 2 * shared > more:
                yield earlier, later
        same, names = by_subject[later.subject], {*map(os.path.basename, later.files)}
        if len(same) == subjects[later.subject] == 1 and names & {*map(os.path.basename, same[0].files)}:
            yield same[0], later


def connected(items: Sequence[T], keys_of: Callable[[T], Iterable[Hashable]]) -> list[list[T]]:
    """Groups the items that share a key, directly or through others. The order is kept."""
    leaders = [*range(len(items))]
    owners: dict[Hashable, int] = {}

    def leader(number: int) -> int:
        while leaders[number] != number:
            leaders[number] = leaders[leaders[number]]
            number = leaders[number]
        return number

    for number, item in enumerate(items):
        for key in keys_of(item):
            leaders[leader(number)] = leader(owners.setdefault(key, number))
    groups = defaultdict(list)
    for number, item in enumerate(items):
        groups[leader(number)].append(item)
    return [*groups.values()]
