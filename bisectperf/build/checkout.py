"""A checkout of our own, which borrows the objects of the user's repository."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bisectperf.errors import CommitError, HostError
from bisectperf.model import Subject
from bisectperf.system import error_lines, files
from bisectperf.system.git.command import PrivateGit
from bisectperf.system.git.repository import Repository

_NEEDED = ("HEAD", "config", "refs", "objects/info/alternates")


class Checkout:
    """`git worktree add` would write to the user's repository, so this is a repository of its own."""

    def __init__(self, folder: Path, repository: Repository, spared: str = "") -> None:
        """`spared` is a folder in it that cleaning leaves alone."""
        self.folder = folder
        self._spared = spared
        self.git = PrivateGit(folder)
        self._repository = repository
        self._ready = False

    @staticmethod
    @contextlib.contextmanager
    def temporary(repository: Repository) -> Iterator[Checkout]:
        """Without files, to try patches in."""
        with tempfile.TemporaryDirectory(prefix="bisectperf-") as folder:
            checkout = Checkout(Path(folder), repository)
            checkout.set_up()
            yield checkout

    def switch(self, subject: Subject) -> None:
        """Make the tracked files those of the subject. Files that stay the same keep their times."""
        self.set_up()
        try:
            self._check_out(subject.commit)
        except HostError:
            # It may be damaged, or its last commit pruned from the user's side. Our own objects stay.
            own = self.git.git_dir
            for path in (*self.folder.glob("*"), *own.glob("*")):
                if path not in (own, own / "objects"):
                    files.remove(path)
            self._initialise()
            self._check_out(subject.commit)
        for commit in subject.reverts:
            self._revert(commit)

    def untracked(self) -> list[Path]:
        self.set_up()
        names = self.git.output("ls-files", "-z", "--others", "--directory").split("\0")
        return [self.folder / name for name in names if name.rstrip("/") not in ("", self._spared)]

    def clean(self) -> None:
        """`git clean` would stop at a read-only folder, and would empty one that is mounted."""
        for path in self.untracked():
            if not os.access(path.parent, os.W_OK):
                path.parent.chmod(stat.S_IRWXU)
            files.remove(path)

    def _check_out(self, commit: str) -> None:
        result = self.git.run("checkout", "--quiet", "--force", "--detach", commit)
        # git reports a file that it cannot read or write, and exits with 0 all the same.
        if not result.ok or b"error:" in result.stderr:
            error_lines.raise_if_hosts_fault(result, "git checkout")
            raise HostError(
                f"cannot check out {commit[:12]}: {error_lines.explain(result)}",
                f"If {self._repository.path} is a partial clone, use a full one: nothing is fetched into it.",
            )

    def _is_whole(self) -> bool:
        """Without the index, files of an earlier commit would stay and be built."""
        own = self.git.git_dir
        if self.git.is_redirected or not all((own / name).exists() for name in _NEEDED):
            return False
        return (own / "index").exists() or all(path == own for path in self.folder.iterdir())

    def set_up(self) -> None:
        """A cleaner of caches, or the build itself, may have removed any part of it since the last call."""
        if not self._is_whole():
            files.renew(self.folder)
        elif self._ready:
            return
        self._initialise()

    def _initialise(self) -> None:
        own = self.git.git_dir
        for lock in own.glob("*.lock"):  # of a git that was killed; nobody else uses this folder
            lock.unlink()
        init = ("init", "--quiet", "--template=", f"--object-format={self._repository.object_format}")
        if not self.git.run(*init).ok:
            files.renew(self.folder)
            self.git.output(*init)
        self.git.output("config", "gc.auto", "0")
        (own / "objects/info/alternates").write_bytes(bytes(self._repository.git_path("objects")) + b"\n")
        files.remove(own / "shallow")
        if self._repository.shallow:
            shutil.copyfile(self._repository.git_path("shallow"), own / "shallow")
        self._ready = True

    def _revert(self, commit: str) -> None:
        is_merge = len(self._repository.describe([commit])[0].parents) > 1
        result = self.git.run("revert", "--no-commit", *(["--mainline=1"] if is_merge else []), commit)
        self.git.run("revert", "--quit")
        if not result.ok:
            error_lines.raise_if_hosts_fault(result, "git revert")
            self.git.output("reset", "--quiet", "--hard")
            raise CommitError("patch", f"{commit[:12]} does not revert cleanly")
        if self.git.run("diff", "--cached", "--quiet").ok:
            raise CommitError("patch", f"reverting {commit[:12]} changes nothing")
