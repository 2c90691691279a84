"""One boot: set the benchmark up, run it, and hand over each sample."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bisectperf.bench import BadOutput, Benchmark
from bisectperf.config import Settings
from bisectperf.contracts import Kernel, Progress
from bisectperf.errors import CommitError, UsageError
from bisectperf.guest import Guest
from bisectperf.journal import State
from bisectperf.model import Boot, GuestChoice, Sample
from bisectperf.planning import Request
from bisectperf.system import causes, host
from bisectperf.system.runner import Machine


@dataclass(frozen=True)
class Measurement:
    """A request, with what else it takes to carry it out."""

    request: Request
    kernel: Kernel
    choice: GuestChoice
    timeout_s: float


class Measurer:
    def __init__(
        self, settings: Settings, benchmark: Benchmark, guest: Guest, state: State, progress: Progress
    ) -> None:
        self._settings = settings
        self._benchmark = benchmark
        self._guest = guest
        self._state = state
        self._progress = progress

    @contextlib.contextmanager
    def booted(self, kernel: Kernel, choice: GuestChoice, folder: Path) -> Iterator[Machine]:
        """A fresh guest in which everything is ready for the first run."""
        self._progress.activity(kernel.subject, "boot")
        with self._guest.boot(kernel, choice, folder) as machine:
            machine = replace(machine, env={**machine.env, "BISECTPERF_COMMIT": kernel.subject.commit})
            self._benchmark.prepare(machine)
            yield machine

    def measure(self, task: Measurement, emit: Callable[[Boot | Sample], None]) -> None:
        """One boot. Each sample is emitted as soon as it is taken; its `order` is for the receiver to set."""
        request, kernel = task.request, task.kernel
        folder, began = self._state.new_folder("boots", request.subject), time.monotonic()
        boot = Boot(
            folder.name, request.subject, kernel.hash, host.machine_name(), 0.0, self._state.stored(folder)
        )
        with self.booted(kernel, task.choice, folder) as machine:
            if self._guest.boots:
                emit(replace(boot, seconds=time.monotonic() - began))
            for number in range(1, request.runs + 1):
                self._progress.activity(request.subject, "run", f"{number} of {request.runs}")
                output, began = folder / f"run-{number}.txt", time.monotonic()
                metrics = self._run(machine, task.timeout_s, output)
                emit(
                    Sample(
                        subject=request.subject,
                        kernel=kernel.hash,
                        boot=boot.id if self._guest.boots else "",
                        machine=boot.machine,
                        order=0,
                        purpose=request.purpose,
                        about=request.about,
                        value=metrics[self._benchmark.metric.name],
                        metrics=metrics,
                        seconds=time.monotonic() - began,
                        time=time.time(),
                        output=self._state.stored(output),
                    )
                )

    def _run(self, machine: Machine, timeout_s: float, output: Path) -> dict[str, float]:
        result = machine.run(self._benchmark.command(machine), timeout_s=timeout_s)
        output.write_bytes(result.stdout + result.stderr)
        if result.timed_out:
            raise CommitError("timeout", f"the benchmark did not end within {timeout_s:g} s", output)
        if not result.ok:
            # Standard output may be a report full of the word "error".
            cause = causes.explain(replace(result, stdout=b"") if result.stderr.strip() else result)
            raise CommitError("benchmark", cause, output)
        try:
            metrics = self._benchmark.parse(result)
        except BadOutput as error:
            raise CommitError("benchmark", str(error), output) from error
        if (name := self._benchmark.metric.name) not in metrics:
            raise UsageError(f"the benchmark gave no metric {name!r}", f"It has: {', '.join(metrics)}.")
        return metrics
