"""The two tasks: build a subject; boot it and measure it."""

from __future__ import annotations

import itertools
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from bisectperf.bench import BENCHMARKS, BadOutput
from bisectperf.build import BUILDERS, BuildContext
from bisectperf.config import Settings
from bisectperf.contracts import Kernel, Progress
from bisectperf.errors import CommitError, UsageError
from bisectperf.guest import GUESTS, GuestContext
from bisectperf.journal import State
from bisectperf.model import Boot, Build, GuestChoice, Sample, Subject
from bisectperf.planning import Request
from bisectperf.system import causes, files, host
from bisectperf.system.repository import Repository
from bisectperf.system.runner import Machine


@dataclass(frozen=True)
class Measurement:
    """A request, with what else it takes to carry it out."""

    request: Request
    kernel: Kernel
    choice: GuestChoice
    timeout_s: float


class Rig:
    """The builder, the guest and the benchmark that one set of settings describes."""

    def __init__(self, settings: Settings, repository: Repository, state: State, progress: Progress) -> None:
        self.settings = settings
        self._state = state
        self._progress = progress
        self.benchmark = BENCHMARKS[settings.benchmark.kind](settings.benchmark, settings.folder)
        needs = self.benchmark.requirements
        self.guest = GUESTS[settings.guest.kind](
            GuestContext(settings.guest, settings.folder, needs, state.private)
        )
        self.builder = BUILDERS[settings.build.kind](
            BuildContext(
                settings.build,
                settings.folder,
                repository,
                self.guest.requirements | needs,
                state.private,
                progress,
            )
        )

    def build(self, subject: Subject, *, reuse: bool = True) -> tuple[Kernel, Build]:
        folder, began = self._new_folder("builds", subject), time.monotonic()
        kernel = self.builder.build(subject, folder / "build.log", reuse=reuse)
        if kernel.config.is_file():
            shutil.copyfile(kernel.config, folder / "config")
        seconds = time.monotonic() - began
        return kernel, Build(
            subject, kernel.hash, seconds, kernel.cached, kernel.release, kernel.warnings, self.stored(folder)
        )

    def choose(self, kernel: Kernel) -> GuestChoice:
        self._progress.activity(kernel.subject, "boot", "trying the guest")
        return self.guest.choose(kernel, self._new_folder("boots", kernel.subject))

    def measure(self, task: Measurement, emit: Callable[[Boot | Sample], None]) -> None:
        """One boot. Each sample is emitted as soon as it is taken; its `order` is for the receiver to set."""
        request, kernel = task.request, task.kernel
        folder, began = self._new_folder("boots", request.subject), time.monotonic()
        boot = Boot(folder.name, request.subject, kernel.hash, host.machine_name(), 0.0, self.stored(folder))
        self._progress.activity(request.subject, "boot")
        with self.guest.boot(kernel, task.choice, folder) as machine:
            machine = replace(machine, env={**machine.env, "BISECTPERF_COMMIT": request.subject.commit})
            self.benchmark.prepare(machine)
            if self.guest.boots:
                emit(replace(boot, seconds=time.monotonic() - began))
            for number in range(1, request.runs + 1):
                self._progress.activity(request.subject, "run", f"{number} of {request.runs}")
                output, began = folder / f"run-{number}.txt", time.monotonic()
                metrics = self._run(machine, task.timeout_s, output)
                emit(
                    Sample(
                        subject=request.subject,
                        kernel=kernel.hash,
                        boot=boot.id if self.guest.boots else "",
                        machine=boot.machine,
                        order=0,
                        purpose=request.purpose,
                        about=request.about,
                        value=metrics[self.benchmark.metric.name],
                        metrics=metrics,
                        seconds=time.monotonic() - began,
                        time=time.time(),
                        output=self.stored(output),
                    )
                )

    def _run(self, machine: Machine, timeout_s: float, output: Path) -> dict[str, float]:
        result = machine.run(self.benchmark.command(machine), timeout_s=timeout_s)
        output.write_bytes(result.stdout + result.stderr)
        if result.timed_out:
            raise CommitError("timeout", f"the benchmark did not end within {timeout_s:g} s", output)
        if not result.ok:
            # Standard output may be a report full of the word "error".
            cause = causes.explain(replace(result, stdout=b"") if result.stderr.strip() else result)
            raise CommitError("benchmark", cause, output)
        try:
            metrics = self.benchmark.parse(result)
        except BadOutput as error:
            raise CommitError("benchmark", str(error), output) from error
        if (name := self.benchmark.metric.name) not in metrics:
            raise UsageError(f"the benchmark gave no metric {name!r}", f"It has: {', '.join(metrics)}.")
        return metrics

    def stored(self, path: Path | None) -> str:
        """A file's name as the journal holds it."""
        return str(path.relative_to(self._state.folder)) if path else ""

    def _new_folder(self, kind: str, subject: Subject) -> Path:
        parent = self._state.folder / kind
        parent.mkdir(exist_ok=True)
        files.require_space(parent, 1 << 20, "the bisection's state")
        name = subject.commit[:12] + ("-reverted" if subject.reverts else "")
        folder = next(path for n in itertools.count(1) if not (path := parent / f"{name}-{n}").exists())
        folder.mkdir()
        return folder

    def close(self) -> None:
        self.builder.close()
