"""A finished build, as a builder hands it to a guest."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bisectperf.model import Subject

READ_FILES = "reads"
OBJECT_SOURCES = "reads-by-object.gz"
EXTERNAL_MODULES = "updates/bisectperf"  # in /lib/modules/RELEASE, with a folder for each of the user's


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
    preemption: str = ""  # this and the next are explained in model.Build
    changed_options: Mapping[str, str] = field(default_factory=dict)
    cmdline: str = ""  # this and the next: what the subject is booted with, on top of the guest's own
    sysctls: Mapping[str, str] = field(default_factory=dict)
    ends_boot_options: tuple[str, ...] = ()  # by name; of these, it is to have only what `cmdline` has
    module_requests: tuple[str, ...] | None = None  # this and the next are explained in model.Build
    objects: int = 0
    sandboxed: bool = False  # also if only the queue that it is measured with makes it so

    def may_lack(self, module_requests: Collection[str]) -> bool:
        return self.module_requests is not None and not set(module_requests) <= set(self.module_requests)

    @property
    def image(self) -> Path:
        return self.folder / ("Image" if (self.folder / "Image").exists() else "bzImage")

    @property
    def dependencies_file(self) -> Path:
        """The list of the source files that went into it. Only the kernel of an end has one."""
        return self.folder.with_name(READ_FILES)

    @property
    def object_sources_file(self) -> Path:
        """The same for each object."""
        return self.folder.with_name(OBJECT_SOURCES)

    @property
    def config(self) -> Path:
        return self.folder / "config"

    @property
    def symbols(self) -> Path:
        """The System.map, which names the functions in a profile. A kernel may lack it."""
        own = self.folder / "System.map"  # as a build command leaves it
        return own if own.exists() else self.folder / "symbols"

    @property
    def modules(self) -> Path:
        """The contents of /lib/modules. Absent if the kernel has none."""
        return self.folder / "modules"

    @property
    def external_modules(self) -> list[list[str]]:
        """For each folder of `build.external_modules`, the names of its modules."""
        folders = sorted(self.modules.glob(f"*/{EXTERNAL_MODULES}/*"))
        return [sorted(path.stem for path in folder.glob("*.ko")) for folder in folders]
