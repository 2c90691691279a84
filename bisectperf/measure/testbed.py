"""The builder, the guest and the benchmarks that one set of settings describes."""

from __future__ import annotations

import copy
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from bisectperf.bench import Benchmark
from bisectperf.builders import BUILDERS, BuildContext, Builder, prebuilt
from bisectperf.built_kernel import Kernel
from bisectperf.config import Settings, command_files
from bisectperf.errors import UsageError
from bisectperf.guests import GUESTS, GuestContext
from bisectperf.journal import State
from bisectperf.measure import option_effects, preflight, shared_boot, suite, wanted_modules
from bisectperf.measure.boot import Measurer
from bisectperf.model import ALL_MODULES, Build, GuestSetup, Subject
from bisectperf.options import kconfig_file, kernel_cmdline, sysctl_files
from bisectperf.progress import Progress
from bisectperf.system import clock, credentials, hashing, known_folders, lock, sandbox
from bisectperf.system.arch import ARCHES
from bisectperf.system.git.repository import Repository
from bisectperf.system.sandbox import Sandbox


def _overridden(kernel: Kernel) -> tuple[str, ...]:
    asked = kconfig_file.layer_of(kernel.subject.settings)
    final = kconfig_file.read_built(kernel.config) if asked else {}
    return tuple(
        f"CONFIG_{name}" for name in asked if final and asked[name] not in ("", final.get(name, "n"))
    )


