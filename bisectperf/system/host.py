"""Finds out what this host has: its programs, CPUs, memory and name. `doctor` reports it as findings."""

from __future__ import annotations

import os
import platform
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bisectperf.errors import MissingPrograms
from bisectperf.system import package_names, process

# This overrides the host name. Containers on one machine may have different names, and containers on
# different machines may have the same name.
MACHINE_VARIABLE = "BISECTPERF_MACHINE"


def is_of_the_system(path: Path) -> bool:
    """Tells whether a file is the distribution's or the kernel's, and not the user's."""
    folders = r"/(bin|boot|dev|etc|lib\w*|proc|run|sbin|sys|usr(?!/local/|/src/))/"
    return bool(re.match(folders, os.path.realpath(path)))


def find_program(name: str) -> Path | None:
    found = shutil.which(name, path=process.search_path())
    return Path(found).absolute() if found else None


def require_programs(names: Iterable[str]) -> dict[str, Path]:
    found = {name: find_program(name) for name in names}
    if missing := [name for name, path in found.items() if path is None]:
        raise MissingPrograms(missing, package_names.install_hint(missing))
    return {name: path for name, path in found.items() if path}


def version_of(*argv: str) -> str:
    """Returns the first line of a program's `--version`."""
    return process.output([*argv, "--version"]).strip().partition("\n")[0]


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


def tsc_khz() -> int:
    """Returns the rate of an x86 host's time stamp counter, from which its kernel derives BogoMIPS."""
    match = re.search(r"^bogomips\s*:\s*([\d.]+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return round(float(match[1]) * 500) if match else 0


def has_cpu_flag(name: str) -> bool:
    return name in Path("/proc/cpuinfo").read_text().split()


def machine_name() -> str:
    return os.environ.get(MACHINE_VARIABLE) or platform.node() or "localhost"


def describe() -> str:
    import psutil

    model = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpus = "1 CPU" if cpu_count() == 1 else f"{cpu_count()} CPUs"
    return (
        f"{model[1] if model else platform.machine()}, {cpus}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release()}"
    )


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    text: str
    fix: str = ""
