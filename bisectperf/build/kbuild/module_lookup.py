"""Finds modules that have not been built yet: by their name, by an alias, or by a symbol that they export."""

from __future__ import annotations

import contextlib
import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from bisectperf.build.kbuild.make import Make, MakeFailed
from bisectperf.system.git.command import Git

_ALIAS = re.compile(r"^([^:\n]+)\.c:\s*(\w*MODULE_ALIAS\w*)\s*\((.*)", re.MULTILINE)
_EXPORT = re.compile(r"^([^:\n]+)\.[cS]:.*?\bEXPORT_\w+\s*\(\s*(\w+)", re.MULTILINE)
_ALIAS_MACRO = re.compile(r'#\s*define\s+(\w*MODULE_ALIAS\w*)\((?:[^"\n]|\\\n)*"([^"\n]*)"')
_PREPROCESSED_ALIAS = re.compile(r'"alias"\s*"="((?:\s*"[^"\n]*")+)')
_STRING = re.compile(r'"([^"\n]*)"')
_TRACEPOINT = re.compile(r"^(__tracepoint_|__traceiter_|__SC[KT]__(tp_func_)?)")


def canonical(name: str) -> str:
    """modprobe takes a hyphen and an underscore for the same."""
    return name.replace("-", "_")


def name_of(module: str) -> str:
    return canonical(posixpath.basename(module))


class ModuleLookup:
    """A module is a path without its ending, as in `modules`, which gives each one's objects."""

    def __init__(self, modules: Mapping[str, Collection[str]], make: Make, git: Git) -> None:
        self._make, self._git = make, git
        self._by_alias: dict[str, set[str]] = {}  # of the requests so far
        self._by_name: dict[str, set[str]] = defaultdict(set)
        self._by_object: dict[str, set[str]] = defaultdict(set)
        for module, objects in modules.items():
            self._by_name[name_of(module)].add(module)
            for path in objects:
                self._by_object[path].add(module)

    def named(self, names: Iterable[str]) -> set[str]:
        return {module for name in names for module in self._by_name.get(canonical(name), ())}

    def requested(self, requests: Collection[str]) -> set[str]:
        """What modprobe would load for these. It tries aliases only for what is no module's name."""
        aliases = set(map(canonical, requests)) - self._by_name.keys()
        if unknown := aliases - self._by_alias.keys():
            self._by_alias |= self._with_aliases(unknown)
        return self.named(requests).union(*(self._by_alias[alias] for alias in aliases))

    def exporting(self, symbols: Iterable[str]) -> set[str]:
        names = {name for symbol in symbols for name in (symbol, _TRACEPOINT.sub("", symbol))}
        return self._modules_of(path for path, name in self._exports if name in names)

    def _modules_of(self, objects: Iterable[str]) -> set[str]:
        return {module for path in objects for module in self._by_object.get(path, ())}

    @cached_property
    def _exports(self) -> list[tuple[str, str]]:
        return _EXPORT.findall(self._git.run("grep", "-F", "EXPORT_", "--", "*.c", "*.S").text)

    @cached_property
    def _alias_strings(self) -> list[tuple[str, list[str]]]:
        """For each declaration of an alias, its object and some strings that the alias must have in it."""
        lines = self._git.run("grep", "-F", "MODULE_ALIAS", "--", "*.c").text
        macros = self._git.run("grep", "-h", "-A3", "-E", "define.*MODULE_ALIAS", "--", "include").text
        prefixes = dict(_ALIAS_MACRO.findall(macros))
        return [
            (path, _STRING.findall(rest) or [prefixes.get(macro, "")])
            for path, macro, rest in _ALIAS.findall(lines)
            if path in self._by_object
        ]

    def _with_aliases(self, requests: Collection[str]) -> dict[str, set[str]]:
        """Most aliases are put together by macros, so the preprocessor decides among the likely files."""
        likely = sorted({path for path, strings in self._alias_strings if _may_match(strings, requests)})
        if likely:
            with contextlib.suppress(MakeFailed):
                self._make("--keep-going", *(f"{path}.i" for path in likely))
        declared = [(path, alias) for path in likely for alias in self._aliases_in(path)]
        return {
            request: self._modules_of(path for path, alias in declared if fnmatch.fnmatchcase(request, alias))
            for request in requests
        }

    def _aliases_in(self, path: str) -> list[str]:
        """A file that cannot be preprocessed by itself may declare anything."""
        if not (output := self._make.objects / f"{path}.i").is_file():
            return ["*"]
        declared = _PREPROCESSED_ALIAS.findall(output.read_text("latin-1"))
        return [canonical("".join(_STRING.findall(strings))) for strings in declared]


def _may_match(strings: list[str], requests: Collection[str]) -> bool:
    pieces = [piece for string in strings for piece in re.split(r"[*?]|\[.*?\]", canonical(string))]
    return any(all(piece in request for piece in pieces) for request in requests)
