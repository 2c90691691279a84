"""A block device of the host that the config has given up to the guest."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from bisectperf.errors import HostError, UsageError
from bisectperf.system.deadline import Deadline

_SERIALS = ("wwid", "device/wwid", "serial", "device/serial", "dm/uuid", "md/uuid", "loop/backing_file")
_LABEL_BYTES = 8 << 20  # partition tables, LVM, RAID and file systems keep their labels this near an end
_PROBE_S = 2.0  # udev opens a device for a moment after each writer


def identity(device: Path) -> str:
    """What tells it from another disk: after a reboot of the host, /dev/sdb may be a different one."""
    folder = _sysfs_folder(device)
    disk = folder.parent if (folder / "partition").exists() else folder
    words = [f"{int((folder / 'size').read_text()) * 512} bytes"]
    for path in (folder / "start", *(disk / name for name in _SERIALS)):
        with contextlib.suppress(OSError):
            words.append(path.read_text(errors="replace").strip())
    return ", ".join(filter(None, words))


@contextlib.contextmanager
def claim(device: Path, expected: str = "") -> Iterator[int]:
    """The device as a descriptor, without labels, and held so that the host cannot mount it meanwhile.

    `expected` is the identity that it had when the bisection was opened.
    """
    folder = _sysfs_folder(device)
    try:
        # The kernel refuses O_EXCL if the device or a partition is mounted, swap, or under LVM or RAID.
        descriptor = os.open(device, os.O_RDWR | os.O_EXCL)
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise _in_use(device, "it is mounted, or swap, LVM, RAID or another guest holds it") from error
        raise HostError(f"cannot open {device}: {error.strerror}") from error
    try:
        if expected and (found := identity(device)) != expected:
            raise HostError(
                f"{device} is another disk now, and was left alone: it was {expected}, and is {found}",
                "Name it by its link in /dev/disk/by-id.",
            )
        if not Deadline(_PROBE_S).wait_for(lambda: not _other_user(folder), every_s=0.1):
            raise _in_use(device, _other_user(folder) or "a process had it open")
        _erase_labels(descriptor)
        try:
            yield descriptor
        finally:
            _erase_labels(descriptor)  # or the host would activate the guest's volumes, and hold the device
    finally:
        os.close(descriptor)


def _sysfs_folder(device: Path) -> Path:
    try:
        status = device.stat()
    except OSError as error:
        raise UsageError(f"guest.disks: {device}: {error.strerror}", "Check the path.") from error
    if not stat.S_ISBLK(status.st_mode):
        raise UsageError(
            f"guest.disks: {device} is not a block device", "For a file, give `folder` and `size`."
        )
    if not os.access(device, os.R_OK | os.W_OK):
        raise UsageError(f"guest.disks: you may not write to {device}", f"sudo chown $USER {device}")
    return Path(f"/sys/dev/block/{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}").resolve()


def _other_user(folder: Path) -> str:
    """Databases and virtual machines open a device without O_EXCL. Only root sees every process."""
    overlapping = [folder / "dev", *folder.glob("*/dev")]
    if (folder / "partition").exists():
        overlapping.append(folder.parent / "dev")
    numbers = {os.makedev(*map(int, path.read_text().split(":"))) for path in overlapping}
    for other in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            links = () if other.name == str(os.getpid()) else (other / "fd").iterdir()
            if any(_device_number(link) in numbers for link in links):
                return f"process {other.name} ({(other / 'comm').read_text().strip()}) has it open"
    for backing in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            if _device_number(Path(backing.read_text().strip())) in numbers:
                return f"/dev/{backing.parts[3]} lies on it"
    return ""


def _device_number(path: Path) -> int | None:
    with contextlib.suppress(OSError):
        if stat.S_ISBLK((status := path.stat()).st_mode):
            return status.st_rdev
    return None


def _in_use(device: Path, why: str) -> HostError:
    return HostError(
        f"{device} is in use, so nothing was written to it: {why}", f"`lsblk {device}` shows more."
    )


def _erase_labels(descriptor: int) -> None:
    size_bytes = os.lseek(descriptor, 0, os.SEEK_END)
    zeros = bytes(min(_LABEL_BYTES, size_bytes))
    for offset in (0, size_bytes - len(zeros)):
        os.pwrite(descriptor, zeros, offset)
    os.fsync(descriptor)
