"""Names the package that holds each program, on the distributions that we know."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Iterable

INSTALLERS = {"Debian": "sudo apt install", "Fedora": "sudo dnf install", "Arch": "sudo pacman -S"}
_FAMILIES = {"fedora": "Fedora", "rhel": "Fedora", "arch": "Arch"}

# The names are in the order of INSTALLERS, unless one name serves for all. A program that is not listed is
# in a package of its own name.
_PACKAGES = {
    "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu gcc-aarch64-linux-gnu aarch64-linux-gnu-gcc",
    "aarch64-linux-gnu-ld": "gcc-aarch64-linux-gnu gcc-aarch64-linux-gnu aarch64-linux-gnu-gcc",
    "busybox": "busybox-static busybox busybox",
    "depmod": "kmod",
    "dropbear": "dropbear-bin dropbear dropbear",
    "dropbearkey": "dropbear-bin dropbear dropbear",
    "gelf.h": "libelf-dev elfutils-libelf-devel libelf",
    "ld": "binutils",
    "ld.lld": "lld",
    "ldd": "libc-bin glibc-common glibc",
    "make-bcache": "bcache-tools",
    "mkfs.ext4": "e2fsprogs",
    "mkfs.xfs": "xfsprogs",
    "newuidmap": "uidmap shadow-utils shadow",
    "openssl/bio.h": "libssl-dev openssl-devel openssl",
    "qemu-img": "qemu-utils qemu-img qemu-img",
    "qemu-system-aarch64": "qemu-system-arm qemu-system-aarch64 qemu-system-aarch64",
    "qemu-system-x86_64": "qemu-system-x86",
    "readelf": "binutils",
    "ssh": "openssh-client openssh-clients openssh",
    "taskset": "util-linux",
    "xz": "xz-utils xz xz",
}


def package_of(program: str, family: str = "Debian") -> str:
    names = _PACKAGES.get(program, program).split() or [program]
    return names[list(INSTALLERS).index(family) % len(names)]


def install_command(programs: Iterable[str], family: str) -> str:
    """Returns an empty string if all of the programs are given as paths, since those name no package."""
    names = dict.fromkeys(
        package_of(name, family) for name in programs if name in _PACKAGES or "/" not in name
    )
    return f"{INSTALLERS[family]} {' '.join(names)}" if names else ""


def family_of_this_host() -> str:
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        for name in (release.get("ID", ""), *release.get("ID_LIKE", "").split()):
            if name in _FAMILIES:
                return _FAMILIES[name]
    return "Debian"
