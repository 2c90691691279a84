"""Turns a user's initramfs into one plain cpio archive, which a guest unpacks from a disk."""

from __future__ import annotations

import os
import re
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.guest.images import rootfs
from bisectperf.system import files, hashing, host, known_folders, process

LIMIT_BYTES = 1 << 30
_UNPACKERS = {
    b"\x1f\x8b": "gzip",
    b"\xfd7zXZ": "xz",
    b"\x5d\x00\x00": "lzma",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x02\x21\x4c\x18": "lz4",
    b"BZh": "bzip2",
    b"\x89LZO": "lzop",
}
_HEADER = re.compile(rb"07070[12][0-9A-Fa-f]{104}")
_PADDING = re.compile(rb"\0*")
_TRAILER = b"070701" + b"0" * 88 + b"0000000B" + b"0" * 8 + b"TRAILER!!!\0\0\0\0"
_SECTOR_BYTES = 4096


def plain_archive(path: Path) -> Path:
    """An initramfs may be several archives in a row, such as microcode and then a compressed root."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise UsageError(f"guest.initramfs: cannot read the file {path}", "Check the path.")
    if path.stat().st_size > LIMIT_BYTES:
        raise _too_large(path)
    archive = known_folders.cache_folder("images") / f"initramfs-{hashing.digest_file(path)[:16]}.cpio"
    if not archive.exists():
        data = _entries(path.read_bytes(), path) + _TRAILER
        with rootfs.draft_folder() as draft:
            (draft / "archive").write_bytes(data + bytes(-len(data) % _SECTOR_BYTES))
            files.move_into_place(draft / "archive", archive)
    return archive


def _entries(data: bytes, path: Path, is_unpacked: bool = False) -> bytes:
    kept: list[bytes] = []
    place = 0
    while (place := _skip_padding(data, place)) < len(data):
        if not (header := _HEADER.match(data, place)):
            if is_unpacked:
                raise _not_an_initramfs(path)
            return b"".join([*kept, _entries(_unpacked(data[place:], path), path, is_unpacked=True)])
        size, name_size = int(header[0][54:62], 16), int(header[0][94:102], 16)
        length = (110 + name_size + 3) // 4 * 4 + (size + 3) // 4 * 4
        if place + length > len(data):
            raise UsageError(f"guest.initramfs: {path} is cut short")
        if data[place + 110 : place + 110 + name_size] != b"TRAILER!!!\0":
            kept.append(data[place : place + length])
        place += length
    if not kept:
        raise _not_an_initramfs(path)
    return b"".join(kept)


def _skip_padding(data: bytes, place: int) -> int:
    padding = _PADDING.match(data, place)
    return padding.end() if padding else place


def _unpacked(data: bytes, path: Path) -> bytes:
    program = next((name for magic, name in _UNPACKERS.items() if data.startswith(magic)), "")
    if not program:
        raise _not_an_initramfs(path)
    host.require_programs([program])
    with process.spawn([program, "-dc"], stdin=data) as child:
        assert child.stdout is not None
        plain: bytes = child.stdout.read(LIMIT_BYTES + 1)
        if len(plain) > LIMIT_BYTES:
            raise _too_large(path)
        if child.wait() == 1:  # gzip exits with 2 for the padding that some tools add
            raise UsageError(f"guest.initramfs: {program} cannot unpack {path}; it may be cut short")
    return plain


def _not_an_initramfs(path: Path) -> UsageError:
    return UsageError(
        f"guest.initramfs: {path} is no cpio archive in the newc format, plain or compressed",
        "A disk image belongs in `guest.image`.",
    )


def _too_large(path: Path) -> UsageError:
    return UsageError(
        f"guest.initramfs: {path} holds more than {LIMIT_BYTES >> 30} GiB", "Use a disk image: `guest.image`."
    )
