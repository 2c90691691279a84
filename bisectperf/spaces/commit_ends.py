"""From the revisions given as --good and --bad to the old end and the new end."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from bisectperf.errors import UsageError
from bisectperf.model import Start
from bisectperf.progress import Progress
from bisectperf.spaces.bisect_log import ImportedLog
from bisectperf.system.git.repository import UNSHALLOW, Repository


class End(NamedTuple):
    name: str
    commit: str


class Ends(NamedTuple):
    old: End
    new: End
    also_old: dict[str, str]  # the further good commits, with their names


def stored_ends(repository: Repository, start: Start) -> Ends:
    """The ends of a journal. Raises UsageError if the repository no longer has one of them."""
    for commit in (start.old, start.new, *start.also_old):
        repository.resolve(commit)
    return Ends(End(start.old_name, start.old), End(start.new_name, start.new), start.also_old)


def moved_names(repository: Repository, start: Start) -> dict[str, str]:
    """The names that no longer point to the commits which they have in the journal, with those commits."""
    return {name: commit for name, commit in start.commits_by_name.items() if repository.find(name) != commit}


def check_committed(repository: Repository, name: str) -> None:
    """Whoever names the checked-out branch is likely to mean the files as they are now."""
    if names := repository.uncommitted_files(name):
        listing = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
        raise UsageError(
            f"{name} has uncommitted changes in {listing}, and only commits are built",
            f"Commit them to have them measured. To leave them out, write {repository.resolve(name)[:12]} "
            f"in place of {name}.",
        )


def resolve_ends(
    repository: Repository,
    good_names: Sequence[str],
    bad_name: str,
    *,
    log: ImportedLog | None,
    earlier: Start | None,
    may_be_same: bool,
) -> Ends:
    """A missing end comes from the log. Names keep the commits that they had in the earlier journal."""
    pinned: dict[str, str] = {}
    if earlier:
        known = earlier.commits_by_name
        pairs = [{known.get(good, ""), known.get(bad_name, "")} for good in good_names]
        pinned = known if {earlier.old, earlier.new} in pairs else {}

    def named(name: str) -> End:
        return End(name, repository.resolve(pinned.get(name, name)))

    def from_log(flag: str, commit: str) -> End:
        if not commit:
            raise UsageError(f"{flag} is missing", f"A bisection needs both ends. Add {flag} REV.")
        return End(commit[:12], commit)

    goods = [named(name) for name in dict.fromkeys(good_names)]
    goods = goods or [from_log("--good", log.old if log else "")]
    bad = named(bad_name) if bad_name else from_log("--bad", log.new if log else "")
    if {good.commit for good in goods} == {bad.commit}:
        if not may_be_same:
            raise same_commit(goods[0], bad)
        return Ends(goods[0], bad, also_old={})
    if earlier and len(goods) == 1 and pinned:  # the order of ends on two branches is pinned too
        old, new = (goods[0], bad) if goods[0].commit == earlier.old else (bad, goods[0])
        return Ends(old, new, also_old={})
    old, new = _choose_ends(repository, goods, bad, earlier.old if earlier else "")
    others = {good.commit: good.name for good in goods if good.commit not in (old.commit, new.commit)}
    return Ends(old, new, also_old=others)


def _choose_ends(repository: Repository, goods: Sequence[End], bad: End, preferred: str) -> tuple[End, End]:
    """The old end is `preferred` if that is a good commit, or else the one that leaves the fewest commits."""
    if len({good.commit for good in goods}) == 1:
        return _order_ends(repository, goods[0], bad)
    for good in goods:
        if _order_ends(repository, good, bad) != (good, bad):
            raise UsageError(
                f"the good commit {good.name} contains the bad commit {bad.name}, so none is left to blame",
                "With several --good, give the newer end as --bad, even if it is the better one.",
            )

    def rank(good: End) -> tuple[bool, bool, int]:
        left = repository.git.output("rev-list", "--count", bad.commit, f"^{good.commit}", "--")
        return good.commit != preferred, not repository.is_ancestor(good.commit, bad.commit), int(left)

    return min(goods, key=rank), bad


def same_commit(good: End, bad: End, hint: str = "Name two different ends.") -> UsageError:
    return UsageError(f"{good.name} and {bad.name} are the same commit, {good.commit[:12]}", hint)


def _order_ends(repository: Repository, good: End, bad: End) -> tuple[End, End]:
    """Put the older end first. If neither descends from the other, keep the user's order."""
    if good.commit == bad.commit:
        raise same_commit(good, bad)
    bases = repository.merge_bases(good.commit, bad.commit)
    if not bases:
        raise UsageError(
            f"{good.name} and {bad.name} are unrelated: they have no common ancestor",
            UNSHALLOW if repository.shallow else "Name two ends of the same history.",
        )
    return (bad, good) if bad.commit in bases else (good, bad)


def check_not_moved(repository: Repository, command: str) -> None:
    """`command` is the one with which the user can name the new place."""
    if not repository.path.is_dir():
        raise UsageError(
            f"the repository {repository.path} is not there",
            f"If it has moved, name its new place: {command}",
        )


_VERSION = r"(\d+)\.(\d+)(?:\.(\d+))?(?:-rc(\d+))?"
_FINAL = 1000  # in place of the number of a release candidate

Version = tuple[int, int, int, int]


def nearest_tag_of(repository: Repository, release: str, config: str, progress: Progress) -> str:
    """The first lines of the config state the version of the source, which Debian's `uname -r` hides."""
    if (described := re.search(r"-g([0-9a-f]{7,40})\b", release)) and repository.find(described[1]):
        return described[1]
    stated = re.search(rf"^# Linux/\S+ {_VERSION}", config, re.MULTILINE) or re.match(_VERSION, release)
    if not stated:
        raise UsageError(f"{release} does not say which version of Linux it is", "Name its commit instead.")
    wanted = _version(stated)
    pattern = f"refs/tags/v{wanted[0]}.{wanted[1]}*"
    listed = repository.git.output("for-each-ref", "--format=%(refname:strip=2)", pattern).split()
    tags = {_version(match): tag for tag in listed if (match := re.fullmatch(f"v{_VERSION}", tag))}
    earlier = [version for version in tags if version[:2] == wanted[:2] and version <= wanted]
    if not earlier:
        raise UsageError(
            f"{release} is Linux {_text(wanted)}, and {repository.path} has no tag v{wanted[0]}.{wanted[1]}",
            "Name a clone of Linux with --tree, and bring its tags up to date with `git fetch --tags`.",
        )
    tag = tags[max(earlier)]
    if max(earlier) == wanted:
        progress.note(f"{release} is based on {tag}.")
    else:
        progress.note(
            f"{release} is based on Linux {_text(wanted)}, and the nearest tag in the tree is {tag}. "
            "The stable tree has the tags in between."
        )
    return tag


def _version(match: re.Match[str]) -> Version:
    return int(match[1]), int(match[2]), int(match[3] or 0), int(match[4] or _FINAL)


def _text(version: Version) -> str:
    major, minor, stable, candidate = version
    return f"{major}.{minor}" + f".{stable}" * bool(stable) + f"-rc{candidate}" * (candidate != _FINAL)
