"""Reads the user's repository. Nothing here writes to it."""

from __future__ import annotations

import difflib
import json
import os
import re
import shutil
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from bisectperf.errors import HostError, TransientError, UsageError
from bisectperf.model import Commit, Origin
from bisectperf.system import error_lines, files, hashing, known_folders
from bisectperf.system.git.command import Git, PrivateGit


def identity_of_user(folder: Path) -> str:
    """Gives "Name <address>" as a commit there would have it, or nothing where git could only guess."""
    result = Git(folder).run("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")
    return result.text.rpartition(">")[0] + ">" if result.ok else ""


# What git needs in order to reach the remote as it does for the user. No other key of theirs is used.
_KEYS = (
    r"^(extensions\.partialclone|remote\..*\.(url|promisor|proxy|uploadpack)"
    r"|(url|http|credential|protocol|ssh)\..*|core\.(sshcommand|askpass|gitproxy)|safe\.directory)$"
)
_FETCH = (
    *("-c", "fetch.negotiationAlgorithm=noop", "-c", "gc.auto=0", "-c", "maintenance.auto=false"),
    *("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--filter=blob:none", "--stdin"),
)


class PartialClone:
    def __init__(
        self, git: Git, objects: Path, remotes: Sequence[str], keys: Sequence[tuple[str, str]]
    ) -> None:
        self.remotes = remotes
        self._git = git
        env = {"GIT_CONFIG_COUNT": str(len(keys))}  # not in a file, since a value may hold a password
        for number, (key, value) in enumerate(keys):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        folder = known_folders.cache_folder("fetched") / hashing.digest(str(objects))[:12]
        self._store = PrivateGit(folder, bare=True, env=env)
        self.objects = folder / "objects"

    @classmethod
    def of(cls, git: Git, objects: Path) -> PartialClone | None:
        """Returns None for a full clone. `git` reads the user's repository, and `objects` is its folder."""
        entries = git.run("config", "--null", "--get-regexp", _KEYS).stdout.split(b"\0")[:-1]
        keys, remotes = [], []
        for key, has_value, value in (os.fsdecode(entry).partition("\n") for entry in entries):
            value = value if has_value else "true"
            if key == "extensions.partialclone":
                remotes.append(value)
            elif key.endswith(".promisor"):
                if value.lower() in ("true", "yes", "on", "1"):
                    remotes.append(key.removeprefix("remote.").removesuffix(".promisor"))
            elif key.endswith(".url") and (git.folder / value).is_dir():  # it may be relative to the clone
                keys.append((key, str((git.folder / value).absolute())))
            else:
                keys.append((key, value))
        remotes = list(dict.fromkeys(remotes))
        keys += [(f"remote.{name}.promisor", "true") for name in remotes]
        keys += [(f"remote.{name}.partialclonefilter", "blob:none") for name in remotes]
        return cls(git, objects, remotes, keys) if remotes else None

    def fetch(self, *selection: str) -> None:
        """Fetches those of the objects that `git rev-list --objects` selects which are missing."""
        self.set_up()
        missing = self._missing(selection)
        while missing:  # a tree that was missing names more objects
            self.fetch_objects(missing)
            if missing == (missing := self._missing(selection)):
                raise TransientError(*self._failure("it did not send them"))

    def fetch_objects(self, ids: Collection[str]) -> None:
        complaint = ""
        for remote in self.remotes:
            result = self._store.run(*_FETCH, remote, stdin=["\n".join([*ids, ""]).encode()])
            if result.ok:
                return
            error_lines.raise_if_hosts_fault(result, "git fetch")
            complaint = complaint or error_lines.explain(result)
        raise TransientError(*self._failure(complaint))

    def check_remote(self) -> None:
        self.set_up()
        result = self._store.run("ls-remote", self.remotes[0], "HEAD")
        if not result.ok:
            raise HostError(*self._failure(error_lines.explain(result)))

    def set_up(self) -> None:
        """From now on, reads of the user's repository also find what was fetched."""
        if not (self.objects.is_dir() and (self._store.folder / "HEAD").exists()):
            self._store.folder.mkdir(parents=True, exist_ok=True)
            object_format = self._git.output("rev-parse", "--show-object-format")
            self._store.output("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        self._git.lay_over(self.objects)

    def _missing(self, selection: Sequence[str]) -> set[str]:
        options = ("--objects", "--no-object-names", "--missing=print")
        listed = self._git.output("--no-replace-objects", "rev-list", *options, *selection)
        return {line[1:] for line in listed.splitlines() if line.startswith("?")}

    def _failure(self, cause: str) -> tuple[str, str]:
        return (
            f"cannot fetch what the partial clone {self._git.folder} lacks from {self.remotes[0]}: {cause}",
            f"`git ls-remote {self.remotes[0]}` must work there without asking anything.",
        )


# In a partial clone, git would fetch into the user's repository. Before 2.45, only the last entry stops that.
_READING = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
# A graft or `git replace` would hide commits, or show others than those that our own checkout builds.
_READING |= {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_GRAFT_FILE": "/dev/null/none"}
_LOG = ("log", "--no-walk=unsorted", "--no-show-signature", "--encoding=UTF-8", "-z")
_LOG_FORMAT = "--format=%H%x00%s%x00%P%x00%an <%ae>%x00%cI%x00%B%x00%cn <%ce>%x00%aI"
_MESSAGE_LIMIT = 64 << 10
_PATHS_A_CALL = 500
# The last line of a commit by this committer holds its Origin.
OWN_COMMITTER = "bisectperf <own-commit@bisectperf.invalid>"
UNSHALLOW = "This is a shallow clone. `git fetch --unshallow` brings the whole history."


def gitlinks(listing: str) -> dict[str, str]:
    """Reads the submodules from what `git ls-tree -z` or `git ls-files -z --stage` prints."""
    found = re.findall(r"(?:^|\0)160000 (?:commit )?(\w+)[^\t]*\t([^\0]+)", listing)
    return {path: commit for commit, path in found}


class Repository:
    def __init__(self, path: Path, git: Git | None = None) -> None:
        self.git = git or Git(path, _READING)
        self.path = path

    def check(self) -> Self:
        result = self.git.run("rev-parse", "--git-dir")
        if not result.ok:
            raise UsageError(
                f"{self.path} is not a usable git repository: {error_lines.explain(result)}",
                f"If you trust its owner: git config --global --add safe.directory {self.path}"
                if "safe.directory" in result.all_text
                else "Run inside the kernel tree, or name it with --tree or `tree:` in the config.",
            )
        return self

    def git_path(self, name: str) -> Path:
        """Finds a file of the git folder, also in a bare repository or a linked worktree."""
        return (self.path / self.git.output("rev-parse", "--git-path", name)).resolve()

    @cached_property
    def shallow(self) -> bool:
        return self.git.output("rev-parse", "--is-shallow-repository") == "true"

    @cached_property
    def partial_clone(self) -> PartialClone | None:
        return PartialClone.of(self.git, self.git_path("objects"))

    def object_folders(self) -> list[Path]:
        """Another repository that lists these as its alternates has all that this one has."""
        if self.partial_clone:
            self.partial_clone.set_up()
        return [self.git_path("objects"), *self.git.overlays]

    def lend_objects(self, git_dir: Path) -> None:
        """Lets a repository of our own read all that this one has."""
        alternates = b"".join(bytes(folder) + b"\n" for folder in self.object_folders())
        (git_dir / "objects/info/alternates").write_bytes(alternates)
        files.remove(git_dir / "shallow")
        if self.shallow:
            shutil.copyfile(self.git_path("shallow"), git_dir / "shallow")

    def fetch_trees(self, *revisions: str) -> None:
        """This and the next two make objects readable that a partial clone may lack."""
        if self.partial_clone:
            self.partial_clone.fetch("--filter=blob:none", *revisions, "--")

    def fetch_files(self, commit: str, paths: Sequence[str] = ()) -> None:
        """Without paths, it fetches all files of the commit."""
        if self.partial_clone:
            self.fetch_trees("--no-walk", commit)
            self.partial_clone.fetch(f"{commit}^{{tree}}", "--", *(f":(top,literal){path}" for path in paths))

    def fetch_diff(self, commit: str) -> None:
        """Fetches both sides of what the commit changes against its first parent."""
        if self.partial_clone:
            parent = self.find(f"{commit}^")
            self.fetch_trees("--no-walk", commit, parent or commit)
            if not parent:
                self.fetch_files(commit)
                return
            changes = self.git.output("diff-tree", "-r", "-z", "--no-renames", parent, commit).split("\0")
            paths = changes[1::2]
            for side in (parent, commit) if paths else ():
                self.fetch_files(side, paths if len(paths) <= _PATHS_A_CALL else ())

    @property
    def object_format(self) -> str:
        return self.git.output("rev-parse", "--show-object-format")

    def find(self, revision: str) -> str | None:
        """Returns the full id of a commit, if there is one by that name."""
        if not revision or revision.startswith(("-", "^")) or "\0" in revision:
            return None
        result = self.git.run("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")
        return result.text.strip() if result.ok else None

    def resolve(self, revision: str) -> str:
        if commit := self.find(revision):
            return commit
        names = self.git.output("for-each-ref", "--format=%(refname:short)").splitlines()
        near = [f"v{revision}"] if f"v{revision}" in names else difflib.get_close_matches(revision, names)
        hints = [f"Did you mean {' or '.join(near)}?"] if near else []
        if self.shallow:
            hints.append(UNSHALLOW)
        raise UsageError(
            f"{self.path} has no commit named {revision!r}",
            " ".join(hints) or "Check the spelling, or `git fetch --tags` if it is new.",
        )

    def uncommitted_files(self, name: str) -> list[str]:
        """The tracked files that differ from the checked-out commit, if the name is HEAD or its branch."""
        if not self.find(name):
            return []
        own, head = (self.git.run("rev-parse", "--symbolic-full-name", one).text for one in (name, "HEAD"))
        if own != head or not own:
            return []
        status = self.git.run("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
        return [line[3:] for line in status.text.split("\0") if line] if status.ok else []

    def submodules(self, commit: str) -> dict[str, str]:
        """The commit that each submodule is at, by its path."""
        if not self.has_file(commit, ".gitmodules"):
            return {}
        return gitlinks(self.git.output("ls-tree", "-r", "-z", "--full-tree", commit))

    def submodule(self, path: str, gitmodules: bytes) -> Repository | None:
        """The user's clone of a submodule that this .gitmodules lists, unless it was never initialised."""
        entries = self.git.run(
            "config", "-z", "--file=-", "--get-regexp", r"\.path$", stdin=[gitmodules]
        ).text
        keys = [entry.partition("\n")[0] for entry in entries.split("\0") if entry.endswith(f"\n{path}")]
        folders = [
            self.git_path(f"modules/{key.removeprefix('submodule.').removesuffix('.path')}") for key in keys
        ]
        top = self.git.run("rev-parse", "--show-toplevel").text.strip()
        folders += [Path(top, path, ".git")] if top else []
        for folder in (folder for folder in folders if (folder / "HEAD").is_file()):
            # Its own working tree is gone once the user has checked out a commit without it.
            return Repository(folder, Git(folder, _READING | {"GIT_DIR": ".", "GIT_WORK_TREE": "."}))
        return None

    def is_ancestor(self, ancestor: str, commit: str) -> bool:
        result = self.git.run("merge-base", "--is-ancestor", ancestor, commit)
        if result.status not in (0, 1):
            raise HostError(f"git merge-base failed in {self.path}: {error_lines.explain(result)}")
        return result.ok

    def merge_bases(self, one: str, other: str) -> list[str]:
        return self.git.run("merge-base", "--all", one, other).text.split()

    def rev_list(self, old: str, new: str, *options: str) -> list[list[str]]:
        """Returns the words of each line of `git rev-list old..new`. Both ends are full ids."""
        text = self.git.output("rev-list", *options, new, f"^{old}", "--")
        return [line.split() for line in text.splitlines()]

    def tree_of(self, commit: str) -> str:
        self.fetch_trees("--no-walk", commit)
        return self.git.output("rev-parse", f"{commit}^{{tree}}")

    def has_file(self, commit: str, path: str) -> bool:
        self.fetch_files(commit, [path])
        return self.git.run("cat-file", "-e", f"{commit}:{path}").ok

    def read_files(self, commit: str, paths: Sequence[str]) -> dict[str, str]:
        """Returns the text of each of these files that the commit has. It is meant for a few files only."""
        if paths:
            self.fetch_files(commit, paths)
        names = "".join(f"{commit}:{path}\n" for path in paths).encode()
        rest, texts = self.git.run("cat-file", "--batch", stdin=[names]).stdout, {}
        for path in paths:
            header, _, rest = rest.partition(b"\n")
            if (size := header.rpartition(b" ")[2]).isdigit():
                texts[path], rest = rest[: int(size)].decode("latin-1"), rest[int(size) + 1 :]
        return texts

    def describe(self, commits: Sequence[str]) -> list[Commit]:
        described: list[Commit] = []
        for start in range(0, len(commits), 500):
            result = self.git.run(*_LOG, _LOG_FORMAT, *commits[start : start + 500], "--")
            if not result.ok:
                raise HostError(f"git log failed in {self.path}: {error_lines.explain(result)}")
            fields = result.text.split("\0")[:-1]
            described += [_commit_of(fields[index : index + 8]) for index in range(0, len(fields), 8)]
        return described


def _commit_of(fields: Sequence[str]) -> Commit:
    commit, subject, parents, author, date, message, committer, written = fields
    origin = None
    if committer == OWN_COMMITTER:
        message, _, last = message.rstrip().rpartition("\n")
        origin, date = Origin(**json.loads(last)), written
    return Commit(
        id=commit,
        subject=subject[:1000],
        parents=tuple(parents.split()),
        author=author,
        date=date,
        message=message[:_MESSAGE_LIMIT],
        origin=origin,
    )
