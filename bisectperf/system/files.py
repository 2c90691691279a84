"""Measures, removes and moves files and folders, and tells how much room is left for them."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import stat
from collections.abc import Iterable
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


def size_of(path: Path) -> int:
    """Returns the bytes that a file or a tree takes on its disk."""
    total = path.lstat().st_blocks
    for folder, folders, names in os.walk(path):
        for name in (*folders, *names):
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(f"{folder}/{name}").st_blocks
    return total * 512


def require_space(folder: Path, need_bytes: int, purpose: str) -> None:
    free = shutil.disk_usage(folder).free
    if free < need_bytes:
        raise HostError(
            f"the disk of {folder} has {free >> 20} MiB free, and {purpose} needs {need_bytes >> 20} MiB",
            "`bisectperf clean` frees space. XDG_CACHE_HOME moves the builds, and --state the journal.",
        )


def nearly_full(folders: Iterable[Path]) -> dict[Path, str]:
    """Returns a folder on each disk that is nearly full, or else on the fullest, with what is left there."""
    disks: dict[int, tuple[int, Path, str]] = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            usage = os.statvfs(folder)
            free = usage.f_bavail * usage.f_frsize
            left = f"{free >> 20} MiB free"
            if usage.f_files and not usage.f_favail:
                free, left = 0, "no inodes left"
            disks.setdefault(folder.stat().st_dev, (free, folder, left))
    ranked = sorted(disks.values())
    return {folder: left for free, folder, left in ranked if free <= max(16 << 20, ranked[0][0])}
