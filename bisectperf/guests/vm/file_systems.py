"""A folder such as /mnt/btrfs names the file system that is to be measured. The guest gets that one there."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping

from bisectperf.errors import UsageError
from bisectperf.kernel_requirements import Requirements, enabled

# Each one's kernel options, and the command that makes it on a blank disk, if it needs a disk.
_KINDS = {
    "btrfs": ("BTRFS_FS", "mkfs.btrfs -q"),
    "xfs": ("XFS_FS", "mkfs.xfs -q"),
    "f2fs": ("F2FS_FS", "mkfs.f2fs -q"),
    "ext2": ("EXT4_USE_FOR_EXT2", "mkfs.ext2 -q"),
    "ext3": ("", "mkfs.ext3 -q"),
    "vfat": ("VFAT_FS NLS_CODEPAGE_437 NLS_ISO8859_1", "mkfs.vfat"),
    "exfat": ("EXFAT_FS", "mkfs.exfat"),
    "tmpfs": ("", ""),
    "ramfs": ("", ""),
    "hugetlbfs": ("HUGETLBFS", ""),
}
_OTHER_NAMES = {"ramdisk": "tmpfs", "shm": "tmpfs", "fat32": "vfat", "hugepages": "hugetlbfs"}
# These need a server, several layers, or a driver that not every kernel has.
_NOT_OFFERED = """
    nfs cifs smb ceph cephfs gluster glusterfs lustre sshfs s3fs fuse virtiofs 9p zfs bcachefs overlay
    overlayfs ntfs nilfs jfs reiserfs gfs2 ocfs2 erofs squashfs ecryptfs ubifs
""".split()  # noqa: SIM905
_NAMES = "|".join([*_KINDS, *_OTHER_NAMES, *_NOT_OFFERED])
_FOLDER = re.compile(
    rf"((?:/[^/]+)*?/(?:[^/]*[_.-])?({_NAMES})(?:v?\d+)?(?:[_.-][^/]*)?)(?:/|$)", re.IGNORECASE
)
# Nothing says that the last part of a path in a command is a folder, unless it is only such a name.
_IN_A_COMMAND = re.compile(
    rf"(?<![\w/.$}}-])((?:/(?:mnt|media|data|fs|srv|tmp|home|root|var/tmp)\d*(?:/[\w.+-]+)*?)?/(?:{_NAMES})\d*)"
    r"(?![\w.+-])",
    re.IGNORECASE,
)
_MOUNTING = re.compile(
    r"\b(?:mount(?:\.\w+)?|zpool create|zfs (?:create|set)|sshfs|s3fs|ceph-fuse) [^\n;&|]*"
)
_OF_THE_SYSTEM = ("/dev/", "/proc/", "/sys/", "/usr/", "/lib/", "/run/")


def requirements(folders: Iterable[str], texts: Iterable[str]) -> Requirements:
    """`texts` are the benchmark's commands and scripts. What they mount themselves is left to them."""
    text = "\n".join(texts)
    mounts = "\n".join(_MOUNTING.findall(text))
    named: dict[str, str] = {}
    for path in (*folders, *_IN_A_COMMAND.findall(text)):
        if (match := _FOLDER.match(path)) and not path.startswith(_OF_THE_SYSTEM):
            folder, kind = match[1], _OTHER_NAMES.get(match[2].lower(), match[2].lower())
            # A command may mount it under a variable's name, or on a folder further up.
            is_mounted = re.search(rf"{re.escape(folder)}(?![\w.+-])", mounts) or (
                kind not in _KINDS and (kind in mounts or "$" in mounts)
            )
            named |= {} if is_mounted else {folder: kind}
    for folder, kind in named.items():
        if kind not in _KINDS:
            raise UsageError(
                f"{folder} seems to be on {kind}, which the guest cannot set up, and it would measure ext4",
                f"Mount it on {folder} in benchmark.setup, with its driver in build.options or "
                "build.external_modules, and its tools in guest.packages. Or use a machine that has it, with "
                "guest.kind: ssh. If ext4 is what you want, give the folder another name.",
            )
    commands = {folder: _KINDS[kind][1] for folder, kind in named.items() if _KINDS[kind][1]}
    return Requirements(
        kconfig=enabled(" ".join(_KINDS[kind][0] for kind in named.values())),
        devices=tuple(map(_disk_of, commands)),
        plain_programs=tuple(dict.fromkeys(command.split()[0] for command in commands.values())),
        file_systems=named,
    )


def _disk_of(folder: str) -> str:
    """It gets a blank disk, as any other that a job names."""
    return "/dev/disk/by-label/" + folder.strip("/").replace("/", "-")


def mounting(file_systems: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """For each, a script and what it does."""
    for folder, kind in sorted(file_systems.items()):
        make, target = _KINDS[kind][1], shlex.quote(folder)
        source = shlex.quote(_disk_of(folder)) if make else "none"
        steps = [f"{make} {source}"] if make else []
        steps += [f"mkdir -p {target}", f"mount -t {kind} {source} {target}"]
        yield " && ".join(steps), f"making {kind} for {folder}"
