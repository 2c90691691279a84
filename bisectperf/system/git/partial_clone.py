"""Fetches what a partial clone lacks, from the clone's own remote into a repository in our cache."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

from bisectperf.errors import HostError, TransientError
from bisectperf.system import error_lines, hashing, known_folders
from bisectperf.system.git.command import Git, PrivateGit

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
            complaint = ""
            for remote in self.remotes:
                result = self._store.run(*_FETCH, remote, stdin=["\n".join([*missing, ""]).encode()])
                if result.ok:
                    break
                error_lines.raise_if_hosts_fault(result, "git fetch")
                complaint = complaint or error_lines.explain(result)
            if missing == (missing := self._missing(selection)):
                raise TransientError(*self._failure(complaint or "it did not send them"))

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
        # In quotes, because a colon in it would begin another path.
        self._git.add_env(
            {"GIT_ALTERNATE_OBJECT_DIRECTORIES": json.dumps(str(self.objects), ensure_ascii=False)}
        )

    def _missing(self, selection: Sequence[str]) -> set[str]:
        options = ("--objects", "--no-object-names", "--missing=print")
        listed = self._git.output("--no-replace-objects", "rev-list", *options, *selection)
        return {line[1:] for line in listed.splitlines() if line.startswith("?")}

    def _failure(self, cause: str) -> tuple[str, str]:
        return (
            f"cannot fetch what the partial clone {self._git.folder} lacks from {self.remotes[0]}: {cause}",
            f"`git ls-remote {self.remotes[0]}` must work there without asking anything.",
        )
