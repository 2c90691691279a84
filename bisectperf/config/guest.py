"""The `guest` section of the config."""

from __future__ import annotations

import ipaddress
import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from bisectperf.config.section import Section, check_kind
from bisectperf.config.units import Bytes, FilePath, Many, Seconds

Backing = Literal["auto", "memory", "file"]
Cache = Literal["unsafe", "writeback", "writethrough", "none", "directsync"]

_DIRECT = ("none", "directsync")  # they open the backing with O_DIRECT, which memory does not allow
_VIRTUAL = ("memory", "cpus", "pin", "cmdline", "sysctls", "scratch", "disks", "packages", "image")
_KEYS_BY_KIND = {
    "qemu": (*_VIRTUAL, "clock", "accelerator"),
    "xen": (*_VIRTUAL, "host", "ssh_config", "folder", "mode", "bridge", "address"),
    "ssh": ("cmdline", "sysctls", "disks", "host", "ssh_config", "folder", "start", "power_cycle"),
}
_DISK_KEYS_BY_KIND = {
    "qemu": ("size", "folder", "backing", "cache", "iops", "bandwidth"),
    "xen": ("size", "folder", "volume_group"),
}


class ScratchSettings(Section):
    size: Bytes = Field(default=8 << 30, ge=64 << 20)
    backing: Backing = "auto"
    cache: Cache = "unsafe"

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.cache in _DIRECT and self.backing != "file":
            raise ValueError(f"`cache: {self.cache}` needs `backing: file`")
        return self


class DiskSettings(Section):
    size: Bytes | None = Field(default=None, ge=1 << 20)
    backing: Backing = "auto"
    folder: FilePath | None = None
    volume_group: str = Field(default="", pattern=r"^(\w[\w+.-]*)?$")
    device: FilePath | None = None
    destroy: bool = False
    cache: Cache | None = None
    iops: int | None = Field(default=None, ge=1, le=10**9)
    bandwidth: Bytes | None = None

    @property
    def cache_mode(self) -> Cache:
        return self.cache or ("none" if self.device else "unsafe")

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.device:
            if self.size or self.folder or self.volume_group or self.backing != "auto":
                raise ValueError("a `device` is used whole, so it has no `size` and no other backing")
            if not self.destroy:
                raise ValueError(f"all data on {self.device} will be lost; add `destroy: true` to allow that")
        elif not self.size:
            raise ValueError("a disk needs a `size`, such as 4G, or a `device`")
        elif self.destroy:
            raise ValueError("`destroy` belongs to a `device`")
        elif self.folder and self.volume_group:
            raise ValueError("`folder` excludes `volume_group`")
        elif self.folder and self.backing == "memory":
            raise ValueError("`folder` excludes `backing: memory`")
        elif self.cache in _DIRECT and not (self.folder or self.backing == "file"):
            raise ValueError(f"`cache: {self.cache}` needs `backing: file`, a `folder` or a `device`")
        return self


