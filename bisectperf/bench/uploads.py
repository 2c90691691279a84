"""Uploads `benchmark.files`, the files and folders of this host that the user's commands need."""

from __future__ import annotations

import os
import shlex
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.system import archive, hashing
from bisectperf.system.machine import Machine

_LIMIT_BYTES = 256 << 20  # they lie in a guest's memory


def fingerprint(paths: Sequence[Path]) -> dict[str, str]:
    """Their part of the fingerprint."""
    return {
        f"file {top.name}": hashing.digest(
            *(
                f"{name} {_mode(path.stat().st_mode)} {hashing.digest_file(path)}"
                for name, path in _walk([top])
            )
        )
        for top in paths
    }


def send(paths: Sequence[Path], machine: Machine, folder: str, timeout_s: float) -> None:
    def readable(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.mode, entry.uid, entry.gid, entry.uname, entry.gname = _mode(entry.mode), 0, 0, "", ""
        return entry

    data = archive.pack(dict(_walk(paths)), follow_links=True, adjust=readable)
    script = f"mkdir -p {shlex.quote(folder)} && tar -xf - -C {shlex.quote(folder)}"
    machine.check(script, "uploading benchmark.files", stdin=data, timeout_s=timeout_s)


def _mode(mode: int) -> int:
    """Readable by all, since a database runs as a user of its own."""
    return 0o755 if mode & 0o100 else 0o644


def _walk(paths: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    size = 0
    for top in paths:
        for path in [one for one in sorted(top.rglob("*")) if not one.is_dir()] if top.is_dir() else [top]:
            if not (path.is_file() and os.access(path, os.R_OK)):
                raise UsageError(f"benchmark.files: cannot read the file {path}", "Check the path.")
            if (size := size + path.stat().st_size) > _LIMIT_BYTES:
                raise UsageError(
                    f"benchmark.files: with {path}, they are larger than {_LIMIT_BYTES >> 20} MiB",
                    "Make large data in `setup`, or put it into `guest.image`.",
                )
            yield str(path.relative_to(top.parent)), path
