"""Makes a line of our own commits that leads from the old end to the new end's tree, a difference at a time.

The differences are made on the old end, and those that conflict there are taken back from the new end. What
then still lies between the two becomes one commit for each group of differences that share files.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bisectperf.model import Origin
from bisectperf.spaces.patch_pairs import Entry, Pair, Patch, connected, fetch_entries
from bisectperf.system.git.own_commits import OwnCommits, Step
from bisectperf.system.git.repository import Repository

Files = dict[str, Entry]

NEW_BASE = "new-base"


@dataclass(frozen=True)
class Difference:
    pairs: Sequence[Pair]  # that it may come from
    files: Files  # as it leaves them
    is_move: bool = False  # to the new base

    @property
    def commits(self) -> list[str]:
        return [patch.id for pair in self.pairs for patch in pair.new or pair.old]


@dataclass
class DifferenceLine:
    commits: list[str] = field(default_factory=list)
    joined: dict[str, Difference] = field(default_factory=dict)  # those that stand for no single commit


class Conflict(Exception):
    pass


class LineMaker:
    def __init__(self, repository: Repository, own: OwnCommits, old: str, new: str) -> None:
        self._repository, self._own, self._git = repository, own, own.git
        self._old, self._new, self._object_format = old, new, repository.object_format
        self._merged: set[str] = set()  # the blobs that git does not have yet
        self._before, self._after = self._listing(old), self._listing(new)  # they come ever closer

    def make(
        self, pairs: Sequence[Pair], merges_in: Callable[[Collection[str]], list[Pair]], has_move: bool
    ) -> DifferenceLine:
        """With `has_move`, one commit stands for the whole new base, and follows the dropped patches."""
        touched = {path for pair in pairs if not pair.is_identical for path in pair.paths}
        at_ends = (files.get(path) for files in (self._before, self._after) for path in touched)
        fetch_entries(self._repository, self._git, at_ends)
        pairs = sorted((part for pair in pairs for part in self._parted(pair)), key=lambda one: bool(one.new))
        alike = [pair for pair in pairs if pair.has_same_lines and not pair.is_identical]
        left = [pair for pair in pairs if not pair.has_same_lines]
        on_both = {*filter(self._is_on_both, left)}
        # The old end seems to have a revert too, since it lacks what that reverts. So it keeps its turn.
        forwards = [pair for pair in left if (not has_move if pair.new else pair not in on_both)]
        first = self._apply(forwards, backwards=False)
        left = [pair for pair in left if pair not in first and pair not in on_both]
        # The old version of a patch may not build on the new base, so added ones are taken back first.
        last = self._apply(sorted(left, key=lambda pair: not pair.old)[::-1], backwards=True)
        left = [pair for pair in left if pair not in last]
        paths = {path for path, _ in self._before.items() ^ self._after.items()}
        rest = {
            path: self._after.get(path) for path in paths if self._before.get(path) != self._after.get(path)
        }
        middle = [Difference(left, rest, True)] if has_move else self._split(rest, left, alike, merges_in)
        differences = [
            *(Difference([pair], files) for pair, files in first.items()),
            *middle,
            *(Difference([pair], files) for pair, files in reversed(last.items())),
        ]
        return self._commit([one for one in differences if one.files])

    def _listing(self, commit: str) -> Files:
        rows = (row.split("\t", 1) for row in self._git.output("ls-tree", "-rz", commit).split("\0")[:-1])
        return {path: (fields[:6], fields.rpartition(" ")[2]) for fields, path in rows}

    def _parted(self, pair: Pair) -> list[Pair]:
        """A patch that still applies to the new end was dropped, though another has its lines elsewhere."""
        if not pair.new or pair.is_identical:
            return [pair]
        subjects, dropped = {patch.subject for patch in pair.new}, []
        for patch in (patch for patch in pair.old if patch.subject not in subjects):
            with contextlib.suppress(Conflict):
                dropped += [patch] * (self._swap(self._after, (), [patch]).keys() == patch.files.keys())
        if not dropped:
            return [pair]
        kept = [patch for patch in pair.old if patch not in dropped]
        rest = [Pair(kept, pair.new)] if kept else [Pair([], [patch]) for patch in pair.new]
        return [*(Pair([patch], []) for patch in reversed(dropped)), *rest]

    def _is_on_both(self, pair: Pair) -> bool:
        """The end that seems to lack a patch may have it from another commit, even one that both share."""
        if pair.old and pair.new:
            return False
        other = self._after if pair.old else self._before
        try:
            changes = (item for patch in pair.old or pair.new for item in patch.files.items())
            return all(self._merge(other.get(path), *both) == other.get(path) for path, both in changes)
        except Conflict:
            return False

    def _apply(self, pairs: Sequence[Pair], backwards: bool, may_wait: bool = True) -> dict[Pair, Files]:
        """Returns those that apply, each with its files as they are on the side of the new end."""
        files, done = self._after if backwards else self._before, dict[Pair, Files]()
        waiting = set[str]()  # a later patch to these files may need the one that conflicts
        for pair in pairs:
            try:
                if may_wait and waiting & pair.paths:
                    raise Conflict
                changed = self._swap(files, *((pair.new, pair.old) if backwards else (pair.old, pair.new)))
            except Conflict:
                waiting |= pair.paths
            else:
                done[pair] = {path: files.get(path) for path in changed} if backwards else changed
                files |= changed
        left = [pair for pair in pairs if pair not in done]
        if left and (done or (backwards and may_wait)):  # in the end, all that applies gets a step of its own
            done |= self._apply(left, backwards, may_wait=bool(done))
        return done

    def _swap(self, files: Files, outgoing: Sequence[Patch], incoming: Sequence[Patch]) -> Files:
        changed: Files = {}
        for patch in (*reversed(outgoing), *incoming):
            for path, both in patch.files.items():
                base, theirs = both if patch in incoming else both[::-1]
                changed[path] = self._merge(changed.get(path, files.get(path)), base, theirs)
        return {path: entry for path, entry in changed.items() if entry != files.get(path)}

    def _merge(self, ours: Entry, base: Entry, theirs: Entry) -> Entry:
        if ours in (base, theirs):
            return theirs
        if not (ours and base and theirs) or not all(
            one[0].startswith("100") for one in (ours, base, theirs)
        ):
            raise Conflict
        names = [str(self._on_disk(one[1])) for one in (ours, base, theirs)]
        if not (merged := self._git.run("merge-file", "--stdout", "--quiet", *names)).ok:
            raise Conflict
        # `git hash-object -w` would touch an equal object of the user's.
        blob = b"blob %d\0%s" % (len(merged.stdout), merged.stdout)
        id = hashlib.new(self._object_format, blob).hexdigest()
        (self._git.folder / id).write_bytes(merged.stdout)
        self._merged.add(id)
        return theirs[0] if ours[0] == base[0] else ours[0], id

    def _on_disk(self, blob: str) -> Path:
        if not (path := self._git.folder / blob).exists():
            path.write_bytes(
                os.fsencode(self._git.output("cat-file", "--batch", stdin=[blob.encode()]).partition("\n")[2])
            )
        return path

    def _split(
        self,
        rest: Files,
        left: Sequence[Pair],
        alike: Sequence[Pair],
        merges_in: Callable[[Collection[str]], list[Pair]],
    ) -> list[Difference]:
        """Where the conflicting patches do not account for a file, a merge or a misplaced hunk may."""
        unexplained = {path for path in rest if not self._is_explained(path, left)}
        suspects = {pair: pair.paths & rest.keys() for pair in left}
        suspects |= {pair: pair.paths & unexplained for pair in (*alike, *merges_in(unexplained))}
        differences = []
        for group in connected([pair for pair in suspects if suspects[pair]], suspects.__getitem__):
            paths = {path for pair in group for path in suspects[pair]}
            differences.append(Difference(group, {path: rest.pop(path) for path in paths}))
        return [*differences, Difference((), rest)]

    def _is_explained(self, path: str, pairs: Iterable[Pair]) -> bool:
        if not (touching := [pair for pair in pairs if path in pair.paths]):
            return False
        gain = Counter[str]()
        for pair in touching:
            gain.update({line: times for (name, line), times in pair.gain.items() if name == path})
        gain.update(self._lines(self._before.get(path)))
        gain.subtract(self._lines(self._after.get(path)))
        return not any(gain.values())

    def _lines(self, entry: Entry) -> list[str]:
        text = os.fsdecode(self._on_disk(entry[1]).read_bytes()) if entry else ""
        return text.removesuffix("\n").split("\n") if text else []

    def _commit(self, differences: Sequence[Difference]) -> DifferenceLine:
        single = [one.commits[0] for one in differences if len(one.commits) == 1 and not one.is_move]
        described = {commit.id: commit for commit in self._repository.describe(single)}
        ends = self._repository.describe([self._old, self._new])
        is_strangers = any(end.origin and end.origin.is_strangers for end in ends)  # each step mixes both
        steps, joined = [], []
        for number, one in enumerate(differences):
            if len(one.commits) == 1 and not one.is_move:
                commit = described[one.commits[0]]
                origin = _origin(one.pairs[0], commit.origin or Origin(commit=commit.id))
                step = Step(origin, commit.message, commit.author, commit.date)
            else:
                joined.append(number)
                name = NEW_BASE if one.is_move else f"joined-{len(joined)}"
                step = Step(
                    Origin(name),
                    "The move to the new base" if one.is_move else "Differences that cannot be applied apart",
                )
            origin = replace(step.origin, is_strangers=is_strangers)
            steps.append(replace(step, origin=origin, changes=_changes(one.files)))
        # A file may have taken the place of a folder on the way.
        steps[-1] = replace(steps[-1], tree=self._repository.tree_of(self._new), changes=())
        used = self._merged.intersection(id for step in steps for _, id, _ in step.changes)
        texts = ((self._git.folder / id).read_bytes() for id in used)
        self._git.output(
            "fast-import", "--quiet", stdin=(b"blob\ndata %d\n%s" % (len(one), one) for one in texts)
        )
        commits = self._own.add_line(self._old, steps)
        return DifferenceLine(commits, {commits[number]: differences[number] for number in joined})


def _changes(files: Mapping[str, Entry]) -> list[tuple[str, str, str]]:
    return [(*(entry or ("0", "")), path) for path, entry in files.items()]


def _origin(pair: Pair, named: Origin) -> Origin:
    """A large commit, such as a squashed release, is no new version of a small patch that it takes in."""
    if not pair.new:
        return replace(named, change="dropped")
    later = pair.new[0]
    earlier = max(pair.old, key=lambda one: (one.subject == later.subject, len(one.words)), default=None)
    if earlier and (
        earlier.subject == later.subject or 2 * sum(len(one.words) for one in pair.old) > len(later.words)
    ):
        return replace(named, change="changed", earlier=earlier.id)
    return named
