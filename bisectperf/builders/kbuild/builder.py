"""`build.kind: kbuild`: a Linux kernel, repaired where it needs it, built once and then cached."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bisectperf.builders import patches
from bisectperf.builders.base import BuildContext
from bisectperf.builders.cache import BuildCache
from bisectperf.builders.kbuild import external, kconfig, option_differences
from bisectperf.builders.kbuild.compilation import Compilation, add_padding
from bisectperf.builders.kbuild.repairs import AppliedRepairs, Repair, Repairs
from bisectperf.builders.kbuild.settings import KbuildSettings
from bisectperf.builders.kbuild.toolchain import Make, MakeFailed, Toolchain
from bisectperf.builders.workspace import Checkout, Workspace
from bisectperf.built_kernel import Kernel
from bisectperf.errors import CommitError, HostError, UsageError
from bisectperf.model import OptionDifferences, Subject
from bisectperf.options import kconfig_file
from bisectperf.system import clock, files, hashing, host, known_folders
from bisectperf.system.clock import Deadline
from bisectperf.system.git.repository import Repository
from bisectperf.system.sandbox import HINT, Sandbox

_LATER_BUILD_BYTES = 1 << 30


class KernelBuilder:
    def __init__(self, settings: KbuildSettings, context: BuildContext) -> None:
        self._settings = settings
        self._context = context
        self._layers = self._layers_on(context.config)
        self._toolchain = Toolchain(self._settings, context.arch)
        self._repairs = Repairs(context.repository, self._toolchain, self._is_on)
        self._cache = BuildCache(known_folders.cache_folder("kernels"))
        self._workspace: Workspace | None = None
        self._ends: Sequence[str] = ()
        self._trace = False
        self._range_wide: Sequence[Repair] = ()
        self._latest_modules: Collection[str] = ()

    def _layers_on(self, config: Path | None) -> kconfig.ConfigLayers:
        """The config of an end takes the place of `build.config`."""
        context = self._context
        settings = self._settings.model_copy(update={"config": str(config)}) if config else self._settings
        forced = {**context.requirements.kconfig, **(external.OPTIONS if settings.external_modules else {})}
        layers = settings.config_layers(context.folder, forced)
        if config:
            kconfig.check_arch(layers, context.arch, context.repository)
        return layers

    def cover(self, ends: Sequence[str], *, trace: bool = True) -> None:
        repository = self._context.repository
        for commit in ends:
            if not all(repository.has_file(commit, name) for name in ("Makefile", "Kconfig")):
                raise UsageError(
                    f"{repository.path} is not a kernel tree: {commit[:12]} has no Makefile or no Kconfig",
                    "Name the kernel with --tree, or set `build.kind: command` for another project.",
                )
        if re.search(r"[\s:]", str(work := known_folders.cache_folder("work"))):
            raise UsageError(
                f"the kernel's Makefile cannot build in {work}, since the path has a space or a colon",
                "Set XDG_CACHE_HOME to a folder without one.",
            )
        if self._is_on("MODULES", presumed=False) and not self._toolchain.prefix:
            host.require_programs(["depmod"])
        self._ends, self._trace, self._range_wide = ends, trace, self._range_repairs(ends)

    def fingerprint(self) -> dict[str, str]:
        given = replace(self._layers, compresses_as_given=True)  # that changes no result
        fingerprint = {"kernel config": hashing.digest(given.target, given.text())}
        fingerprint |= self._toolchain.identity
        if self._range_wide:
            fingerprint["repairs of every commit"] = "; ".join(
                repair.workaround for repair in self._range_wide
            )
        for number, source in enumerate(self._external, 1):
            fingerprint[f"external module {number} ({source.name})"] = source.digest
        return fingerprint | {
            f"patch {n} ({patch.name})": patch.digest for n, patch in enumerate(self._patches, 1)
        }

    def facts(self) -> dict[str, str]:
        fragments = [Path(name).name for name in self._settings.fragments]
        facts = {"kernel config": " + ".join([self._layers.name, *fragments])}
        if names := [f"{source.name} (hash {source.digest[:12]})" for source in self._external]:
            facts["external modules"] = ", ".join(names)
        return facts | self._toolchain.identity

    def toolchain(self) -> dict[str, str]:
        return self._toolchain.identity

    def picked_commits(self, commit: str) -> list[str]:
        repairs = [repair for one in {commit, *self._ends} for repair in self._repairs.needed(one)]
        fixes = [fix for repair in repairs for fix in self._repairs.fixes(repair)]
        return sorted({patch.commit for patch in (*self._patches, *fixes) if patch.commit})

    def describe(self, commit: str) -> list[str]:
        with Checkout.temporary(self._context.repository) as checkout:
            _, applied = self._patch_and_repair(checkout, commit)
        make = self._make(Path("SOURCE"), Path("SOURCE", Workspace.OBJECTS), Path(), applied)
        targets = [self._context.arch.image]
        if self._is_on("MODULES", presumed=False):
            targets.append("modules")
        steps = [["oldconfig"], targets]
        if self._layers.target:
            steps.insert(0, [self._layers.target])
        remarks = [
            *applied.descriptions,
            *(f"with the external module {one.folder}" for one in self._external),
        ]
        return [*(f"# {text}" for text in remarks), *(shlex.join(make.argv(*s)) for s in steps)]

    def cached_trees(self) -> set[str]:
        return self._cache.trees(hashing.digest(*self.fingerprint().values()))

    def patches_left_out(self, commit: str) -> dict[str, str]:
        if not self._patches:
            return {}
        with (
            Checkout.temporary(self._context.repository) as checkout,
            patches.patched_tree(checkout, commit) as tree,
        ):
            named = zip(self._settings.patches, self._patches, strict=True)
            return {name: tree.refused[patch] for name, patch in named if not tree.apply(patch)}

    def option_differences(self, commit: str, config: Path | None) -> OptionDifferences:
        sides = (self._layers, self._layers_on(config))
        self._context.progress.note(f"Asking Kconfig how {sides[0].name} and {sides[1].name} differ.")
        workspace = self._prepare_workspace()
        checkout, log = workspace.checkout, workspace.folder / "kconfig.log"
        with workspace.building():
            patched, applied = self._patch_and_repair(checkout, commit)
            checkout.switch(Subject(patched))
            log.unlink(missing_ok=True)
            make = self._make(
                checkout.folder, files.make_empty_folder(checkout.folder / ".kconfig"), log, applied
            )
            try:
                old, new = (replace(layers, repaired=applied.options) for layers in sides)
                return option_differences.find(make, checkout.git, old, new)
            except CommitError as error:
                raise HostError(
                    f"Kconfig fails on {commit[:12]}: {error}", f"The whole log: {log}"
                ) from error
            finally:
                files.remove(make.objects)

    def is_self_contained(self, kernel: Kernel) -> bool:
        return True

    def build(
        self, subject: Subject, log: Path, *, reuse: bool = True, modules: Collection[str] | None = None
    ) -> Kernel:
        may_be_modular = self._is_on("MODULES", presumed=False) or any(
            one.name == "CONFIG_MODULES" for one in subject.settings
        )
        requests = tuple(sorted(modules)) if modules is not None and may_be_modular else None
        in_sandbox = self._context.has_strangers_code(subject)
        try:
            kernel = self._find_or_build(subject, log, reuse, requests, in_sandbox)
        except CommitError as error:
            if in_sandbox and error.stage == "build" and not self._context.is_strangers(subject.commit):
                self._check_builds_in_sandbox(replace(subject, patch=""), log, requests)
            raise
        refused = self.patches_left_out(subject.commit).items()
        left_out = {Path(name).name: why for name, why in refused if why != patches.ALREADY_THERE}
        options = kconfig_file.read(kernel.config)
        return replace(
            kernel,
            patches_left_out=left_out,
            preemption=kconfig.preemption_model(options),
            changed_options={} if subject.settings else self._layers.changed_options(options),
        )

    def _check_builds_in_sandbox(self, subject: Subject, log: Path, requests: tuple[str, ...] | None) -> None:
        """A patch must not get the blame for what the sandbox lacks. This compiles its files without it."""
        log = log.with_name("unpatched.log")
        try:
            self._find_or_build(subject, log, False, requests, in_sandbox=True)
        except CommitError as error:
            self._find_or_build(subject, log, True, requests, in_sandbox=False)
            cause = error.__cause__ or error  # without the advice on toolchains
            message = f"even without the patch, {subject.short} does not build in the sandbox: {cause}"
            raise UsageError(message, HINT) from error

    @contextlib.contextmanager
    def _sandbox(self, workspace: Workspace, patch: str) -> Iterator[Sandbox]:
        sandbox = self._context.sandbox()
        area = sandbox.area / (patch or "unpatched")
        if not area.exists():  # what one patch has left in the sandbox's ccache serves no other
            files.remove(sandbox.area)
        with workspace.on_a_copy(workspace.objects):
            yield self._toolchain.inside(
                replace(sandbox, area=area), self._layers.options().get("RUST") == "y"
            )

    def _find_or_build(
        self,
        subject: Subject,
        log: Path,
        reuse: bool,
        module_requests: tuple[str, ...] | None,
        in_sandbox: bool,
    ) -> Kernel:
        context, setup_hash = self._context, hashing.digest(*self.fingerprint().values())
        tree, needed = context.repository.tree_of(subject.commit), self._repairs.needed(subject.commit)
        repair_ids = [
            f"{repair!r} {[fix.digest for fix in self._repairs.fixes(repair)]}" for repair in needed
        ]
        selection = [] if module_requests is None else ["modules", *module_requests]
        selection += ["gzip"] * bool(self._layers.slow_compression)
        changes = (*subject.changes, *["sandbox"] * in_sandbox)
        key = hashing.digest(tree, *changes, setup_hash, *repair_ids, *selection)[:32]
        traced = self._trace and subject.commit in self._ends and not subject.changes
        kernel = self._cache.find(key, subject, log) if reuse else None
        if kernel and (kernel.object_sources_file.exists() or not traced):
            return kernel
        self._toolchain.check_unchanged()
        workspace, began = self._prepare_workspace(), clock.now()
        with workspace.building(), contextlib.ExitStack() as stack:
            context.progress.activity(subject, "checkout")
            whose = subject.patch or (self._ends[-1] if context.is_strangers(subject.commit) else "")
            sandbox = stack.enter_context(self._sandbox(workspace, whose)) if in_sandbox else None
            commit, applied = self._patch_and_repair(workspace.checkout, subject.commit)
            source = patches.with_reverts_made(workspace.checkout, replace(subject, commit=commit))
            workspace.checkout.switch(source, context.patch_of(subject))
            if subject.layout:
                add_padding(workspace.checkout.folder, context.arch, subject.layout)
            make = self._make(workspace.checkout.folder, workspace.objects, log, applied)
            switched = kconfig_file.layer_of(subject.settings)
            layers = replace(self._layers, repaired=applied.options, switched=switched)
            compilation = Compilation(
                subject=subject,
                workspace=workspace,
                make=replace(make, sandbox=sandbox, depend_mode=not subject.settings),
                layers=layers,
                progress=context.progress,
                external=external.ExternalBuild(self._external, workspace.folder / "external"),
                module_requests=module_requests,
                likely_modules=self._latest_modules,
            )
            try:
                compilation.run()
            except MakeFailed as failure:
                raise self._with_advice(failure, subject, applied) from failure
            self._toolchain.check_unchanged()
            kernel = compilation.collect(applied, traced)
            self._latest_modules = [*(compilation.modules or ())]
            workspace.check_not_emptied()
            plain, seconds = "" if changes else tree, clock.now() - began
            kernel = self._cache.store(key, kernel, log, setup_hash=setup_hash, tree=plain, seconds=seconds)
        self._cache.trim(self._settings.cache_size)
        return kernel

    def close(self) -> None:
        self._cache.close()
        if self._workspace:
            self._workspace.close()

    def _prepare_workspace(self) -> Workspace:
        context = self._context
        if self._workspace is None:
            # The name ignores the forced options, so that another job file can reuse most of the objects.
            own = replace(self._layers, forced={})
            parts = (own.target, own.text(), *self._toolchain.identity.values())
            name = hashing.digest(str(context.repository.git_path("objects")), *parts)[:12]
            self._workspace = Workspace(known_folders.cache_folder("work"), name, context.repository)
        workspace = self._workspace
        if not self._settings.incremental:
            files.remove(workspace.objects)
        usual = _LATER_BUILD_BYTES if workspace.objects.exists() else self._settings.default_min_free_bytes
        workspace.require_space(self._settings.min_free or usual, "a kernel build")
        return workspace

    def _make(self, source: Path, objects: Path, log: Path, applied: AppliedRepairs) -> Make:
        return Make(
            toolchain=self._toolchain,
            flags=applied.flags,
            source=source,
            objects=objects,
            jobs=self._settings.jobs or host.cpu_count(),
            log=log,
            deadline=Deadline(self._settings.timeout),
        )

    @cached_property
    def _patches(self) -> list[patches.Patch]:
        context = self._context
        return [
            patches.read_patch(name, context.folder, context.repository) for name in self._settings.patches
        ]

    @cached_property
    def _external(self) -> list[external.Source]:
        others = (self._context.repository.path, self._context.private.parent, known_folders.cache_folder(""))
        return [external.Source.read(folder, others) for folder in self._settings.external_modules]

    def _is_on(self, option: str, presumed: bool) -> bool:
        if option == "ARM64":
            return self._context.arch.name == "arm64"
        value = self._layers.options().get(option)
        return value != "n" if value else presumed or bool(self._layers.target)

    def _range_repairs(self, ends: Sequence[str]) -> list[Repair]:
        """The workarounds that can affect speed. All commits get them, or one would look like a culprit."""
        unfixed, fitting = [], set()
        with Checkout.temporary(self._context.repository) as checkout:
            for end in ends:
                with patches.patched_tree(checkout, end) as tree:
                    own, needed = self._apply_patches(checkout, tree)
                    fitting.update(own)
                    risky = (repair for repair in needed if repair.affects_speed)
                    unfixed += [one for one in risky if not any(map(tree.apply, self._repairs.fixes(one)))]
        for patch in self._patches:
            if patch not in fitting:
                self._context.progress.note(f"Warning: the patch {patch.name} fits neither end.")
        return self._repairs.in_order(unfixed)

    def _apply_patches(
        self, checkout: Checkout, tree: patches.PatchedTree
    ) -> tuple[list[patches.Patch], list[Repair]]:
        """Those of the user's patches that fit, and the repairs that are still needed after them."""
        own = [patch for patch in self._patches if tree.apply(patch)]
        return own, self._repairs.needed(
            tree.result(), Repository(checkout.folder, checkout.git) if own else None
        )

    def _patch_and_repair(self, checkout: Checkout, commit: str) -> tuple[str, AppliedRepairs]:
        """Makes a commit with the user's patches and the fixes. Returns it, and the repairs that it got."""
        checkout.set_up()
        with patches.patched_tree(checkout, commit) as tree:
            own, needed = self._apply_patches(checkout, tree)
            applied = self._repairs.apply(needed, self._range_wide, tree.apply)
            descriptions = (*(f"the patch {patch.name}" for patch in own), *applied.descriptions)
            return tree.result(), replace(applied, descriptions=descriptions)

    def _with_advice(self, failure: MakeFailed, subject: Subject, applied: AppliedRepairs) -> CommitError:
        if applied.missing:
            advice = f"Known fixes that could not be applied: {'; '.join(applied.missing)}."
        elif subject.commit in self._ends and self._context.is_strangers(subject.commit):
            return CommitError("build", f"{failure}\n{HINT}", failure.log)
        elif subject.commit in self._ends and not subject.changes:
            advice = "If the toolchain is newer than this kernel, that may be why."
        else:
            return failure
        advice += "\nTo add a repair, list a commit or a patch under build.patches, or choose build.cc."
        advice += " Once there are samples, that takes --restart."
        return CommitError("build", f"{failure}\n{advice}", failure.log)
