"""The shell and the few tools that bisectperf's own commands need, for an image that lacks them.

They are this host's, with its C library, and the image's programs see nothing of that library.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from pathlib import Path

from bisectperf.guests.images.file_tree import FileTree
from bisectperf.system import host, libraries

_OF_BUSYBOX = """
    cat chmod cmp cp dirname dmesg env grep head kill ln ls mkdir mktemp modprobe mount mv nproc nsenter
    readlink rm sed sleep sync sysctl tail tar tee tr
""".split()  # noqa: SIM905
# The shell of a static busybox prefers its applets to the image's programs, and its date lacks nanoseconds.
_PROGRAMS = ("sh", "date", "busybox")
NAMES = ("sh", "date", *_OF_BUSYBOX)
_FOLDER = "/.bisectperf"
# A first line can give a program only one argument, and Linux adds the script's path as the next. So this
# script, whose path is a list of folders, stands for `LOADER --library-path FOLDER`.
_WITH_LIBRARIES = f"{_FOLDER}/lib:none"


def programs_of_host() -> dict[str, Path]:
    return host.require_programs(_PROGRAMS)


def add(tree: FileTree, names: Iterable[str]) -> None:
    starts = {}
    for name, program in programs_of_host().items():
        tree.add_program(f"{_FOLDER}/{name}", program.read_bytes())
        starts[name] = f"{_FOLDER}/{name}"
        for place, file in libraries.needed_by([program]).items():
            copy = f"{_FOLDER}/lib/{posixpath.basename(place)}"
            tree.add_program(copy, file.read_bytes())
            if libraries.LOADER.fullmatch(posixpath.basename(place)):
                tree.add_program(_WITH_LIBRARIES, f"#!{copy} --library-path\n".encode())
                starts[name] = f"{_WITH_LIBRARIES} {_FOLDER}/{name}"
    for name in names:
        command = starts.get(name, f"{starts['busybox']} {name}")
        script = f'#!{starts["sh"]}\nexec {command} "$@"\n'
        tree.add_program("/usr/bin/env" if name == "env" else f"/bin/{name}", script.encode())
