"""Reads the graph of the commits between the two ends, with a prior weight for each."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from bisectperf.errors import UsageError
from bisectperf.planning import History
from bisectperf.system import error_lines
from bisectperf.system.git.repository import UNSHALLOW, Repository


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
    if paths:
        touching = _touching(repository, old, new, walk, paths)
        priors = [float(commit in touching) for commit in commits]
    return History(commits, parents, len(outside), old, bases, priors)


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
    return sum(prior > 0 and commit not in ruled_out for commit, prior in weighted[history.outside :])


def _touching(repository: Repository, old: str, new: str, walk: list[str], paths: Sequence[str]) -> set[str]:
    result = repository.git.run("rev-list", *walk, new, f"^{old}", "--", *paths)
    if not result.ok:
        raise UsageError(f"git does not accept the paths: {error_lines.explain(result)}")
    if not result.text:
        raise UsageError(f"no commit between the ends touches {', '.join(paths)}", "Check the paths.")
    return set(result.text.split())
