"""What reports need and only the repository or the user's folder has, gathered while both are at hand."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from bisectperf.config import Settings
from bisectperf.journal import Journal
from bisectperf.model import CommitOrder, CulpritInfo
from bisectperf.progress import Progress
from bisectperf.session.input_copies import Copier
from bisectperf.system import process
from bisectperf.system.git.repository import Repository

T = TypeVar("T")

_SCRIPT = "scripts/get_maintainer.pl"
_SCRIPT_READS = ("MAINTAINERS", ".mailmap", ".get_maintainer.ignore")
_FILES_AT_MOST = 100  # a change to more of them would write to half of the kernel's maintainers
_FOLLOW_UPS_AT_MOST = 10
_ADDRESSES_AT_MOST = 100


class CommitInfo:
    """A failure to gather is said once, and costs no more than a part of the report."""

    def __init__(self, repository: Repository, journal: Journal, progress: Progress) -> None:
        self._repository, self._git = repository, repository.git
        self._journal, self._trail = journal, journal.trail
        self._progress = progress
        self._failed: set[str] = set()
        self._lined_up: object = None

    def keep_inputs(self, settings: Mapping[str, Settings]) -> None:
        """Copy the inputs, unless an earlier invocation has. `settings` is by variant."""
        if self._trail.inputs is None:
            copier = Copier(self._journal.path.parent / "inputs")
            self._journal.append(*self._attempt("the input files", partial(copier.keep_all, settings)))

    def update(self) -> None:
        """Add what the journal lacks, given its last summary. Most calls find nothing to do."""
        if news := list(self._news()):
            self._journal.append(*news)

    def _news(self) -> Iterator[CommitOrder | CulpritInfo]:
        trail = self._trail
        if trail.start.subjects:
            return
        for lineup in self._attempt("the order of the commits", self._lineup):
            if lineup != trail.commit_order:
                yield lineup
        for commit in (culprit.commit for culprit in trail.summary.culprits):
            if commit not in trail.culprit_info:
                yield from self._attempt(
                    f"the background of {commit[:12]}", partial(self._background, commit)
                )

    def _attempt(self, what: str, gather: Callable[[], T]) -> list[T]:
        if what in self._failed:
            return []
        try:
            return [gather()]
        except Exception as error:  # whatever it is, it must not end hours of measuring
            self._failed.add(what)
            self._progress.note(f"The report will lack {what}: {error}")
            return []

    @cached_property
    def _history(self) -> list[list[str]]:
        start = self._trail.start
        return self._repository.rev_list(start.old, start.new, "--topo-order", "--reverse", "--parents")

    def _lineup(self) -> CommitOrder:
        """Parents before children, and whatever contains a culprit after whatever does not."""
        trail = self._trail
        turns = {culprit.commit: 1 << bit for bit, culprit in enumerate(trail.summary.culprits)}
        turns = turns or {commit: 1 for commit, side in trail.summary.verdicts.items() if side == "new"}
        tried = {one.subject.commit for one in trail.samples} | {one.subject.commit for one in trail.failures}
        if self._lined_up == (turns, tried):
            return trail.commit_order
        self._lined_up = (turns, tried)
        contained: dict[str, int] = {}
        for commit, *parents in self._history:
            contained[commit] = turns.get(commit, 0)
            for parent in parents:
                contained[commit] |= contained.get(parent, 0)
        inside = sorted(
            (one for one in contained if one in tried), key=lambda one: contained[one].bit_count()
        )
        before = sorted(tried - contained.keys(), key=lambda one: (one == trail.start.old, one))
        return CommitOrder((*before, *inside))

    def _background(self, commit: str) -> CulpritInfo:
        parents = self._trail.commits[commit].parents
        span = (parents[0], commit) if parents else ("--root", commit)
        changed = self._git.output("diff-tree", "-r", "--no-commit-id", "--name-only", *span).splitlines()
        asking = len(changed) <= _FILES_AT_MOST and self._repository.has_file(self._trail.start.new, _SCRIPT)
        maintainers = self._attempt("the maintainers", partial(self._maintainers, span)) if asking else []
        return CulpritInfo(
            commit,
            files=tuple(changed[:_FILES_AT_MOST]),
            file_count=len(changed),
            release=self._release(commit),
            follow_ups=self._follow_ups(commit),
            maintainers=maintainers[0] if maintainers else (),
            addresses=self._addresses(commit),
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

    def _follow_ups(self, commit: str) -> dict[str, str]:
        tips = filter(None, (self._trail.start.new, self._repository.find("HEAD")))
        found = self._git.output(
            *("rev-list", "--reverse", "--extended-regexp", "--regexp-ignore-case"),
            f"--grep=(^Fixes: *|This reverts commit ){commit[:8]}",
            *(*tips, f"^{commit}", "--"),
        )
        return {one.id: one.subject for one in self._repository.describe(found.split()[:_FOLLOW_UPS_AT_MOST])}

    def _addresses(self, commit: str) -> dict[str, str]:
        """People change employers, and the tree's .mailmap knows."""
        known = self._trail.commits[commit]
        found = re.findall(r"<([^\s<>]+@[^\s<>]+)>", known.author + known.message)
        written = list(dict.fromkeys(found))[:_ADDRESSES_AT_MOST]
        if not written:
            return {}
        mailmap = f"mailmap.blob={self._trail.start.new}:.mailmap"
        said = self._git.output("-c", mailmap, "check-mailmap", *(f"<{address}>" for address in written))
        current = (line.rpartition("<")[2].removesuffix(">") for line in said.split("\n"))
        return {old: new for old, new in zip(written, current, strict=True) if old != new}

    def _maintainers(self, span: tuple[str, str]) -> tuple[str, ...]:
        """The new end's script, run in a mock-up of the tree, since the repository may have no checkout."""
        new = self._trail.start.new
        with tempfile.TemporaryDirectory(prefix="bisectperf-") as name:
            tree = Path(name)
            for entry in self._git.output("ls-tree", "-z", new).split("\0")[:-1]:
                kind, path = entry.split(maxsplit=3)[1::2]
                # Scripts before --no-tree look for the top level's names, though not into them.
                if re.fullmatch(r"\w+", path):
                    (tree / path).mkdir() if kind == "tree" else (tree / path).touch()
            for path in (_SCRIPT, *_SCRIPT_READS):
                if (blob := self._git.run("cat-file", "blob", f"{new}:{path}")).ok:
                    (tree / path).write_bytes(blob.stdout)
            patch = self._git.run("diff-tree", "-p", "--no-commit-id", *span).stdout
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
