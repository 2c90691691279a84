"""A kernel image that somebody else built, such as a distribution's, with its modules."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from bisectperf.built_kernel import Kernel
from bisectperf.errors import UsageError
from bisectperf.model import Subject
from bisectperf.options import kconfig_file
from bisectperf.system import error_lines, files, hashing, host, known_folders, process, sandbox
from bisectperf.system.arch import X86_64, Arch

_DEB, _RPM = b"!<arch>\n", b"\xed\xab\xee\xdb"  # how these files start; the other packages are Arch's
SUFFIX = re.compile(r"\.(deb|rpm|pkg\.tar(\.\w+)?)$")
# A file's name, as the kernel that it belongs to and the part of it that it holds. Ubuntu adds +1 to the
# version of an image that it has signed again.
_DEB_NAME = re.compile(
    r"(?P<family>linux)-(?P<part>[a-z][a-z0-9-]*?)(-unsigned)?-(?P<version>\d+\.\d.*?)(\+\d+)?(?P<arch>_[^_]+)?"
)
_RPM_NAME = re.compile(
    r"(?P<family>kernel.*?)(-(?P<part>core|modules[^.]*|extra|optional))?-(?P<version>[^-]+-[^-]+)(?P<arch>)"
)
_COMPANION = re.compile(r"modules.*|core|(image-)?extra|optional|base|binary")
_OTHER_ARCH = re.compile(
    r"(?<![a-z])(arm64|aarch64|arm(hf|el|v7\w*)|i[36]86|ppc64\w*|riscv64|s390x|loong\w+)"
)
_GROWTH = 8  # at most, when a package is unpacked
_IMAGES = ("boot/vmlinuz-*", "lib/modules/*/vmlinuz", "usr/lib/modules/*/vmlinuz")


class NoKernel(UsageError):
    """The file is whole, and is something else."""


class Facts(NamedTuple):
    release: str
    banner: str  # as `uname -v` prints it
    config_heading: str  # it states the version of the source
    has_modules: bool


def is_package(path: Path) -> bool:
    return bool(SUFFIX.search(path.name)) or _start_of(path).startswith((_DEB, _RPM))


def _start_of(path: Path, size: int = len(_DEB)) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise UsageError(
            f"cannot read the kernel image or package {path}: {error.strerror}", "Check the path."
        ) from error


def image_of(kernel: Path) -> Path:
    """A ready-built kernel is an image, or a package that holds one.

    In a package, the modules and the config lie around it as they do on a machine where it is installed.
    """
    if not is_package(kernel):
        return kernel
    if not (root := _root_of(kernel)).exists():
        with unpacked_package(kernel) as draft:
            _image_under(draft, kernel)
            files.move_into_place(draft, root)
    return _image_under(root, kernel)


def _root_of(package: Path) -> Path:
    return known_folders.cache_folder("packages") / digest_as_given(package)[:32]


def digest_as_given(kernel: Path) -> str:
    """It does for `digest` where a package is not to be unpacked."""
    _start_of(kernel)
    if not is_package(kernel):
        return digest(kernel)
    return hashing.digest(*map(hashing.digest_file, [kernel, *companions(kernel)]))


@contextlib.contextmanager
def unpacked_package(package: Path) -> Iterator[Path]:
    """A draft with the files of the package and its companions. It is removed unless the block moves it."""
    parts, parent = [package, *companions(package)], known_folders.cache_folder("packages")
    files.require_space(parent, _GROWTH * sum(map(os.path.getsize, parts)), "a kernel package")
    draft = files.make_empty_folder(parent / f"draft-{os.getpid()}")
    try:
        for part in reversed(parts):  # so that the image is that of the package which the user named
            _unpack(part, draft)
            sandbox.keep_links_inside(draft)
        yield draft
    finally:
        files.remove(draft)


def facts_of(kernel: Path) -> Facts:
    """Most kernels of a series are never booted, so only these facts are kept of a package's contents."""
    if not is_package(kernel):
        return _facts_of_image(kernel)
    if not (kept := _root_of(kernel).with_suffix(".json")).exists():
        with unpacked_package(kernel) as root:
            (draft := root / "facts").write_text(json.dumps(_facts_under(root, kernel)))
            files.move_into_place(draft, kept)
    return Facts(*json.loads(kept.read_text()))


