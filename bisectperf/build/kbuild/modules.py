"""Builds and installs a kernel's modules: all of them, or those that answer the guest's requests."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from bisectperf.build.kbuild.make import Make, MakeFailed
from bisectperf.build.kbuild.module_lookup import ModuleLookup, name_of
from bisectperf.system import files

# modpost says `"name" [x.ko] undefined!`, and from Linux 7.3 `x.ko: symbol 'name' undefined!`.
_UNDEFINED = re.compile(r"""["'](\w+)["'](?: \[\S+\])? undefined""")


class NeedsAllModules(Exception):
    """Only `make modules` can tell whether the commit is at fault. The message says what has happened."""


@dataclass(frozen=True)
class ModuleBuild:
    """Makes single modules with kbuild's own targets, after the image. The config is not touched."""

    make: Make
    lookup: ModuleLookup
    watch: Callable[[bytes], None]

    def run(self, requests: Collection[str], likely: Collection[str]) -> list[str]:
        """Returns the modules for the requests, with all that they depend on.

        `likely` are the modules of the last build. They save rounds of make, and change no result.
        """
        wanted = self.lookup.requested(requests)
        if guessed := self.lookup.named(map(name_of, likely)) - wanted:
            try:
                return self._with_dependencies(wanted, guessed)
            except (MakeFailed, NeedsAllModules):
                pass  # the fault may lie in a module that this commit does not need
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
            names = [name for module in latest & built for name in self._dependencies(module)]
            latest = self.lookup.requested(names) - needed
            needed |= latest
        return needed

    def _dependencies(self, module: str) -> list[str]:
        """Those that modpost has found, and the soft ones that the source declares."""
        data = (self.make.objects / f"{module}.ko").read_bytes()
        lines = re.findall(rb"(?<![!-~])(?:depends|softdep)=([ -~]*)\0", data)
        return [word for word in re.split("[, ]", b" ".join(lines).decode()) if word and word[-1] != ":"]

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
        return _UNDEFINED.findall(output)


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
    make.run([*make.toolchain.prefix, "depmod", "-b", staging, release], output=staging)
