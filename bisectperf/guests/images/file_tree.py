"""The files that result from tar archives laid over each other, as the layers of a container are.

They are put together in memory. So no link from an archive is ever followed on this host.
"""

from __future__ import annotations

import hashlib
import io
import os
import posixpath
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bisectperf.errors import HostError
from bisectperf.guests.images import disk_files
from bisectperf.system import hashing, process

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"  # from the OCI image specification
_XATTR = "SCHILY.xattr."
_HOSTS_LABEL = f"{_XATTR}security.selinux"
_MOST_LINKS = 40  # as in Linux
_TYPES = {tarfile.DIRTYPE: stat.S_IFDIR, tarfile.SYMTYPE: stat.S_IFLNK, tarfile.FIFOTYPE: stat.S_IFIFO}


def real_path(path: str, target_of: Callable[[str], str | None]) -> str:
    """Follows links as in a chroot. The root itself is an empty string."""
    done, rest, links = "", path.split("/")[::-1], 0
    while rest:
        if (name := rest.pop()) == "..":
            done = done.rpartition("/")[0]
        elif name in ("", "."):
            continue
        elif links < _MOST_LINKS and (target := target_of(f"{done}/{name}")):
            rest += reversed(target.split("/"))
            done, links = "" if target.startswith("/") else done, links + 1
        else:
            done += f"/{name}"
    return done


@dataclass(eq=False)
class Entry:
    """A file, folder or link. Hard links share one."""

    header: tarfile.TarInfo
    source: tarfile.TarFile | bytes = b""

    def open(self) -> IO[bytes]:
        if isinstance(self.source, bytes):
            return io.BytesIO(self.source)
        return (self.header.isreg() and self.source.extractfile(self.header)) or io.BytesIO()

    @property
    def mode(self) -> int:
        """With its type, as in an inode."""
        return _TYPES.get(self.header.type, stat.S_IFREG) | stat.S_IMODE(self.header.mode)

    @property
    def xattrs(self) -> dict[str, bytes]:
        return {
            key.removeprefix(_XATTR): value.encode(errors="surrogateescape")
            for key, value in sorted(self.header.pax_headers.items())
            if key.startswith(_XATTR) and key != _HOSTS_LABEL
        }


def _new_folder() -> Entry:
    header = tarfile.TarInfo()
    header.type, header.mode = tarfile.DIRTYPE, 0o755
    return Entry(header)


def _quoted(word: str) -> str:
    return '"' + word.replace('"', '""') + '"'


