"""Which files of the source go into a kernel, from the records that kbuild keeps beside each object."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

# The objects lie one level inside the source, so kbuild names every source file as ../PATH.
_SOURCE = re.compile(rb"(?<![\w./])\.\./([\w./+,-]+)")
_COMPILED = (".c", ".h", ".S", ".rs", ".dts", ".dtsi")
_DOCUMENTATION = re.compile(
    r".*\.(rst|md)|MAINTAINERS|CREDITS|COPYING|README.*|\.(gitignore|mailmap|clang-format)"
)
_TOOLS = ("tools/objtool/", "tools/lib/subcmd/", "tools/build/")  # they keep records in another form


def trace(objects: Path, kconfigs: Iterable[str]) -> list[str]:
    """The files that were read, and with a final slash the folders that make entered."""
    names: set[bytes] = set()
    entered = {"./"}
    for folder, _, children in os.walk(objects):
        entered.add(posixpath.relpath(folder, objects) + "/")
        for child in children:
            if child.endswith(".cmd"):
                names.update(_SOURCE.findall(Path(folder, child).read_bytes()))
    read = {posixpath.normpath(name.decode()) for name in names}
    return sorted({*read, *kconfigs, *entered}) if read else []


class Dependencies:
    """What the builds of both ends have read."""

    def __init__(self, traced: Iterable[str], at_ends: set[str]) -> None:
        self._traced = set(traced)
        self._used = {f"{posixpath.dirname(path) or '.'}/" for path in self._traced}
        self._at_ends = at_ends
        self._tools = _TOOLS if _TOOLS[0] in self._traced else ()

    def __contains__(self, path: str) -> bool:
        """Whether a change to the file may well change the kernel."""
        if path in self._traced or path.startswith(self._tools):
            return True
        folder, name = posixpath.split(path)
        folder = f"{folder or '.'}/"
        # Neither end can speak for a file that exists only between them.
        if path not in self._at_ends and not _DOCUMENTATION.fullmatch(name):
            return folder in self._used
        if _DOCUMENTATION.fullmatch(name) or (name.startswith("Kconfig") and folder != "scripts/"):
            return False
        if name.endswith(("defconfig", ".config")):  # they count where a make target is the config
            return posixpath.dirname(folder[:-1]) + "/" in self._used
        return not name.endswith(_COMPILED) and folder in self._used  # makefiles, generators and their tables
