"""Compiles a checked-out kernel and its modules, on top of the objects of earlier builds."""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from bisectperf.build import elf
from bisectperf.build.kbuild import kconfig, object_count, used_sources
from bisectperf.build.kbuild.make import Make, MakeFailed
from bisectperf.build.kbuild.option_differences import configure
from bisectperf.build.kbuild.repairs import AppliedRepairs
from bisectperf.build.workspace import Workspace
from bisectperf.built_kernel import Kernel
from bisectperf.errors import CommitError
from bisectperf.model import Subject
from bisectperf.options import kconfig_file
from bisectperf.progress import Progress
from bisectperf.system import files, hashing
from bisectperf.system.deadline import Deadline


@dataclass(frozen=True)
class Compilation:
    subject: Subject
    workspace: Workspace
    make: Make
    layers: kconfig.ConfigLayers
    progress: Progress

    @property
    def _image(self) -> Path:
        arch = self.make.toolchain.arch
        return Path("arch", arch.folder, "boot", arch.image)

    def run(self) -> None:
        """A failure on top of earlier objects counts only when it also happens without them."""
        make = self.make
        incremental = make.objects.exists()
        try:
            self._compile(make)
        except MakeFailed as failure:
            if not incremental:
                raise
            self.workspace.checkout.clean()
            fresh = replace(make, objects=files.make_empty_folder(make.source / ".retry"))
            try:
                if failure.targets and self._fails_alone(fresh, failure):
                    raise
            finally:
                files.remove(fresh.objects)
            files.remove(make.objects)
            self._compile(replace(make, deadline=Deadline(make.deadline.timeout_s)), "from clean, ")

    def collect(self, applied: AppliedRepairs, traced: bool) -> Kernel:
        """Makes a draft for the cache. With `traced`, it also lists the source files that went into it."""
        objects, draft = self.make.objects, self.workspace.draft
        if not (objects / self._image).is_file():
            raise CommitError("build", f"make succeeded, but left no {self._image}", self.make.log)
        kernel = Kernel(self.subject, files.make_empty_folder(draft / "artifacts"), hash="")
        shutil.copyfile(objects / self._image, kernel.folder / self._image.name)
        shutil.copyfile(objects / ".config", kernel.config)
        if (objects / "System.map").is_file():
            shutil.copyfile(objects / "System.map", kernel.symbols)
        options = kconfig_file.read(kernel.config)
        if options.get("MODULES") == "y":
            self._install_modules(draft / "install", kernel.modules)
            if any(repair.plain_relocations for repair in applied.workarounds):
                for module in kernel.modules.rglob("*.ko"):
                    elf.make_relocations_plain(module)
        if traced:
            in_force = (path for path, name in self._definitions() if options.get(name, "n") != "n")
            kernel.dependencies_file.write_text(
                "\n".join(used_sources.trace(objects, in_force)), errors="surrogateescape"
            )
        return replace(
            kernel,
            hash=hashing.digest_folder(kernel.folder, leave_out=(kernel.config.name, kernel.symbols.name)),
            release=(objects / "include/config/kernel.release").read_text().strip(),
            build_id=elf.build_id(objects / "vmlinux"),
            warnings=self.layers.lost_options(options, lambda: {name for _, name in self._definitions()}),
            repairs=applied.descriptions,
        )

    def _fails_alone(self, fresh: Make, failure: MakeFailed) -> bool:
        """Compiling the one failed object from nothing takes seconds, where a whole kernel takes minutes."""
        self.progress.activity(self.subject, "build", f"trying {failure.targets[0]} from clean")
        try:
            configure(fresh, self.layers)
            fresh(failure.targets[0])
        except MakeFailed as again:
            return failure.targets[0] in again.targets
        return False

    def _compile(self, make: Make, remark: str = "") -> None:
        compiled, incremental = 0, any(make.objects.glob("*/*.o"))

        def count(data: bytes) -> None:
            nonlocal compiled
            compiled += len(re.findall(rb"^  (?:CC|AS) ", data, re.MULTILINE))
            self.progress.activity(self.subject, "build", remark + _progress(compiled, total, incremental))

        self.progress.activity(self.subject, "config")
        _, options = configure(make, self.layers)
        total = object_count.estimate(make.source, make.toolchain.arch, options)
        files.remove(make.objects / self._image)
        self.progress.activity(self.subject, "build")
        targets = [self._image.name, "modules"] if options.get("MODULES") == "y" else [self._image.name]
        make(*targets, watch=count)

    def _install_modules(self, staging: Path, modules: Path) -> None:
        self.make("modules_install", f"INSTALL_MOD_PATH={staging}", "INSTALL_MOD_STRIP=1")
        (staging / "lib/modules").rename(modules)
        files.remove(staging)
        for link in [*modules.glob("*/build"), *modules.glob("*/source")]:
            link.unlink()

    def _definitions(self) -> list[tuple[str, str]]:
        """Each option of this architecture, after the file that defines it."""
        git, arch = self.workspace.checkout.git, self.make.toolchain.arch
        found = []
        for paths in (("*Kconfig*", ":!arch/*"), ("arch/Kconfig", f"arch/{arch.folder}/*Kconfig*")):
            lines = git.run("grep", "-E", r"^\s*(menu)?config\s", "--", *paths).text
            found += re.findall(r"^([^:\n]+):\s*(?:menu)?config\s+(\w+)", lines, re.MULTILINE)
        return found


def _progress(compiled: int, total: int, incremental: bool) -> str:
    if compiled >= total:
        return f"{compiled:,} objects"
    return f"{compiled:,} of {'at most ' if incremental else ''}about {total:,} objects"
