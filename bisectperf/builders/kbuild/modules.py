"""Builds and installs a kernel's modules: all of them, or those that answer the guest's requests."""

from __future__ import annotations

import contextlib
import fnmatch
import posixpath
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bisectperf.builders.kbuild.toolchain import Make, MakeFailed
from bisectperf.system import files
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
    return canonical(posixpath.basename(module).removesuffix(".ko"))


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


# modpost says `"name" [x.ko] undefined!`, and from Linux 7.3 `x.ko: symbol 'name' undefined!`.
UNDEFINED = re.compile(r"""["'](\w+)["'](?: \[\S+\])? undefined""")


def dependencies(modules: Collection[Path]) -> set[str]:
    """The other modules that they need, as modpost has found them or as their source declares."""
    pattern = rb"(?<![!-~])(?:depends|softdep)=([ -~]*)\0"
    lines = (line for module in modules for line in re.findall(pattern, module.read_bytes()))
    words = re.split("[, ]", canonical(b" ".join(lines).decode()))
    return {word for word in words if word and word[-1] != ":"} - {name_of(one.name) for one in modules}


class NeedsAllModules(Exception):
    """Only `make modules` can tell whether the commit is at fault. The message says what has happened."""


@dataclass(frozen=True)
class ModuleBuild:
    """Makes single modules with kbuild's own targets, after the image. The config is not touched."""

    make: Make
    lookup: ModuleLookup
    watch: Callable[[bytes], None]
    likely: Collection[str]  # the modules of the last build; they save rounds of make, and change no result

    def prepare_for_external(self) -> None:
        """Makes what `make modules` would leave for them. Modules that are built later add their symbols."""
        make, modpost = self.make, self.make.source / "scripts/Makefile.modpost"
        make("modules_prepare")
        if modpost.is_file() and "vmlinux.symvers" in modpost.read_text("latin-1"):  # from Linux 5.8
            files.remove(make.objects / ".Module.symvers.cmd")  # or kbuild could take it for its own
            shutil.copyfile(make.objects / "vmlinux.symvers", make.objects / "Module.symvers")

    def run(self, requests: Collection[str]) -> list[str]:
        """Returns the modules for the requests, with all that they depend on."""
        wanted = self.lookup.requested(requests)
        if guessed := self.lookup.named(map(name_of, self.likely)) - wanted:
            # The fault may lie in a module that this commit does not need.
            with contextlib.suppress(MakeFailed, NeedsAllModules):
                return self._with_dependencies(wanted, guessed)
        return self._with_dependencies(wanted, set())

    def _with_dependencies(self, wanted: set[str], guessed: set[str]) -> list[str]:
        built = wanted | guessed
        while built:
            undefined = self._build(sorted(built))
            if more := self.lookup.exporting(undefined) - built:
                built |= more
                continue
            if undefined:
                raise NeedsAllModules(f"no module is known to export {undefined[0]}")
            needed = self._closure(wanted, built)
            if needed <= built:
                return sorted(needed)
            built |= needed
        return []

    def _closure(self, wanted: set[str], built: set[str]) -> set[str]:
        needed, latest = set(wanted), wanted
        while latest:
            names = dependencies([self.make.objects / f"{module}.ko" for module in latest & built])
            latest = self.lookup.requested(names) - needed
            needed |= latest
        return needed

    def _build(self, modules: list[str]) -> list[str]:
        """Returns the symbols that nothing exports so far. modpost names only the first few."""
        make, targets = self.make, [f"{module}.ko" for module in modules]
        # Before Linux 5.4, each target runs modpost, on the modules that .tmp_versions lists by then.
        makefile = (make.source / "Makefile").read_text("latin-1")
        if not (takes_several := "single-ko" in makefile) and "MODVERDIR" not in makefile:
            raise NeedsAllModules("its kbuild does not link single modules against each other")
        for name in () if takes_several else (".tmp_versions", *targets):
            files.remove(make.objects / name)
        try:
            for some in [targets] if takes_several else [[target] for target in targets]:
                output = make("KBUILD_MODPOST_WARN=1", *some, watch=self.watch)
        except MakeFailed as failure:
            if any(not target.endswith(".mod.o") for target in failure.targets):
                raise
            raise NeedsAllModules(f"make fails on single modules ({failure})") from failure
        if missing := [target for target in targets if not (make.objects / target).is_file()]:
            raise NeedsAllModules(f"make has not made {missing[0]}")
        return UNDEFINED.findall(output)


def install_all(make: Make, staging: Path) -> None:
    make("modules_install", f"INSTALL_MOD_PATH={staging}", "INSTALL_MOD_STRIP=1", output=staging)
    for link in [*staging.glob("lib/modules/*/build"), *staging.glob("lib/modules/*/source")]:
        link.unlink()


def install_some(make: Make, staging: Path, release: str, modules: Iterable[str]) -> None:
    """`make modules_install` insists on all of them."""
    folder = files.make_empty_folder(staging / "lib/modules" / release)
    paths = [f"{module}.ko" for module in modules]
    for path in paths:
        (folder / "kernel" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(make.objects / path, folder / "kernel" / path)
    (folder / "modules.order").write_text("".join(f"kernel/{path}\n" for path in paths))
    if (make.source / "scripts/Makefile.modbuiltin").exists():  # before Linux 5.6, the image comes without
        make("modules.builtin")
    for listing in make.objects.glob("modules.builtin*"):
        shutil.copyfile(listing, folder / listing.name)


def write_index(make: Make, staging: Path, release: str) -> None:
    make.run([*make.toolchain.prefix, "depmod", "-b", staging, release], output=staging)
