"""A checkout with its object files, kept from build to build and fixed after a crash."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from bisectperf.build.checkout import Checkout
from bisectperf.errors import CommitError, Interrupted, TransientError
from bisectperf.system import disk_space, files, lock, process
from bisectperf.system.git.repository import Repository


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
        disk_space.require_space(self.folder, need_bytes, purpose)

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
