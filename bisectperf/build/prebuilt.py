"""A kernel image that somebody else built, such as a distribution's, with its modules."""

from __future__ import annotations

import shutil
import struct
from pathlib import Path

from bisectperf.built_kernel import Kernel
from bisectperf.errors import UsageError
from bisectperf.model import Subject
from bisectperf.system import files, hashing, host, process
from bisectperf.system.arch import X86_64, Arch

# From the x86 boot protocol.
_MAGIC_AT, _VERSION_POINTER_AT, _POINTER_BASE = 0x202, 0x20E, 0x200
# Each of these replaces a compressed file by its contents.
_UNPACKERS = {".zst": ("zstd", "-dqf", "--rm"), ".xz": ("xz", "-df"), ".gz": ("gzip", "-df")}
_FILES_A_CALL = 500


def read_header(image: Path) -> tuple[str, str]:
    """What `uname -r` and `uname -v` will say."""
    try:
        with image.open("rb") as file:
            setup = file.read(1 << 17)
    except OSError as error:
        raise UsageError(
            f"cannot read the kernel image {image}: {error.strerror}", "Check the path."
        ) from error
    if setup[_MAGIC_AT : _MAGIC_AT + 4] != b"HdrS" or len(setup) < _VERSION_POINTER_AT + 2:
        raise UsageError(f"{image} is not an x86 kernel image", "Name a bzImage or a vmlinuz, or a commit.")
    start = struct.unpack_from("<H", setup, _VERSION_POINTER_AT)[0] + _POINTER_BASE
    version = setup[start:].partition(b"\0")[0].decode(errors="replace")
    release = version.partition(" ")[0]
    if "#" not in version or "/" in release:
        raise UsageError(f"{image} does not state its version")
    return release, version[version.index("#") :].strip()


def copy_image(subject: Subject, parent: Path, arch: Arch) -> Kernel:
    """Copy the image and its modules into a folder like that of a build. The originals are only read."""
    image = Path(subject.image)
    release, banner = read_header(image)
    if arch != X86_64:
        raise UsageError(f"{image} is for x86, and `arch` is {arch.name}", "Set `arch: x86_64`.")
    identity = hashing.digest_file(image)
    folder = parent / f"{identity[:32]}-unpacked"
    modules = _find_modules(image, release)
    warnings = () if modules else (f"No modules were found for {release}, so it needs its drivers built in",)
    if not folder.exists():
        draft = Kernel(subject, files.make_empty_folder(parent / "draft"), identity)
        shutil.copyfile(image, draft.image)
        for config in (image.with_name(f"config-{release}"), image.with_name("config")):
            if config.is_file():
                shutil.copyfile(config, draft.config)
        if modules:
            _copy_modules(modules, release, draft)
        files.move_into_place(draft.folder, folder)
    return Kernel(
        subject, folder, hash=identity, release=release, warnings=warnings, cached=True, banner=banner
    )


def _find_modules(image: Path, release: str) -> Path | None:
    """Beside the image, as in an unpacked package, or else installed on this host."""
    places = [image.parent, image.parent / "modules" / release]
    places += [
        root / lib / release
        for root in (image.parent.parent, Path("/"))
        for lib in ("lib/modules", "usr/lib/modules")
    ]
    return next((place for place in places if place.name == release and (place / "kernel").is_dir()), None)


def _copy_modules(source: Path, release: str, draft: Kernel) -> None:
    host.require_programs(["depmod"])
    staged = draft.folder / "lib/modules"
    shutil.copytree(source, staged / release, symlinks=True, ignore=shutil.ignore_patterns("build", "source"))
    _unpack_modules(staged)
    # A package comes without the index, and an installed one names the compressed files.
    process.output(["depmod", "-b", draft.folder, release], timeout_s=600)
    staged.rename(draft.modules)
    staged.parent.rmdir()


def _unpack_modules(folder: Path) -> None:
    """The guest loads them with busybox, which reads no zstd, and other formats only in some builds."""
    for suffix, command in _UNPACKERS.items():
        packed = [path for path in folder.rglob(f"*.ko{suffix}") if not path.is_symlink()]
        for start in range(0, len(packed), _FILES_A_CALL):
            host.require_programs(command[:1])
            process.output([*command, *packed[start : start + _FILES_A_CALL]], timeout_s=600)
