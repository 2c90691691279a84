"""A kernel image that somebody else built, such as a distribution's, with its modules."""

from __future__ import annotations

import shutil
import struct
from pathlib import Path

from bisectperf.built_kernel import Kernel
from bisectperf.errors import UsageError
from bisectperf.model import Subject
from bisectperf.system import files, hashing, host, process

# From the x86 boot protocol.
_MAGIC_AT, _VERSION_POINTER_AT, _POINTER_BASE = 0x202, 0x20E, 0x200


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


def copy_image(subject: Subject, parent: Path) -> Kernel:
    """Copy the image and its modules into a folder like that of a build. The originals are only read."""
    image = Path(subject.image)
    release, banner = read_header(image)
    identity = hashing.digest_file(image)
    folder = parent / identity[:32]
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
    # A package comes without the index.
    process.output(["depmod", "-b", draft.folder, release], timeout_s=600)
    staged.rename(draft.modules)
    staged.parent.rmdir()