def _facts_under(root: Path, package: Path) -> Facts:
    is_deb = _start_of(package) == _DEB
    stated = (
        process.output(["dpkg-deb", "-f", package, "Architecture"], timeout_s=60) if is_deb else package.name
    )
    image = _image_under(root, package)
    if arch := _OTHER_ARCH.search(stated):
        raise UsageError(f"{package} is for another architecture, {arch[0]}")
    try:
        return _facts_of_image(image)
    except NoKernel as error:
        raise UsageError(f"the image in {package} is no x86 kernel") from error


def _facts_of_image(image: Path) -> Facts:
    release, banner = read_header(image)
    heading = config.read_text(errors="replace")[:300] if (config := _config_beside(image)) else ""
    return Facts(release, banner, heading, bool(_find_modules(image, release)))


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
    """libarchive-c would read all three formats, but it reports no error if the disk fills up."""
    start, file = _start_of(package), str(package.absolute())
    if start == _DEB:
        command = ["dpkg-deb", "-x", file]
    elif start.startswith(_RPM):
        command = ["bsdtar", "-xf", file, "-C"]
    else:
        command = ["tar", "--no-same-owner", "-xf", file, "-C"]
    host.require_programs(command[:1])
    result = process.run([*command, folder], timeout_s=1800)
    if not result.ok:
        raise UsageError(f"cannot unpack {package}: {error_lines.explain(result)}", "Is the download whole?")


def _image_under(root: Path, package: Path) -> Path:
    images = [path for pattern in _IMAGES for path in root.glob(pattern) if not path.is_symlink()]
    if not images:
        raise NoKernel(
            f"{package} holds no kernel image",
            "Name the package with the vmlinuz: linux-image-VERSION on Debian and Ubuntu, kernel-core on "
            "Fedora, or linux on Arch.",
        )
    return images[0]


# From the x86 boot protocol.
_MAGIC_AT, _VERSION_POINTER_AT, _POINTER_BASE = 0x202, 0x20E, 0x200
# Each of these replaces a compressed file by its contents.
_UNPACKERS = {".zst": ("zstd", "-dqf", "--rm"), ".xz": ("xz", "-df"), ".gz": ("gzip", "-df")}
_SUFFIXES = {b"\x28\xb5": ".zst", b"\xfd7": ".xz", b"\x1f\x8b": ".gz"}  # by the start of the data
_FILES_A_CALL = 500


def digest(kernel: Path) -> str:
    """Stands for all that the kernel is booted or rebuilt with, also if that lies beside it."""
    image = image_of(kernel)
    modules = _find_modules(image, read_header(image)[0])
    if is_package(kernel):
        beside = companions(kernel)
        if modules and modules.is_relative_to(known_folders.cache_folder("packages")):
            modules = None  # they came out of those files
    else:
        beside = [*filter(None, [_config_beside(image)])]
    more = [hashing.digest_file(path) for path in beside]
    more += [f"{path.name} {hashing.digest_file(path)}" for path in sorted(_modules_in(modules))]
    return hashing.digest(hashing.digest_file(kernel), *more) if more else hashing.digest_file(kernel)


def release_of(kernel: Path) -> str:
    return read_header(image_of(kernel))[0]


def short_names(kernels: Mapping[str, Path]) -> dict[str, str]:
    """For the user's name of each package or installed kernel, its release, unless another has that too."""
    releases = {name: release_of(path) for name, path in kernels.items()}
    return {
        name: release
        for name, release in releases.items()
        if [*releases.values()].count(release) == 1
        if is_package(kernels[name]) or kernels[name].name.startswith("vmlinuz")
    }


def require_config(kernel: Path) -> Path:
    if config := config_of(image_of(kernel)):
        return config
    raise UsageError(
        f"no kernel config was found for {kernel}",
        f"Put it beside the image as config-{release_of(kernel)}. Ubuntu has it in the package "
        "linux-modules, which can lie beside linux-image.",
    )


def config_of(image: Path) -> Path | None:
    """The config beside the image, or else the one that CONFIG_IKCONFIG has put into it, as on Arch."""
    if beside := _config_beside(image):
        return beside
    name = f"config-{read_header(image)[0]}"
    kept = known_folders.cache_folder("packages") / hashing.digest_file(image)[:32] / name
    if not kept.exists():
        unpacked = _vmlinux_of(image)
        match = re.search(rb"IKCFG_ST(?=\x1f\x8b)", unpacked)
        kept.parent.mkdir(exist_ok=True)
        (draft := kept.with_name("draft")).write_bytes(
            zlib.decompressobj(wbits=31).decompress(unpacked[match.end() :]) if match else b""
        )
        files.move_into_place(draft, kept)
    return kept if kept.stat().st_size else None