class GuestSettings(Section):
    kind: Literal["qemu", "xen", "ssh", "local"] = "qemu"
    clock: Literal["host", "instructions"] = "host"
    accelerator: Literal["auto", "kvm", "tcg"] = "auto"
    memory: Bytes = Field(default=1 << 30, ge=64 << 20)
    cpus: int | None = Field(default=None, ge=1, le=255)
    pin: tuple[int, ...] = ()
    cmdline: str = ""
    sysctls: dict[str, str] = Field(default_factory=dict)
    programs: Many[str] = ()
    packages: Many[str] = ()
    image: FilePath | None = None
    scratch: ScratchSettings = ScratchSettings()
    disks: dict[str, DiskSettings] = Field(default_factory=dict, max_length=16)
    boot_timeout: Seconds = 180
    qemu: str = ""
    host: str = ""
    ssh_config: FilePath | None = None
    folder: str = "/var/lib/bisectperf"
    mode: Literal["pv", "pvh"] = "pv"
    bridge: str = ""
    address: str = ""
    start: Literal["kexec", "grub"] = "kexec"
    power_cycle: str = ""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_kind(self, self.kind, _KEYS_BY_KIND)
        for disk in self.disks.values():
            check_kind(disk, self.kind, _DISK_KEYS_BY_KIND)
        check_kind(self.scratch, self.kind, {"qemu": ("backing", "cache")})
        if self.kind == "ssh" and not self.host:
            raise ValueError("`kind: ssh` needs `host`, the machine that may be restarted")
        if bool(self.bridge) != bool(self.address):
            raise ValueError("`bridge` and `address` go together; without them, a private bridge is made")
        if self.ssh_config and not self.ssh_config.is_file():
            raise ValueError(f"`ssh_config`: there is no file {self.ssh_config}")
        if self.clock == "instructions" and self.accelerator == "kvm":
            raise ValueError("`clock: instructions` needs emulation, so it excludes `accelerator: kvm`")
        if len(given := [key for key in ("programs", "packages", "image") if getattr(self, key)]) > 1:
            raise ValueError(
                f"`{given[0]}` and `{given[1]}` each say where the guest's programs come from; keep one"
            )
        if self.pin and self.cpus and self.cpus > len(self.pin):
            raise ValueError(f"`pin` names {len(self.pin)} of the host's CPUs, too few for {self.cpus} vCPUs")
        return self

    @field_validator("host", "bridge")
    @classmethod
    def _one_word(cls, word: str) -> str:
        if not re.fullmatch(r"(\w[\w.@:/%\[\]-]*)?", word):
            raise ValueError("expected a plain name; options for ssh belong in ~/.ssh/config")
        return word

    @field_validator("folder")
    @classmethod
    def _absolute(cls, folder: str) -> str:
        if not re.fullmatch(r"(/[^/\n]+)+/?", folder):
            raise ValueError("expected an absolute path on that machine")
        return folder.rstrip("/")

    @field_validator("address")
    @classmethod
    def _address_with_prefix(cls, address: str) -> str:
        if address and "/" not in address:
            raise ValueError("expected an IPv4 address with its prefix length, such as 192.0.2.7/24")
        return address and ipaddress.IPv4Interface(address).with_prefixlen

    @field_validator("pin", mode="before")
    @classmethod
    def _cpu_list(cls, value: Any) -> Any:
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        cpus: list[int] = []
        for part in filter(None, text.replace(" ", "").split(",")):
            match = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part)
            if not match or int(match[1]) > int(match[2] or match[1]):
                raise ValueError("expected a list of the host's CPUs, such as 2-3,6")
            cpus += range(int(match[1]), int(match[2] or match[1]) + 1)
        return tuple(dict.fromkeys(cpus))

    @field_validator("sysctls")
    @classmethod
    def _sysctl_names(cls, sysctls: dict[str, str]) -> dict[str, str]:
        for name in sysctls:
            if not re.fullmatch(r"[\w-]+([./][\w-]+)+", name, re.ASCII):
                raise ValueError(f"{name!r} is not the name of a sysctl, such as vm.nr_hugepages")
        return sysctls

    @field_validator("packages")
    @classmethod
    def _package_names(cls, packages: tuple[str, ...]) -> tuple[str, ...]:
        for name in packages:
            if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+(=[\w.+:~-]+)?", name):
                raise ValueError(f"{name!r} is not the name of a package; write a list as [lvm2, xfsprogs]")
        return packages

    @field_validator("disks")
    @classmethod
    def _disk_names(cls, disks: dict[str, DiskSettings]) -> dict[str, DiskSettings]:
        for name in disks:
            if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                raise ValueError(f"{name!r} cannot name a disk: use small letters, digits and _")
        devices = [disk.device for disk in disks.values() if disk.device]
        if twice := [device for device in devices if devices.count(device) > 1]:
            raise ValueError(f"two disks are on {twice[0]}")
        return disks
