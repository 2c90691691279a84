"""Removes files and folders safely, and moves finished ones into place."""

from __future__ import annotations

import os
import shlex
import shutil
import stat
from pathlib import Path

from bisectperf.errors import HostError


def remove(path: Path) -> None:
    """Removes a file or a tree if it exists, including read-only folders. It refuses to enter a mount."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    if mounted := _mounts_under(path):
        raise HostError(
            f"something is still mounted at {mounted[0]}, so {path} was not removed",
            f"Unmount it: sudo umount {shlex.quote(str(mounted[0]))}",
        )
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(stat.S_IRWXU)
        for child in path.iterdir():
            remove(child)
        path.rmdir()


def _mounts_under(folder: Path) -> list[Path]:
    """A bind mount looks like any folder, so only the kernel's mount table shows it."""
    rows = Path("/proc/self/mounts").read_bytes().splitlines()
    points = (row.split()[1].decode("unicode_escape").encode("latin-1") for row in rows)
    top = bytes(folder.resolve()) + b"/"
    return [Path(os.fsdecode(point)) for point in points if (point + b"/").startswith(top)]


def make_empty_folder(folder: Path) -> Path:
    """Creates the folder, or empties it if it exists."""
    remove(folder)
    folder.mkdir(parents=True)
    return folder


def move_into_place(draft: Path, final: Path) -> None:
    """Moves a finished file or folder into place, so that it is whole or absent even after a power cut."""
    for path in [*draft.rglob("*"), draft]:
        if not path.is_symlink() and (path.is_file() or path.is_dir()):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    try:
        draft.rename(final)
    except OSError:
        if not final.exists():
            raise
        remove(draft)
