"""Compiles a checked-out kernel and its modules, on top of the objects of earlier builds."""

from __future__ import annotations

import random
import re
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from bisectperf.builders import elf
from bisectperf.builders.kbuild import kconfig, makefiles, modules, used_sources
from bisectperf.builders.kbuild.external import ExternalBuild
from bisectperf.builders.kbuild.modules import ModuleBuild, ModuleLookup
from bisectperf.builders.kbuild.option_differences import configure
from bisectperf.builders.kbuild.repairs import AppliedRepairs
from bisectperf.builders.kbuild.toolchain import Make, MakeFailed
from bisectperf.builders.workspace import Workspace
from bisectperf.built_kernel import Kernel
from bisectperf.errors import CommitError
from bisectperf.model import Subject
from bisectperf.options import kconfig_file
from bisectperf.options.kconfig_file import Options
from bisectperf.progress import Progress
from bisectperf.system import files, hashing
from bisectperf.system.arch import Arch
from bisectperf.system.clock import Deadline

# Places a kernel's code and data at other addresses, without changing any of it.
#
# An object file of padding, which nothing calls, is linked in front of each of the main directories, and of
# each module. The other objects stay up to date, so such a build only compiles the padding and links again.


PADDING = "bisectperf_padding"
# These are never built as modules, in which kbuild would leave the padding out.
_FOLDERS = (
    *("init", "kernel", "kernel/sched", "kernel/locking", "kernel/irq", "kernel/rcu", "kernel/time"),
    *("mm", "fs", "ipc", "security", "crypto", "block", "io_uring", "lib", "net/core", "net/ipv4"),
    *("drivers/base", "drivers/block", "drivers/char", "arch/{arch}/mm"),
)
_PAGE = 4096
_SOURCE = """\
static char padding_data[{data}] __attribute__((used)) = {{ 1 }};
static char padding_bss[{bss}] __attribute__((used));

static void __attribute__((used)) padding_text(void)
{{
\t__asm__ __volatile__(".rept {text}\\n\\tnop\\n\\t.endr");
}}
"""
# It has no symbols and refers to none, so modpost need not know of it.
_MODULE_SOURCE = """\
\t.text
\t.rept {text}
\tnop
\t.endr
\t.data
\t.skip {data}
\t.bss
\t.skip {bss}
"""


def add_padding(source: Path, arch: Arch, layout: int) -> None:
    """The same layout gives the same padding in every commit. The next checkout restores the Makefiles."""
    for name in _FOLDERS:
        _add_object(source, name.format(arch=arch.folder), f"{PADDING}.c", _SOURCE, f"{layout}/{name}")
    # It is compiled with the image, which kbuild finishes before it links any module.
    if _add_object(source, "kernel", f"{PADDING}_module.S", _MODULE_SOURCE, f"{layout}/modules"):
        _append(source, "Makefile", f"LDFLAGS_MODULE += $(objtree)/kernel/{PADDING}_module.o")


def _add_object(source: Path, folder: str, name: str, template: str, seed: str) -> bool:
    if is_added := _append(source, f"{folder}/Makefile", f"obj-y := {Path(name).stem}.o $(obj-y)"):
        rng = random.Random(seed)
        sizes = {section: rng.randrange(1, _PAGE) for section in ("text", "data", "bss")}
        (source / folder / name).unlink(missing_ok=True)  # a patch may have put a link there
        (source / folder / name).write_text(template.format(**sizes))
    return is_added


def _append(source: Path, makefile: str, line: str) -> bool:
    path = source / makefile
    if exists := path.is_file() and path.resolve().is_relative_to(source.resolve()):
        with path.open("a") as lines:
            lines.write(f"\n{line}\n")
    return exists


_CONFIG_STAMP = ".config-inputs"
_MAY_AFFECT_CONFIG = (["scripts"], [f":!*.{ending}" for ending in ("c", "h", "S", "rst")])


