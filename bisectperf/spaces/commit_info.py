"""Gathers what the reports need to know about commits, so that they work without the repository."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TypeVar

from bisectperf.journal import Trail
from bisectperf.model import Commit, CommitOrder, CulpritInfo, Origin
from bisectperf.progress import Progress
from bisectperf.spaces.commit_graph import FOLLOW_UP
from bisectperf.system import process
from bisectperf.system.git.repository import Repository

T = TypeVar("T")

_SCRIPT = "scripts/get_maintainer.pl"
_SCRIPT_READS = ("MAINTAINERS", ".mailmap", ".get_maintainer.ignore")
_FILES_AT_MOST = 100  # a change to more of them would address half of the kernel's maintainers
_FOLLOW_UPS_AT_MOST = 10
_ADDRESSES_AT_MOST = 100
_DIFF_LIMIT_BYTES = 128 << 10


def describe_new_commits(repository: Repository, commits: Iterable[str], trail: Trail) -> list[Commit]:
    """Describe those that the journal does not have. A ready-built image has an empty id, and is left out."""
    return repository.describe([one for one in dict.fromkeys(commits) if one and one not in trail.commits])


def _cut_short(patch: bytes) -> str:
    text = patch[:_DIFF_LIMIT_BYTES].decode(errors="replace")
    return (
        text if len(patch) <= _DIFF_LIMIT_BYTES else text.rpartition("\n")[0] + "\n(The rest is left out.)\n"
    )


class CommitInfo:
    """If something cannot be gathered, the user is told once, and the report goes without it."""

    def __init__(self, repository: Repository, tip: str, progress: Progress) -> None:
        self._repository, self._git = repository, repository.git
        self._tip, self._progress = tip, progress
        self._failed: set[str] = set()
        self._rev_list: list[list[str]] | None = None
        self._ordered_for: object = None  # what the last order of the commits was computed from

    def missing_records(self, trail: Trail) -> list[CommitOrder | CulpritInfo]:
        """Return what the journal lacks, given its last summary."""
        records: list[CommitOrder | CulpritInfo] = []
        order = self._attempt("the order of the commits", partial(self._commit_order, trail))
        if order and order != trail.commit_order:
            records.append(order)
        for commit in (culprit.commit for culprit in trail.summary.culprits):
            if commit not in trail.culprit_info:
                gather = partial(self._culprit_info, trail.commits[commit], trail.start.new)
                if info := self._attempt(f"the details of {commit[:12]}", gather):
                    records.append(info)
        return records

    def _attempt(self, what: str, gather: Callable[[], T]) -> T | None:
        if what in self._failed:
            return None
        try:
            return gather()
        except Exception as error:  # whatever it is, it must not end hours of measuring
            self._failed.add(what)
            self._progress.note(f"The report will lack {what}: {error}")
            return None

    def _commit_order(self, trail: Trail) -> CommitOrder:
        """Parents come before children, and commits that contain a culprit come after those that do not."""
        start, summary = trail.start, trail.summary
        bits = {culprit.commit: 1 << number for number, culprit in enumerate(summary.culprits)}
        bits = bits or {commit: 1 for commit, side in summary.verdicts.items() if side == "new"}
        tried = {
            one.subject.commit for some in (trail.samples, trail.short_runs, trail.failures) for one in some
        }
        tried.discard("")  # a ready-built kernel has no commit
        if self._ordered_for == (bits, tried):
            return trail.commit_order
        self._ordered_for = (bits, tried)
        if self._rev_list is None:
            self._rev_list = self._repository.rev_list(
                start.old, start.new, "--topo-order", "--reverse", "--parents", self._tip
            )
        contained: dict[str, int] = {}  # for each commit, the bits of the culprits that it contains
        for commit, *parents in self._rev_list:
            contained[commit] = bits.get(commit, 0)
            for parent in parents:
                contained[commit] |= contained.get(parent, 0)
        contained[start.new] |= contained[self._tip]
        inside = sorted(
            (one for one in contained if one in tried), key=lambda one: contained[one].bit_count()
        )
        before = sorted(tried - contained.keys(), key=lambda one: (one == start.old, one))
        return CommitOrder((*before, *inside))

    def _culprit_info(self, culprit: Commit, new_end: str) -> CulpritInfo:
        span = (culprit.parents[0], culprit.id) if culprit.parents else ("--root", culprit.id)
        self._repository.fetch_diff(culprit.id)
        self._repository.fetch_files(new_end, [_SCRIPT, *_SCRIPT_READS])
        changed = self._git.output("diff-tree", "-r", "--no-commit-id", "--name-only", *span).splitlines()
        patch = self._git.run("diff-tree", "-p", "--no-commit-id", "--no-ext-diff", *span).stdout
        maintainers = None
        # The script is the new end's, which a mailed patch may have changed.
        is_strangers = (origin := self._repository.describe([new_end])[0].origin) and origin.is_strangers
        if (
            not is_strangers
            and len(changed) <= _FILES_AT_MOST
            and self._repository.has_file(new_end, _SCRIPT)
        ):
            maintainers = self._attempt("the maintainers", partial(self._maintainers, patch, new_end))
        own = culprit.origin or Origin(commit=culprit.id)
        return CulpritInfo(
            culprit.id,
            files=tuple(changed[:_FILES_AT_MOST]),
            file_count=len(changed),
            release=self._release(own.commit) if own.commit and own.change == "added" else "",
            follow_ups=self._follow_ups(own.commit, new_end)
            if own.commit and own.change != "dropped"
            else {},
            maintainers=maintainers or (),
            addresses=self._current_addresses(culprit, new_end),
            diff=_cut_short(patch),
        )

    def _release(self, commit: str) -> str:
        """The lowest version that contains the commit, or else the oldest tag that does."""
        tags = self._git.output("tag", "--no-column", "--sort=creatordate", "--contains", commit).split()
        versions = [
            ([int(part) for part in match[1].split(".")], not match[2], int(match[2] or 0), tag)
            for tag in tags
            if (match := re.fullmatch(r"v(\d+(?:\.\d+)+)(?:-rc(\d+))?", tag))
        ]
        return min(versions)[-1] if versions else next(iter(tags), "")

    def _follow_ups(self, commit: str, new_end: str) -> dict[str, str]:
        tips = filter(None, (new_end, self._repository.find("HEAD")))
        found = self._git.output(
            *("rev-list", "--reverse", "--extended-regexp", "--regexp-ignore-case"),
            f"--grep={FOLLOW_UP}{commit[:8]}",
            *(*tips, f"^{commit}", "--"),
        )
        return {one.id: one.subject for one in self._repository.describe(found.split()[:_FOLLOW_UPS_AT_MOST])}

    def _current_addresses(self, commit: Commit, new_end: str) -> dict[str, str]:
        """Map each address in the commit that the new end's .mailmap replaces to its replacement."""
        found = re.findall(r"<([^\s<>]+@[^\s<>]+)>", commit.author + commit.message)
        written = list(dict.fromkeys(found))[:_ADDRESSES_AT_MOST]
        if not written:
            return {}
        mailmap = f"mailmap.blob={new_end}:.mailmap"
        said = self._git.output("-c", mailmap, "check-mailmap", *(f"<{address}>" for address in written))
        current = (line.rpartition("<")[2].removesuffix(">") for line in said.split("\n"))
        return {old: new for old, new in zip(written, current, strict=True) if old != new}

    def _maintainers(self, patch: bytes, new_end: str) -> tuple[str, ...]:
        """Run the new end's script in a mock-up of the tree, since the repository may have no checkout."""
        with tempfile.TemporaryDirectory(prefix="bisectperf-") as name:
            tree = Path(name)
            for entry in self._git.output("ls-tree", "-z", new_end).split("\0")[:-1]:
                kind, path = entry.split(maxsplit=3)[1::2]
                # Versions without --no-tree check that the top level's names exist, but do not read them.
                if re.fullmatch(r"\w+", path):
                    (tree / path).mkdir() if kind == "tree" else (tree / path).touch()
            for path in (_SCRIPT, *_SCRIPT_READS):
                if (blob := self._git.run("cat-file", "blob", f"{new_end}:{path}")).ok:
                    (tree / path).write_bytes(blob.stdout)
            (tree / "culprit.patch").write_bytes(patch)
            flags = ("--nogit", "--nogit-fallback", "--norolestats", "--noroles")
            result = process.run(
                ["perl", _SCRIPT, *flags, "culprit.patch"],
                timeout_s=120,
                cwd=tree,
                env={**process.clean_environment(), "HOME": name},  # no .get_maintainer.conf of the user's
            )
        if not result.ok:
            raise OSError(f"{_SCRIPT} failed: {result.all_text.strip()[-200:]}")
        return tuple(line.strip() for line in result.text.splitlines() if "@" in line)
