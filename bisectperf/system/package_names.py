"""Names the package that holds each program, on the distributions that we know."""

from __future__ import annotations

import contextlib
import platform
import re
from collections.abc import Iterable

_INSTALLERS = {
    "Debian": "sudo apt install",
    "Fedora": "sudo dnf install",
    "Arch": "sudo pacman -S",
    "openSUSE": "sudo zypper install",
}
# By the words of ID and ID_LIKE in /etc/os-release.
_FAMILIES = {
    **{"debian": "Debian", "ubuntu": "Debian", "fedora": "Fedora", "rhel": "Fedora"},
    **{"arch": "Arch", "suse": "openSUSE"},
}

# The names are in the order of _INSTALLERS, unless one name serves for all. A key is a regular expression. A
# program that is not listed is in a package of its own name.
_PACKAGES = {
    "aarch64-linux-gnu-.+": "gcc-aarch64-linux-gnu gcc-aarch64-linux-gnu aarch64-linux-gnu-gcc "
    "cross-aarch64-gcc14",
    "bsdtar": "libarchive-tools bsdtar libarchive bsdtar",
    "busybox": "busybox-static busybox busybox busybox-static",
    "cyclictest|hackbench": "rt-tests realtime-tests rt-tests rt-tests",
    "depmod": "kmod",
    "dpkg-deb": "dpkg",
    "dropbear(key)?": "dropbear-bin dropbear dropbear dropbear",
    "fs_mark": "fsmark fs_mark fs_mark fs_mark",
    r"(gelf|libelf)\.h": "libelf-dev elfutils-libelf-devel libelf libelf-devel",
    "iperf3": "iperf3 iperf3 iperf3 iperf",
    "ld|readelf": "binutils",
    r"ld\.lld": "lld",
    "ldd": "libc-bin glibc-common glibc glibc",
    "llvm-[a-z]+": "llvm",
    "lz4c": "lz4",
    "lzma|xz": "xz-utils xz xz xz",
    "make-bcache": "bcache-tools",
    r"mkfs\.ext4": "e2fsprogs",
    r"mkfs\.xfs": "xfsprogs",
    "netserver": "netperf",
    "newuidmap": "uidmap shadow-utils shadow shadow",
    r"openssl/\w+\.h": "libssl-dev openssl-devel openssl libopenssl-devel",
    "pahole": "dwarves dwarves pahole dwarves",
    "perf": "linux-perf perf perf perf",
    "qemu-img": "qemu-utils qemu-img qemu-img qemu-img",
    "qemu-system-aarch64": "qemu-system-arm qemu-system-aarch64 qemu-system-aarch64 qemu-arm",
    "qemu-system-x86_64": "qemu-system-x86 qemu-system-x86 qemu-system-x86 qemu-x86",
    "ssh": "openssh-client openssh-clients openssh openssh-clients",
    "taskset|chrt|ionice|nsenter": "util-linux",
}


def package_of(program: str, family: str = "Debian") -> str:
    """Returns an empty string for a program that is given as a path."""
    listed = next((names for pattern, names in _PACKAGES.items() if re.fullmatch(pattern, program)), "")
    if not listed:
        return "" if "/" in program else program
    names = listed.split()
    return names[list(_INSTALLERS).index(family) % len(names)]


def install_hint(programs: Iterable[str]) -> str:
    """Says how to install the programs or headers on this host's distribution."""
    family = _family_of_this_host()
    names = " ".join(dict.fromkeys(filter(None, (package_of(name, family or "Debian") for name in programs))))
    if not names:
        return "Check the path."
    return f"{_INSTALLERS[family]} {names}" if family else f"Install what Debian calls {names}."


def _family_of_this_host() -> str:
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        for name in (release.get("ID", ""), *release.get("ID_LIKE", "").split()):
            if name in _FAMILIES:
                return _FAMILIES[name]
    return ""