class Testbed:
    def __init__(
        self,
        settings: Settings,
        repository: Repository,
        state: State,
        progress: Progress,
        *,
        ends: Sequence[str] = (),
        trace: bool = True,
        unusable: Mapping[str, str] | None = None,
    ) -> None:
        """`ends` are the commits that the user named. They decide which repairs every build gets.

        With `trace`, their kernels come with a list of the source files that went into them. A subject
        without settings of its own gets the options in `settings.good`. A cluster's worker is told which
        benchmarks of a suite are `unusable`, so that all have the same guest.
        """
        self.settings = settings
        self.repository = repository
        self.state = state
        self.ends = tuple(ends)
        self._trace = trace
        self._progress = progress
        self.sysctls = sysctl_files.read(settings.good.sysctl, settings.bad.sysctl)
        arch = ARCHES[settings.arch]
        context = GuestContext(
            settings.guest,
            settings.folder,
            option_effects.requirements(settings, self.sysctls),
            state.private,
            progress,
            arch,
            partial(self._sandbox, "benchmark"),
        )
        self.members = suite.set_up(settings, context, unusable)  # all of the suite, by name
        self.unusable = {name: str(one.error) for name, one in self.members.items() if one.error}
        self.needs = needs = suite.joined(self.members) | context.needs
        self._guest_context = replace(context, needs=needs)
        self.guest = GUESTS[settings.guest.kind](self._guest_context)
        build_context = BuildContext(
            settings=settings.build,
            folder=settings.folder,
            repository=repository,
            requirements=self.guest.requirements | needs,
            private=state.private,
            progress=progress,
            arch=arch,
            config=settings.good.config,
            patch_file=state.patch_file,
            inputs=self._build_inputs,
            sandbox=partial(self._sandbox, "build"),
            is_strangers=self._is_strangers,
        )
        self._builder = BUILDERS[settings.build.kind](build_context)
        self._whole, self._views = self, dict[str, Testbed]()
        self.shared_fingerprints: dict[bool, dict[str, str]] = {}  # what all benchmarks of a suite have alike
        usable = (name for name in self.members if name not in self.unusable)
        self._member = self.members[settings.benchmark_name or next(usable, next(iter(self.members)))]

    def of(self, name: str) -> Testbed:
        """A view for one benchmark of the suite, with the same builder and guest. Without a name, itself."""
        if name in ("", self.settings.benchmark_name):
            return self
        if name not in self._views:
            view = self._views[name] = copy.copy(self)
            view._member, view.settings = self.members[name], self.members[name].settings
            for cached in ("measurer", "needs_own_boot", "unread_variables"):
                vars(view).pop(cached, None)
        return self._views[name]

    @property
    def benchmark(self) -> Benchmark:
        """Of a whole suite, the first one that can run."""
        return self._member.benchmark

    @property
    def benchmark_name(self) -> str:
        """That of `benchmark` in its suite."""
        return self._member.settings.benchmark_name

    @cached_property
    def needs_own_boot(self) -> bool:
        """Where nothing is booted, a fresh start costs nothing."""
        own = self._member
        return not self.guest.boots or shared_boot.needs_own_boot(
            own.settings.benchmark, own.benchmark, own.needs
        )

    @cached_property
    def unread_variables(self) -> list[str]:
        return option_effects.unread_variables(self.settings, self.benchmark, self.sysctls)

    @cached_property
    def measurer(self) -> Measurer:
        return Measurer(self._member.settings, self.benchmark, self.guest, self.state, self._progress)

    @cached_property
    def builder(self) -> Builder:
        """It learns of the ends on first use, because a cluster's worker gets them only with its first build.

        Raises UsageError if an end plainly cannot be built.
        """
        if self._whole is not self:
            return self._whole.builder
        if self.ends:
            self._builder.cover(self.ends, trace=self._trace)
        return self._builder

    def _build_inputs(self) -> str:
        search = command_files.Search(self.settings)
        named = search.files.items()
        paths = [path for path, file in named if "build" in file.sections and file.use != "output"]
        files = map(hashing.digest_file, filter(None, [*paths, self.settings.good.config]))
        variables = search.inherited_variables("build").items()
        return hashing.digest(*files, *(f"{name}={value}" for name, value in variables if value is not None))

    @cached_property
    def has_strangers_commits(self) -> bool:
        """Then all subjects count as `sandboxed`, or the sandbox would be part of the difference."""
        return any(end.origin and end.origin.is_strangers for end in self.repository.describe(self.ends))

    def _is_strangers(self, commit: str) -> bool:
        """Any commit of our own may have been made from a stranger's."""
        return self.has_strangers_commits and bool(self.repository.describe([commit])[0].origin)

    def _sandbox(self, section: str) -> Sandbox:
        """One with the files that the commands of this section name, unless they are secret."""
        sandbox.require()
        settings, readable, written = self.settings, list[Path](), list[Path]()
        for path, file in command_files.find(settings).items():
            if section in file.sections and not credentials.is_secret_file(path.name, path.read_bytes()):
                (written if file.use == "output" else readable).append(path)
        return Sandbox(
            self.state.private / "sandbox" / section,
            readable=(*readable, *settings.patch.readable),
            copied=tuple(written),
            hidden=(settings.folder, self.state.folder, self.repository.path, known_folders.cache_folder("")),
        )

    def toolchain(self) -> dict[str, str]:
        """Describe this machine's compiler and linker. This does not need the ends."""
        return self._builder.toolchain()

    def problems(self, built: bool = True) -> Iterator[preflight.Problem]:
        """Find the mistakes that show before the first build. `built` is false if all kernels are images."""
        if built:
            yield from preflight.of_the_build(self.settings, self.repository)
        if not self.settings.benchmarks:
            yield from preflight.of_the_benchmark(self.settings, self.benchmark, self._guest_context)
        else:
            yield from suite.problems(
                self.members if self.settings.is_suite else {self.benchmark_name: self._member}
            )

    def check(self, built: bool = True, *, ready_built: bool = False) -> None:
        """Raise the first problem that is certain, and warn of those that are not."""
        if ready_built and self.settings.build.external_modules:
            raise UsageError(
                "build.external_modules cannot be built for a ready-built kernel, which has no headers",
                "Name a commit in its place, and give its config as build.config.",
            )
        for problem in self.problems(built):
            if not problem.unless:
                raise problem.error
            hint = problem.error.hint if problem.unless == suite.OTHERS_WILL_RUN else ""
            self._progress.note(f"Warning: {problem}.\n{hint}".rstrip())

    def lock_cpus(self, subject: Subject, *, measuring: bool) -> AbstractContextManager[None]:
        """Keep any bisection on this host from building while another one measures."""
        if measuring and not self.guest.on_this_host:
            return nullcontext()

        def waiting(holders: str) -> None:
            who = f" ({holders})" if holders else ""
            self._progress.activity(subject, "wait", f"for another bisection on this host{who}")

        pinned = self.settings.guest.pin if measuring else ()
        return lock.take_cpus(self.state.folder, alone=measuring, waiting=waiting, more_cpus=pinned)

    @cached_property
    def _named_modules(self) -> set[str]:
        """Only in a virtual machine is modprobe ours to watch. A real one may need any module to boot."""
        if not self.guest.is_virtual:
            return {ALL_MODULES}
        members = self.members.values()
        return {name for one in members for name in wanted_modules.named_by_user(one.settings, one.benchmark)}

    def describe_build(self, commit: str) -> list[str]:
        commands = self.builder.describe(commit)
        if (
            self.settings.build.makes_kernels
            and commands[-1].endswith(" modules")
            and ALL_MODULES not in self._named_modules
        ):
            commands.append("# but of the modules, only those that the guest asks for")
        return commands

    def build(
        self, subject: Subject, *, reuse: bool = True, modules: Collection[str] = ()
    ) -> tuple[Kernel, Build]:
        """`modules` are what guests have asked for so far."""
        folder, began = self.state.new_folder("builds", subject), clock.now()
        if subject.image:
            images, arch = self.state.private / "images", ARCHES[self.settings.arch]
            kernel = prebuilt.copy_image(subject, images, arch, boots=self.guest.boots)
        else:
            wanted = self._named_modules.union(modules)
            some = None if ALL_MODULES in wanted else wanted
            built = replace(subject.to_build, sandboxed=subject.sandboxed or self.has_strangers_commits)
            kernel = self.builder.build(built, folder / "build.log", reuse=reuse, modules=some)
            kernel = replace(kernel, sandboxed=built.sandboxed)
        kernel = option_effects.with_warnings(self.booted_as(kernel, subject), self.settings, self.ends)
        for file in (kernel.config, kernel.dependencies_file, kernel.object_sources_file):
            if file.is_file():
                shutil.copyfile(file, folder / file.name)
        return kernel, Build(
            subject=subject,
            kernel=kernel.hash,
            seconds=clock.now() - began,
            cached=kernel.cached,
            release=kernel.release,
            warnings=kernel.warnings,
            folder=self.state.stored(folder),
            repairs=kernel.repairs,
            patches_left_out=dict(kernel.patches_left_out),
            preemption=kernel.preemption,
            changed_options=dict(kernel.changed_options),
            overridden=_overridden(kernel),
            module_requests=kernel.module_requests,
            objects=kernel.objects,
            has_symbols=kernel.symbols.is_file(),
        )

    def booted_as(self, kernel: Kernel, subject: Subject) -> Kernel:
        """The same build, with the boot options and the sysctls of this subject."""
        lines = (self.settings.good.cmdline, self.settings.bad.cmdline)
        return replace(
            kernel,
            subject=subject,
            cmdline=kernel_cmdline.mixed(*lines, subject.settings),
            ends_boot_options=kernel_cmdline.names_in(*lines),
            sysctls=self.sysctls.mixed(subject.settings),
        )

    def choose(self, kernel: Kernel) -> GuestSetup:
        self._progress.activity(kernel.subject, "boot", "trying the guest")
        folder = self.state.new_folder("boots", kernel.subject)
        with wanted_modules.explaining_failures(kernel, folder):
            return self.guest.decide_setup(kernel, folder)

    def close(self) -> None:
        self._builder.close()
        self.guest.close()
