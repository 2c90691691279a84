"""The keys of `guest.kind: xen`."""

from __future__ import annotations

import ipaddress
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from bisectperf.config_fields.section import Role
from bisectperf.guests.settings import Disks, PlainName, RemoteSettings
from bisectperf.guests.vm.settings import ScratchSettings, VmDiskSettings, VmSettings


class XenDiskSettings(VmDiskSettings):
    volume_group: str = Field(default="", pattern=r"^(\w[\w+.-]*)?$")
    """The volume group in which to make the disk as a logical volume."""

    @property
    def names_backing(self) -> bool:
        return bool(self.folder or self.volume_group)

    def check_backing(self) -> None:
        super().check_backing()
        if self.folder and self.volume_group:
            raise ValueError("`folder` excludes `volume_group`")


class XenSettings(RemoteSettings, VmSettings):
    mode: Literal["pv", "pvh"] = "pv"
    """The type of the domain."""
    bridge: Annotated[PlainName, Role.SITE_LOCAL] = ""
    """A bridge of dom0 to attach the guest to. Without it, the guest has no route out."""
    address: Annotated[str, Role.SITE_LOCAL] = ""
    """The guest's IPv4 address on that bridge, such as `192.0.2.7/24`, which dom0 must be able to reach."""
    scratch: ScratchSettings = Field(default_factory=ScratchSettings)
    disks: Disks[XenDiskSettings] = Field(default_factory=dict)

    only_arch = "x86_64"

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        if bool(self.bridge) != bool(self.address):
            raise ValueError("`bridge` and `address` go together; without them, a private bridge is made")
        return self

    @field_validator("address")
    @classmethod
    def _with_prefix_length(cls, address: str) -> str:
        if address and "/" not in address:
            raise ValueError("expected an IPv4 address with its prefix length, such as 192.0.2.7/24")
        return address and ipaddress.IPv4Interface(address).with_prefixlen
