"""Reads the graph of the commits between the two ends, with a prior weight for each."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from bisectperf.errors import UsageError
from bisectperf.model import Mark, Start
from bisectperf.planning import History
from bisectperf.system import error_lines
from bisectperf.system.git.repository import UNSHALLOW, Repository

# What comes before the id of the commit that is fixed or reverted.
FOLLOW_UP = "(^Fixes: *|This reverts commit )"
_SHORTEST_ID = 7
_MOST_FILES, _MOST_LATER_COMMITS = 100, 200  # whose diffs are read, to find what undoes one commit
_NAMED = re.compile(rf"{FOLLOW_UP.lower()}([0-9a-f]{{{_SHORTEST_ID},}})", re.MULTILINE)


def read_history(
    repository: Repository, old: str, new: str, first_parent: bool, paths: Sequence[str]
) -> History:
    walk = ["--first-parent"] if first_parent else []
    rows = repository.rev_list(old, new, "--topo-order", "--reverse", "--parents", *walk)
    if first_parent:
        rows = [row[:2] for row in rows]
    inside = {row[0] for row in rows}
    if repository.shallow and any(len(row) == 1 for row in rows):
        raise UsageError("part of the history between the ends is missing", UNSHALLOW)
    bases = [base for base in repository.merge_bases(old, new) if base != old]
    forks = (parent for row in rows for parent in row[1:] if parent not in inside)
    outside = list(dict.fromkeys([*bases, *forks, old]))
    commits = [*outside, *(row[0] for row in rows)]
    index = {commit: number for number, commit in enumerate(commits)}
    parents: list[tuple[int, ...]] = [()] * len(outside)
    parents += [tuple(index[parent] for parent in row[1:]) for row in rows]
    priors = None
    repository.fetch_trees(new, f"^{old}")  # they tell which files each commit changes
    repository.fetch_trees("--no-walk", *outside)
    if paths:
        touching = _touching(repository, old, new, walk, paths)
        priors = [float(commit in touching) for commit in commits]
    follow_ups = _follow_ups(repository, old, new, inside)
    return History(commits, parents, len(outside), old, bases, priors, follow_ups)


def _follow_ups(repository: Repository, old: str, new: str, inside: set[str]) -> dict[str, list[str]]:
    """For each commit, the later ones whose messages say that they revert it, or else that they fix it."""
    options = ("--reverse", "--extended-regexp", "--regexp-ignore-case", "--format=%x00%B%x00")
    listed = repository.git.output("rev-list", *options, f"--grep={FOLLOW_UP}", new, f"^{old}", "--")
    parts = listed.split("\0")
    by_prefix = {commit[:_SHORTEST_ID]: commit for commit in inside}
    reverts: dict[str, list[str]] = {}
    fixes: dict[str, list[str]] = {}
    for header, message in zip(parts[::2], parts[1::2], strict=False):
        for words, prefix in _NAMED.findall(message.lower()):
            named, commit = by_prefix.get(prefix[:_SHORTEST_ID], ""), header.split()[-1]
            if named.startswith(prefix) and commit in inside:
                (fixes if words.startswith("fixes") else reverts).setdefault(named, []).append(commit)
    return {one: list(dict.fromkeys(reverts.get(one, []) + fixes.get(one, []))) for one in reverts | fixes}


def undoing_commits(repository: Repository, commit: str, new: str) -> list[str]:
    """The later commits that take back half or more of the lines that it changes, whatever they say."""
    repository.fetch_diff(commit)
    paths = repository.git.output("diff-tree", "-r", "-z", "--no-commit-id", "--name-only", commit)
    if not 0 < len(files := paths.split("\0")[:-1]) <= _MOST_FILES:
        return []
    walk = ("--reverse", "--no-merges", "--full-history", "--ancestry-path", f"{commit}..{new}")
    pathspec = ["--", *(f":(top,literal){path}" for path in files)]

    def changed_lines(one: str, *flags: str) -> set[bytes]:
        repository.fetch_diff(one)
        diff = repository.git.run("diff-tree", "-p", "-U0", "--no-prefix", *flags, one, *pathspec).stdout
        return set(re.findall(rb"^(?!--- |\+\+\+ )[-+].*\w.*", diff, re.MULTILINE))

    undo = changed_lines(commit, "-R")
    later = repository.git.output("rev-list", *walk, *pathspec).split()[:_MOST_LATER_COMMITS]
    return [one for one in later if undo and 2 * len(undo & changed_lines(one)) >= len(undo)]


def with_suspects(
    repository: Repository, history: History, first_parent: bool, paths: Sequence[str]
) -> History:
    """The commits that touch the paths get at least half of the prior probability."""
    if not paths:
        return history
    # Without --full-history, git follows only one side of some merges.
    walk = ["--first-parent"] if first_parent else ["--full-history", "--no-merges"]
    touching = _touching(repository, history.old, history.new, walk, paths)
    weight = max(4.0, count_candidates(history) / len(touching))
    priors = history.priors or [1.0] * len(history.commits)
    weighted = zip(history.commits, priors, strict=True)
    return replace(history, priors=[prior * (weight if one in touching else 1) for one, prior in weighted])


def count_candidates(history: History, ruled_out: Collection[str] = ()) -> int:
    weighted = list(zip(history.commits, history.priors or [1.0] * len(history.commits), strict=True))
    return history.folded + sum(
        prior > 0 and commit not in ruled_out
        for commit, prior in weighted[history.outside : -1 if history.own_tip else None]
    )


def _touching(repository: Repository, old: str, new: str, walk: list[str], paths: Sequence[str]) -> set[str]:
    result = repository.git.run("rev-list", *walk, new, f"^{old}", "--", *paths)
    if not result.ok:
        raise UsageError(f"git does not accept the paths: {error_lines.explain(result)}")
    if not result.text:
        raise UsageError(f"no commit between the ends touches {', '.join(paths)}", "Check the paths.")
    return set(result.text.split())


class FurtherGoodCommits:
    """They reach the search as marks, so that it notices where one of them is wrong."""

    def __init__(self, repository: Repository, history: History, first_parent: bool) -> None:
        self._repository, self._history = repository, history
        self._walk = ["--first-parent"] if first_parent else []

    def ruled_out(self, goods: Iterable[str]) -> set[str]:
        """The commits between the ends that any of these contains."""
        if not (excluded := [f"^{good}" for good in goods]):
            return set()
        history = self._history
        left = self._repository.rev_list(history.old, history.new, *self._walk, *excluded)
        return set(history.commits[history.outside :]) - {row[0] for row in left}

    def marks(self, start: Start, earlier: Start | None) -> list[Mark]:
        """Mark only what differs from the last invocation, so that repeating a command undoes no `mark`."""
        before = earlier.also_old if earlier else {}
        if before.keys() == start.also_old.keys():
            return []
        then, now = self._marked(filter(self._repository.find, before)), self._marked(start.also_old)
        dropped, added = tuple(sorted(then - now)), tuple(sorted(now - then))
        return [mark for mark in (Mark(dropped, "unknown"), Mark(added, "old")) if mark.commits]

    def _marked(self, goods: Iterable[str]) -> set[str]:
        """Each good commit that rules something out, and the newest commits of the range that it contains."""
        commits, marked = self._history.commits, set()
        for good in goods:
            if inside := self.ruled_out([good]):
                rows = zip(commits, self._history.parents, strict=True)
                older = {
                    commits[parent] for commit, parents in rows if commit in inside for parent in parents
                }
                marked |= {good, *(inside - older)}
        return marked
