"""Makes the disks for one boot of a QEMU guest, and describes them."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import psutil

from bisectperf.built_kernel import Kernel
from bisectperf.config_fields.units import size_text
from bisectperf.errors import HostError, UsageError
from bisectperf.guests import known_disks
from bisectperf.guests.images import disk_files
from bisectperf.guests.qemu.settings import QemuDiskSettings, QemuSettings
from bisectperf.guests.vm.disks import BlankDisks, Disk, DiskRole
from bisectperf.system import files, process
from bisectperf.system.clock import Deadline
from bisectperf.system.machine import LocalRunner

_LABEL_BYTES = 8 << 20  # partition tables, LVM, RAID and file systems keep their labels this near an end
_PROBE_S = 2.0  # udev opens a device for a moment after each writer


def device_identity(device: Path) -> str:
    """For the fingerprint, since the samples of two disks do not compare."""
    folder = _sysfs_folder(device)
    disk = folder.parent if (folder / "partition").exists() else folder
    words = [f"{int((folder / 'size').read_text()) * 512} bytes"]
    for path in (folder / "start", *(disk / name for name in known_disks.SERIALS)):
        with contextlib.suppress(OSError):
            words.append(path.read_text(errors="replace").strip())
    return ", ".join(filter(None, words))


@contextlib.contextmanager
def claim_device(device: Path) -> Iterator[int]:
    """The device as a descriptor, without labels, and held so that the host cannot mount it meanwhile."""
    folder = _sysfs_folder(device)
    try:
        # The kernel refuses O_EXCL if the device or a partition is mounted, swap, or under LVM or RAID.
        descriptor = os.open(device, os.O_RDWR | os.O_EXCL)
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise _in_use(device, "it is mounted, or swap, LVM, RAID or another guest holds it") from error
        raise HostError(f"cannot open {device}: {error.strerror}") from error
    try:
        known_disks.check(LocalRunner(), "", [str(device)], also_virtual=True)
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


_HOST_RESERVE_BYTES = 1 << 30


def device_identities(settings: QemuSettings) -> dict[str, str]:
    """For the fingerprint. Raises UsageError for a folder or a device that cannot be used."""
    for name, disk in settings.disks.items():
        if disk.folder and not (disk.folder.is_dir() and os.access(disk.folder, os.W_OK)):
            raise UsageError(
                f"guest.disks.{name}.folder: {disk.folder} is not a folder that you can write to"
            )
    return {
        f"the device of disk {name}": device_identity(disk.device)
        for name, disk in settings.disks.items()
        if disk.device
    }


def automatic_backing(settings: QemuSettings, blanks: BlankDisks) -> str:
    """What `backing: auto` comes to: memory, if the host has room even when all such disks are full."""
    disks = [_scratch(settings)] * (1 + len(blanks.all)) + list(settings.disks.values())
    disks_bytes = sum(disk.size or 0 for disk in disks if _backing(disk, "memory") == "memory")
    fits = psutil.virtual_memory().available > disks_bytes + settings.memory + _HOST_RESERVE_BYTES
    return "memory" if fits else "file"


def facts(settings: QemuSettings, automatic: str) -> dict[str, str]:
    scratch = _describe(_scratch(settings), automatic)
    return {
        "scratch disk": f"{settings.scratch.file_system} on virtio, {scratch}",
        **{f"disk {name}": _describe(disk, automatic) for name, disk in settings.disks.items()},
    }


def flush_times(settings: QemuSettings) -> str:
    disks = {"the scratch disk": _scratch(settings), **settings.disks}
    return ", ".join(f"{disk.flush_time_s * 1000:g} ms on {name}" for name, disk in disks.items())


def for_dry_run(settings: QemuSettings, blanks: BlankDisks) -> list[Disk]:
    scratch = _disk("scratch", _scratch(settings), "SCRATCH")
    made = [Disk("root", "ROOT", "dropped", flush_time_s=scratch.flush_time_s), scratch]
    for role, name, disk in blanks.around(settings.disks, _scratch(settings)):
        made.append(_disk(role, disk, name.upper() or "BLANK"))
    return made


def make(
    stack: contextlib.ExitStack,
    settings: QemuSettings,
    blanks: BlankDisks,
    automatic: str,
    *,
    kernel: Kernel,
    root: Path,
    image: Path | None,
) -> list[Disk]:
    """Fresh disks that last as long as the stack, with the root first."""
    blank = partial(_blank, stack, automatic)
    scratch = _with_file_system(blank(_scratch(settings)), settings.scratch.file_system)
    made = [_overlay("root", root, scratch), replace(scratch, role="scratch")]
    for role, name, disk in blanks.around(settings.disks, _scratch(settings)):
        made.append(replace(blank(disk), role=role, name=name))
    if image:
        made.append(_overlay("image", image, scratch))
    if kernel.modules.is_dir():
        room = QemuDiskSettings(size=disk_files.room_for(kernel.modules), flush_time=0)
        modules = _with_file_system(blank(room), "ext4", kernel.modules)
        made.append(replace(modules, role="modules", writes="refused"))
    return made


def _scratch(settings: QemuSettings) -> QemuDiskSettings:
    return QemuDiskSettings(**{key: value for key, value in settings.scratch if key != "file_system"})


def _backing(disk: QemuDiskSettings, automatic: str) -> str:
    return "file" if disk.folder else automatic if disk.backing == "auto" else disk.backing


def _blank(stack: contextlib.ExitStack, automatic: str, disk: QemuDiskSettings) -> Disk:
    if disk.device:
        descriptor = stack.enter_context(claim_device(disk.device))
    else:
        assert disk.size is not None
        if disk.folder:  # a disk that fills up in mid-run would pass for the commit's fault
            files.require_space(disk.folder, disk.size, "a disk of the guest")
        in_memory = _backing(disk, automatic) == "memory"
        descriptor = stack.enter_context(disk_files.anonymous(disk.size, in_memory, disk.folder))
    made = _disk("blank", disk, disk_files.path_of(descriptor))
    return replace(made, descriptor=descriptor, size_bytes=os.lseek(descriptor, 0, os.SEEK_END))


def _disk(role: DiskRole, disk: QemuDiskSettings, file: str) -> Disk:
    return Disk(
        role,
        file,
        cache=disk.cache_mode,
        iops=disk.iops,
        bytes_per_s=disk.bandwidth,
        flush_time_s=disk.flush_time_s,
        size_bytes=disk.size or 0,
    )


def _overlay(role: DiskRole, image: Path, scratch: Disk) -> Disk:
    """A benchmark may keep its data in an image too, as a database server does."""
    kind: Literal["raw", "qcow2"] = "qcow2" if disk_files.is_qcow2(image) else "raw"
    size_bytes = disk_files.size_in_guest(image)
    disk = Disk(role, str(image), "dropped", kind, flush_time_s=scratch.flush_time_s, size_bytes=size_bytes)
    return replace(disk, iops=scratch.iops) if role == "image" else disk


def _with_file_system(disk: Disk, kind: str, contents: Path | None = None) -> Disk:
    """Only ext4 can be given contents."""
    assert disk.descriptor is not None
    if kind == "ext4":
        disk_files.make_ext4(disk.file, contents, [disk.descriptor])
    else:
        process.output([f"mkfs.{kind}", "-q", "-f", disk.file], timeout_s=600, pass_fds=[disk.descriptor])
    return replace(disk, file_system=kind)


def _describe(disk: QemuDiskSettings, automatic: str) -> str:
    if disk.size:
        place = "the host's memory" if _backing(disk, automatic) == "memory" else "the host's disk"
        words = [size_text(disk.size), f"backed by {disk.folder or place}"]
    else:
        words = [f"the host's {disk.device}"]
    words.append(f"cache={disk.cache_mode}")
    if disk.flush_time_s:
        words.append(f"{disk.flush_time_s * 1000:g} ms a flush")
    if disk.iops:
        words.append(f"at most {disk.iops} IOPS")
    if disk.bandwidth:
        words.append(f"at most {disk.bandwidth / 2**20:g} MiB/s")
    return ", ".join(words)
