"""Which files of the source go into a kernel, from the records that kbuild keeps beside each object."""

from __future__ import annotations

import gzip
import json
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path

# The objects lie one level inside the source, so kbuild names every source file as ../PATH.
_SOURCE = re.compile(rb"\.\./(?<![\w./]\.\./)([\w./+,-]+)")
_MAIN_SOURCE = re.compile(rb"^source_\S+\.o := \.\./(\S+)", re.MULTILINE)
_OF_A_MODULE = re.compile(rb" -DMODULE ")
_COMPILED = (".c", ".h", ".S", ".rs", ".dts", ".dtsi")
_DOCUMENTATION = re.compile(
    r".*\.(rst|md)|MAINTAINERS|CREDITS|COPYING|README.*|\.(gitignore|mailmap|clang-format)"
)
_TOOLS = ("tools/objtool/", "tools/lib/subcmd/", "tools/build/")  # they keep records in another form


@dataclass(frozen=True)
class ObjectSources:
    """Which objects read each file. A set of objects is a number, with a bit for each of `sources`."""

    sources: Sequence[str]  # the file that each object is compiled from
    readers: Mapping[str, int]

    def reading(self, paths: Iterable[str]) -> int:
        return reduce(or_, (self.readers.get(path, 0) for path in paths), 0)

    def compiled_from(self, sources: Collection[str]) -> int:
        return sum(1 << bit for bit, source in enumerate(self.sources) if source in sources)

    def write(self, path: Path) -> None:
        readers = {name: f"{bits:x}" for name, bits in self.readers.items()}
        path.write_bytes(gzip.compress(json.dumps([self.sources, readers]).encode(), 1))

    @staticmethod
    def read(path: Path) -> ObjectSources:
        sources, readers = json.loads(gzip.decompress(path.read_bytes()))
        return ObjectSources(sources, {name: int(bits, 16) for name, bits in readers.items()})


def trace(
    objects: Path, kconfigs: Iterable[str], of_modules: Collection[str] | None = None
) -> tuple[list[str], ObjectSources]:
    """The list has the files that were read, and with a final slash the folders that make entered.

    `of_modules` are the objects of this kernel's modules, without their ending, if it has only some. The
    folder may hold others from earlier builds.
    """
    sources: list[str] = []
    readers: dict[bytes, int] = defaultdict(int)
    entered = {"./"}
    for folder, _, children in os.walk(objects):
        here = posixpath.relpath(folder, objects)
        entered.add(f"{here}/")
        for child in (child for child in children if child.endswith(".cmd")):
            record = Path(folder, child).read_bytes()
            name = posixpath.normpath(f"{here}/{child[1:].removesuffix('.o.cmd')}")
            if of_modules is not None and name not in of_modules and _OF_A_MODULE.search(record):
                continue
            main = None if here.startswith("tools") else _MAIN_SOURCE.search(record)
            bit = 1 << len(sources) if main else 0
            sources += [posixpath.normpath(main[1].decode())] if main else []
            for path in _SOURCE.findall(record):
                readers[path] |= bit
    read: dict[str, int] = defaultdict(int)
    for path, bits in readers.items():
        read[posixpath.normpath(path.decode())] |= bits
    return sorted({*read, *kconfigs, *entered}) if read else [], ObjectSources(sources, read)


def read_from_outside(folder: Path, source: Path) -> list[str]:
    """The files that the external modules in the folder have read. From Linux 6.13, paths are absolute."""
    records = b"\n".join(path.read_bytes() for path in folder.rglob(".*.cmd") if path.is_file())
    for name in (folder / "kernel/source", source, source.resolve()):
        records = records.replace(bytes(name) + b"/", b"../")
    return sorted({posixpath.normpath(path.decode()) for path in _SOURCE.findall(records)})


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
