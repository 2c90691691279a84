"""Makes the disks for one boot of a QEMU guest, and describes them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisectperf.built_kernel import Kernel
from bisectperf.config_fields.units import size_text
from bisectperf.errors import UsageError
from bisectperf.guest.images import disk_files
from bisectperf.guest.qemu import host_device
from bisectperf.guest.qemu.settings import QemuDiskSettings, QemuSettings
from bisectperf.guest.vm.disks import Disk
from bisectperf.guest.vm.job_file_disks import BlankDisks
from bisectperf.system import disk_space, host

_HOST_RESERVE_BYTES = 1 << 30


def device_identities(settings: QemuSettings) -> dict[str, str]:
    """For the fingerprint. Raises UsageError for a folder or a device that cannot be used."""
    for name, disk in settings.disks.items():
        if disk.folder and not (disk.folder.is_dir() and os.access(disk.folder, os.W_OK)):
            raise UsageError(
                f"guest.disks.{name}.folder: {disk.folder} is not a folder that you can write to"
            )
    return {
        _device_key(name): host_device.identity(disk.device)
        for name, disk in settings.disks.items()
        if disk.device
    }


def _device_key(name: str) -> str:
    return f"the device of disk {name}"


def automatic_backing(settings: QemuSettings, blanks: BlankDisks) -> str:
    """What `backing: auto` comes to: memory, if the host has room even when all such disks are full."""
    disks = [_scratch(settings)] * (1 + len(blanks.all)) + list(settings.disks.values())
    disks_bytes = sum(disk.size or 0 for disk in disks if _backing(disk, "memory") == "memory")
    fits = host.memory_bytes("MemAvailable") > disks_bytes + settings.memory + _HOST_RESERVE_BYTES
    return "memory" if fits else "file"


def facts(settings: QemuSettings, automatic: str) -> dict[str, str]:
    return {
        "scratch disk": f"ext4 on virtio, {_describe(_scratch(settings), automatic)}",
        **{f"disk {name}": _describe(disk, automatic) for name, disk in settings.disks.items()},
    }


def make(
    stack: contextlib.ExitStack,
    settings: QemuSettings,
    blanks: BlankDisks,
    automatic: str,
    *,
    kernel: Kernel,
    root: Path,
    image: Path | None,
    identities: Mapping[str, str],
) -> list[Disk]:
    """Fresh disks that last as long as the stack, with the root first.

    `identities` is what `device_identities` gave when the bisection was opened.
    """
    blank = partial(_blank, stack, automatic)
    scratch = blank(_scratch(settings))
    made = [Disk("root", str(root), "dropped"), replace(_with_ext4(scratch), role="scratch")]
    made += [blank(_scratch(settings)) for _ in blanks.before]
    for name, disk in settings.disks.items():
        made.append(replace(blank(disk, identities.get(_device_key(name), "")), role="named", name=name))
    made += [blank(_scratch(settings)) for _ in blanks.after]
    if image:
        made.append(Disk("image", str(image), "dropped", "qcow2" if disk_files.is_qcow2(image) else "raw"))
    if kernel.modules.is_dir():
        room = QemuDiskSettings(size=disk_files.room_for(kernel.modules))
        modules = _with_ext4(blank(room), kernel.modules)
        made.append(replace(modules, role="modules", writes="refused"))
    return made


def _scratch(settings: QemuSettings) -> QemuDiskSettings:
    scratch = settings.scratch
    return QemuDiskSettings(size=scratch.size, backing=scratch.backing, cache=scratch.cache)


def _backing(disk: QemuDiskSettings, automatic: str) -> str:
    return "file" if disk.folder else automatic if disk.backing == "auto" else disk.backing


def _blank(stack: contextlib.ExitStack, automatic: str, disk: QemuDiskSettings, identity: str = "") -> Disk:
    if disk.device:
        descriptor = stack.enter_context(host_device.claim(disk.device, identity))
    else:
        assert disk.size is not None
        if disk.folder:  # a disk that fills up in mid-run would pass for the commit's fault
            disk_space.require_space(disk.folder, disk.size, "a disk of the guest")
        in_memory = _backing(disk, automatic) == "memory"
        descriptor = stack.enter_context(disk_files.anonymous(disk.size, in_memory, disk.folder))
    return replace(named("", disk, disk_files.path_of(descriptor)), role="blank", descriptor=descriptor)


def named(name: str, disk: QemuDiskSettings, file: str) -> Disk:
    return Disk("named", file, cache=disk.cache_mode, iops=disk.iops, bytes_per_s=disk.bandwidth, name=name)


def _with_ext4(disk: Disk, contents: Path | None = None) -> Disk:
    assert disk.descriptor is not None
    disk_files.make_ext4(disk.file, contents, [disk.descriptor])
    return disk


def _describe(disk: QemuDiskSettings, automatic: str) -> str:
    if disk.size:
        place = "the host's memory" if _backing(disk, automatic) == "memory" else "the host's disk"
        words = [size_text(disk.size), f"backed by {disk.folder or place}"]
    else:
        words = [f"the host's {disk.device}"]
    words.append(f"cache={disk.cache_mode}")
    if disk.iops:
        words.append(f"at most {disk.iops} IOPS")
    if disk.bandwidth:
        words.append(f"at most {disk.bandwidth / 2**20:g} MiB/s")
    return ", ".join(words)
