"""Files: the user's text in any common encoding, the shipped data, the cache, and free space."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shlex
import shutil
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from bisectperf.errors import HostError, UsageError

TEXT_LIMIT_BYTES = 1 << 20
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read_text(path: Path, what: str, limit_bytes: int = TEXT_LIMIT_BYTES) -> str:
    """Reads a file that a person saved, in any common encoding. The path `-` is standard input."""
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(limit_bytes + 1)
        else:
            with path.open("rb") as file:
                data = file.read(limit_bytes + 1)
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}", "Check the path.") from error
    if len(data) > limit_bytes:
        raise UsageError(
            f"{path} is larger than {limit_bytes >> 20} MiB, the limit for a {what}", "Is it the right file?"
        )
    text = decode(data)
    if "\0" in text:
        raise UsageError(f"{path} is not text, so it cannot be a {what}", "Unpack it, or save it as UTF-8.")
    return text


def decode(data: bytes) -> str:
    """Turns bytes into text in which every line ends with a plain newline."""
    import chardet

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    text = data.decode(found["encoding"] or "cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def shipped(name: str) -> Path:
    """Finds `configs` or `kconfigs`, which are inside the installed package and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


def cache_folder(name: str) -> Path:
    import platformdirs

    folder = platformdirs.user_cache_path("bisectperf").absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_folder(folder: Path, leave_out: tuple[str, ...] = ()) -> str:
    """Hashes the names and contents of all files below the folder."""
    parts = []
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        if path.is_symlink():
            parts += [name, str(path.readlink())]
        elif path.is_file() and name not in leave_out:
            parts += [name, digest_file(path)]
    return digest(*parts)


def size_of(path: Path) -> int:
    """Returns the bytes that a file or a tree takes on its disk."""
    total = path.lstat().st_blocks
    for folder, folders, names in os.walk(path):
        for name in (*folders, *names):
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(f"{folder}/{name}").st_blocks
    return total * 512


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


def renew(folder: Path) -> Path:
    """Creates the folder, or empties it if it exists."""
    remove(folder)
    folder.mkdir(parents=True)
    return folder


def publish(draft: Path, final: Path) -> None:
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
        remove(draft)  # another bisection got there first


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
