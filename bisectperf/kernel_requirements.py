"""What a guest or a benchmark needs of the kernel and of the root image."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

# In `Requirements.devices`, this says that the benchmark may open devices whose names are not known yet.
ANY_DEVICE = "/dev/*"


@dataclass(frozen=True)
class Requirements:
    """What a guest or a benchmark needs."""

    kconfig: Mapping[str, str] = field(default_factory=dict)  # without CONFIG_; forced into the kernel
    programs: tuple[str, ...] = ()  # inside the guest; each prints its version with --version
    directories: tuple[str, ...] = ()  # absolute paths that must lie on the scratch disk
    file_systems: Mapping[str, str] = field(default_factory=dict)  # by folder; these do not lie on it
    devices: tuple[str, ...] = ()  # paths under /dev that the benchmark opens
    overwritten: tuple[str, ...] = ()  # the devices of a real machine that it is allowed to write to
    plain_programs: tuple[str, ...] = ()  # needed too, but --version might start their work
    optional_programs: tuple[str, ...] = ()  # a guest that is made of this host's programs gets those it has
    packages: tuple[str, ...] = ()  # of Debian, for what a few files of this host cannot give
    mounts: bool = False  # cgroup2, debugfs and the others that a distribution mounts, if the kernel has them
    peer: bool = False  # another address across a NIC of the guest
    port: int = 0  # of TCP, which this host must be able to reach
    cpus: int = 1  # at the least
    of_suite: bool = False  # then a program that an image lacks fails only the benchmarks that run it

    @property
    def all_programs(self) -> tuple[str, ...]:
        """Those without which the benchmark cannot run."""
        return _joined(self.programs, self.plain_programs)

    def __or__(self, other: Requirements) -> Requirements:
        return Requirements(
            kconfig={**self.kconfig, **other.kconfig},
            programs=_joined(self.programs, other.programs),
            directories=_joined(self.directories, other.directories),
            file_systems={**self.file_systems, **other.file_systems},
            devices=_joined(self.devices, other.devices),
            overwritten=_joined(self.overwritten, other.overwritten),
            plain_programs=_joined(self.plain_programs, other.plain_programs),
            optional_programs=_joined(self.optional_programs, other.optional_programs),
            packages=_joined(self.packages, other.packages),
            mounts=self.mounts or other.mounts,
            peer=self.peer or other.peer,
            port=self.port or other.port,
            cpus=max(self.cpus, other.cpus),
            of_suite=self.of_suite or other.of_suite,
        )


def _joined(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(first + second))


def enabled(names: str) -> dict[str, str]:
    """Kernel options to build in, from a list separated by white space."""
    return dict.fromkeys(names.split(), "y")
