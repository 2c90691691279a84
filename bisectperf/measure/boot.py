"""One boot, in which one benchmark runs, or several of a suite in turn."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisectperf.bench import Benchmark
from bisectperf.built_kernel import Kernel
from bisectperf.config import Settings
from bisectperf.guests import Guest
from bisectperf.journal import State
from bisectperf.measure import collectors, recorder, wanted_modules
from bisectperf.measure.external_modules import ExternalModules
from bisectperf.measure.runs import BenchmarkRuns, BootedGuest, Measurement, RunResult
from bisectperf.measure.shared_boot import FreshState
from bisectperf.model import END_PROFILE, PROFILE, Boot, GuestSetup
from bisectperf.planning import Request
from bisectperf.progress import Progress
from bisectperf.system import clock, host
from bisectperf.system.arch import ARCHES, of_this_host
from bisectperf.system.machine import Machine


class Measurer:
    def __init__(
        self, settings: Settings, benchmark: Benchmark, guest: Guest, state: State, progress: Progress
    ) -> None:
        self.runs = BenchmarkRuns(settings, benchmark, guest, state, progress)
        self._benchmark, self._guest, self._state, self._progress = benchmark, guest, state, progress
        self._texts = partial(wanted_modules.texts_of, settings, benchmark)
        self._arch = ARCHES[settings.arch] if guest.boots else of_this_host()

    @contextlib.contextmanager
    def booted(
        self, kernel: Kernel, guest_setup: GuestSetup, folder: Path, benchmark: str = ""
    ) -> Iterator[Machine]:
        """Boot a fresh guest, and do all that comes before the first run or warm-up run."""
        request = Request(kernel.subject, 0, "", benchmark=benchmark)
        with (
            self._boot(Measurement(request, kernel, guest_setup, 0), folder) as booted,
            self.runs.prepare(request, booted, folder) as prepared,
        ):
            yield prepared.machine

    def measure(
        self, measurement: Measurement, more: Sequence[tuple[BenchmarkRuns, Measurement]] = ()
    ) -> Generator[Request | Boot | RunResult, None, None]:
        """Boot once, and yield each result as soon as it is known.

        Each of `more` follows in the same boot, once its request has been yielded. That ends early if a
        benchmark has changed the guest in a way that cannot be undone.

        The guest stays up while the generator is suspended, so read it in a `consuming` block.
        """
        request, turns = measurement.request, [(self.runs, measurement), *more]
        folder = self._state.new_folder("boots", request.subject, "" if more else request.benchmark)
        began = clock.now()
        with self._boot(measurement, folder) as booted:
            fresh = FreshState(booted.machine, self._guest.is_virtual) if more else None
            if fresh:
                booted = replace(booted, machine=fresh.marking())
            scripts = {key: one for runs, _ in turns for key, one in runs.scripts_on(booted.machine).items()}
            boot_s = clock.now() - began
            for number, (runs, own) in enumerate(turns):
                turn_began = clock.now()
                if fresh and number:
                    if not fresh.restore():
                        return
                    yield own.request
                logs = self._state.folder_in(folder, own.request.benchmark) if more else folder
                with runs.prepare(own.request, booted, logs) as prepared:
                    runs.warm_up(prepared, own, logs)
                    if runs.has_boots:
                        # For a later benchmark, this only keeps earlier lines of dmesg out of its runs.
                        collected = booted.collectors.after_boot(logs.joinpath)
                    # In a suite, the time of a benchmark's preparation is its own, and not the boot's.
                    preparing_s = clock.now() - turn_began
                    if runs.has_boots and not number:
                        yield Boot(
                            id=folder.name,
                            subject=request.subject,
                            kernel=measurement.kernel.hash,
                            machine=host.machine_name(),
                            seconds=boot_s + (0 if request.benchmark else preparing_s),
                            folder=self._state.stored(folder),
                            facts={**({} if more else prepared.versions), **scripts, **collected.facts},
                            **runs.store_collected(collected, folder.joinpath),
                        )
                    yield from runs.counted(prepared, own, logs, preparing_s if request.benchmark else 0)

    @contextlib.contextmanager
    def _boot(self, measurement: Measurement, folder: Path) -> Iterator[BootedGuest]:
        kernel, boots = measurement.kernel, self._guest.boots
        self._progress.activity(kernel.subject, "boot")
        with (
            wanted_modules.explaining_failures(kernel, folder),
            self._guest.boot(kernel, measurement.guest_setup, folder) as machine,
        ):
            external = ExternalModules(kernel.external_modules if boots else [], self._texts)
            external.load(machine)
            if measurement.request.purpose in (PROFILE, END_PROFILE):
                recorder.install(machine, self._arch)
                group = collectors.for_profile(machine, kernel.symbols, booted=boots)
            else:
                group = collectors.for_machine(machine, booted=boots, long_runs=self._benchmark.is_long)
            yield BootedGuest(folder.name, kernel, machine, group, external)
