"""The keys of `build.kind: kbuild`, and the checks that need no build."""

from __future__ import annotations

import os
import platform
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from bisectperf.builders.base import BuildSettings
from bisectperf.builders.kbuild.kconfig import ConfigLayers, check_arch, read_layers
from bisectperf.config_fields.section import InputFile, Role
from bisectperf.config_fields.units import Bytes, FilePath, Many
from bisectperf.options.kconfig_file import Options
from bisectperf.system import host, process
from bisectperf.system.arch import Arch
from bisectperf.system.host import Finding
from bisectperf.system.package_names import install_hint

if TYPE_CHECKING:
    from bisectperf.system.git.repository import Repository


def _command_line(text: str) -> str:
    shlex.split(text)  # raises ValueError for an open quote
    return text.strip()


_CommandLine = Annotated[str, AfterValidator(_command_line)]
# /proc comes last, because what it holds changes when the host boots another kernel.
_RUNNING_CONFIGS = ("/boot/config-{release}", "/lib/modules/{release}/config", "/proc/config.gz")


class KbuildSettings(BuildSettings):
    config: Annotated[str, InputFile(), Role.COUNTS_BY_CONTENT] = ""
    """A kernel config, which may be gzipped, `running` for this host's, or a make target such as `defconfig`.
    The default is `kconfigs/default.config`."""
    kconfig: Annotated[str, Role.COUNTS_BY_CONTENT] = ""
    """Another name for `build.config`."""
    fragments: Annotated[Many[str], InputFile(), Role.COUNTS_BY_CONTENT] = ()
    """Config fragments, as names from `kconfigs/` or as paths. Later ones override earlier ones."""
    options: Annotated[dict[str, str], Role.COUNTS_BY_CONTENT] = Field(default_factory=dict)
    """Kernel options, such as `{XFS_FS: y, HZ: 1000}`. They override the fragments."""
    patches: Annotated[Many[str], InputFile(or_commit=True), Role.COUNTS_BY_CONTENT] = ()
    """Patch files or commits, which are applied to each commit where they fit."""
    modules: Annotated[Many[str], Role.CHANGES_NO_RESULT] = ()
    """Modules to build although the guest has not asked for them, or `all`."""
    external_modules: Annotated[Many[FilePath], InputFile(), Role.COUNTS_BY_CONTENT] = ()
    """Folders of modules from outside the tree, each with a `dkms.conf` or a kbuild makefile."""
    cc: _CommandLine = ""
    """The compiler, such as `gcc-11`. The default is gcc."""
    llvm: bool = False
    """Whether to build with `LLVM=1`."""
    make: dict[str, str] = Field(default_factory=dict)
    """Variables for make, such as `{LLVM: "-15", KCFLAGS: -O3}` or `CROSS_COMPILE`."""
    prefix: _CommandLine = ""
    """A command that make runs under. `{work}` stands for a folder that make must see at the same path."""
    ccache: Annotated[bool, Role.CHANGES_NO_RESULT] = True
    """Whether to use ccache if it is installed."""
    cache_size: Annotated[Bytes, Role.CHANGES_NO_RESULT] = 20 << 30
    """The size limit of the cache of finished kernels."""
    jobs: Annotated[int | None, Role.CHANGES_NO_RESULT] = Field(default=None, ge=1, le=4096)
    """The value of make's `-j`. The default is the number of the host's CPUs."""

    makes_kernels = True
    default_min_free_bytes = 3 << 30
    ample_free_bytes = 10 << 30
    suggested = {
        "config": ("defconfig", "a file, `running` or a make target; the default is small"),
        "fragments": (["dm-cache"], "more options, by name or path"),
    }

    def config_layers(self, folder: Path, forced: Options) -> ConfigLayers:
        return read_layers(self.config, self.fragments, self.options, folder, forced)

    def check(self, folder: Path, arch: Arch, repository: Repository) -> None:
        check_arch(self.config_layers(folder, forced={}), arch, repository)

    def diagnose(self) -> Iterator[Finding]:
        if self.prefix:  # the build runs elsewhere, such as in a container
            return
        if _lacks_header("gelf.h"):
            text = "gelf.h is missing, and most kernel configs need it"
            yield Finding("problem", text, install_hint(["gelf.h"]))
        if _lacks_header("openssl/bio.h"):
            text = "openssl/bio.h is missing, and distributions' kernel configs need it"
            yield Finding("warning", text, install_hint(["openssl/bio.h"]))
        if self.ccache and not host.find_program("ccache"):
            yield Finding("warning", "without ccache, builds take longer", install_hint(["ccache"]))

    @model_validator(mode="before")
    @classmethod
    def _take_kconfig(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and data.get("kconfig")):
            return data
        if data.get("config"):
            raise ValueError("`kconfig` is another name for `config`; keep one")
        return {**data, "config": data["kconfig"], "kconfig": ""}

    @field_validator("config")
    @classmethod
    def _find_running_config(cls, name: str, info: ValidationInfo) -> str:
        if name != "running" or (info.context and (info.context["folder"] / name).is_file()):
            return name
        places = [place.format(release=platform.release()) for place in _RUNNING_CONFIGS]
        if found := next((place for place in places if os.access(place, os.R_OK)), None):
            return found
        raise ValueError(f"none of {', '.join(places)} can be read; `sudo modprobe configs` may add the last")

    @field_validator("options")
    @classmethod
    def _check_options(cls, options: dict[str, str]) -> dict[str, str]:
        for name, value in options.items():
            if not re.fullmatch(r"\w+", name) or "\n" in value:
                raise ValueError(f"{name!r} is not a kernel option with a value on one line")
        return options

    @field_validator("modules")
    @classmethod
    def _split_modules(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        names = (name for entry in entries for name in re.split(r"[\s,]+", entry) if name)
        return tuple(name.rpartition("/")[2].partition(".ko")[0] for name in names)

    @field_validator("make")
    @classmethod
    def _check_make_variables(cls, variables: dict[str, str]) -> dict[str, str]:
        for name, value in variables.items():
            if not re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII):
                raise ValueError(f"{name!r} cannot be a variable of make")
            if name in ("O", "KBUILD_OUTPUT", "ARCH"):
                raise ValueError(f"bisectperf sets {name} itself; the key `arch` chooses the architecture")
            if name in ("CC", "LD", "HOSTCC") and not shlex.split(value):
                raise ValueError(f"{name} is empty")
        return variables


def _lacks_header(header: str) -> bool:
    if not (compiler := host.find_program("gcc") or host.find_program("clang")):
        return False
    source = f"#include <{header}>\n".encode()
    return not process.run([compiler, "-E", "-xc", "-"], stdin=source, timeout_s=60).ok
