"""Frees disk space. It removes only what can be made again, and nothing that is in use."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from bisectperf.builders.cache import BuildCache, remove_unused
from bisectperf.guests.base import CLEANUP_FOLDER
from bisectperf.journal import State
from bisectperf.system import files, known_folders, lock

_SHARED = {
    "images": "guest images",
    "ccache": "ccache",
    "packages": "unpacked kernel packages",
    "programs": "compiled benchmarks",
    "fetched": "files fetched for partial clones",
    "lab": "workers' copies",
    "shell": "logs of shells",
}


def clean(state: State, keep_bytes: int, dry_run: bool) -> tuple[Counter[str], set[str]]:
    """Return the bytes freed by kind, and the kinds of which something was kept because it is in use."""
    freed: Counter[str] = Counter()
    in_use: set[str] = set()

    def remove(kind: str, path: Path) -> None:
        if path.exists():
            freed[kind] += files.size_of(path)
            if not dry_run:
                files.remove(path)

    for entry in BuildCache(known_folders.cache_folder("kernels")).surplus(keep_bytes):
        size = files.size_of(entry)
        if dry_run or remove_unused(entry):
            freed["kernels"] += size
        else:
            in_use.add("kernels")
    for folder in [path for path in known_folders.cache_folder("work").iterdir() if path.is_dir()]:
        try:
            # lock.hold would erase the lock's record of a power cut, which a folder that stays still needs.
            path = folder.with_suffix(".lock")
            with lock.exclusive(path) if dry_run and path.exists() else lock.hold(path):
                remove("checkouts and objects", folder)
        except lock.Busy:
            in_use.add("checkouts and objects")
    try:
        with lock.exclusive(known_folders.cache_folder("")):  # every running bisection shares this lock
            for name, kind in _SHARED.items():
                for path in known_folders.cache_folder(name).iterdir():
                    # Notes of what is left on other machines cannot be made again.
                    if not any(path.glob(f"**/{CLEANUP_FOLDER}/*.json")):
                        remove(kind, path)
    except lock.Busy:
        in_use.add("guest images and ccache")
    if state.journal_file.exists() and state.running_pid() is None:
        with state.hold():
            remove("this bisection's checkout", state.private)
    return freed, in_use
