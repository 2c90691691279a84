"""Runs git through GitPython's command wrapper. Its object API is not used, as it leaves processes behind.

git looks for a repository in the folders above the one that it is given, and one of those may be the user's.
So `Git`, which lets it look, runs only commands that read, and `PrivateGit` always names its repository.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bisectperf.errors import HostError
from bisectperf.system import error_lines, host, process
from bisectperf.system.clock import Deadline
from bisectperf.system.process import Result

_TIMEOUT_S = 3600
_READ_ONLY = frozenset(
    {"cat-file", "check-mailmap", "check-ref-format", "diff-tree", "for-each-ref", "log", "ls-tree"}
    | {"merge-base", "rev-list", "rev-parse", "status", "var"}
)
_READ_ONLY_WITH_FLAG = {"config": "--get-regexp", "pack-objects": "--stdout", "tag": "--contains"}
# The user's git config could rewrite line ends, run hooks or start daemons.
_PRIVATE_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "bisectperf",
    "GIT_AUTHOR_EMAIL": "bisectperf@localhost",
    "GIT_COMMITTER_NAME": "bisectperf",
    "GIT_COMMITTER_EMAIL": "bisectperf@localhost",
}


class Git:
    """Reads the repository that the folder is in."""

    def __init__(self, folder: Path, env: Mapping[str, str] | None = None) -> None:
        host.require_programs(["git"])
        from git.cmd import Git as Wrapper

        self.folder = folder
        self._wrapper = Wrapper()
        self._env = {process.OWNER_VARIABLE: process.OWNER, "GIT_TERMINAL_PROMPT": "0", **(env or {})}
        self.overlays: list[Path] = []

    def lay_over(self, objects: Path) -> None:
        """From now on, commands also find what this folder of objects has, if it exists."""
        if objects.is_dir() and objects.absolute() not in self.overlays:
            self.overlays.append(objects.absolute())
            # In quotes, because a colon in one would begin another path.
            quoted = (json.dumps(str(folder), ensure_ascii=False) for folder in self.overlays)
            self._env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = ":".join(quoted)

    def _location(self, args: Sequence[str]) -> list[str]:
        command = _command_in(args)
        if command not in _READ_ONLY and _READ_ONLY_WITH_FLAG.get(command) not in args:
            raise ValueError(f"`git {command}` may write, so it needs a PrivateGit")
        return ["-C", str(self.folder)]

    def run(self, *args: str, stdin: Iterable[bytes] = ()) -> Result:
        """Input is written before any output is read, so give it only to a command that prints little."""
        # GitPython can add to the environment but not take from it.
        stray = (name for name in process.GIT_LOCATION_VARIABLES if name not in self._env)
        unset = [f"--unset={name}" for name in stray if name in os.environ]
        prefix = ["env", *unset] if unset else []
        handle = self._wrapper.execute(  # type: ignore[call-overload,unused-ignore]
            [*prefix, "git", *self._location(args), *args],
            istream=subprocess.PIPE,
            as_process=True,
            env=self._env,
            start_new_session=True,
        )
        child, deadline = handle.proc, Deadline(_TIMEOUT_S)
        assert child is not None and child.stdin is not None
        try:
            with contextlib.suppress(BrokenPipeError):  # git gave up, and will say why
                child.stdin.writelines(stdin)
                child.stdin.flush()
            while not deadline.expired:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    stdout, stderr = child.communicate(timeout=deadline.remaining_s)
                    return Result(child.returncode, stdout, stderr)
            raise HostError(f"git {_command_in(args)} in {self.folder} did not end within {_TIMEOUT_S} s")
        finally:
            process.stop(child)

    def output(self, *args: str, stdin: Iterable[bytes] = ()) -> str:
        """Returns what a command prints, and raises HostError if it fails."""
        result = self.run(*args, stdin=stdin)
        if not result.ok:
            error_lines.raise_if_hosts_fault(result, f"git {_command_in(args)}")
            raise HostError(f"git {_command_in(args)} failed in {self.folder}: {error_lines.explain(result)}")
        return os.fsdecode(result.stdout).removesuffix("\n")


class PrivateGit(Git):
    """Reads and writes a repository of our own. If that is gone, every command but `init` fails."""

    def __init__(self, folder: Path, *, bare: bool = False, env: Mapping[str, str] | None = None) -> None:
        super().__init__(folder.absolute(), {**_PRIVATE_ENV, **(env or {})})
        self._bare = bare
        self.git_dir = self.folder if bare else self.folder / ".git"

    def with_env(self, env: Mapping[str, str]) -> PrivateGit:
        return PrivateGit(self.folder, bare=self._bare, env={**self._env, **env})

    @property
    def is_redirected(self) -> bool:
        """Tells whether git would follow a link or a `gitdir:` file from here to some other repository."""
        links = self.folder.is_symlink() or self.git_dir.is_symlink()
        return links or self.git_dir.is_file() or (self.git_dir / "commondir").exists()

    def _location(self, args: Sequence[str]) -> list[str]:
        if self.is_redirected:
            raise HostError(f"{self.git_dir} leads to another repository, so it was left alone", "Remove it.")
        work_tree = [] if self._bare else [f"--work-tree={self.folder}"]
        return ["-C", str(self.folder), f"--git-dir={self.git_dir}", *work_tree]


def confined_to(folder: Path) -> dict[str, str]:
    """Returns the environment that keeps a build's own git commands from looking above its checkout."""
    return {"GIT_CEILING_DIRECTORIES": str(folder.parent)}


def _command_in(args: Sequence[str]) -> str:
    """Returns the first word that is neither one of git's own options nor the value of `-c`."""
    pairs = zip(["", *args], args, strict=False)
    return next((word for before, word in pairs if before != "-c" and not word.startswith("-")), "")
