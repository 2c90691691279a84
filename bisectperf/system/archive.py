"""Makes tar archives, and tells how data is compressed."""

from __future__ import annotations

import contextlib
import io
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from bisectperf.system import process

_UNPACKERS = {
    b"\x1f\x8b": "gzip",
    b"\xfd7zXZ": "xz",
    b"\x5d\x00\x00": "lzma",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x02\x21\x4c\x18": "lz4",
    b"BZh": "bzip2",
    b"\x89LZO": "lzop",
}


def unpacker_of(data: bytes) -> str:
    """The program that unpacks it with `-dc`, or an empty string."""
    return next((name for magic, name in _UNPACKERS.items() if data.startswith(magic)), "")


def pack(
    contents: Mapping[str, Path | bytes],
    *,
    follow_links: bool = False,
    adjust: Callable[[tarfile.TarInfo], tarfile.TarInfo | None] = lambda entry: entry,
) -> bytes:
    """Packs in memory, in a format that busybox reads. `adjust` may change an entry or leave it out."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT, dereference=follow_links) as tar:
        for name, source in contents.items():
            if isinstance(source, Path):
                tar.add(source, name, filter=adjust)
            elif entry := adjust(tarfile.TarInfo(name)):
                entry.size = len(source)
                tar.addfile(entry, io.BytesIO(source))
    return buffer.getvalue()


@contextlib.contextmanager
def packed_file(folder: Path, *arguments: str) -> Iterator[Path]:
    """Packs into a temporary file. It runs tar, because Python's tarfile does not keep files sparse."""
    with tempfile.NamedTemporaryFile(prefix="bisectperf-") as file:
        process.output(["tar", "--sparse", "-cf", file.name, "-C", folder, *arguments], timeout_s=3600)
        yield Path(file.name)
