"""The keys and checks that all kinds of build share. Each kind adds its own in a subclass."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

from bisectperf.config_fields.section import BackEndSection, Role
from bisectperf.config_fields.units import Bytes, Seconds

if TYPE_CHECKING:
    from bisectperf.system.arch import Arch
    from bisectperf.system.doctor_findings import Finding
    from bisectperf.system.git.repository import Repository


class BuildSettings(BackEndSection):
    kind: str = "kbuild"
    """How to build. It is `command` if the key of that name is set."""
    incremental: Annotated[bool, Role.CHANGES_NO_RESULT] = True
    """Whether a build may start from what the last one has left."""
    timeout: Annotated[Seconds, Role.CHANGES_NO_RESULT] = 4 * 3600
    """A build that takes longer counts as failed."""
    min_free: Annotated[Bytes | None, Role.CHANGES_NO_RESULT] = None
    """The disk space that a build needs. By default it is 3G for the first kernel, then 1G, and 16M for a
    command."""
    patches: Annotated[tuple[str, ...], Role.NOT_A_KEY] = ()
    modules: Annotated[tuple[str, ...], Role.NOT_A_KEY] = ()

    makes_kernels: ClassVar[bool] = False  # whether what it builds can only be measured by booting it
    default_min_free_bytes: ClassVar[int] = 16 << 20  # for the first build
    ample_free_bytes: ClassVar[int] = 1 << 30  # `doctor` warns if the disk has less

    def check(self, folder: Path, arch: Arch, repository: Repository) -> None:
        """Raises UsageError for a mistake that would otherwise show only after the first build."""

    def diagnose(self) -> Iterable[Finding]:
        """What `doctor` has to say once the builder has found the programs that it needs."""
        return ()
