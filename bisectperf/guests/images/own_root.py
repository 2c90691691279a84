"""Makes a disk image of the user's root folder, tarball or container, and keeps it in the cache."""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import re
import shlex
import shutil
import tarfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.guests.images import containers, file_tree, rootfs, stand_ins
from bisectperf.guests.images.file_tree import FileTree
from bisectperf.system import (
    archive,
    error_lines,
    files,
    hashing,
    host,
    known_folders,
    libraries,
    package_names,
    process,
)
from bisectperf.system.arch import ARCHES, Arch

USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OF_THE_KERNEL = ("/dev", "/proc", "/sys", "/lib/modules")  # the guest's own take their place
_ROOT_MARKS = ("bin", "sbin", "usr/bin", "usr/local/bin", "etc")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SPARE_BYTES, _MOST_COPIED_BYTES = 4 << 30, 256 << 20
_TIMEOUT_S = 3600
KINDS = "Give a root folder, a tarball of one, what `docker save` writes, or a raw or qcow2 disk image."


@dataclass(frozen=True)
class OwnRoot:
    file: Path
    digest: str  # of the user's files, the variables and the working folder
    variables: dict[str, str]
    working_folder: str  # empty unless a container names one
    working_bytes: int  # the size of what is in it
    targets: dict[str, str]  # by the path of each of the user's files; empty unless it is a link

    @property
    def env(self) -> dict[str, str]:
        """Those of the variables that a shell can hand on. The usual folders end its $PATH."""
        path = f"{self.variables.get('PATH', '')}:{USUAL_PATH}".split(":")
        env = {name: value for name, value in self.variables.items() if _VARIABLE.fullmatch(name)}
        return env | {"PATH": ":".join(dict.fromkeys(filter(None, path)))}

    @property
    def works_on_scratch(self) -> bool:
        """Whether commands start on the scratch disk. Each boot then copies the working folder there."""
        folder = self.working_folder
        return not folder or (bool(self.real_path(folder)) and self.working_bytes <= _MOST_COPIED_BYTES)

    @property
    def stand_ins(self) -> list[str]:
        """The tools that come from this host."""
        places = {"sh": "/bin/sh"}
        return [name for name in stand_ins.NAMES if not self.has_program(places.get(name, name))]

    def real_path(self, path: str) -> str:
        return file_tree.real_path(path, self.targets.get)

    def has_file(self, path: str) -> bool:
        path = posixpath.join(self.working_folder, path)
        return path.startswith("/") and self.real_path(path) in self.targets

    def has_program(self, name: str) -> bool:
        folders = [""] if "/" in name else self.env["PATH"].split(":")
        return any(self.has_file(posixpath.join(folder, name)) for folder in folders)

    def require_programs(self, names: Iterable[str], *, may_stand_in: bool = False) -> None:
        """`sh` and `env` only start other programs, so those of the host always do."""
        given = stand_ins.NAMES if may_stand_in else ("sh", "env")
        lacking = (name for name in names if not self.has_program(name))
        if missing := [name for name in lacking if re.sub("^(/usr)?/bin/", "", name) not in given]:
            start = self.working_folder or "an empty folder"
            raise UsageError(
                f"the guest's image has no {', '.join(missing)}",
                f"Its $PATH is {self.env['PATH']}, and commands start in {start}.",
            )


def is_root(source: Path) -> bool:
    """Whether it is a folder or an archive, as opposed to a disk image."""
    if not (source.is_file() and os.access(source, os.R_OK)):
        return source.is_dir()
    with source.open("rb") as file:
        start = file.read(tarfile.BLOCKSIZE)
    return start[257:262] == b"ustar" or bool(archive.unpacker_of(start))


def image_of(source: Path, name: str, arch: Arch, tell: Callable[[str], None]) -> OwnRoot:
    """`name` chooses among the images of an archive. The source is read again only after it has changed."""
    code = map(hashing.digest_file, sorted(Path(__file__).parent.glob("*.py")))  # that makes the image
    tools = hashing.digest(*code, *map(_stamp_of, stand_ins.programs_of_host().values()))
    folder = known_folders.cache_folder("images")
    link = folder / f"source-{hashing.digest(tools, name, arch.name, _stamp(source))[:32]}"
    if not link.exists():
        with rootfs.draft_folder("own-draft") as draft:
            if not link.exists():  # another bisection may have made it while we waited
                tell(f"Making a disk image of {source}, once.")
                made = _convert(source, name, arch, draft, tools)
                link.unlink(missing_ok=True)
                link.symlink_to(made.name)
    return OwnRoot(link.resolve() / "image.ext4", **json.loads((link / "root.json").read_text()))


