"""A checkout of our own, which borrows the objects of the user's repository."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bisectperf.errors import CommitError, HostError, UsageError
from bisectperf.model import Subject
from bisectperf.system import error_lines, files
from bisectperf.system.git.command import PrivateGit
from bisectperf.system.git.repository import Repository, gitlinks

_GIT_FILES = ("HEAD", "config", "refs", "objects/info/alternates")


def require_submodule_commit(clone: Repository | None, name: str, commit: str) -> None:
    if not (clone and clone.find(commit)):
        raise UsageError(
            f"the submodule {name} is at {commit[:12]} in a commit to build, and your repository lacks that",
            f"Run `git submodule update --init --recursive`, and `git fetch` in {name}.",
        )


class Checkout:
    """`git worktree add` would write to the user's repository, so this is a repository of its own."""

    def __init__(self, folder: Path, repository: Repository, kept_folder: str = "") -> None:
        """`kept_folder` is a folder in it that cleaning leaves alone."""
        self.folder = folder
        self._kept_folder = kept_folder
        self.git = PrivateGit(folder)
        self.repository = repository
        self._ready = False

    @staticmethod
    @contextlib.contextmanager
    def temporary(repository: Repository) -> Iterator[Checkout]:
        """A repository without checked-out files, in which patches can be tried."""
        with tempfile.TemporaryDirectory(prefix="bisectperf-") as folder:
            checkout = Checkout(Path(folder), repository)
            checkout.set_up()
            yield checkout

    def switch(self, subject: Subject, patch: Path | None = None) -> None:
        """Make the tracked files those of the subject. Files that stay the same keep their times."""
        self.set_up()
        if self.repository.partial_clone and self.repository.find(subject.commit):
            self.repository.fetch_files(subject.commit)  # a commit of our own is made from fetched files
        for name in self._submodules():  # git leaves the files of one that is gone where they are
            if not gitlinks(self.git.run("ls-tree", "-z", subject.commit, "--", name).text):
                files.remove(self.folder / name)
        try:
            self._check_out(subject.commit)
        except HostError:
            # It may be damaged, or its last commit pruned from the user's side. Our own objects stay.
            git_dir = self.git.git_dir
            for path in (*self.folder.glob("*"), *git_dir.glob("*")):
                if path not in (git_dir, git_dir / "objects"):
                    files.remove(path)
            self._initialise()
            self._check_out(subject.commit)
        for commit in subject.reverts:
            self._revert(commit)
        if patch:
            self._apply(patch)
        for name, commit in self._submodules().items():
            if clone := self.repository.submodule(name, (self.folder / ".gitmodules").read_bytes()):
                require_submodule_commit(clone, name, commit)
                Checkout(self.folder / name, clone).switch(Subject(commit))

    def _submodules(self) -> dict[str, str]:
        has_any = (self.folder / ".gitmodules").is_file()
        return gitlinks(self.git.run("ls-files", "-z", "--stage").text) if has_any else {}

    def _apply(self, diff: Path) -> None:
        if not diff.is_file():
            raise HostError(f"{diff} is gone", "Name the patch again.")
        result = self.git.run("apply", "--index", "--whitespace=nowarn", str(diff.absolute()))
        if not result.ok:
            error_lines.raise_if_hosts_fault(result, "git apply")
            raise CommitError("patch", error_lines.explain(result))

    def untracked(self) -> list[Path]:
        self.set_up()
        names = self.git.output("ls-files", "-z", "--others", "--directory").split("\0")
        found = [self.folder / name for name in names if name.rstrip("/") not in ("", self._kept_folder)]
        for folder in (self.folder / name for name in self._submodules()):
            if (inner := PrivateGit(folder)).git_dir.is_dir() and not inner.is_redirected:
                names = inner.run("ls-files", "-z", "--others", "--directory").text.split("\0")
                found += [folder / name for name in names if name]
        return found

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
                f"`git fsck` in {self.repository.path} tells whether it has lost objects.",
            )

    def _is_intact(self) -> bool:
        """Without the index, files of an earlier commit would stay and be built."""
        git_dir = self.git.git_dir
        if self.git.is_redirected or not all((git_dir / name).exists() for name in _GIT_FILES):
            return False
        return (git_dir / "index").exists() or all(path == git_dir for path in self.folder.iterdir())

    def set_up(self) -> None:
        """A cleaner of caches, or the build itself, may have removed any part of it since the last call."""
        if not self._is_intact():
            files.make_empty_folder(self.folder)
        elif self._ready:
            return
        self._initialise()

    def _initialise(self) -> None:
        git_dir = self.git.git_dir
        for lock in git_dir.glob("*.lock"):  # of a git that was killed; nobody else uses this folder
            lock.unlink()
        init = ("init", "--quiet", "--template=", f"--object-format={self.repository.object_format}")
        if not self.git.run(*init).ok:
            files.make_empty_folder(self.folder)
            self.git.output(*init)
        self.git.output("config", "gc.auto", "0")
        alternates = b"".join(bytes(folder) + b"\n" for folder in self.repository.object_folders())
        (git_dir / "objects/info/alternates").write_bytes(alternates)
        files.remove(git_dir / "shallow")
        if self.repository.shallow:
            shutil.copyfile(self.repository.git_path("shallow"), git_dir / "shallow")
        self._ready = True

    def _revert(self, commit: str) -> None:
        is_merge = len(self.repository.describe([commit])[0].parents) > 1
        options = ["--mainline=1"] if is_merge else []
        self.repository.fetch_diff(commit)
        result = self.git.run("revert", "--no-commit", *options, commit)
        self.git.run("revert", "--quit")
        if not result.ok:
            error_lines.raise_if_hosts_fault(result, "git revert")
            self.git.output("reset", "--quiet", "--hard")
            raise CommitError("patch", f"{commit[:12]} does not revert cleanly")
        if self.git.run("diff", "--cached", "--quiet").ok:
            raise CommitError("patch", f"reverting {commit[:12]} changes nothing")
