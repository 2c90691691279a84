"""The cache of finished builds. An entry is whole or absent, so a failed build can never be booted."""

from __future__ import annotations

import contextlib
import json
import math
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from bisectperf.built_kernel import OBJECT_SOURCES, Kernel
from bisectperf.model import Subject
from bisectperf.system import files, hashing, lock

_RECORD = "kernel.json"
_SETUP_HASH = "recipe"  # its key in that file


class BuildCache:
    """Each entry holds `artifacts/`, `build.log` and `kernel.json`.

    Bisections share it. An entry that one has found or stored is not removed until that one closes.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stack = contextlib.ExitStack()
        self._held: set[str] = set()

    def find(self, key: str, subject: Subject, log: Path) -> Kernel | None:
        entry = self._folder / key
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(lock.shared(entry))
            except FileNotFoundError:
                return None
            with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
                stored = json.loads((entry / _RECORD).read_text())
                if stored["contents"] == hashing.digest_folder(entry / "artifacts"):
                    log.write_bytes((entry / "build.log").read_bytes())
                    (entry / _RECORD).touch()
                    if key not in self._held:
                        self._held.add(key)
                        self._stack.push(stack.pop_all())
                    requests = stored["module_requests"]
                    return Kernel(
                        subject,
                        entry / "artifacts",
                        hash=stored["hash"],
                        release=stored["release"],
                        build_id=stored["build_id"],
                        warnings=tuple(stored["warnings"]),
                        cached=True,
                        repairs=tuple(stored["repairs"]),
                        module_requests=None if requests is None else tuple(requests),
                    )
        self._held.discard(key)
        _discard(entry)  # it is damaged
        return None

    def store(
        self, key: str, kernel: Kernel, log: Path, *, setup_hash: str = "", tree: str = "", seconds: float = 0
    ) -> Kernel:
        """Takes over a draft whose `artifacts/` is the kernel's folder. The keywords are for looking up."""
        draft, entry = kernel.folder.parent, self._folder / key
        stored = {
            "hash": kernel.hash,
            "release": kernel.release,
            "build_id": kernel.build_id,
            "warnings": kernel.warnings,
            "repairs": kernel.repairs,
            "module_requests": kernel.module_requests,
            "contents": hashing.digest_folder(kernel.folder),
            _SETUP_HASH: setup_hash,
            "tree": tree,
            "seconds": seconds,
        }
        (draft / _RECORD).write_text(json.dumps(stored))
        shutil.copyfile(log, draft / "build.log")
        self._folder.mkdir(parents=True, exist_ok=True)
        for listing in (kernel.dependencies_file, kernel.object_sources_file):  # the second stands for both
            if entry.exists() and listing.exists():
                listing.replace(entry / listing.name)
        files.move_into_place(draft, entry)
        # If the entry was there already, that one stands: others may have samples of it.
        return replace(self.find(key, kernel.subject, log) or kernel, cached=False, objects=kernel.objects)

    def trees(self, setup_hash: str) -> set[str]:
        """The git trees that were built with this config, toolchain and set of patches."""
        return {stored["tree"] for _, stored in self._entries(setup_hash)}

    def slowest(self, setup_hash: str) -> tuple[float, Path] | None:
        """The seconds of the slowest such build of an end, and the file that says what its objects read."""
        timed = ((stored.get("seconds"), one / OBJECT_SOURCES) for one, stored in self._entries(setup_hash))
        return max(((seconds, path) for seconds, path in timed if seconds and path.exists()), default=None)

    def _entries(self, setup_hash: str) -> Iterator[tuple[Path, dict[str, Any]]]:
        for path in self._folder.glob(f"*/{_RECORD}"):
            with contextlib.suppress(OSError, ValueError, KeyError):
                if (stored := json.loads(path.read_text()))[_SETUP_HASH] == setup_hash:
                    yield path.parent, stored

    def surplus(self, limit_bytes: int, most: float = math.inf) -> list[Path]:
        """The entries beyond the limit: those that have gone unused for longest."""
        entries = []
        for entry in self._folder.glob("*"):
            with contextlib.suppress(OSError):
                used = (entry / _RECORD).stat().st_mtime if (entry / _RECORD).exists() else 0
                entries.append((used, entry, files.size_of(entry)))
        surplus, total = [], 0
        for number, (_, entry, size) in enumerate(sorted(entries, reverse=True), 1):
            total += size
            if total > limit_bytes or number > most:
                surplus.append(entry)
        return surplus

    def trim(self, limit_bytes: int, most: float = math.inf) -> None:
        for entry in self.surplus(limit_bytes, most):
            remove_unused(entry)

    def close(self) -> None:
        self._stack.close()
        self._held.clear()


def remove_unused(entry: Path) -> bool:
    with contextlib.suppress(lock.Busy, FileNotFoundError), lock.exclusive(entry):
        _discard(entry)
    return not entry.exists()


def _discard(entry: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        (entry / _RECORD).unlink(missing_ok=True)  # first, so that nobody finds half of it
        files.remove(entry)
