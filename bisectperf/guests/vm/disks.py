"""The disks of one boot, in terms that do not depend on the hypervisor."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from bisectperf.guests.vm import after_boot
from bisectperf.guests.vm.job_file_disks import BlankDisks

DiskRole = Literal["root", "scratch", "blank", "named", "image", "modules"]


@dataclass(frozen=True)
class Disk:
    role: DiskRole
    file: str
    writes: Literal["kept", "dropped", "refused"] = "kept"  # dropped: they go to an overlay, not to the file
    format: Literal["raw", "qcow2"] = "raw"
    cache: str = "unsafe"
    iops: int | None = None
    bytes_per_s: int | None = None
    flush_time_s: float = 0  # added to each flush
    size_bytes: int = 0  # needed only with a flush time
    name: str = ""
    descriptor: int | None = None  # which the hypervisor must inherit in order to open `file`


def devices_of(
    made: Sequence[Disk], device_name: Callable[[int], str], blanks: BlankDisks
) -> after_boot.Devices:
    """The guest's names for the disks. `device_name` gives the name of the disk at each position."""

    def having(role: str) -> Mapping[str, Disk]:
        return {device_name(index): disk for index, disk in enumerate(made) if disk.role == role}

    return after_boot.Devices(
        root=next(iter(having("root"))),
        scratch=next(iter(having("scratch"))),
        blanks=blanks.placed_on(list(having("blank"))),
        named={disk.name: device for device, disk in having("named").items()},
        image=next(iter(having("image")), ""),
        modules=next(iter(having("modules")), ""),
    )
