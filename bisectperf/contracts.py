"""What builders, guests and benchmarks hand to each other, since none of them imports another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bisectperf.model import Subject

ANY_DEVICE = "/dev/*"  # among `Requirements.devices`: it may open some whose names cannot be told beforehand


@dataclass(frozen=True)
class Requirements:
    """What a guest or a benchmark needs."""

    kconfig: Mapping[str, str] = field(default_factory=dict)  # without CONFIG_; forced into the kernel
    programs: tuple[str, ...] = ()  # inside the guest
    directories: tuple[str, ...] = ()  # absolute paths that must lie on the scratch disk
    devices: tuple[str, ...] = ()  # paths under /dev that the benchmark opens

    def __or__(self, other: Requirements) -> Requirements:
        return Requirements(
            {**self.kconfig, **other.kconfig},
            tuple(dict.fromkeys(self.programs + other.programs)),
            tuple(dict.fromkeys(self.directories + other.directories)),
            tuple(dict.fromkeys(self.devices + other.devices)),
        )


def enabled(names: str) -> dict[str, str]:
    """Kernel options to build in, from a list separated by white space."""
    return dict.fromkeys(names.split(), "y")


@dataclass(frozen=True)
class Kernel:
    """A finished build. `folder` is what commands see as $BISECTPERF_ARTIFACTS."""

    subject: Subject
    folder: Path
    hash: str
    release: str = ""
    build_id: str = ""  # in hex; a guest proves with it which kernel is running
    warnings: tuple[str, ...] = ()
    cached: bool = False
    banner: str = ""  # of a ready-built image, which has no vmlinux: what `uname -v` will say
    repairs: tuple[str, ...] = ()
    patches_left_out: Mapping[str, str] = field(default_factory=dict)

    @property
    def image(self) -> Path:
        return self.folder / ("Image" if (self.folder / "Image").exists() else "bzImage")

    @property
    def reads(self) -> Path:
        """The list of the source files that went into it. Only the kernel of an end has one."""
        return self.folder.with_name("reads")

    @property
    def config(self) -> Path:
        return self.folder / "config"

    @property
    def modules(self) -> Path:
        """The contents of /lib/modules. Absent if the kernel has none."""
        return self.folder / "modules"


class Progress:
    """Hears what is going on. This one does nothing with it."""

    def activity(self, subject: Subject, phase: str, detail: str = "") -> None:
        """Work on a subject has reached a phase: wait, checkout, config, build, boot or run."""

    def worker(self, name: str, subject: Subject | None, phase: str = "", detail: str = "") -> None:
        """The same, of a worker in a cluster. Without a subject, it is idle."""

    def note(self, text: str) -> None:
        """Something that the user should read."""
