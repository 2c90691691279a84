"""A checkout of our own, which borrows the objects of the user's repository."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bisectperf.errors import CommitError, HostError
from bisectperf.model import Subject
from bisectperf.system import causes, files
from bisectperf.system.git import PRIVATE_GIT, Git
from bisectperf.system.repository import Repository


class Checkout:
    """`git worktree add` would write to the user's repository, so this is a repository of its own."""

    def __init__(self, folder: Path, repository: Repository, spared: str = "") -> None:
        """`spared` is a folder in it that cleaning leaves alone."""
        self.folder = folder
        self._spare = [f"--exclude=/{spared}"] if spared else []
        self.git = Git(folder, PRIVATE_GIT)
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
        try:
            self._check_out(subject.commit)
        except HostError:
            # It may be damaged, or its last commit pruned from the user's side. Our own objects stay.
            for path in (*self.folder.iterdir(), *(self.folder / ".git").iterdir()):
                if path not in (self.folder / ".git", self.folder / ".git/objects"):
                    files.remove(path)
            self._ready = False
            self._check_out(subject.commit)
        for commit in subject.reverts:
            self._revert(commit)

    def has_leftovers(self) -> bool:
        return bool(self.git.output("ls-files", "--others", "--directory"))

    def clean(self) -> None:
        self.git.output("clean", "-ffdxq", *self._spare)

    def _check_out(self, commit: str) -> None:
        self.set_up()
        result = self.git.run("checkout", "--quiet", "--force", "--detach", commit)
        # git reports a file that it cannot read or write, and exits with 0 all the same.
        if not result.ok or b"error:" in result.stderr:
            causes.raise_if_hosts_fault(result, "git checkout")
            raise HostError(
                f"cannot check out {commit[:12]}: {causes.explain(result)}",
                f"If {self._repository.path} is a partial clone, use a full one: nothing is fetched into it.",
            )

    def set_up(self) -> None:
        if self._ready:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        own = self.folder / ".git"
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
            causes.raise_if_hosts_fault(result, "git revert")
            self.git.output("reset", "--quiet", "--hard")
            raise CommitError("patch", f"{commit[:12]} does not revert cleanly")
        if self.git.run("diff", "--cached", "--quiet").ok:
            raise CommitError("patch", f"reverting {commit[:12]} changes nothing")
