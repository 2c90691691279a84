"""A checkout of our own with its object files, kept from build to build and fixed after a crash."""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisectperf.errors import CommitError, HostError, Interrupted, TransientError, UsageError
from bisectperf.model import Subject
from bisectperf.system import error_lines, files, lock, process
from bisectperf.system.git import hunks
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
        self._overlays: list[Path] | None = None  # those of the repository when this was last set up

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
            self._apply(patch, subject.undone)
        for name, commit in self._submodules().items():
            if clone := self.repository.submodule(name, (self.folder / ".gitmodules").read_bytes()):
                require_submodule_commit(clone, name, commit)
                Checkout(self.folder / name, clone).switch(Subject(commit))

    def _submodules(self) -> dict[str, str]:
        has_any = (self.folder / ".gitmodules").is_file()
        return gitlinks(self.git.run("ls-files", "-z", "--stage").text) if has_any else {}

    def _apply(self, diff: Path, places: Sequence[int]) -> None:
        """Without `places`, all of its hunks are applied."""
        if not diff.is_file():
            raise HostError(f"{diff} is gone", "Name the patch again.")
        data = hunks.select(diff.read_bytes(), places) if places else diff.read_bytes()
        result = self.git.run("apply", "--index", "--whitespace=nowarn", stdin=[data])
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
        elif self._overlays == self.repository.git.overlays:
            return
        self._initialise()

    def _initialise(self) -> None:
        git_dir = self.git.git_dir
        for path in git_dir.glob("*.lock"):  # of a git that was killed; nobody else uses this folder
            path.unlink()
        init = ("init", "--quiet", "--template=", f"--object-format={self.repository.object_format}")
        if not self.git.run(*init).ok:
            files.make_empty_folder(self.folder)
            self.git.output(*init)
        self.git.output("config", "gc.auto", "0")
        self.repository.lend_objects(git_dir)
        self._overlays = [*self.repository.git.overlays]

    def _revert(self, commit: str) -> None:
        (known,) = self.repository.describe([commit])
        name = known.origin.name if known.origin else commit[:12]
        options = ["--mainline=1"] if known.parents[1:] else []
        self.repository.fetch_diff(commit)
        result = self.git.run("revert", "--no-commit", *options, commit)
        self.git.run("revert", "--quit")
        if not result.ok:
            error_lines.raise_if_hosts_fault(result, "git revert")
            self.git.output("reset", "--quiet", "--hard")
            raise CommitError("patch", f"{name} does not revert cleanly")
        if self.git.run("diff", "--cached", "--quiet").ok:
            raise CommitError("patch", f"reverting {name} changes nothing")


class Workspace:
    # Directly inside the source, kbuild uses relative paths, so no folder's name gets into the kernel.
    OBJECTS = ".objects"

    def __init__(self, parent: Path, name: str, repository: Repository) -> None:
        """Take the first workspace of that name which no other bisection is using."""
        self._stack = contextlib.ExitStack()
        parent.mkdir(parents=True, exist_ok=True)
        for slot in itertools.count():
            self.folder = parent / f"{name}-{slot}"
            with contextlib.suppress(lock.Busy):
                last_holder = self._stack.enter_context(lock.hold(self.folder.with_suffix(".lock")))
                break
        if last_holder and last_holder.rebooted:
            files.remove(self.folder)  # after a power cut, any file may be empty yet look up to date
        self.checkout = Checkout(self.folder / "source", repository, self.OBJECTS)
        self.objects = self.checkout.folder / self.OBJECTS
        self.draft = self.folder / "draft"
        self._marker = self.folder / "building"
        # While a stranger's code works on a copy of one of these folders, the original is set aside.
        self._set_aside = {
            self.objects: self.folder / "own-objects",
            self.checkout.folder: self.folder / "own-source",
        }
        self._put_back()

    def require_space(self, need_bytes: int, purpose: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        files.require_space(self.folder, need_bytes, purpose)

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """Each build runs inside this. It first removes what an unfinished build has written."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._put_back()
        if self._marker.exists():
            self._discard_since(self._marker.stat().st_mtime_ns)
        self._marker.touch()
        try:
            yield
        except (Exception, Interrupted) as error:
            if isinstance(error, Exception):
                self.check_not_emptied()
            if isinstance(error, CommitError | Interrupted):
                self._marker.unlink(missing_ok=True)  # make has removed what it had not finished
            raise
        else:
            self._marker.unlink(missing_ok=True)
        finally:
            files.remove(self.draft)

    @contextlib.contextmanager
    def on_a_copy(self, folder: Path) -> Iterator[None]:
        """In the block, the objects or the whole checkout are a copy, which is thrown away afterwards.

        The copy has the same path and the same times, so make compiles only what a patch has changed.
        """
        self.checkout.set_up()
        folder.mkdir(exist_ok=True)
        folder.rename(original := self._set_aside[folder])
        try:
            process.output(["cp", "--archive", "--reflink=auto", original, folder], timeout_s=3600)
            if folder == self.checkout.folder:  # or git would write every file anew
                self.checkout.git.run("update-index", "-q", "--refresh")
            yield
        finally:
            self._put_back()

    def _put_back(self) -> None:
        for folder, original in self._set_aside.items():
            if original.exists():
                files.remove(folder)
                if folder == self.objects:
                    self.checkout.clean()  # git may have been stopped in the middle of the patch
                original.rename(folder)

    def check_not_emptied(self) -> None:
        """A build whose files were deleted under it says nothing about the commit, however it has ended."""
        if not self._marker.exists():
            files.remove(self.folder)
            raise TransientError(f"files were deleted from {self.folder} during the build")

    def _discard_since(self, time_ns: int) -> None:
        for folder, _, names in os.walk(self.objects):
            for path in (Path(folder, name) for name in names):
                if path.lstat().st_mtime_ns >= time_ns:
                    path.unlink()
        self.checkout.clean()

    def close(self) -> None:
        self._stack.close()
