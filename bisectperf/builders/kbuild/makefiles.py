"""Which objects and modules a kernel config has, read from the makefiles without running make.

It understands the assignments and conditions that kbuild's makefiles commonly have. Where it cannot decide
a condition, it takes both branches, so it lists too much rather than too little.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bisectperf.system.arch import Arch

_ASSIGNMENT = re.compile(r"(?:export +)?([\w./-]+)\s*([+:?]?)=(.*)")
_OPTION = re.compile(r"\$[({]CONFIG_(\w+)(?::(\w)=(\w?))?[)}]")
_VARIABLE = re.compile(r"\$[({]([\w./-]+)[)}]")
_FUNCTION = re.compile(r"\$\((subst|addprefix|if|or|filter) ([^()$]*)\)")
_FOLDER_LISTS = ("obj", "lib", "core", "drivers", "libs", "init", "net", "virt")
_MOST_INCLUDES = 200  # from one makefile, which may well include itself


@dataclass(frozen=True)
class Objects:
    """All paths are relative to the top of the tree, and have no ending."""

    built_in: set[str] = field(default_factory=set)
    modules: dict[str, set[str]] = field(default_factory=dict)  # each with its objects

    @property
    def count(self) -> int:
        return len(self.built_in.union(*self.modules.values()))


def read(source: Path, arch: Arch, options: Mapping[str, str]) -> Objects:
    found, pending, seen = Objects(), [".", f"arch/{arch.folder}"], set()
    while pending:
        if (folder := pending.pop()) in seen:
            continue
        seen.add(folder)
        makefile = _Makefile(source, folder, arch, options)
        for kind, name in makefile.goals():
            path = posixpath.normpath(name if name.startswith("arch/") else f"{folder}/{name}")
            if not _is_inside(path):
                continue
            if name.endswith("/"):
                pending.append(path)
            elif name.endswith(".o"):
                parts = {posixpath.normpath(f"{folder}/{part}") for part in makefile.parts(name[:-2])}
                if kind == "obj-m":
                    found.modules[path[:-2]] = parts
                else:
                    found.built_in.update(parts)
    return found


def _is_inside(path: str) -> bool:
    """A stranger's makefile must not make us read or copy the host's files."""
    return posixpath.normpath(path).split("/")[0] not in ("", "..")


class _Makefile:
    def __init__(self, source: Path, folder: str, arch: Arch, options: Mapping[str, str]) -> None:
        self._source, self._options = source, options
        self._variables = {"srctree": ".", "src": folder, "obj": folder, "SRCARCH": arch.folder, "BITS": "64"}
        self._includes_left = _MOST_INCLUDES
        has_both = folder in (".", f"arch/{arch.folder}")  # elsewhere, kbuild prefers the Kbuild
        names = [name for name in ("Kbuild", "Makefile") if (source / folder / name).is_file()]
        for name in names if has_both else names[:1]:
            self._read(f"{folder}/{name}")

    def goals(self) -> Iterator[tuple[str, str]]:
        """Each folder and object that it builds, after the name of its list."""
        for kind in (f"{start}-{end}" for start in _FOLDER_LISTS for end in "ym"):
            yield from ((kind, name) for name in self._variables.get(kind, "").split())

    def parts(self, name: str) -> list[str]:
        """The objects that a composite one is linked from, or else itself."""
        lists = (self._variables.get(f"{name}-{end}", "") for end in ("objs", "y", "m"))
        words = self._expanded(" ".join(lists)).split()
        return [word[:-2] for word in words if word.endswith(".o")] or [name]

    def _read(self, path: str) -> None:
        text = ""
        with contextlib.suppress(OSError):
            text = (self._source / path).read_text(errors="replace").replace("\\\n", " ")
        holds: list[bool | None] = []  # of each open condition; None if it cannot be decided
        for raw in text.splitlines():
            line = _OPTION.sub(self._option, raw.partition("#")[0]).strip()
            first, _, rest = line.replace("\t", " ").partition(" ")
            if first in ("ifdef", "ifndef", "ifeq", "ifneq"):
                holds.append(self._holds(first, rest.strip()))
            elif first == "else" and holds:
                holds[-1] = None if holds[-1] is None or (rest and not holds[-1]) else not holds[-1]
            elif first == "endif":
                holds = holds[:-1]
            elif False in holds:
                continue
            elif first == "include" and self._includes_left and "scripts/" not in rest:
                self._includes_left -= 1
                for name in filter(_is_inside, self._expanded(rest).split()):
                    self._read(name)
            elif match := _ASSIGNMENT.fullmatch(self._expanded(line)):
                name, sign, value = match.groups()
                adds = sign == "+" or None in holds
                self._variables[name] = f"{self._variables.get(name, '') if adds else ''} {value}".strip()

    def _holds(self, keyword: str, condition: str) -> bool | None:
        """Only options decide, since other variables may come from a branch that make does not take."""
        left, comma, right = condition[1:-1].partition(",")
        if keyword.endswith("def") and condition.startswith("CONFIG_"):
            value = self._options.get(condition.removeprefix("CONFIG_"), "n") != "n"
        elif comma and condition.startswith("(") and "$" not in condition:
            value = left.strip() == right.strip()
        else:
            return None
        return value != keyword.startswith("ifn")

    def _expanded(self, text: str) -> str:
        """What is not known stays as it is."""
        if "$" not in text:
            return text
        text = _VARIABLE.sub(lambda found: self._variables.get(found[1], found[0]), text)
        while (shorter := _FUNCTION.sub(_call, text)) != text:
            text = shorter
        return text

    def _option(self, found: re.Match[str]) -> str:
        value = self._options.get(found[1], "n")
        return "" if value == "n" else found[3] if value == found[2] else value


def _call(found: re.Match[str]) -> str:
    first, second, third = [*found[2].split(","), "", ""][:3]
    match found[1]:
        case "subst":
            return third.replace(first, second) if first else third
        case "addprefix":
            return " ".join(first.strip() + word for word in second.split())
        case "if":
            return second if first.strip() else third
        case "or":
            return first.strip() or second.strip() or third.strip()
    return found[0] if "%" in first else " ".join(word for word in second.split() if word in first.split())
