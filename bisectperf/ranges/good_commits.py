"""Several `--good` commits: one is measured as the old end, and the others rule out all that they contain."""

from __future__ import annotations

from collections.abc import Iterable

from bisectperf.model import Mark, Start
from bisectperf.planning import History
from bisectperf.system.git.repository import Repository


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
