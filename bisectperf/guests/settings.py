"""The keys and checks that several kinds of guest share. Each kind adds its own in a subclass."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from bisectperf.config_fields.section import BackEndSection, InputFile, Role, Section
from bisectperf.config_fields.units import FilePath, Many, Seconds
from bisectperf.errors import UsageError
from bisectperf.options import kernel_cmdline, pasted_cmdline

if TYPE_CHECKING:
    from bisectperf.system.arch import Arch
    from bisectperf.system.host import Finding


class GuestSettings(BackEndSection):
    kind: str = "qemu"
    """Where the benchmark runs. `ssh` is a real machine, and `local` boots nothing."""
    programs: Annotated[Many[str], InputFile(in_reports=False)] = ()
    """More of the host's programs to copy into the default image, by name or path."""
    boot_timeout: Annotated[Seconds, Role.CHANGES_NO_RESULT] = 180
    """How long a boot may take."""
    host: Annotated[str, Role.NOT_A_KEY] = ""  # the machine that it runs on, if that is not this one
    pin: Annotated[tuple[int, ...], Role.NOT_A_KEY] = ()  # the CPUs that it is confined to

    boots: ClassVar[bool] = True  # if not, the benchmark runs on this host, under the host's own kernel
    is_virtual: ClassVar[bool] = False
    only_arch: ClassVar[str] = ""  # the one architecture that it can run, if there is such a limit
    prefers_hosts_arch: ClassVar[bool] = False  # whether `arch` defaults to this host's, and not to x86-64
    has_host_noise: ClassVar[bool] = False  # whether this host's CPU governor, load and swap affect it

    @property
    def has_default_image(self) -> bool:
        """Whether it has only a few programs of this host, and so no database server, for example."""
        return False

    @property
    def has_own_programs(self) -> bool:
        """Whether its programs are those of the user's own image or machine."""
        return self.boots

    def runs_hosts_copy(self, programs: Sequence[str], arch: Arch) -> bool:
        """Whether it runs the very programs that this host has under these names."""
        return False

    def diagnose(self, arch: Arch) -> Iterable[Finding]:
        """What `doctor` has to say once the guest has found the programs that it needs."""
        return ()


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"(\w[\w.@:/%\[\]-]*)?", name):
        raise ValueError("expected a plain name; options for ssh belong in ~/.ssh/config")
    return name


def _absolute(folder: str) -> str:
    if not re.fullmatch(r"(/[^/\n]+)+/?", folder):
        raise ValueError("expected an absolute path on that machine")
    return folder.rstrip("/")


PlainName = Annotated[str, AfterValidator(_plain_name)]


class RemoteSettings(Section):
    """The keys of a kind that works on another machine. Put it first among that kind's base classes."""

    host: Annotated[PlainName, Role.SITE_LOCAL] = ""
    """The real machine or Xen's dom0, as you would give it to ssh."""
    ssh_config: Annotated[FilePath | None, Role.SITE_LOCAL, Role.CHANGES_NO_RESULT] = None
    """The config file for OpenSSH, in place of `~/.ssh/config`."""
    folder: Annotated[str, AfterValidator(_absolute), Role.SITE_LOCAL] = "/var/lib/bisectperf"
    """The folder for bisectperf's files on that machine."""

    @model_validator(mode="after")
    def _check_ssh_config(self) -> Self:
        if self.ssh_config and not self.ssh_config.is_file():
            raise ValueError(f"`ssh_config`: there is no file {self.ssh_config}")
        return self


def _check_sysctls(sysctls: dict[str, str]) -> dict[str, str]:
    for name in sysctls:
        if not re.fullmatch(r"[\w-]+([./][\w-]+)+", name, re.ASCII):
            raise ValueError(f"{name!r} is not the name of a sysctl, such as vm.nr_hugepages")
    return sysctls


Sysctls = Annotated[dict[str, str], AfterValidator(_check_sysctls)]


def _only_boot_options(text: str) -> str:
    try:
        return " ".join(kernel_cmdline.words_of(text)) if pasted_cmdline.has_more_than_options(text) else text
    except UsageError as error:
        raise ValueError(str(error)) from error


Cmdline = Annotated[str, AfterValidator(_only_boot_options)]


class DiskSettings(Section):
    """An entry of `guest.disks`."""

    device: FilePath | None = None
    """A whole block device to use as the disk."""
    destroy: Annotated[bool, Role.SITE_LOCAL] = False
    """Your permission to overwrite that device."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.check_backing()
        if self.device and not self.destroy:
            raise ValueError(f"all data on {self.device} will be lost; add `destroy: true` to allow that")
        if self.destroy and not self.device:
            raise ValueError("`destroy` belongs to a `device`")
        return self

    def check_backing(self) -> None:
        """Raises ValueError unless the keys give the disk exactly one place for its data."""
        if not self.device:
            raise ValueError("a disk of this kind of guest needs a `device`")


_Disk = TypeVar("_Disk", bound=DiskSettings)


def _check_disks(disks: dict[str, _Disk]) -> dict[str, _Disk]:
    for name in disks:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise ValueError(f"{name!r} cannot name a disk: use small letters, digits and _")
    devices = [disk.device for disk in disks.values() if disk.device]
    if twice := [device for device in devices if devices.count(device) > 1]:
        raise ValueError(f"two disks are on {twice[0]}")
    return disks


Disks = Annotated[dict[str, _Disk], Field(max_length=16), AfterValidator(_check_disks)]
