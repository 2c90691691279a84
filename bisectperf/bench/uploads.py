"""`benchmark.files`: files and folders of this host that the user's commands need."""

from __future__ import annotations

import io
import os
import shlex
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.system import files
from bisectperf.system.runner import Machine

_LIMIT_BYTES = 256 << 20  # they lie in a guest's memory


def inputs(paths: Sequence[Path]) -> dict[str, str]:
    return {
        f"file {top.name}": files.digest(
            *(f"{name} {_mode(path)} {files.digest_file(path)}" for name, path in _walk([top]))
        )
        for top in paths
    }


def send(paths: Sequence[Path], machine: Machine, folder: str, timeout_s: float) -> None:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, path in _walk(paths):
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = path.stat().st_size, _mode(path)
            with path.open("rb") as file:
                archive.addfile(entry, file)
    script = f"mkdir -p {shlex.quote(folder)} && tar -xf - -C {shlex.quote(folder)}"
    machine.check(script, "uploading benchmark.files", stdin=buffer.getvalue(), timeout_s=timeout_s)


def _mode(path: Path) -> int:
    """Readable by all, since a database runs as a user of its own."""
    return 0o755 if path.stat().st_mode & 0o100 else 0o644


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