def _config_beside(image: Path) -> Path | None:
    names = (f"config-{read_header(image)[0]}", "config")
    return next(filter(Path.is_file, map(image.with_name, names)), None)


def contents_of(image: Path) -> bytes:
    """The image together with what is packed in it. It is empty if that cannot be unpacked."""
    if image.name == "Image":  # arm64's is not packed
        return image.read_bytes()
    unpacked = _vmlinux_of(image)
    return unpacked and unpacked + image.read_bytes()


def _vmlinux_of(image: Path) -> bytes:
    """It is empty if the image is packed in a way that no distribution uses."""
    data = image.read_bytes().ljust(0x250, b"\0")
    offset, size = struct.unpack_from("<II", data, 0x248)
    payload = data[(data[0x1F1] + 1) * 512 + offset :][:size]
    if not ((suffix := _SUFFIXES.get(payload[:2])) and host.find_program(_UNPACKERS[suffix][0])):
        return b""
    with tempfile.TemporaryDirectory(prefix="bisectperf-") as folder:
        # The kernel's Makefile appends the unpacked size, with which a gzip file ends anyway.
        (packed := Path(folder, f"vmlinux{suffix}")).write_bytes(payload if suffix == ".gz" else payload[:-4])
        result = process.run([*_UNPACKERS[suffix], packed], timeout_s=600)
        return packed.with_suffix("").read_bytes() if result.ok else b""


def read_header(image: Path) -> tuple[str, str]:
    """What `uname -r` and `uname -v` will say."""
    setup = _start_of(image, 1 << 17)
    if setup[_MAGIC_AT : _MAGIC_AT + 4] != b"HdrS" or len(setup) < _VERSION_POINTER_AT + 2:
        raise NoKernel(f"{image} is not an x86 kernel image", "Name a vmlinuz, a package or a commit.")
    start = struct.unpack_from("<H", setup, _VERSION_POINTER_AT)[0] + _POINTER_BASE
    version = setup[start:].partition(b"\0")[0].decode(errors="replace")
    release = version.partition(" ")[0]
    if "#" not in version or "/" in release:
        raise NoKernel(f"{image} does not state its version")
    return release, version[version.index("#") :].strip()


def check(kernel: Path, facts: Facts, arch: Arch, *, boots: bool) -> None:
    """Raises UsageError if the guest cannot run it."""
    if arch != X86_64:
        raise UsageError(f"{kernel} is for x86, and `arch` is {arch.name}", "Set `arch: x86_64`.")
    if boots and not (facts.has_modules or _find_modules(image_of(kernel), facts.release)):
        _refuse_without_modules(kernel, facts.release)


def copy_image(subject: Subject, parent: Path, arch: Arch, *, boots: bool = True) -> Kernel:
    """Copy the image and its modules into a folder like that of a build. The originals are only read."""
    given = Path(subject.image)
    image = image_of(given)
    release, banner = read_header(image)
    check(given, _facts_of_image(image), arch, boots=boots)
    modules = _find_modules(image, release)
    names = (f"System.map-{release}", "System.map", "symbols")
    symbols = next((path for path in map(image.with_name, names) if os.access(path, os.R_OK)), None)
    identity = digest(given)
    folder = (
        parent / f"{hashing.digest(identity, hashing.digest_file(symbols) if symbols else '')[:32]}-unpacked"
    )
    warnings = () if modules else (f"No modules were found for {release}, so it needs its drivers built in",)
    if not folder.exists():
        draft = Kernel(subject, files.make_empty_folder(parent / "draft"), identity)
        shutil.copyfile(image, draft.image)
        if config := config_of(image):
            shutil.copyfile(config, draft.config)
        if symbols:
            shutil.copyfile(symbols, draft.symbols)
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
    return next((place for place in places if place.name == release and any(_modules_in(place))), None)


def _modules_in(folder: Path | None) -> Iterator[Path]:
    """`build` and `source` are links, which are not followed."""
    return filter(Path.is_file, folder.rglob("*.ko*")) if folder else iter(())


def _refuse_without_modules(kernel: Path, release: str) -> None:
    """It might boot all the same, and then run without the very code that is to be measured."""
    config = config_of(image_of(kernel))
    if "m" in kconfig_file.read_built(config).values() if config else is_package(kernel):
        raise UsageError(
            f"the modules of {release} were not found, so {kernel.name} would run without them",
            "Put the packages with its modules beside it, under their own names: linux-modules on Ubuntu, or "
            "kernel-modules-core and kernel-modules on Fedora."
            if is_package(kernel)
            else f"Put them beside the image, as the folder modules/{release}.",
        )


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
