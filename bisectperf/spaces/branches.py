"""The commits that only one of two diverged ends has, and the line of their differences."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from bisectperf.spaces.differences import DifferenceLine, LineMaker
from bisectperf.spaces.patch_pairs import Pair, Patch, pair, read_patches
from bisectperf.system.git.command import Git
from bisectperf.system.git.own_commits import OwnCommits
from bisectperf.system.git.repository import Repository

# The more commits of different branches are put in one line, the more of them conflict or do not build.
MOST_DIFFERENCES = 2000


class Listed(NamedTuple):
    parents: list[str]
    subject: str


class Branches:
    def __init__(self, repository: Repository, own: OwnCommits, old: str, new: str) -> None:
        self._repository, self.own, self.old, self.new = repository, own, old, new
        self._olds, self._news = self._list(new, old), self._list(old, new)
        self._subjects = {one.subject for one in self._olds.values()}
        self._subjects &= {one.subject for one in self._news.values()}
        self._versions: dict[str, Pair | None] = {}

    def _list(self, lacking: str, having: str) -> dict[str, Listed]:
        options = ("--topo-order", "--reverse", "--format=%H %P%x00%s")
        lines = self._repository.git.output("rev-list", *options, having, f"^{lacking}", "--").split("\n")
        rows = ((ids.split(), subject) for ids, subject in (line.split("\0") for line in lines[1::2]))
        return {ids[0]: Listed(ids[1:], subject) for ids, subject in rows}

    @cached_property
    def can_be_compared(self) -> bool:
        """The oldest commits of a shallow clone seem to add every file."""
        repository, listed = self._repository, [*self._olds.values(), *self._news.values()]
        is_cut = repository.shallow and not all(one.parents for one in listed)
        return not is_cut and repository.tree_of(self.old) != repository.tree_of(self.new)

    def is_rebased(self) -> bool:
        """A stable branch shares patches with mainline too, but those lie deep in a long history."""
        if self._is_small:
            return any(one.old and one.new for one in self._pairs)
        return bool(self._patches) and self._count_unpaired(self._olds) <= MOST_DIFFERENCES

    def line(self) -> DifferenceLine:
        maker = LineMaker(self._repository, self.own, self.old, self.new)
        return maker.make(
            self._pairs, self._merges_in, has_move=not self._is_small and self.bases[1] in self._news
        )

    @cached_property
    def bases(self) -> tuple[str, str]:
        """A merge base, and the commit that the new end's patches lie on."""
        new = self._news[self._patches[0]].parents[0] if self._patches else self.new
        return self._repository.merge_bases(self.old, new)[0], new

    @property
    def base_length(self) -> int:
        return len(self._news) - len(self._patches)

    def has(self, commit: str) -> bool:
        """The patches of an end's queue are commits of our own too."""
        return commit in self._olds or commit in self._news

    def only_new_end_has(self, commit: str) -> bool:
        return commit in self._news

    def versions_of(self, commit: str) -> Pair | None:
        """For a commit that only the new end has: what the old end has of it, if anything."""
        if commit not in self._versions and commit in self._news:
            later = self._read(self._ordinary(self._news, [commit]))
            earlier = self._read(self._touching(self._olds, [path for one in later for path in one.files]))
            self._versions[commit] = next((one for one in pair(earlier, later) if one.old and one.new), None)
        return self._versions.get(commit)

    @cached_property
    def _git(self) -> Git:
        """It has none of the user's settings, and the trees of all commits whose diffs may be read."""
        listed = self._olds | self._news
        forks = {parent for one in listed.values() for parent in one.parents if parent not in listed}
        self._repository.fetch_trees(f"{self.old}...{self.new}")
        self._repository.fetch_trees("--no-walk", self.old, *forks)
        return self.own.git

    @cached_property
    def _is_small(self) -> bool:
        return self._count_unpaired(self._olds) + self._count_unpaired(self._news) <= MOST_DIFFERENCES

    def _count_unpaired(self, side: dict[str, Listed]) -> int:
        return sum(side[commit].subject not in self._subjects for commit in self._ordinary(side))

    @cached_property
    def _patches(self) -> list[str]:
        """Those on top of the new base: from the first that the old end has too, with no merge between."""
        line = [self.new]
        while len(parents := self._news[line[-1]].parents) == 1 and parents[0] in self._news:
            line += parents
        line = self._ordinary(self._news, line)[::-1]
        base = [*takewhile(lambda commit: self._news[commit].subject not in self._subjects, line)]
        return line[len(base) :]

    @cached_property
    def _pairs(self) -> list[Pair]:
        olds = self._read(self._ordinary(self._olds))
        if self._is_small:
            return pair(olds, self._read(self._ordinary(self._news)))
        # A patch that has gone into the new base is not dropped, and comes with that base.
        patches, pairs = set(self._patches), pair(olds, self._read(self._patches))
        dropped = [one.old[0] for one in pairs if not one.new]
        base = self._touching(self._news, {path for patch in dropped for path in patch.files})
        with_base = pair(dropped, self._read([commit for commit in base if commit not in patches]))
        upstream = {patch for one in with_base if one.new for patch in one.old}
        return [one for one in pairs if upstream.isdisjoint(one.old)]

    def _merges_in(self, paths: Collection[str]) -> list[Pair]:
        """The merges that give one of the files a content of their own. A merge that was redone is a pair."""
        by_subject: dict[str, Pair] = {}
        for side in (self._olds, self._news) if paths else ():
            for merge in self._read([commit for commit, one in side.items() if one.parents[1:]]):
                found = by_subject.setdefault(merge.subject, Pair([], []))
                (found.old if side is self._olds else found.new).append(merge)
        return [one for one in by_subject.values() if one.paths.intersection(paths)]

    def _touching(self, side: dict[str, Listed], paths: Collection[str]) -> list[str]:
        if not paths:
            return []
        lines = ["--", *(f":(top,literal){path}" for path in paths if "\n" not in path), ""]
        walk = ("--no-merges", "--full-history", "--stdin", f"{self.old}...{self.new}")
        found = self._git.output("rev-list", *walk, stdin=[os.fsencode("\n".join(lines))]).split()
        return [*filter(set(found).__contains__, side)]

    def _ordinary(self, side: dict[str, Listed], commits: Sequence[str] = ()) -> list[str]:
        return [commit for commit in commits or side if not side[commit].parents[1:]]

    def _read(self, commits: Sequence[str]) -> list[Patch]:
        return read_patches(self._repository, self._git, commits)