@dataclass
class Compilation:
    subject: Subject
    workspace: Workspace
    make: Make
    layers: kconfig.ConfigLayers
    progress: Progress
    external: ExternalBuild
    module_requests: tuple[str, ...] | None  # None asks for all modules
    likely_modules: Collection[str]
    # Once it has run: each module with its objects, if it has built only some.
    modules: dict[str, set[str]] | None = field(default=None, init=False)
    _compiled: int = field(default=0, init=False)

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
        options, release = kconfig_file.read(kernel.config), self.make.release
        if options.get("MODULES") == "y":
            self._install_modules(draft / "install", release, kernel.modules)
            if any(repair.plain_relocations for repair in applied.workarounds):
                for module in kernel.modules.rglob("*.ko"):
                    elf.make_relocations_plain(module)
        if traced:
            in_force = (path for path, name in self._definitions() if options.get(name, "n") != "n")
            of_modules = None if self.modules is None else set[str]().union(*self.modules.values())
            read, by_object = used_sources.trace(objects, in_force, of_modules)
            if read and self.external:
                read += used_sources.read_from_outside(self.external.folder, self.make.source)
            kernel.dependencies_file.write_text("\n".join(read), errors="surrogateescape")
            by_object.write(kernel.object_sources_file)
        return replace(
            kernel,
            hash=hashing.digest_folder(kernel.folder, leave_out=(kernel.config.name, kernel.symbols.name)),
            release=release,
            build_id=elf.build_id(objects / "vmlinux"),
            warnings=self.layers.lost_options(options, lambda: {name for _, name in self._definitions()}),
            repairs=applied.descriptions,
            module_requests=None if self.modules is None else self.module_requests,
            objects=self._compiled,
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
        self._compiled, self.modules, incremental = 0, None, any(make.objects.glob("*/*.o"))

        def count(data: bytes) -> None:
            self._compiled += len(re.findall(rb"^  (?:CC|AS) ", data, re.MULTILINE))
            self.progress.activity(
                self.subject, "build", remark + _progress(self._compiled, total, incremental)
            )

        self.progress.activity(self.subject, "config")
        options = self._configure(make)
        listed = makefiles.read(make.source, make.toolchain.arch, options)
        has_modules = options.get("MODULES") == "y"
        if self.external and not has_modules:
            raise CommitError("build", "external modules need CONFIG_MODULES, which it lacks", make.log)
        # With TRIM_UNUSED_KSYMS, the image itself depends on every module.
        requests = self.module_requests if has_modules and options.get("TRIM_UNUSED_KSYMS") != "y" else None
        total = listed.count if requests is None else len(listed.built_in)
        files.remove(make.objects / self._image)
        self.progress.activity(self.subject, "build")
        if requests is not None:
            make(self._image.name, watch=count)
            if self._compile_modules(make, listed, requests, count):
                return
            total = listed.count
        make(self._image.name, *(["modules"] if has_modules else []), watch=count)
        if self.external:
            self.external.run(make, count, lambda _: set())

    def _configure(self, make: Make) -> Options:
        """Kconfig takes seconds, so it is left out while nothing but code has changed since its last run."""
        git = self.workspace.checkout.git
        config, stamp = make.objects / ".config", make.objects / _CONFIG_STAMP
        listing = [git.output("ls-files", "--stage", "--", *paths) for paths in _MAY_AFFECT_CONFIG]

        def digest() -> str:
            return hashing.digest(repr(self.layers), *make.argv(), *listing, hashing.digest_file(config))

        if not (stamp.is_file() and config.is_file() and stamp.read_text() == digest()):
            files.remove(stamp)
            configure(make, self.layers)
            stamp.write_text(digest())
        return kconfig_file.read(config)

    def _compile_modules(
        self, make: Make, listed: makefiles.Objects, requests: Collection[str], watch: Callable[[bytes], None]
    ) -> bool:
        """Returns whether that has worked without the other modules."""
        lookup = ModuleLookup(listed.modules, make, self.workspace.checkout.git)
        build = ModuleBuild(make, lookup, watch, self.likely_modules)
        try:
            built = self._compile_with_external(build, requests) if self.external else build.run(requests)
        except modules.NeedsAllModules as why:
            self.progress.note(f"Building all modules of {self.subject.short}, since {why}.")
            return False
        self.modules = {module: listed.modules[module] for module in built}
        return True

    def _compile_with_external(self, build: ModuleBuild, requests: Collection[str]) -> list[str]:
        """Returns the kernel's own modules, among them those that the external ones depend on."""
        wanted = set(requests)

        def providing(symbols: list[str]) -> set[str]:
            return set(map(modules.name_of, build.lookup.exporting(symbols))) - wanted if symbols else set()

        build.prepare_for_external()
        built = build.run(wanted)
        while more := self.external.run(build.make, build.watch, providing):
            wanted |= more
            built = build.run(wanted)
        wanted |= modules.dependencies(self.external.built())
        return built if build.lookup.requested(wanted) <= set(built) else build.run(wanted)

    def _install_modules(self, staging: Path, release: str, folder: Path) -> None:
        if self.modules is None:
            modules.install_all(self.make, staging)
        else:
            modules.install_some(self.make, staging, release, self.modules)
        if self.external:
            self.external.install(self.make, staging / "lib/modules" / release)
        if self.external or self.modules is not None:
            modules.write_index(self.make, staging, release)
        (staging / "lib/modules").rename(folder)
        files.remove(staging)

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
