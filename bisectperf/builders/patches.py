"""Reads patches from files and commits, and applies those that fit to a tree."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisectperf.builders.workspace import Checkout
from bisectperf.config_fields.units import resolve_path
from bisectperf.errors import UsageError
from bisectperf.model import Subject
from bisectperf.system import error_lines, hashing, text_files
from bisectperf.system.git.command import PrivateGit
from bisectperf.system.git.repository import Repository

LIMIT_BYTES = 16 << 20
ALREADY_THERE = "the commit has that change already"
_DIFF = ("diff-tree", "--patch", "--binary", "--full-index", "--diff-merges=first-parent")


@dataclass(frozen=True)
class Patch:
    name: str
    data: bytes
    commit: str = ""
    strip: int = 1  # this and the next are -pN and -R
    reverse: bool = False

    def options(self, *, undo: bool = False) -> list[str]:
        """For `git apply`."""
        return [f"-p{self.strip}"] * (self.strip != 1) + ["--reverse"] * (self.reverse != undo)

    @property
    def digest(self) -> str:
        return hashing.digest(self.data.decode("latin-1"))


def commit_patch(repository: Repository, commit: str) -> Patch:
    repository.fetch_diff(commit)
    return Patch(commit[:12], repository.git.run(*_DIFF, "--no-commit-id", commit).stdout, commit)


def undoing(repository: Repository, commits: Sequence[str]) -> dict[str, bytes]:
    """For each commit, the diff that takes it back."""
    diffs = dict.fromkeys(commits, b"")
    for commit in commits:
        repository.fetch_diff(commit)
    for some in (commits[start : start + 500] for start in range(0, len(commits), 500)):
        listed = repository.git.run(*_DIFF, "-R", "--stdin", stdin=[f"{one}\n".encode() for one in some])
        parts = re.split(rb"(?m)^([0-9a-f]{40,64})\n", listed.stdout)[1:]
        diffs |= {commit.decode(): diff for commit, diff in zip(parts[::2], parts[1::2], strict=True)}
    return diffs


def with_reverts_made(checkout: Checkout, subject: Subject) -> Subject:
    """`git revert` would take minutes for hundreds of commits, and would touch all their files each time."""
    if subject.reverts[1:]:
        with patched_tree(checkout, subject.commit) as tree:
            if tree.apply(Patch("reverts", b"".join(undoing(checkout.repository, subject.reverts).values()))):
                return replace(subject, commit=tree.result(), reverts=())
    return subject


def read_patch(name: str, folder: Path, repository: Repository) -> Patch:
    """An entry of `build.patches`: a file, or else a commit."""
    with contextlib.suppress(ValueError):
        if (path := resolve_path(name, folder)).is_file():
            text = text_files.read_text(path, "patch", LIMIT_BYTES)
            data = path.read_bytes()
            # Saved on Windows or from a mail program. Otherwise the bytes stand, whatever their encoding.
            patch = Patch(path.name, text.encode() if b"\0" in data or b"\r\n+++ " in data else data)
            with Checkout.temporary(repository) as checkout:
                result = checkout.git.run("apply", "--numstat", stdin=[patch.data])
            if not result.ok:
                raise UsageError(f"build.patches: {path} is not a patch: {error_lines.explain(result)}")
            return patch
    if commit := repository.find(name):
        return commit_patch(repository, commit)
    raise UsageError(
        f"build.patches: {name!r} is neither a file in {folder} nor a commit of {repository.path}",
        "Check the path, or `git fetch` the commit.",
    )


class PatchedTree:
    """A commit's tree in an index of its own. No file is touched, so make sees only the net change."""

    def __init__(self, git: PrivateGit, repository: Repository, commit: str) -> None:
        self._git, self._repository, self._commit = git, repository, commit
        self._tree = ""
        self._applied: set[Patch] = set()
        self.refused: dict[Patch, str] = {}  # with the reason

    def has(self, patch: Patch, *options: str) -> bool:
        """Whether the tree holds what the patch would bring. `options` are those of `git apply`."""
        if not self._tree:
            self._repository.fetch_files(self._commit)
            self._git.output("read-tree", self._commit)
            self._tree = self._git.output("write-tree")
        check = ("apply", "--cached", "--check", *patch.options(undo=True), *options)
        return self._git.run(*check, stdin=[patch.data]).ok

    def apply(self, patch: Patch, *, ignore_space: bool = False) -> bool:
        """Returns whether it applied. A patch that the commit already has counts as refused."""
        if patch in self._applied:
            return True
        options = ["--ignore-whitespace"] if ignore_space else []
        # Without this check, git could find another place with the same context, and patch that.
        if self.has(patch, *options):
            self.refused[patch] = ALREADY_THERE
            return False
        # A three-way merge is what cherry-pick does. It needs the patch's own base, so try plainly first.
        for way in (options, ["--3way"]):
            command = ("apply", "--cached", "--whitespace=nowarn", *patch.options(), *way)
            result = self._git.run(*command, stdin=[patch.data])
            if result.ok and (tree := self._git.output("write-tree")) != self._tree:
                self._tree = tree
                self._applied.add(patch)
                return True
            error_lines.raise_if_hosts_fault(result, "git apply")
            complaint = error_lines.explain(result).partition("\n")[0].removeprefix("error: ")
            self.refused[patch] = ALREADY_THERE if result.ok else self.refused.get(patch, complaint)
        self._git.output("read-tree", self._tree)
        return False

    def result(self) -> str:
        """A commit with the patches."""
        if not self._applied:
            return self._commit
        return self._git.output("commit-tree", "-p", self._commit, "-m", "Repairs", self._tree)


@contextlib.contextmanager
def patched_tree(checkout: Checkout, commit: str) -> Iterator[PatchedTree]:
    with tempfile.TemporaryDirectory(prefix="bisectperf-") as folder:
        git = checkout.git.with_env({"GIT_INDEX_FILE": f"{folder}/index"})
        yield PatchedTree(git, checkout.repository, commit)
