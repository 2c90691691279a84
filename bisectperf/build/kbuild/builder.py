"""`build.kind: kbuild`: a Linux kernel, repaired where it needs it, built once and then cached."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bisectperf.build.base import BuildContext
from bisectperf.build.cache import BuildCache
from bisectperf.build.checkout import Checkout
from bisectperf.build.kbuild import kconfig, patches
from bisectperf.build.kbuild.compilation import Compilation
from bisectperf.build.kbuild.make import Make, MakeFailed
from bisectperf.build.kbuild.repairs import AppliedRepairs, Repair, Repairs
from bisectperf.build.kbuild.settings import KbuildSettings
from bisectperf.build.kbuild.toolchain import Toolchain
from bisectperf.build.workspace import Workspace
from bisectperf.built_kernel import Kernel
from bisectperf.errors import CommitError, UsageError
from bisectperf.model import Subject
from bisectperf.system import files, host
from bisectperf.system.deadline import Deadline
from bisectperf.system.git.repository import Repository

_LATER_BUILD_BYTES = 1 << 30


class KernelBuilder:
    def __init__(self, settings: KbuildSettings, context: BuildContext) -> None:
        self._settings = settings
        self._context = context
        self._recipe = kconfig.read_layers(self._settings, context.folder, context.requirements.kconfig)
        self._toolchain = Toolchain(self._settings, context.arch)
        self._repairs = Repairs(context.repository, self._toolchain, self._is_on)
        self._cache = BuildCache(files.cache_folder("kernels"))
        self._workspace: Workspace | None = None
        self._ends: Sequence[str] = ()
        self._trace = False
        self._everywhere: Sequence[Repair] = ()

    def cover(self, ends: Sequence[str], *, trace: bool = True) -> None:
        repository = self._context.repository
        for commit in ends:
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
        if self._is_on("MODULES", False) and not self._toolchain.prefix:
            host.require_programs(["depmod"])
        self._ends, self._trace, self._everywhere = ends, trace, self._range_repairs(ends)

    def inputs(self) -> dict[str, str]:
        inputs = {"kernel config": files.digest(self._recipe.target, self._recipe.text())}
        inputs |= self._toolchain.identity
        if self._everywhere:
            inputs["repairs of every commit"] = "; ".join(repair.workaround for repair in self._everywhere)
        return inputs | {
            f"patch {n} ({patch.name})": patch.digest for n, patch in enumerate(self._patches, 1)
        }

    def facts(self) -> dict[str, str]:
        fragments = [Path(name).name for name in self._settings.fragments]
        return {"kernel config": " + ".join([self._recipe.name, *fragments]), **self._toolchain.identity}

    def toolchain(self) -> dict[str, str]:
        return self._toolchain.identity

    def borrowed(self, commit: str) -> list[str]:
        repairs = [repair for one in {commit, *self._ends} for repair in self._repairs.needed(one)]
        fixes = [fix for repair in repairs for fix in self._repairs.fixes(repair)]
        return sorted({patch.commit for patch in (*self._patches, *fixes) if patch.commit})

    def describe(self, commit: str) -> list[str]:
        with Checkout.temporary(self._context.repository) as checkout:
            _, treatment = self._treat(checkout, commit)
        make = self._make(Path("SOURCE"), Path("SOURCE", Workspace.OBJECTS), Path(), treatment)
        targets = [self._context.arch.image, *(["modules"] if self._is_on("MODULES", False) else [])]
        steps = [*([[self._recipe.target]] if self._recipe.target else []), ["oldconfig"], targets]
        return [*(f"# {text}" for text in treatment.sentences), *(shlex.join(make.argv(*s)) for s in steps)]

    def cached_trees(self) -> set[str]:
        return self._cache.trees(files.digest(*self.inputs().values()))

    def patches_left_out(self, commit: str) -> dict[str, str]:
        if not self._patches:
            return {}
        with (
            Checkout.temporary(self._context.repository) as checkout,
            patches.patching(checkout.git, commit) as tree,
        ):
            named = zip(self._settings.patches, self._patches, strict=True)
            return {name: tree.refused[patch] for name, patch in named if not tree.apply(patch)}

    def is_self_contained(self, kernel: Kernel) -> bool:
        return True

    def build(self, subject: Subject, log: Path, *, reuse: bool = True) -> Kernel:
        kernel = self._find_or_build(subject, log, reuse)
        refused = self.patches_left_out(subject.commit).items()
        left_out = {Path(name).name: why for name, why in refused if why != patches.ALREADY_THERE}
        return replace(kernel, patches_left_out=left_out)

    def _find_or_build(self, subject: Subject, log: Path, reuse: bool) -> Kernel:
        context, recipe = self._context, files.digest(*self.inputs().values())
        tree, needed = context.repository.tree_of(subject.commit), self._repairs.needed(subject.commit)
        remedies = [f"{repair!r} {[fix.digest for fix in self._repairs.fixes(repair)]}" for repair in needed]
        key = files.digest(tree, *subject.reverts, recipe, *remedies)[:32]
        traced = self._trace and subject.commit in self._ends and not subject.reverts
        kernel = self._cache.find(key, subject, log) if reuse else None
        if kernel and (kernel.reads.exists() or not traced):
            return kernel
        self._toolchain.check_unchanged()
        workspace = self._prepare_workspace()
        with workspace.building():
            context.progress.activity(subject, "checkout")
            commit, treatment = self._treat(workspace.checkout, subject.commit)
            workspace.checkout.switch(replace(subject, commit=commit))
            make = self._make(workspace.checkout.folder, workspace.objects, log, treatment)
            recipe_here = replace(self._recipe, repaired=treatment.options)
            compilation = Compilation(subject, workspace, make, recipe_here, context.progress)
            try:
                compilation.run()
            except MakeFailed as failure:
                raise self._with_advice(failure, subject, treatment) from failure
            self._toolchain.check_unchanged()
            kernel = compilation.collect(treatment, traced)
            workspace.check_not_emptied()
            kernel = self._cache.store(key, kernel, log, recipe=recipe, tree="" if subject.reverts else tree)
        self._cache.trim(self._settings.cache_size)
        return kernel

    def close(self) -> None:
        self._cache.close()
        if self._workspace:
            self._workspace.close()

    def _prepare_workspace(self) -> Workspace:
        context = self._context
        if self._workspace is None:
            # Not by what the guest and the benchmark force in: another job file keeps most of the objects.
            own = replace(self._recipe, forced={})
            parts = (own.target, own.text(), *self._toolchain.identity.values())
            name = files.digest(str(context.repository.git_path("objects")), *parts)[:12]
            self._workspace = Workspace(files.cache_folder("work"), name, context.repository)
        workspace = self._workspace
        if not self._settings.incremental:
            files.remove(workspace.objects)
        usual = _LATER_BUILD_BYTES if workspace.objects.exists() else self._settings.default_min_free_bytes
        workspace.require_space(self._settings.min_free or usual, "a kernel build")
        return workspace

    def _make(self, source: Path, objects: Path, log: Path, treatment: AppliedRepairs) -> Make:
        settings = self._settings
        jobs = settings.jobs or host.cpu_count()
        return Make(self._toolchain, treatment.flags, source, objects, jobs, log, Deadline(settings.timeout))

    @cached_property
    def _patches(self) -> list[patches.Patch]:
        context = self._context
        return [
            patches.read_patch(name, context.folder, context.repository) for name in self._settings.patches
        ]

    def _is_on(self, option: str, presumed: bool) -> bool:
        if option == "ARM64":
            return self._context.arch.name == "arm64"
        value = self._recipe.options().get(option)
        return value != "n" if value else presumed or bool(self._recipe.target)

    def _range_repairs(self, ends: Sequence[str]) -> list[Repair]:
        """Workarounds that can affect speed. On only some commits, one would pass for a culprit."""
        unfixed, fitting = [], set()
        with Checkout.temporary(self._context.repository) as checkout:
            for end in ends:
                with patches.patching(checkout.git, end) as tree:
                    own, needed = self._patch(checkout, tree)
                    fitting.update(own)
                    risky = (repair for repair in needed if repair.affects_speed)
                    unfixed += [one for one in risky if not any(map(tree.apply, self._repairs.fixes(one)))]
        for patch in self._patches:
            if patch not in fitting:
                self._context.progress.note(f"Warning: the patch {patch.name} fits neither end.")
        return self._repairs.in_order(unfixed)

    def _patch(self, checkout: Checkout, tree: patches.Patching) -> tuple[list[patches.Patch], list[Repair]]:
        """Those of the user's patches that fit, and the repairs that are still needed after them."""
        own = [patch for patch in self._patches if tree.apply(patch)]
        return own, self._repairs.needed(
            tree.result(), Repository(checkout.folder, checkout.git) if own else None
        )

    def _treat(self, checkout: Checkout, commit: str) -> tuple[str, AppliedRepairs]:
        """The commit with the user's patches and the repairs, and what else is to be done for it."""
        checkout.set_up()
        with patches.patching(checkout.git, commit) as tree:
            own, needed = self._patch(checkout, tree)
            treatment = self._repairs.treat(needed, self._everywhere, tree.apply)
            sentences = (*(f"the patch {patch.name}" for patch in own), *treatment.sentences)
            return tree.result(), replace(treatment, sentences=sentences)

    def _with_advice(self, failure: MakeFailed, subject: Subject, treatment: AppliedRepairs) -> CommitError:
        if treatment.missing:
            advice = f"Known fixes that could not be applied: {'; '.join(treatment.missing)}."
        elif subject.commit in self._ends and not subject.reverts:
            advice = "If the toolchain is newer than this kernel, that may be why."
        else:
            return failure
        advice += "\nTo add a repair, list a commit or a patch under build.patches, or choose build.cc."
        advice += " Once there are samples, that takes --restart."
        return CommitError("build", f"{failure}\n{advice}", failure.log)
