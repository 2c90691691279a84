"""Disk images that need no root to make, and that vanish with their last user."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisectperf.system import known_folders, process

# Pinned, since a new mkfs.ext4 switches on features that old kernels cannot mount.
_FEATURES = (
    "none,has_journal,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,large_file,huge_file,"
    "uninit_bg,dir_nlink,extra_isize"
)

_FS_IOC_GETFLAGS, _FS_IOC_SETFLAGS, _FS_NOCOW_FL = 0x80086601, 0x40086602, 0x00800000  # from linux/fs.h


@contextlib.contextmanager
def anonymous(size_bytes: int, in_memory: bool, folder: Path | None = None) -> Iterator[int]:
    """A sparse file without a name, as a descriptor: not even `kill -9` leaves it behind."""
    with (
        os.fdopen(os.memfd_create("bisectperf-disk"), "r+b")
        if in_memory
        else tempfile.TemporaryFile(dir=folder or known_folders.cache_folder("disks"))
    ) as file:
        if not in_memory:
            _write_in_place(file.fileno())
        file.truncate(size_bytes)
        yield file.fileno()


def _write_in_place(descriptor: int) -> None:
    """As `chattr +C` does. On btrfs, O_DIRECT otherwise measures copying and checksums, or the page cache."""
    with contextlib.suppress(OSError):  # other file systems have no such flag
        (flags,) = struct.unpack("i4x", fcntl.ioctl(descriptor, _FS_IOC_GETFLAGS, bytes(8)))
        fcntl.ioctl(descriptor, _FS_IOC_SETFLAGS, struct.pack("i4x", flags | _FS_NOCOW_FL))


def path_of(descriptor: int) -> str:
    """The name of an anonymous file, for a child that inherits it."""
    return f"/proc/self/fd/{descriptor}"


def make_ext4(image: str, contents: Path | None = None, pass_fds: Sequence[int] = ()) -> None:
    process.output(ext4_command(image, contents), timeout_s=600, pass_fds=pass_fds)


def ext4_command(image: str, contents: Path | None) -> list[str]:
    # Lazy initialisation would go on in the guest, in the background of the benchmark.
    options = ["-q", "-F", "-b4096", "-I256", "-m0", "-O", _FEATURES, "-E", "lazy_itable_init=0"]
    source = ["-i4096", "-d", str(contents)] if contents else []
    return ["mkfs.ext4", *options, *source, image]


def image_of(folder: Path, image: Path) -> Path:
    """Make a file system that holds the folder."""
    with image.open("wb") as file:
        file.truncate(room_for(folder))
    make_ext4(str(image), folder)
    return image


def is_qcow2(image: Path) -> bool:
    with image.open("rb") as file:
        return file.read(4) == b"QFI\xfb"


def size_in_guest(image: Path) -> int:
    """Of a raw or qcow2 image, or of a device."""
    with image.open("rb") as file:
        return int.from_bytes(file.read(32)[24:]) if is_qcow2(image) else file.seek(0, os.SEEK_END)


def room_for(folder: Path) -> int:
    """A size for a file system that holds the folder, with space to spare."""
    used = sum(path.lstat().st_size + 8192 for path in folder.rglob("*"))
    return (used * 5 // 4 + (96 << 20)) >> 20 << 20
