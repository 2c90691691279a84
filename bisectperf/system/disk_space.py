"""Tells how much space files take, and how much is left."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from bisectperf.errors import HostError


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
