"""The two tasks: build a subject; boot it and measure it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from bisectperf.bench import BENCHMARKS
from bisectperf.build import BUILDERS, BuildContext, prebuilt
from bisectperf.built_kernel import Kernel
from bisectperf.config import Settings
from bisectperf.guest import GUESTS, GuestContext
from bisectperf.journal import State
from bisectperf.model import Build, GuestSetup, Subject
from bisectperf.progress import Progress
from bisectperf.system import clock, cpu_lock
from bisectperf.system.arch import ARCHES
from bisectperf.system.git.repository import Repository
from bisectperf.testbed import preflight
from bisectperf.testbed.measure import Measurer


class Testbed:
    """The builder, the guest and the benchmark that one set of settings describes."""

    def __init__(self, settings: Settings, repository: Repository, state: State, progress: Progress) -> None:
        self.settings = settings
        self.state = state
        self._progress = progress
        self._repository = repository
        self.benchmark = BENCHMARKS[settings.benchmark.kind](settings.benchmark, settings.folder)
        needs = self.benchmark.requirements
        arch = ARCHES[settings.arch]
        self._for_guest = GuestContext(settings.guest, settings.folder, needs, state.private, progress, arch)
        self.guest = GUESTS[settings.guest.kind](self._for_guest)
        self.builder = BUILDERS[settings.build.kind](
            BuildContext(
                settings.build,
                settings.folder,
                repository,
                self.guest.requirements | needs,
                state.private,
                progress,
                arch,
            )
        )
        self.measurer = Measurer(settings, self.benchmark, self.guest, state, progress)

    def problems(self, built: bool = True) -> Iterator[preflight.Problem]:
        """All that shows before the first build. `built` is false if every kernel is a ready-built image."""
        if built:
            yield from preflight.of_the_build(self.settings, self._repository)
        yield from preflight.of_the_benchmark(self.settings, self.benchmark, self._for_guest)

    def check(self, built: bool = True) -> None:
        """Raises the first of the problems that is certain, and warns of the others."""
        for problem in self.problems(built):
            if not problem.unless:
                raise problem.error
            self._progress.note(f"Warning: {problem}.")

    def turn(self, subject: Subject, *, measuring: bool) -> AbstractContextManager[None]:
        """No bisection builds on this host while another measures on it."""
        if measuring and not self.guest.on_this_host:
            return nullcontext()
        waiting = partial(self._progress.activity, subject, "wait", "for another bisection on this host")
        return cpu_lock.take(alone=measuring, waiting=waiting, more_cpus=self.settings.guest.pin * measuring)

    def build(self, subject: Subject, *, reuse: bool = True) -> tuple[Kernel, Build]:
        folder, began = self.state.new_folder("builds", subject), clock.now()
        if subject.image:
            kernel = prebuilt.adopt(subject, self.state.private / "images")
        else:
            kernel = self.builder.build(subject, folder / "build.log", reuse=reuse)
        for file in (kernel.config, kernel.reads):
            if file.is_file():
                shutil.copyfile(file, folder / file.name)
        seconds, stored = clock.now() - began, self.state.stored(folder)
        return kernel, Build(
            subject,
            kernel.hash,
            seconds,
            kernel.cached,
            kernel.release,
            kernel.warnings,
            stored,
            kernel.repairs,
            dict(kernel.patches_left_out),
        )

    def choose(self, kernel: Kernel) -> GuestSetup:
        self._progress.activity(kernel.subject, "boot", "trying the guest")
        return self.guest.choose(kernel, self.state.new_folder("boots", kernel.subject))

    def close(self) -> None:
        self.builder.close()
        self.guest.close()
