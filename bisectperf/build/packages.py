"""Unpacks a distribution's kernel package into the cache, and finds the image and the config in it."""

from __future__ import annotations

import os
import re
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.system import disk_space, error_lines, files, hashing, host, known_folders, process

# By the start of the file: the command that unpacks it, with the folder last. The others are Arch's.
_DEB, _RPM = b"!<arch>\n", b"\xed\xab\xee\xdb"
_COMMANDS = {_DEB: "dpkg-deb -x {} {}", _RPM: "bsdtar -xf {} -C {}"}
_TAR = "tar --no-same-owner -xf {} -C {}"
_SUFFIX = re.compile(r"\.(deb|rpm|pkg\.tar(\.\w+)?)$")
_COMPANION = re.compile(
    r"linux-(modules|modules-extra|base|binary)|kernel-(modules|modules-core|modules-extra)"
)
_GROWTH = 8  # at most, when a package is unpacked
_IMAGES = ("boot/vmlinuz-*", "lib/modules/*/vmlinuz", "usr/lib/modules/*/vmlinuz")


def is_package(path: Path) -> bool:
    return bool(_SUFFIX.search(path.name)) or _start_of(path).startswith((_DEB, _RPM))


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(len(_DEB))
    except OSError as error:
        raise UsageError(
            f"cannot read the kernel image or package {path}: {error.strerror}", "Check the path."
        ) from error


def image_in(package: Path) -> Path:
    """The modules and the config lie around it as they do on a machine where it is installed."""
    _start_of(package)
    parts = [package, *companions(package)]
    root = known_folders.cache_folder("packages") / hashing.digest(*map(hashing.digest_file, parts))[:32]
    if not root.exists():
        disk_space.require_space(root.parent, _GROWTH * sum(map(os.path.getsize, parts)), "a kernel package")
        draft = files.make_empty_folder(root.with_name(f"draft-{os.getpid()}"))
        try:
            for part in parts:
                _unpack(part, draft)
            _image_under(draft, package)
            files.move_into_place(draft, root)
        finally:
            files.remove(draft)
    return _image_under(root, package)


def companions(package: Path) -> list[Path]:
    """Ubuntu and Fedora keep the modules and the config in packages whose names have the same version."""
    name, version = _name_and_version(package)
    return [
        other
        for other in sorted(package.parent.iterdir())
        if version and other.suffix == package.suffix and _name_and_version(other)[0] != name
        if _COMPANION.fullmatch(_name_and_version(other)[0]) and _name_and_version(other)[1] == version
    ]


def _name_and_version(package: Path) -> tuple[str, str]:
    match = re.fullmatch(r"(\D+)-(\d.*)", package.stem)
    return (match[1], match[2]) if match else (package.stem, "")


def _unpack(package: Path, folder: Path) -> None:
    start = _start_of(package)
    command = next((words for magic, words in _COMMANDS.items() if start.startswith(magic)), _TAR).split()
    host.require_programs(command[:1])
    paths = iter([package.absolute(), folder])
    result = process.run([next(paths) if word == "{}" else word for word in command], timeout_s=1800)
    if not result.ok:
        raise UsageError(f"cannot unpack {package}: {error_lines.explain(result)}", "Is the download whole?")


def _image_under(root: Path, package: Path) -> Path:
    images = [path for pattern in _IMAGES for path in root.glob(pattern) if not path.is_symlink()]
    if not images:
        raise UsageError(
            f"{package} holds no kernel image",
            "Name the package with the vmlinuz: linux-image-VERSION on Debian and Ubuntu, kernel-core on "
            "Fedora, or linux on Arch.",
        )
    return images[0]
