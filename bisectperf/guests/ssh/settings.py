"""The keys of `guest.kind: ssh`."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bisectperf.config_fields.section import Role
from bisectperf.guests.settings import Cmdline, Disks, DiskSettings, GuestSettings, RemoteSettings, Sysctls


class SshSettings(RemoteSettings, GuestSettings):
    start: Literal["kexec", "grub"] = "kexec"
    """How a kernel is started. `grub` uses a one-shot menu entry and a full reboot."""
    power_cycle: Annotated[str, Role.SITE_LOCAL, Role.CHANGES_NO_RESULT] = ""
    """A command on this host that resets the machine. Without it, a hang stops bisectperf."""
    cmdline: Cmdline = ""
    sysctls: Sysctls = Field(default_factory=dict)
    disks: Disks[DiskSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_host(self) -> Self:
        if not self.host:
            raise ValueError("`kind: ssh` needs `host`, the machine that may be restarted")
        return self
