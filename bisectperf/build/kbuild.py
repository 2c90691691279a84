"""`build.kind: kbuild`: a Linux kernel, configured with `make oldconfig` and built incrementally."""

from __future__ import annotations

import re
import shutil
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bisectperf.build import elf, kconfig
from bisectperf.build.base import BuildContext
from bisectperf.build.cache import BuildCache
from bisectperf.build.make import Make, MakeFailed
from bisectperf.build.workspace import Workspace
from bisectperf.contracts import Kernel
from bisectperf.errors import CommitError, HostError, UsageError
from bisectperf.model import Subject
from bisectperf.system import files, host
from bisectperf.system.deadline import Deadline

_PROGRAMS = ("make", "gcc", "ld", "readelf", "bc", "bison", "flex")
_IMAGE = "arch/x86/boot/bzImage"
_FIRST_BUILD_BYTES = 3 << 30
_LATER_BUILD_BYTES = 1 << 30


class KernelBuilder:
    def __init__(self, context: BuildContext) -> None:
        self._context = context
        self._recipe = kconfig.make_recipe(context.settings, context.folder, context.requirements.kconfig)
        self._workspace: Workspace | None = None

    def check(self, commit: str) -> None:
        repository = self._context.repository
        if not all(repository.has_file(commit, name) for name in ("Makefile", "Kconfig")):
            raise UsageError(
                f"{repository.path} is not a kernel tree: {commit[:12]} has no Makefile or no Kconfig",
                "Name the kernel with --tree, or set `build.kind: command` for another project.",
            )
        if re.search(r"[\s:]", str(work := files.cache_folder("work"))):
            raise UsageError(
                f"the kernel's Makefile cannot build in {work}, since the path has a space or a colon",
                "Set XDG_CACHE_HOME to a folder without one.",
            )
        if "CONFIG_MODULES=y" in self._recipe.text() or self._recipe.target:
            host.require_programs(["depmod"])

    def inputs(self) -> dict[str, str]:
        return {"kernel config": files.digest(self._recipe.target, self._recipe.text()), **self._toolchain}

    def facts(self) -> dict[str, str]:
        fragments = [Path(name).name for name in self._context.settings.fragments]
        return {"kernel config": " + ".join([self._recipe.name, *fragments]), **self._toolchain}

    @cached_property
    def _toolchain(self) -> dict[str, str]:
        host.require_programs(_PROGRAMS)
        return _toolchain_now()

    def _check_toolchain(self) -> None:
        """Upgrades happen overnight, and another compiler is another speed."""
        for name, version in _toolchain_now().items():
            if version != self._toolchain[name]:
                raise HostError(
                    f"the {name} has changed: it was {self._toolchain[name]} and is now {version}",
                    "Put it back to go on, or begin anew with --restart.",
                )

    def build(self, subject: Subject, log: Path, *, reuse: bool = True) -> Kernel:
        context, recipe = self._context, files.digest(*self.inputs().values())
        cache = BuildCache(files.cache_folder("kernels"))
        key = files.digest(context.repository.tree_of(subject.commit), *subject.reverts, recipe)[:32]
        if reuse and (kernel := cache.find(key, subject, log)):
            return kernel
        self._check_toolchain()
        if self._workspace is None:
            name = files.digest(str(context.repository.git_path("objects")), recipe)[:12]
            self._workspace = Workspace(files.cache_folder("work"), name, context.repository)
        workspace = self._workspace
        if not context.settings.incremental:
            files.remove(workspace.objects)
        usual = _LATER_BUILD_BYTES if workspace.objects.exists() else _FIRST_BUILD_BYTES
        files.require_space(workspace.folder, context.settings.min_free or usual, "a kernel build")
        with workspace.building():
            context.progress.activity(subject, "checkout")
            workspace.checkout.switch(subject)
            make = Make(
                workspace.checkout.folder,
                workspace.objects,
                context.settings.jobs or host.cpu_count(),
                log,
                Deadline(context.settings.timeout),
            )
            self._compile_or_prove_broken(subject, make, workspace)
            self._check_toolchain()
            return cache.store(key, self._collect(subject, make, workspace), log)

    def _compile_or_prove_broken(self, subject: Subject, make: Make, workspace: Workspace) -> None:
        """A failure on top of earlier objects counts only when it also happens without them."""
        incremental = make.objects.exists()
        try:
            self._compile(subject, make)
        except MakeFailed as failure:
            if not incremental:
                raise
            workspace.checkout.clean()
            fresh = replace(make, objects=files.renew(workspace.folder / "trial"))
            try:
                if failure.targets and self._fails_alone(subject, fresh, failure):
                    raise
            finally:
                files.remove(fresh.objects)
            files.remove(make.objects)
            self._compile(subject, replace(make, deadline=Deadline(make.deadline.timeout_s)), "from clean, ")

    def _fails_alone(self, subject: Subject, fresh: Make, failure: MakeFailed) -> bool:
        """Compiling the one failed object from nothing takes seconds, where a whole kernel takes minutes."""
        self._context.progress.activity(subject, "build", f"trying {failure.targets[0]} from clean")
        try:
            self._configure(fresh)
            fresh(failure.targets[0])
        except MakeFailed as again:
            return failure.targets[0] in again.targets
        return False

    def _compile(self, subject: Subject, make: Make, remark: str = "") -> None:
        progress, compiled = self._context.progress, 0

        def count(data: bytes) -> None:
            nonlocal compiled
            compiled += len(re.findall(rb"^  (?:CC|AS) ", data, re.MULTILINE))
            progress.activity(subject, "build", f"{remark}{compiled} objects")

        progress.activity(subject, "config")
        options = self._configure(make)
        files.remove(make.objects / _IMAGE)
        progress.activity(subject, "build")
        make("bzImage", *(["modules"] if options.get("MODULES") == "y" else []), watch=count)

    def _configure(self, make: Make) -> kconfig.Options:
        config, made = make.objects / ".config", None
        make.objects.mkdir(exist_ok=True)
        if self._recipe.target:
            files.remove(config)
            make(self._recipe.target)
            made = kconfig.read(config)
        config.write_text(self._recipe.text(made))
        make("oldconfig")
        return kconfig.read(config)

    def _collect(self, subject: Subject, make: Make, workspace: Workspace) -> Kernel:
        if not (make.objects / _IMAGE).is_file():
            raise CommitError("build", f"make succeeded, but left no {_IMAGE}", make.log)
        kernel = Kernel(subject, files.renew(workspace.draft / "artifacts"), "")
        shutil.copyfile(make.objects / _IMAGE, kernel.image)
        shutil.copyfile(make.objects / ".config", kernel.config)
        options = kconfig.read(kernel.config)
        if options.get("MODULES") == "y":
            _install_modules(make, workspace.draft / "install", kernel.modules)
        return replace(
            kernel,
            hash=files.digest_folder(kernel.folder, leave_out=(kernel.config.name,)),
            release=(make.objects / "include/config/kernel.release").read_text().strip(),
            build_id=elf.build_id(make.objects / "vmlinux"),
            warnings=self._recipe.losses(options, lambda: _defined_options(workspace)),
        )

    def close(self) -> None:
        if self._workspace:
            self._workspace.close()


def _toolchain_now() -> dict[str, str]:
    return {"compiler": host.version_of("gcc"), "linker": host.version_of("ld")}


def _install_modules(make: Make, staging: Path, modules: Path) -> None:
    make("modules_install", f"INSTALL_MOD_PATH={staging}", "INSTALL_MOD_STRIP=1")
    (staging / "lib/modules").rename(modules)
    files.remove(staging)
    for link in [*modules.glob("*/build"), *modules.glob("*/source")]:
        link.unlink()


def _defined_options(workspace: Workspace) -> set[str]:
    names: set[str] = set()
    for paths in (("*Kconfig*", ":!arch/*"), ("arch/Kconfig", "arch/x86/*Kconfig*")):
        found = workspace.checkout.git.run("grep", "-hE", r"^\s*(menu)?config\s", "--", *paths)
        names.update(re.findall(r"config\s+(\w+)", found.text))
    return names