@contextlib.contextmanager
def as_file(source: Path) -> Iterator[Path]:
    """A tarball of it, if it is a folder."""
    if not source.is_dir():
        yield source
        return
    with rootfs.draft_folder("tarball-draft") as draft:
        draft.chmod(0o700)
        options = ["--sparse", "--xattrs", "--xattrs-include=*", "--numeric-owner", "--anchored"]
        options += [f"--exclude=.{folder}/*" for folder in OF_THE_KERNEL]
        result = process.run(["tar", *options, "-cf", draft / "tar", "-C", source, "."], timeout_s=_TIMEOUT_S)
        if not result.ok:
            error_lines.raise_if_hosts_fault(result, "tar")
            raise UsageError(
                f"guest.image: cannot read all of {source}: {error_lines.explain(result)}",
                f"Give a tarball of it: sudo tar --xattrs -cf root.tar -C {shlex.quote(str(source))} .",
            )
        yield draft / "tar"


def _stamp_of(path: Path) -> str:
    status = path.stat()
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _stamp(source: Path) -> str:
    """It changes with any of the files, as git's index notices a change."""
    marks = (source / name for name in (*_ROOT_MARKS, *containers.MARKS))
    if source.is_dir() and not any(map(os.path.lexists, marks)):
        raise UsageError(f"guest.image: {source} is no root folder, as it has no bin or etc", KINDS)
    if known_folders.cache_folder("images").resolve().is_relative_to(source.resolve()):
        raise UsageError(f"guest.image: {source} holds bisectperf's own cache", "Name the image's folder.")
    parts, left_out = [_stamp_of(source)], [f"{source}{folder}" for folder in OF_THE_KERNEL]
    for folder, folders, names in os.walk(source):
        folders[:] = [name for name in folders if f"{folder}/{name}" not in left_out]
        for path in (f"{folder}/{name}" for name in (*folders, *names)):
            with contextlib.suppress(OSError):  # tar will report it
                status = os.lstat(path)
                parts.append(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
    return hashing.digest(*parts)


def _convert(source: Path, name: str, arch: Arch, draft: Path, tools: str) -> Path:
    """Returns the folder in the cache."""
    host.require_programs(["tar", "mkfs.ext4", "debugfs"])
    draft.chmod(0o700)  # a container may hold passwords
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(as_file(source))
        try:
            tree, variables, working_folder = _read(stack, file, name, arch, draft)
            tree.empty(map(tree.real_path, OF_THE_KERNEL))
            tree.add_folder(working_folder)
            fields = {
                "digest": hashing.digest(tree.digest(), json.dumps(variables), working_folder),
                "variables": variables,
                "working_folder": working_folder,
                "working_bytes": tree.size_of(working_folder),
                "targets": {path: entry.header.linkname for path, entry in tree.entries.items()},
            }
            root = OwnRoot(Path(), **fields)  # type: ignore[arg-type]
            stand_ins.add(tree, root.stand_ins)
            tree.add_folder("/root")
        except tarfile.TarError as error:
            raise UsageError(f"guest.image: {source} is damaged: {error}", "Is the file whole?") from error
        except UsageError as error:
            raise UsageError(f"guest.image: {source} {error}", error.hint) from error
        final = known_folders.cache_folder("images") / f"own-{hashing.digest(tools, root.digest)[:32]}"
        if not final.exists():
            files.require_space(draft, 2 * tree.size_of("/"), "the guest's image")
            (made := draft / "made").mkdir(mode=0o700)
            tree.make_ext4(made / "image.ext4", draft, _SPARE_BYTES)
            (made / "root.json").write_text(json.dumps(fields))
            files.move_into_place(made, final)
    return final


def _read(
    stack: contextlib.ExitStack, file: Path, name: str, arch: Arch, folder: Path
) -> tuple[FileTree, dict[str, str], str]:
    """The files, the variables and the working folder. The message of a UsageError lacks its subject."""
    outer = _tree_of(stack, _uncompressed(file, folder / "archive"))
    if not containers.holds_images(outer):
        if name:
            raise UsageError("is no container's archive", "Take guest.image_name out.")
        if not any(map(outer.find, _ROOT_MARKS)):
            raise UsageError("holds no root folder and no container", KINDS)
        _check_programs(outer, arch)
        _give_to_root(outer)
        return outer, {}, ""
    image, tree = containers.choose(outer, arch, name), FileTree()
    for number, (path, digest) in enumerate(image.layers):
        with (blob := folder / "blob").open("wb") as copy:
            shutil.copyfileobj(containers.file_in(outer, path).open(), copy, 1 << 20)
        layer = _uncompressed(blob, folder / "layer").rename(folder / f"{number}.tar")
        if digest.startswith("sha256:") and digest != f"sha256:{hashing.digest_file(layer)}":
            raise tarfile.TarError(f"the layer {path} has the wrong checksum")
        with layer.open("ab") as end:
            end.write(bytes(tarfile.RECORDSIZE))  # `umoci insert` leaves the padding out
        tree.add_layer(stack.enter_context(tarfile.open(layer, "r:")))  # noqa: SIM115
    _check_programs(tree, arch)
    return tree, image.env, image.working_folder and posixpath.join("/", image.working_folder)


def _tree_of(stack: contextlib.ExitStack, file: Path) -> FileTree:
    """If the tarball was made from the folder above, it starts at the one folder in it."""
    if not is_root(file):
        raise UsageError("is compressed, and is no tarball", "If it is a disk image, unpack it first.")
    tree, tar = FileTree(), stack.enter_context(tarfile.open(file, "r:"))  # noqa: SIM115
    tree.add_layer(tar)
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile stops at a bad header
        raise tarfile.TarError("its end is missing")
    while not any(map(tree.find, _ROOT_MARKS)) and len(tops := _top_of(tree)) == 1:
        tree.entries = {path.removeprefix(tops[0]): one for path, one in tree.entries.items()}
        del tree.entries[""]
    return tree


def _top_of(tree: FileTree) -> list[str]:
    return [path for path in tree.entries if path.count("/") == 1]


def _uncompressed(file: Path, target: Path) -> Path:
    with file.open("rb") as start:
        if not (program := archive.unpacker_of(start.read(tarfile.BLOCKSIZE))):
            return file
    if not host.find_program(program):
        raise UsageError(f"needs {program}, which is not installed", package_names.install_hint([program]))
    result = process.run(["sh", "-c", '"$0" -dc > "$1"', program, target], stdin=file, timeout_s=_TIMEOUT_S)
    if not result.ok:
        error_lines.raise_if_hosts_fault(result, program)
        raise tarfile.TarError(error_lines.explain(result))
    return target


def _check_programs(tree: FileTree, arch: Arch) -> None:
    """Most of them decide, since a root may hold an emulator or firmware, and a label may be wrong."""
    programs = (one for one in tree.entries.values() if one.header.isreg() and one.header.mode & 0o111)
    starts = [start for one in programs if (start := one.open().read(1024)).startswith(b"\x7fELF")]
    if not starts:
        raise UsageError("holds no program for Linux", KINDS)
    has_loader = any(libraries.LOADER.fullmatch(posixpath.basename(path)) for path in tree.entries)
    if not has_loader and all(libraries.LOADER.search(start.decode("latin-1")) for start in starts):
        raise UsageError("has no C library for its programs", "Mere programs belong in `benchmark.files`.")
    machines = Counter(int.from_bytes(start[18:20], "little") for start in starts)
    if (machine := machines.most_common(1)[0][0]) != arch.elf_machine:
        other = {one.elf_machine: one.name for one in ARCHES.values()}.get(machine, "another architecture")
        raise UsageError(f"has programs for {other}, and the guest is {arch.name}")


def _give_to_root(tree: FileTree) -> None:
    """A root that was made without being root belongs to its maker."""
    headers = [tree.entries[path].header for path in _top_of(tree)]
    uid, gid = Counter((header.uid, header.gid) for header in headers).most_common(1)[0][0]
    for header in (entry.header for entry in tree.entries.values()):
        header.uid = 0 if header.uid == uid else header.uid
        header.gid = 0 if header.gid == gid else header.gid
