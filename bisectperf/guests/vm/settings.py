"""The keys that the guests of all hypervisors share."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from bisectperf.config_fields.section import Role, Section
from bisectperf.config_fields.units import Bytes, FilePath, Many
from bisectperf.guests.settings import Cmdline, DiskSettings, GuestSettings, Sysctls
from bisectperf.system.arch import Arch

# With one vCPU, contention and calls between CPUs hardly show. So a small host gets two as well.
USUAL_CPUS = 2


class ScratchSettings(Section):
    size: Bytes = Field(default=8 << 30, ge=64 << 20)
    """The size of the sparse disk on which the benchmark starts."""


class VmDiskSettings(DiskSettings):
    size: Bytes | None = Field(default=None, ge=1 << 20)
    """The size of the disk, which is sparse."""
    folder: FilePath | None = None
    """The folder for the disk's file. Use it to measure the device that holds that folder."""

    @property
    def names_backing(self) -> bool:
        """Whether a key other than `device` says where the data is kept."""
        return bool(self.folder)

    def check_backing(self) -> None:
        if self.device and (self.size or self.names_backing):
            raise ValueError("a `device` is used whole, so it has no `size` and no other backing")
        if not (self.device or self.size):
            raise ValueError("a disk needs a `size`, such as 4G, or a `device`")


def _read_cpu_list(value: Any) -> tuple[int, ...]:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    cpus: list[int] = []
    for part in filter(None, text.replace(" ", "").split(",")):
        match = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError("expected a list of the host's CPUs, such as 2-3,6")
        cpus += range(int(match[1]), int(match[2] or match[1]) + 1)
    return tuple(dict.fromkeys(cpus))


class VmSettings(GuestSettings):
    memory: Bytes = Field(default=1 << 30, ge=64 << 20)
    """The guest's memory."""
    cpus: int | None = Field(default=None, ge=1, le=255)
    """The number of vCPUs. The default is 2, or 1 with `clock: instructions`."""
    pin: Annotated[tuple[int, ...], BeforeValidator(_read_cpu_list)] = ()
    """The host's CPUs to run on, such as `2-5`. Each vCPU gets one, and QEMU's other threads get the rest."""
    cmdline: Cmdline = ""
    """Text to add to the kernel's command line."""
    sysctls: Sysctls = Field(default_factory=dict)
    """Sysctls to set, such as `{vm.nr_hugepages: 512}`. The boot fails if the kernel does not grant one."""
    packages: Many[str] = ()
    """Debian packages from which to make the guest's image."""
    image: Annotated[FilePath | None, Role.COUNTS_BY_CONTENT] = None
    """Your own root folder, a tarball of one, an OCI or Docker archive, or a raw or qcow2 disk image."""
    image_name: Annotated[str, Role.COUNTS_BY_CONTENT] = ""
    """The image to take from an archive that holds several, such as `redis:7`."""
    initramfs: FilePath | None = None
    """An initramfs of your own, which serves as the image."""

    is_virtual = True

    @property
    def vcpus(self) -> int:
        return self.cpus or USUAL_CPUS

    @property
    def pinned_vcpus(self) -> list[int]:
        """The host's CPU for each vCPU. The default two share one, if `pin` names no more."""
        return list(itertools.islice(itertools.cycle(self.pin), self.vcpus))

    @property
    def has_default_image(self) -> bool:
        return not (self.packages or self.has_own_programs)

    @property
    def has_own_programs(self) -> bool:
        return bool(self.image or self.initramfs)

    def runs_hosts_copy(self, programs: Sequence[str], arch: Arch) -> bool:
        replaced = any(Path(name).name in programs for name in self.programs if "/" in name)
        return self.has_default_image and arch.native and not replaced

    @model_validator(mode="after")
    def _check_vm(self) -> Self:
        given = [key for key in ("programs", "packages", "image", "initramfs") if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(
                f"`{given[0]}` and `{given[1]}` each say where the guest's programs come from; keep one"
            )
        if self.image_name and not self.image:
            raise ValueError("`image_name` chooses among the images in the archive that `image` names")
        if self.pin and self.cpus and self.cpus > len(self.pin):
            raise ValueError(f"`pin` names {len(self.pin)} of the host's CPUs, too few for {self.cpus} vCPUs")
        return self

    @field_validator("packages")
    @classmethod
    def _check_package_names(cls, packages: tuple[str, ...]) -> tuple[str, ...]:
        for name in packages:
            if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+(=[\w.+:~-]+)?", name):
                raise ValueError(f"{name!r} is not the name of a package; write a list as [lvm2, xfsprogs]")
        return packages
