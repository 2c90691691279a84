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
    programs: tuple[str, ...] = ()  # inside the guest
    directories: tuple[str, ...] = ()  # absolute paths that must lie on the scratch disk
    devices: tuple[str, ...] = ()  # paths under /dev that the benchmark opens

    def __or__(self, other: Requirements) -> Requirements:
        return Requirements(
            kconfig={**self.kconfig, **other.kconfig},
            programs=tuple(dict.fromkeys(self.programs + other.programs)),
            directories=tuple(dict.fromkeys(self.directories + other.directories)),
            devices=tuple(dict.fromkeys(self.devices + other.devices)),
        )


def enabled(names: str) -> dict[str, str]:
    """Kernel options to build in, from a list separated by white space."""
    return dict.fromkeys(names.split(), "y")
