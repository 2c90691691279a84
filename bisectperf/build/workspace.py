"""A checkout with its object files, kept from build to build and mended after a crash."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from bisectperf.build.checkout import Checkout
from bisectperf.errors import CommitError, Interrupted
from bisectperf.system import files, lock
from bisectperf.system.repository import Repository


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
                dead = self._stack.enter_context(lock.hold(self.folder.with_suffix(".lock")))
                break
        if dead and dead.rebooted:
            files.remove(self.folder)  # after a power cut, any file may be empty yet look up to date
        self.folder.mkdir(exist_ok=True)
        self.checkout = Checkout(self.folder / "source", repository, self.OBJECTS)
        self.objects = self.checkout.folder / self.OBJECTS
        self.draft = self.folder / "draft"
        self._marker = self.folder / "building"

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """Brackets a build. What an unfinished one wrote is not trusted by the next."""
        if self._marker.exists():
            self._discard_since(self._marker.stat().st_mtime_ns)
        self._marker.touch()
        try:
            yield
        except (CommitError, Interrupted):
            self._marker.unlink()  # make ended in good order, and removed what it had not finished
            raise
        else:
            self._marker.unlink()
        finally:
            files.remove(self.draft)

    def _discard_since(self, time_ns: int) -> None:
        for folder, _, names in os.walk(self.objects):
            for path in (Path(folder, name) for name in names):
                if path.lstat().st_mtime_ns >= time_ns:
                    path.unlink()
        if self.checkout.git.run("rev-parse", "--resolve-git-dir", ".git").ok:
            self.checkout.clean()
        else:
            files.remove(self.checkout.folder)

    def close(self) -> None:
        self._stack.close()
