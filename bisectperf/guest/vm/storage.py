"""The disks of one boot, in terms that do not depend on the hypervisor."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from bisectperf.built_kernel import Kernel
from bisectperf.config.guest import DiskSettings, GuestSettings
from bisectperf.config.units import size_text
from bisectperf.errors import UsageError
from bisectperf.guest.images import disk_files
from bisectperf.guest.qemu import host_device
from bisectperf.guest.vm import blank_disks, setup
from bisectperf.requirements import Requirements
from bisectperf.system import files, host

_HOST_RESERVE_BYTES = 1 << 30


@dataclass(frozen=True)
class Disk:
    role: Literal["root", "scratch", "spare", "named", "image", "modules"]
    file: str
    writes: Literal["kept", "dropped", "refused"] = "kept"  # dropped: they go to an overlay, not to the file
    format: Literal["raw", "qcow2"] = "raw"
    cache: str = "unsafe"
    iops: int | None = None
    bytes_per_s: int | None = None
    name: str = ""
    descriptor: int | None = None  # which the hypervisor must inherit in order to open `file`


def inputs(settings: GuestSettings) -> dict[str, str]:
    """Raises UsageError for a folder or a device that cannot serve."""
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


def automatic_backing(settings: GuestSettings, needs: Requirements) -> str:
    """What `backing: auto` comes to: memory, if the host has room even when all such disks are full."""
    wishes = [_scratch(settings)] * (1 + len(blank_disks.of(settings, needs).all)) + list(
        settings.disks.values()
    )
    need = sum(disk.size or 0 for disk in wishes if _backing(disk, "memory") == "memory")
    return (
        "memory"
        if host.memory_bytes("MemAvailable") > need + settings.memory + _HOST_RESERVE_BYTES
        else "file"
    )


def facts(settings: GuestSettings, automatic: str) -> dict[str, str]:
    return {
        "scratch disk": f"ext4 on virtio, {_describe(_scratch(settings), automatic)}",
        **{f"disk {name}": _describe(disk, automatic) for name, disk in settings.disks.items()},
    }


def make(
    stack: contextlib.ExitStack,
    settings: GuestSettings,
    needs: Requirements,
    automatic: str,
    *,
    kernel: Kernel,
    root: Path,
    image: Path | None,
    seen: Mapping[str, str],
) -> list[Disk]:
    """Fresh disks that last as long as the stack. The first is the root. `seen` is what `inputs` gave."""
    scratch = _blank(stack, _scratch(settings), automatic)
    made = [Disk("root", str(root), "dropped"), replace(_with_ext4(scratch), role="scratch")]
    spares = blank_disks.of(settings, needs)
    made += [_blank(stack, _scratch(settings), automatic) for _ in spares.before]
    for name, disk in settings.disks.items():
        made.append(
            replace(_blank(stack, disk, automatic, seen.get(_device_key(name), "")), role="named", name=name)
        )
    made += [_blank(stack, _scratch(settings), automatic) for _ in spares.after]
    if image:
        made.append(Disk("image", str(image), "dropped", "qcow2" if disk_files.is_qcow2(image) else "raw"))
    if kernel.modules.is_dir():
        room = DiskSettings(size=disk_files.room_for(kernel.modules))
        modules = _with_ext4(_blank(stack, room, automatic), kernel.modules)
        made.append(replace(modules, role="modules", writes="refused"))
    return made


def devices(
    made: Sequence[Disk], device_name: Callable[[int], str], spares: blank_disks.StandIns
) -> setup.Devices:
    """Where the guest finds them, given its name for the disk at each place."""

    def having(role: str) -> Mapping[str, Disk]:
        return {device_name(index): disk for index, disk in enumerate(made) if disk.role == role}

    return setup.Devices(
        root=next(iter(having("root"))),
        scratch=next(iter(having("scratch"))),
        stand_ins=spares.placed_on(list(having("spare"))),
        named={disk.name: device for device, disk in having("named").items()},
        image=next(iter(having("image")), ""),
        modules=next(iter(having("modules")), ""),
    )


def _scratch(settings: GuestSettings) -> DiskSettings:
    scratch = settings.scratch
    return DiskSettings(size=scratch.size, backing=scratch.backing, cache=scratch.cache)


def _backing(disk: DiskSettings, automatic: str) -> str:
    return "file" if disk.folder else automatic if disk.backing == "auto" else disk.backing


def _blank(stack: contextlib.ExitStack, disk: DiskSettings, automatic: str, identity: str = "") -> Disk:
    if disk.device:
        descriptor = stack.enter_context(host_device.claim(disk.device, identity))
    else:
        assert disk.size is not None
        if disk.folder:  # a disk that fills up in mid-run would pass for the commit's fault
            files.require_space(disk.folder, disk.size, "a disk of the guest")
        in_memory = _backing(disk, automatic) == "memory"
        descriptor = stack.enter_context(disk_files.anonymous(disk.size, in_memory, disk.folder))
    return replace(named("", disk, disk_files.path_of(descriptor)), role="spare", descriptor=descriptor)


def named(name: str, disk: DiskSettings, file: str) -> Disk:
    return Disk("named", file, cache=disk.cache_mode, iops=disk.iops, bytes_per_s=disk.bandwidth, name=name)


def _with_ext4(disk: Disk, contents: Path | None = None) -> Disk:
    assert disk.descriptor is not None
    disk_files.make_ext4(disk.file, contents, [disk.descriptor])
    return disk


def _describe(disk: DiskSettings, automatic: str) -> str:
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
