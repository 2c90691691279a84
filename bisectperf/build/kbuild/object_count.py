"""About how many objects a kernel config has, from its makefiles. It is only shown, so it may be rough."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from bisectperf.system.arch import Arch

_LIST = re.compile(r"([\w./-]+)-(y|m|objs)\s*[+:]?=(.*)")
_OPTION = re.compile(r"\$[({]CONFIG_(\w+)[)}]")
_FOLDER_LISTS = ("obj", "lib", "core", "drivers", "libs", "init", "net", "virt")


def estimate(source: Path, arch: Arch, options: Mapping[str, str]) -> int:
    objects: set[str] = set()
    pending, seen = [".", f"arch/{arch.folder}"], set()
    while pending:
        if (folder := pending.pop()) in seen:
            continue
        seen.add(folder)
        lists = _lists(source / folder, options)
        names = [name for key in _FOLDER_LISTS for name in lists.get(key, ())]
        for name in names:  # the list grows by the parts of composite objects
            if name.endswith("/"):
                from_top = name.startswith("arch/")
                pending.append(posixpath.normpath(name if from_top else f"{folder}/{name}"))
            elif parts := lists.pop(re.sub(r"^\$\((.*)-y\)$|\.o$", r"\1", name), None):
                names += parts
            elif name.endswith(".o"):
                objects.add(f"{folder}/{name}")
    return len(objects)


def _lists(folder: Path, options: Mapping[str, str]) -> dict[str, list[str]]:
    """The words of assignments such as `obj-y += a.o`, less those in an `ifdef` that does not hold."""
    lists: dict[str, list[str]] = {}
    for name in ("Kbuild", "Makefile"):
        text, holds = "", [True]
        with contextlib.suppress(OSError):
            text = (folder / name).read_text(errors="replace").replace("\\\n", " ")
        for line in _OPTION.sub(lambda option: options.get(option[1], "n"), text).splitlines():
            words = line.split() or [""]
            if words[0] in ("ifdef", "ifndef", "ifeq", "ifneq"):
                holds.append(_holds(words, options))
            elif words[0] == "else":
                holds[-1] = not holds[-1]
            elif words[0] == "endif":
                holds = holds[:-1] or [True]
            elif all(holds) and (match := _LIST.match(line.strip())):
                lists.setdefault(match[1], []).extend(match[3].partition("#")[0].split())
    return lists


def _holds(words: list[str], options: Mapping[str, str]) -> bool:
    if words[0].endswith("def"):
        value = options.get(words[-1].removeprefix("CONFIG_"), "n") != "n"
    else:
        left, _, right = "".join(words[1:]).strip("()").partition(",")
        value = (left or "n") == (right or "n")
    return value != words[0].startswith("ifn")
