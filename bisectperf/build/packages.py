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
# A file's name, as the kernel that it belongs to and the part of it that it holds. Ubuntu adds +1 to the
# version of an image that it has signed again.
_DEB_NAME = re.compile(
    r"(?P<family>linux)-(?P<part>[a-z][a-z0-9-]*?)(-unsigned)?-(?P<version>\d+\.\d.*?)(\+\d+)?(?P<arch>_[^_]+)?"
)
_RPM_NAME = re.compile(
    r"(?P<family>kernel.*?)(-(?P<part>core|modules[^.]*|extra|optional))?-(?P<version>[^-]+-[^-]+)(?P<arch>)"
)
_COMPANION = re.compile(r"modules.*|core|(image-)?extra|optional|base|binary")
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
            for part in reversed(parts):  # so that the image is that of the package which the user named
                _unpack(part, draft)
            _image_under(draft, package)
            files.move_into_place(draft, root)
        finally:
            files.remove(draft)
    return _image_under(root, package)


def companions(package: Path) -> list[Path]:
    """Many distributions split a kernel into packages, whose names have the same flavour and version."""
    kernel, own_part = _kernel_and_part(package)
    beside = {other: _kernel_and_part(other) for other in sorted(package.parent.glob(f"*{package.suffix}"))}
    return [
        other
        for other, (its_kernel, part) in beside.items()
        if kernel and its_kernel == kernel and part != own_part and _COMPANION.fullmatch(part)
    ]


def _kernel_and_part(package: Path) -> tuple[tuple[str, ...], str]:
    stem = re.sub(r" ?\(\d+\)$", "", package.stem)  # as a browser names a second download
    match = (_RPM_NAME if package.suffix == ".rpm" else _DEB_NAME).fullmatch(stem)
    return (match.group("family", "version", "arch"), match["part"] or "") if match else ((), "")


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