class FileTree:
    """It raises TarError for a damaged archive. A device node becomes an empty file."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}  # by absolute paths that lead through folders alone

    def real_path(self, path: str) -> str:
        return real_path(
            path, lambda name: self.entries[name].header.linkname if name in self.entries else ""
        )

    def find(self, path: str) -> Entry | None:
        return self.entries.get(self.real_path(path))

    def add_layer(self, tar: tarfile.TarFile) -> None:
        """A whiteout hides only what lies in earlier layers, wherever it stands in its own."""
        whiteouts, others = list[str](), list[tarfile.TarInfo]()
        for member in tar:
            if posixpath.basename(member.name).startswith(_WHITEOUT):
                whiteouts.append(member.name)
            else:
                others.append(member)
        if whiteouts:
            for member in filter(tarfile.TarInfo.isdir, others):  # it may take the place of a link
                self._add(member.name, Entry(member))
            places = [self._place_of(name).rpartition("/") for name in whiteouts]
            gone = [f"{folder}/{name.removeprefix(_WHITEOUT)}" for folder, _, name in places]
            self.empty([*gone, *(folder for folder, _, name in places if name == _OPAQUE)])
            for path in gone:
                self.entries.pop(path, None)
        for member in others:
            entry = (
                self.entries.get(self._place_of(member.linkname)) if member.islnk() else Entry(member, tar)
            )
            if not entry or (member.islnk() and entry.header.isdir()):
                raise tarfile.TarError(f"{member.name} is a hard link to {member.linkname}, which it lacks")
            self._add(member.name, entry)

    def add_program(self, path: str, data: bytes) -> None:
        header = tarfile.TarInfo()
        header.mode, header.size = 0o755, len(data)
        self._add(path, Entry(header, data))

    def add_folder(self, path: str) -> None:
        """Makes the folder and those above it, unless they are there."""
        if (path := self.real_path(path)) and path not in self.entries:
            self._add(path, _new_folder())

    def empty(self, folders: Iterable[str]) -> None:
        starts = tuple(f"{folder}/" for folder in folders)
        self.entries = {path: entry for path, entry in self.entries.items() if not path.startswith(starts)}

    def size_of(self, folder: str) -> int:
        """About the bytes that it takes on a disk."""
        start = f"{self.real_path(folder)}/"
        return sum(one.header.size + 4096 for path, one in self.entries.items() if path.startswith(start))

    def digest(self) -> str:
        """It depends neither on times nor on how the files were packed."""
        parts = []
        for path, entry in sorted(self.entries.items()):
            header, contents = entry.header, hashlib.sha256()
            with entry.open() as file:
                while data := file.read(1 << 20):
                    contents.update(data)
            facts = (path, entry.mode, header.uid, header.gid, header.linkname, entry.xattrs)
            parts += [repr(facts), contents.hexdigest()]
        return hashing.digest(*parts)

    def make_ext4(self, image: Path, draft: Path, spare_bytes: int) -> None:
        """It needs no root, since owners, modes and xattrs are set only within the file system."""
        self._unpack(root := draft / "root")
        with image.open("wb") as file:
            file.truncate(disk_files.room_for(root) + spare_bytes)
        disk_files.make_ext4(str(image), root)
        (draft / "requests").write_bytes(os.fsencode("".join(self._requests(draft, root.stat()))))
        result = process.run(["debugfs", "-w", "-f", "requests", image], cwd=draft, timeout_s=3600)
        if not result.ok or result.stderr.splitlines()[1:]:  # it prints its version, and exits with 0
            raise HostError(f"debugfs failed: {result.stderr[-300:].decode(errors='replace')}")

    def _unpack(self, root: Path) -> None:
        """Each path is new, and lies in a folder that was made here. So no link is followed."""
        root.mkdir()
        places: dict[Entry, Path] = {}
        for path, entry in sorted(self.entries.items()):
            place = root / path[1:]
            if entry in places:
                os.link(places[entry], place, follow_symlinks=False)
            elif entry.header.isdir():
                place.mkdir()
            elif entry.header.issym():
                place.symlink_to(entry.header.linkname)
            elif entry.header.isfifo():
                os.mkfifo(place)
            else:
                with place.open("xb") as file:
                    shutil.copyfileobj(entry.open(), file, 1 << 20)
            places[entry] = place
        for entry, place in places.items():
            os.utime(place, (entry.header.mtime, entry.header.mtime), follow_symlinks=False)

    def _requests(self, draft: Path, maker: os.stat_result) -> Iterator[str]:
        """For debugfs, which cannot name a file with a line break."""
        top = {"/": _new_folder()}
        for number, (path, entry) in enumerate((top | self.entries).items()):
            if "\n" in path or "\r" in path:
                continue
            yield f"sif {_quoted(path)} mode {entry.mode}\n"
            for key, made, wanted in (
                ("uid", maker.st_uid, entry.header.uid),
                ("gid", maker.st_gid, entry.header.gid),
            ):
                yield f"sif {_quoted(path)} {key} {wanted}\n" if made != wanted else ""
            for place, (name, value) in enumerate(entry.xattrs.items()):
                (draft / f"xattr-{number}-{place}").write_bytes(value)
                yield f"ea_set -f xattr-{number}-{place} {_quoted(path)} {_quoted(' '.join(name.split()))}\n"

    def _place_of(self, name: str) -> str:
        """A link at the end of the name is not followed."""
        folder, last = posixpath.split(posixpath.normpath(f"/{name}"))
        return f"{folder if self._is_folder(folder) else self.real_path(folder)}/{last}"

    def _is_folder(self, path: str) -> bool:
        return path in self.entries and self.entries[path].header.isdir()

    def _add(self, name: str, entry: Entry) -> None:
        if (path := self._place_of(name)) == "/":
            return
        if (folder := path.rpartition("/")[0]) and not self._is_folder(folder):
            self.add_folder(folder)
            if not self._is_folder(folder):
                raise tarfile.TarError(f"{name} leads through a file, or through too many links")
        if self._is_folder(path) and not entry.header.isdir():
            self.empty([path])
        self.entries[path] = entry
