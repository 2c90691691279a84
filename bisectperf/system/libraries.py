"""Finds the shared libraries of the host's programs, and the places where a guest's loader looks for them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.system import process

LOADER = re.compile(r"ld-(linux|musl).*")
_LIBC = "libc.so.6"
_LOADED_LATER = ("libnss_files.so.2", "libgcc_s.so.1")  # at run time, so ldd does not list them
# The name that a program asks for, and the file that answers to it. Without an arrow, the two are the same.
_LISTED = re.compile(r"^\s+(\S.*?)(?: => (\S.*?))? \(0x\w+\)$", re.MULTILINE)
_NOT_FOUND = re.compile(r"^\s+(\S+) => not found", re.MULTILINE)


def needed_by(programs: Sequence[Path], plugins: Sequence[Path] = ()) -> dict[str, Path]:
    """The host's files, by their places in the guest's root. Only a plugin may lack a library."""
    listed = _ldd(programs)
    if missing := _NOT_FOUND.search(listed):
        raise UsageError(
            f"a program for the guest needs {missing[1]}, which this host does not find",
            "Install that library, or add its folder to LD_LIBRARY_PATH.",
        )
    rows = _LISTED.findall(listed + _ldd(plugins))
    found = {name: Path(os.path.normpath(Path.cwd() / (file or name))) for name, file in rows}
    found = {name: file for name, file in found.items() if file.is_file()}  # the vDSO is no file
    places = {file: file for file in found.values()}
    # Arch's ldd shows the loader with an arrow, and programs ask for the path on its left.
    places |= {Path(name): file for name, file in found.items() if name.startswith("/")}
    if libc := found.get(_LIBC):
        # The guest has no LD_LIBRARY_PATH, and its programs are in other folders than $ORIGIN was here.
        places |= {libc.with_name(name): file for name, file in found.items() if "/" not in name}
        later = (libc.with_name(name) for name in _LOADED_LATER)
        places = {file: file for file in later if file.exists()} | places
    return {str(place.relative_to("/")): file for place, file in places.items()}


def _ldd(files: Sequence[Path]) -> str:
    """It fails for static programs and for scripts, and goes on with the next file."""
    return process.run(["ldd", *files], timeout_s=60).text if files else ""
