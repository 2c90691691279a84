"""Hashes texts, files and folders."""

from __future__ import annotations

import hashlib
from pathlib import Path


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
