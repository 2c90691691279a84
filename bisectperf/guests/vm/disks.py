"""The disks of one boot, in terms that do not depend on the hypervisor."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from bisectperf.errors import UsageError
from bisectperf.guests.vm import after_boot
from bisectperf.kernel_requirements import Requirements

_DISK = re.compile(r"/dev/(nvme\d+n\d+(p\d+)?|(sd|hd|vd|xvd)[a-z]+\d*|md\d+|disk/by-.+)")
_FIRST_LETTER = 2  # the root and the scratch disk come before all others
_MAX_DISKS = len(string.ascii_lowercase) - _FIRST_LETTER - 2  # an image and the modules come last

DiskRole = Literal["root", "scratch", "blank", "named", "image", "modules"]
_Settings = TypeVar("_Settings")


@dataclass(frozen=True)
class BlankDisks:
    """The job's names, by whether their disks come before or after those of `guest.disks`.

    A job may name the disks of `guest.disks` by their letters, so those letters must not change.
    """

    before: tuple[str, ...]  # names that this kind of guest never gives a disk
    after: tuple[str, ...]  # names that its own disks may have

    @property
    def all(self) -> tuple[str, ...]:
        return self.before + self.after

    @property
    def caveats(self) -> list[str]:
        return [f"In the guest, {device} is a blank virtual disk." for device in self.all]

    def around(
        self, named: Mapping[str, _Settings], blank: _Settings
    ) -> Iterator[tuple[DiskRole, str, _Settings]]:
        """The role, the name and the settings of the disks after the scratch disk, in the guest's order."""
        for _ in self.before:
            yield "blank", "", blank
        for name, disk in named.items():
            yield "named", name, disk
        for _ in self.after:
            yield "blank", "", blank

    def placed_on(self, blanks: Sequence[str]) -> dict[str, str]:
        """A blank disk that has one of the names already keeps it, so no link replaces another's target."""
        free = iter(blank for blank in blanks if blank not in self.all)
        return {device: device if device in blanks else next(free) for device in self.all}


def blank_disks_for_job(needs: Requirements, prefix: str, named_disks: int) -> BlankDisks:
    """The guest's disks have names that begin with `prefix`, and `guest.disks` has `named_disks` entries."""
    disks = [device for device in needs.devices if _DISK.fullmatch(device)]
    before = [device for device in disks if not device.startswith(prefix)]
    letters = string.ascii_lowercase[_FIRST_LETTER + len(before) :][:named_disks]
    declared = {prefix + letter for letter in letters}
    after = [one for one in disks if one.startswith(prefix) and one.rstrip(string.digits) not in declared]
    if (count := len(before) + named_disks + len(after)) > _MAX_DISKS:
        raise UsageError(
            f"the job and `guest.disks` need {count} disks, and a guest has room for {_MAX_DISKS}",
            "Name fewer.",
        )
    return BlankDisks(tuple(before), tuple(after))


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
    file_system: str = "ext4"  # of the scratch disk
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
        scratch_type=next(iter(having("scratch").values())).file_system,
    )
