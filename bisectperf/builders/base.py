"""What every builder is given and what it must do, with the keys that all kinds of build share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Protocol

from bisectperf.built_kernel import Kernel
from bisectperf.config_fields.section import BackEndSection, Role
from bisectperf.config_fields.units import Bytes, Seconds
from bisectperf.kernel_requirements import Requirements
from bisectperf.model import OptionDifferences, Subject
from bisectperf.progress import Progress
from bisectperf.system.arch import X86_64, Arch
from bisectperf.system.sandbox import Sandbox, no_sandbox

if TYPE_CHECKING:
    from bisectperf.system.git.repository import Repository
    from bisectperf.system.host import Finding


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
    external_modules: Annotated[tuple[Path, ...], Role.NOT_A_KEY] = ()

    makes_kernels: ClassVar[bool] = False  # whether what it builds can only be measured by booting it
    default_min_free_bytes: ClassVar[int] = 16 << 20  # for the first build
    ample_free_bytes: ClassVar[int] = 1 << 30  # `doctor` warns if the disk has less

    def check(self, folder: Path, arch: Arch, repository: Repository) -> None:
        """Raises UsageError for a mistake that would otherwise show only after the first build."""

    def diagnose(self) -> Iterable[Finding]:
        """What `doctor` has to say once the builder has found the programs that it needs."""
        return ()


@dataclass(frozen=True)
class BuildContext:
    settings: BuildSettings
    folder: Path  # what relative paths start from
    repository: Repository
    requirements: Requirements
    private: Path  # a folder for what only this bisection may use
    progress: Progress
    arch: Arch = X86_64
    config: Path | None = None  # the old end's kernel config, if the ends have their own
    patch_file: Callable[[str], Path] = Path  # finds the diff with an id
    inputs: Callable[[], str] = str  # a digest of the files of this host that the build's commands read
    sandbox: Callable[[], Sandbox] = no_sandbox  # for a subject that is `sandboxed`
    is_strangers: Callable[[str], bool] = lambda commit: False

    def has_strangers_code(self, subject: Subject) -> bool:
        return subject.sandboxed and (bool(subject.patch) or self.is_strangers(subject.commit))

    def patch_of(self, subject: Subject) -> Path | None:
        return self.patch_file(subject.patch) if subject.patch else None


class Builder(Protocol):
    def cover(self, ends: Sequence[str], *, trace: bool = True) -> None:
        """Settles what holds for the whole range. Raises UsageError if an end plainly cannot be built.

        With `trace`, the kernels of the ends come with the list of the files that went into them.
        """

    def fingerprint(self) -> dict[str, str]:
        """Its part of the fingerprint: what affects the result besides the commit and the settings."""

    def facts(self) -> dict[str, str]:
        """What reports say about the build."""

    def toolchain(self) -> dict[str, str]:
        """The part of the fingerprint that depends on this machine."""
        return {}

    def picked_commits(self, commit: str) -> list[str]:
        """Other commits whose changes a build of this one may take."""
        return []

    def describe(self, commit: str) -> list[str]:
        """The commands that would build it."""

    def cached_trees(self) -> set[str]:
        """The git trees that need no build."""
        return set()

    def patches_left_out(self, commit: str) -> dict[str, str]:
        """The entries of `build.patches` that a build of the commit would not get, with the reasons."""
        return {}

    def option_differences(self, commit: str, config: Path | None) -> OptionDifferences:
        """How the new end's kernel config differs from the old end's, on this commit."""

    def is_self_contained(self, kernel: Kernel) -> bool:
        """Whether its folder holds all of it. If not, the next build of anything overwrites the rest."""

    def build(
        self, subject: Subject, log: Path, *, reuse: bool = True, modules: Collection[str] | None = None
    ) -> Kernel:
        """Raises CommitError if the subject cannot be built. Without `reuse`, the cache is not consulted.

        If `modules` is given, it may leave out those modules that have none of these names and aliases.
        """

    def close(self) -> None: ...
