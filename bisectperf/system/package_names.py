"""Names the package that holds each program, on the distributions that we know."""

from __future__ import annotations

import contextlib
import platform
import re
from collections.abc import Iterable

# The commands that install a package, and that find the one with a program.
_INSTALLERS = {
    "Debian": ("sudo apt install", "apt-file search bin/{}"),
    "Fedora": ("sudo dnf install", "dnf provides '*bin/{}'"),
    "Arch": ("sudo pacman -S", "pacman -F {}"),
    "openSUSE": ("sudo zypper install", "cnf {}"),
}
# By the words of ID and ID_LIKE in /etc/os-release.
_FAMILIES = {
    **{"debian": "Debian", "ubuntu": "Debian", "fedora": "Fedora", "rhel": "Fedora"},
    **{"arch": "Arch", "suse": "openSUSE"},
}

# The names are in the order of _INSTALLERS, unless one name serves for all. A key is a regular expression.
_PACKAGES = {
    "aarch64-linux-gnu-.+": "gcc-aarch64-linux-gnu gcc-aarch64-linux-gnu aarch64-linux-gnu-gcc "
    "cross-aarch64-gcc14",
    "bsdtar": "libarchive-tools bsdtar libarchive bsdtar",
    "busybox": "busybox-static busybox busybox busybox-static",
    "bwrap": "bubblewrap",
    "cyclictest|hackbench": "rt-tests realtime-tests rt-tests rt-tests",
    "depmod|modprobe": "kmod",
    "dpkg-deb": "dpkg",
    "dropbear(key)?": "dropbear-bin dropbear dropbear dropbear",
    "fs_mark": "fsmark fs_mark fs_mark fs_mark",
    r"(gelf|libelf)\.h": "libelf-dev elfutils-libelf-devel libelf libelf-devel",
    "iperf3": "iperf3 iperf3 iperf3 iperf",
    "ar|as|ld|nm|objcopy|objdump|readelf|strip": "binutils",
    r"ld\.lld": "lld",
    "ldd": "libc-bin glibc-common glibc glibc",
    "llvm-[a-z]+": "llvm",
    "lz4c": "lz4",
    "lzma|xz": "xz-utils xz xz xz",
    "make-bcache": "bcache-tools",
    r"mkfs\.ext[234]|debugfs": "e2fsprogs",
    r"mkfs\.xfs": "xfsprogs",
    "newuidmap": "uidmap shadow-utils shadow shadow",
    r"openssl/\w+\.h": "libssl-dev openssl-devel openssl libopenssl-devel",
    "pahole": "dwarves dwarves pahole dwarves",
    "perf": "linux-perf perf perf perf",
    "qemu-img": "qemu-utils qemu-img qemu-img qemu-img",
    "qemu-system-aarch64": "qemu-system-arm qemu-system-aarch64 qemu-system-aarch64 qemu-arm",
    "qemu-system-x86_64": "qemu-system-x86 qemu-system-x86 qemu-system-x86 qemu-x86",
    "ssh": "openssh-client openssh-clients openssh openssh-clients",
    "blkid|taskset|chrt|ionice|nsenter": "util-linux",
}
# These are in a package of their own name everywhere.
_OWN_NAME = re.compile(
    r"bash|bc|bison|bzip2|ccache|clang|cpio|curl|fakeroot|fio|flex|gawk|gcc|git|gzip|hyperfine|ipset|iptables|jq"
    r"|lz4|lzop|make|mdadm|numactl|openssl|patch|perl|rsync|ruby|socat|strace|stress-ng|sysbench|tar|wget|zstd"
)
# Of these, only Debian's package is known.
_ON_DEBIAN = {
    "ab": "apache2-utils",
    "apt-get": "apt",
    "btrfs|mkfs.btrfs": "btrfs-progs",
    "cg(create|delete|exec|set)": "cgroup-tools",
    "go": "golang-go",
    "iostat|mpstat|pidstat|sar": "sysstat",
    "ip|ss|tc": "iproute2",
    "mariadb|mysql": "mariadb-client",
    "mkfs.exfat": "exfatprogs",
    "mkfs.f2fs": "f2fs-tools",
    "mkfs.vfat": "dosfstools",
    "nft": "nftables",
    "pgbench": "postgresql",
    "ping": "iputils-ping",
    "pgrep|pkill|sysctl|vmstat": "procps",
    "psql": "postgresql-client",
    "redis-(benchmark|cli)": "redis-tools",
    "tbench(_srv)?": "dbench",
    "xfs_io": "xfsprogs",
    "xl": "xen-utils-common",
}
_OWN_NAME_ON_DEBIAN = re.compile(
    r"bonnie\+\+|dbench|dmsetup|g\+\+|iperf|memcached|mmdebstrap|nginx|python3|redis-server|sockperf|stress"
    r"|trace-cmd|wrk"
)
# Not every release of a distribution has these, and some are in none.
_FROM_SOURCE = re.compile(r"netperf|netserver|schbench|\w+\d_(processes|threads)")


def package_of(program: str, family: str = "Debian") -> str:
    """Returns an empty string if it is not known."""
    tables = _PACKAGES | _ON_DEBIAN if family == "Debian" else _PACKAGES
    listed = next((names for pattern, names in tables.items() if re.fullmatch(pattern, program)), "")
    if not listed:
        is_own = _OWN_NAME.fullmatch(program) or (
            family == "Debian" and _OWN_NAME_ON_DEBIAN.fullmatch(program)
        )
        return program if is_own else ""
    names = listed.split()
    return names[list(_INSTALLERS).index(family) % len(names)]


def install_hint(programs: Iterable[str], family: str | None = None) -> str:
    """Says how to install the programs or headers, by default on this host's distribution."""
    family = _family_of_this_host() if family is None else family
    install, search = _INSTALLERS[family or "Debian"]
    packages = {name: package_of(name, family or "Debian") for name in programs}
    names = " ".join(dict.fromkeys(filter(None, packages.values())))
    hints = [f"{install} {names}" if family else f"Install what Debian calls {names}."] if names else []
    for name in (name for name, package in packages.items() if not package and "/" not in name):
        if _FROM_SOURCE.fullmatch(name):
            hints.append(f"If your distribution has no package with {name}, build it from its source.")
        else:
            finds = f", `{search.format(name)}` finds it" if family else ", install that"
            hints.append(f"Check the name {name}. If a package has it{finds}.")
    return "\n".join(hints) or "Check the path."


def _family_of_this_host() -> str:
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        for name in (release.get("ID", ""), *release.get("ID_LIKE", "").split()):
            if name in _FAMILIES:
                return _FAMILIES[name]
    return ""
