"""Brings kernel source, from a tarball, a folder or a git tree, into a repository of the demo's own."""

from __future__ import annotations

import lzma
import os
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.system import files
from bisectperf.system.git.command import PrivateGit
from bisectperf.system.git.repository import Repository

BASE = "refs/tags/source"
_DEBIAN = Path("/usr/src")
_SPACE_BYTES = 6 << 30
_SUBJECT = "Import the kernel's source"
_TIME = "1700000000 +0000"  # fixed, so that the same source gives the same commit ids

_Entry = tuple[str, int, bytes]  # name, mode, contents


def find(tree: Path | None) -> Path:
    if tree is None:
        tarballs = [*_DEBIAN.glob("linux-source-6.1.tar.*"), *sorted(_DEBIAN.glob("linux-source-*.tar.*"))]
        if not tarballs:
            raise UsageError(
                "the demo needs a kernel's source",
                "Install Debian's linux-source-6.1, or name a folder or a tarball with --tree.",
            )
        return tarballs[0]
    if not tree.exists():
        raise UsageError(f"there is no {tree}", "--tree takes a kernel's source as a folder or a tarball.")
    if tree.is_dir() and not (tree / "Kconfig").exists() and not (tree / "HEAD").exists():
        raise UsageError(f"{tree} is not a kernel tree: it has no Kconfig")
    return tree


def import_source(origin: Path, folder: Path, say: Callable[[str], None]) -> PrivateGit:
    """A bare repository in which BASE names the source. The origin is only read."""
    git = PrivateGit(folder, bare=True, env={"GIT_AUTHOR_DATE": _TIME, "GIT_COMMITTER_DATE": _TIME})
    stamp = folder / "imported-from"
    if stamp.exists() and stamp.read_bytes() == bytes(origin):
        return git
    files.require_space(files.make_empty_folder(folder), _SPACE_BYTES, "the demo")
    say(f"Importing {origin} into git.")
    if (origin / ".git").exists() or (origin / "HEAD").exists():
        repository = Repository(origin).check()
        git.output("init", "--quiet", "--bare", f"--object-format={repository.object_format}")
        (folder / "objects/info/alternates").write_bytes(bytes(repository.git_path("objects")) + b"\n")
        tree = repository.tree_of(repository.resolve("HEAD"))
        git.output("update-ref", BASE, git.output("commit-tree", "-m", _SUBJECT, tree))
    else:
        git.output("init", "--quiet", "--bare")
        # Straight from the tarball into one pack: writing 80,000 files only to read them again takes minutes.
        entries = _walk(origin) if origin.is_dir() else _unpack(origin)
        git.output("-c", "core.compression=0", "fast-import", "--quiet", "--depth=0", stdin=_stream(entries))
    stamp.write_bytes(bytes(origin))
    return git


def _stream(entries: Iterable[_Entry]) -> Iterator[bytes]:
    yield f"commit {BASE}\ncommitter bisectperf <bisectperf@localhost> {_TIME}\n".encode()
    yield f"data {len(_SUBJECT) + 1}\n{_SUBJECT}\n".encode()
    for name, mode, data in entries:
        kind = b"120000" if stat.S_ISLNK(mode) else b"100755" if mode & stat.S_IXUSR else b"100644"
        yield b"M %s inline %s\ndata %d\n%s\n" % (kind, os.fsencode(name), len(data), data)


def _walk(folder: Path) -> Iterator[_Entry]:
    if (folder / ".config").exists():
        raise UsageError(
            f"a kernel has been built in {folder}", "The demo needs clean source: make mrproper."
        )
    for path in folder.rglob("*"):
        if path.is_symlink() or path.is_file():
            data = bytes(path.readlink()) if path.is_symlink() else path.read_bytes()
            yield str(path.relative_to(folder)), path.lstat().st_mode, data


def _unpack(tarball: Path) -> Iterator[_Entry]:
    try:
        with tarfile.open(tarball, "r:*") as archive:
            for member in archive:
                name = member.name.removeprefix("./").partition("/")[2]
                if member.issym():
                    yield name, stat.S_IFLNK, os.fsencode(member.linkname)
                elif file := archive.extractfile(member):
                    yield name, member.mode, file.read()
    except (tarfile.TarError, lzma.LZMAError, EOFError) as error:
        raise UsageError(f"{tarball} is not a whole tarball: {str(error).splitlines()[0]}") from error
