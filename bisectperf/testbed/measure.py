"""One boot: set the benchmark up, run it, and hand over each sample."""

from __future__ import annotations

import contextlib
import posixpath
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bisectperf.bench import BadOutput, Benchmark, Reading, uploads, variables
from bisectperf.bench.base import UNNAMED
from bisectperf.bench.command.benchmark import read_metric_command
from bisectperf.built_kernel import Kernel
from bisectperf.collectors.kernel_state import Seen, Witness
from bisectperf.config import Settings
from bisectperf.errors import CommitError, TransientError, UsageError
from bisectperf.guest import Guest
from bisectperf.journal import State
from bisectperf.model import Boot, GuestSetup, Sample, Subject
from bisectperf.planning import Request
from bisectperf.progress import Progress
from bisectperf.system import clock, error_lines, host
from bisectperf.system.capture import Result
from bisectperf.system.machine import CHORE_TIMEOUT_S, Machine
from bisectperf.testbed import device_guard
from bisectperf.testbed.hooks import Steps

_SUSPENSION_S = 2.0
_PATIENCE_S = 60.0


@dataclass(frozen=True)
class Measurement:
    """A request, with what else it takes to carry it out."""

    request: Request
    kernel: Kernel
    choice: GuestSetup
    timeout_s: float


@dataclass(frozen=True)
class _Ready:
    subject: Subject
    machine: Machine  # its `scratch` is where the tool runs
    steps: Steps
    witness: Witness
    versions: dict[str, str]


class Measurer:
    def __init__(
        self, settings: Settings, benchmark: Benchmark, guest: Guest, state: State, progress: Progress
    ) -> None:
        self._shape = shape = settings.benchmark
        self._benchmark = benchmark
        self._guest = guest
        self._state = state
        self._progress = progress
        self._longest_s = 0.0  # of the runs so far
        self._local = not guest.boots
        self._real = not guest.is_virtual
        self._directory = variables.before_boot(shape.directory, shape.env, "benchmark.directory")
        if self._real:
            device_guard.check_names(benchmark.writes, shape.may_destroy, self._local)
        elif benchmark.beyond_default_image and not (settings.guest.packages or settings.guest.image):
            raise UsageError(
                f"the default root image does not have {benchmark.beyond_default_image}",
                "Name the Debian packages, such as mariadb-server or postgresql, in `guest.packages`.",
            )

    @contextlib.contextmanager
    def booted(self, kernel: Kernel, choice: GuestSetup, folder: Path) -> Iterator[Machine]:
        """A fresh guest in which everything is ready for the first run, be that a warm-up."""
        with self._ready(kernel, choice, folder) as ready:
            yield ready.machine

    def measure(self, task: Measurement, emit: Callable[[Boot | Sample], None]) -> None:
        """One boot. Each sample is emitted as soon as it is taken; its `order` is for the receiver to set."""
        request, kernel = task.request, task.kernel
        folder, began = self._state.new_folder("boots", request.subject), clock.now()
        boot = Boot(
            folder.name, request.subject, kernel.hash, host.machine_name(), 0.0, self._state.stored(folder)
        )
        with self._ready(kernel, task.choice, folder) as ready:
            self._warm_up(ready, task, folder)
            if self._guest.boots:
                seen = self._look(ready, folder / "dmesg.txt", "before the first run")
                dmesg = self._keep(folder / "dmesg.txt", ready.witness.messages)
                facts = ready.versions | ({"clocksource": seen.clock} if seen.clock else {})
                seconds = clock.now() - began
                emit(replace(boot, seconds=seconds, dmesg=dmesg, mounts=seen.mounts, facts=facts))
            for number in range(1, request.runs + 1):
                self._progress.activity(request.subject, "run", f"{number} of {request.runs}")
                output, began = folder / f"run-{number}.txt", clock.now()
                reading, seen = self._run(ready, task.timeout_s, output)
                emit(
                    Sample(
                        subject=request.subject,
                        kernel=kernel.hash,
                        boot=boot.id if self._guest.boots else "",
                        machine=boot.machine,
                        order=0,
                        purpose=request.purpose,
                        about=request.about,
                        value=reading.metrics[self._benchmark.metric.name],
                        metrics=reading.metrics,
                        seconds=clock.now() - began,
                        time=time.time(),
                        output=self._state.stored(output),
                        series=self._keep_series(reading, output),
                        dmesg=self._keep(_beside(output, "dmesg.txt"), seen.messages),
                        taint=seen.taint,
                        counters=seen.counters,
                    )
                )

    @contextlib.contextmanager
    def _ready(self, kernel: Kernel, choice: GuestSetup, folder: Path) -> Iterator[_Ready]:
        shape = self._shape
        self._progress.activity(kernel.subject, "boot")
        with self._guest.boot(kernel, choice, folder) as bare:
            machine = self._furnish(bare, kernel.subject)
            steps = Steps(machine, folder / "steps.txt", self._local)
            with steps.contained(), self._torn_down(steps, kernel.subject) as undo:
                if shape.setup:
                    self._progress.activity(kernel.subject, "boot", "setting up")
                steps.run("setup", shape.setup, shape.setup_timeout)
                machine = self._in_directory(machine)
                if self._real:
                    device_guard.check_machine(self._benchmark.writes, shape.may_destroy, machine)
                versions = self._benchmark.prepare(machine)
                undo += filter(None, [self._benchmark.cleanup(machine)])
                # The host's own kernel is not on trial, and a plain command may run thousands of times.
                counted = self._guest.boots or self._benchmark.is_long
                yield _Ready(
                    kernel.subject, machine, steps, Witness(machine, not self._local, counted), versions
                )

    def _furnish(self, machine: Machine, subject: Subject) -> Machine:
        """With the variables and the user's files."""
        shape, folder = self._shape, f"{machine.files}/files"
        own = {**machine.env, "BISECTPERF_COMMIT": subject.commit, "BISECTPERF_FILES": folder}
        if "PATH" in variables.names_in(" ".join(shape.env.values())):
            own["PATH"] = machine.check('echo "$PATH"', "reading $PATH").text.strip()
        if shape.files:
            uploads.send(shape.files, machine, folder, shape.setup_timeout)
        return replace(machine, env=variables.layered(shape.env, own))

    def _in_directory(self, machine: Machine) -> Machine:
        if not self._directory:
            return machine
        folder = posixpath.join(machine.scratch, variables.on_machine(self._directory, machine.env))
        # It is not made here: if a mount is missing, another disk would be measured without a word.
        if not machine.run(f"test -d {shlex.quote(folder)}", timeout_s=CHORE_TIMEOUT_S).ok:
            raise CommitError("benchmark", f"benchmark.directory: after `setup` there is no folder {folder}")
        return replace(machine, scratch=folder)

    @contextlib.contextmanager
    def _torn_down(self, steps: Steps, subject: Subject) -> Iterator[list[str]]:
        """Yields a list for the tool's own clean-up. The samples stand whatever fails here."""
        undo: list[str] = []

        def tear_down(timeout_s: float) -> None:
            if undo or self._shape.teardown or self._guest.boots:
                self._progress.activity(subject, "boot", "ending")
            for command in (*undo, *self._shape.teardown):
                try:
                    steps.run("teardown", [command], timeout_s)
                except Exception as error:  # the loss of the machine, too
                    self._progress.note(f"After the runs, {error}")

        try:
            yield undo
        except BaseException:
            if self._real:  # what `setup` did there would outlast the boot
                tear_down(min(self._shape.setup_timeout, CHORE_TIMEOUT_S))
            raise
        tear_down(self._shape.setup_timeout)

    def _warm_up(self, ready: _Ready, task: Measurement, folder: Path) -> None:
        shape = self._shape
        # The automatic limit comes from counted runs, and the first warm-up also lays out the files.
        timeout_s = shape.timeout or max(task.timeout_s, shape.setup_timeout)
        for number in range(1, shape.warmup + 1):
            self._progress.activity(task.request.subject, "run", f"warm-up {number} of {shape.warmup}")
            self._run(ready, timeout_s, folder / f"warmup-{number}.txt")

    def _run(self, ready: _Ready, timeout_s: float, output: Path) -> tuple[Reading, Seen]:
        machine, metric = ready.machine, self._benchmark.metric
        ready.steps.run("before_run", self._shape.before_run, self._shape.setup_timeout)
        suspended_s = clock.suspended_s()
        with self._watched(ready.subject, timeout_s):
            result = machine.run(ready.witness.around(self._benchmark.command(machine)), timeout_s=timeout_s)
        output.write_bytes(result.stdout + result.stderr)
        if (suspended_s := clock.suspended_s() - suspended_s) > _SUSPENSION_S:
            raise TransientError(f"a run does not count, since it was suspended for {suspended_s:.0f} s")
        if result.timed_out:
            raise CommitError("timeout", f"the benchmark did not end within {timeout_s:g} s", output)
        seen = self._look(ready, _beside(output, "dmesg.txt"), "during the run")
        if trouble := ready.witness.clock_trouble(seen):
            raise TransientError(
                f"a run does not count, since {trouble}",
                "End other work on the host, or put tsc=reliable into guest.cmdline.",
            )
        if not result.ok:
            raise CommitError("benchmark", _cause(result), output)
        try:
            reading = self._benchmark.read(machine, result)
        except BadOutput as error:
            raise CommitError("benchmark", str(error), output) from error
        if self._shape.metric_command:
            value = self._ask_metric_command(machine, output)
            reading.metrics[metric.name if metric.from_command else UNNAMED] = value
        if metric.name not in reading.metrics:
            raise UsageError(
                f"the benchmark gave no metric {metric.name!r}", f"It has: {', '.join(reading.metrics)}."
            )
        return reading, seen

    @contextlib.contextmanager
    def _watched(self, subject: Subject, timeout_s: float) -> Iterator[None]:
        """Tells of a run that takes far longer than it should, well before it is given up."""
        usual_s, began = self._longest_s or self._benchmark.expected_s, clock.now()
        patience_s = 2 * usual_s + _PATIENCE_S if usual_s else 10 * _PATIENCE_S
        name = subject.commit[:12] or subject.image
        should = f", where it should take about {usual_s:.0f} s" if usual_s else ""
        warning = (
            f"A run of {name} has not ended after {patience_s:.0f} s{should}. "
            f"It may hang, and will be given up after {timeout_s:.0f} s (benchmark.timeout)."
        )
        timer = threading.Timer(patience_s, self._progress.note, [warning])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
        if (seconds := clock.now() - began) < timeout_s:
            self._longest_s = max(self._longest_s, seconds)

    def _ask_metric_command(self, machine: Machine, output: Path) -> float:
        script = f"exec sh -ec {shlex.quote(self._shape.metric_command)}"
        result, log = machine.run(script, timeout_s=self._shape.setup_timeout), _beside(output, "metric.txt")
        log.write_bytes(result.stdout + result.stderr)
        if not result.ok:
            cause = "it passed benchmark.setup_timeout" if result.timed_out else _cause(result)
            raise CommitError("benchmark", f"benchmark.metric_command failed: {cause}", log)
        try:
            return read_metric_command(result)
        except BadOutput as error:
            raise CommitError("benchmark", str(error), log) from error

    def _look(self, ready: _Ready, log: Path, when: str) -> Seen:
        seen = ready.witness.look()
        if seen.oops:
            log.write_text(seen.messages)
            raise CommitError("benchmark", f"the kernel had an oops {when}: {seen.oops}", log)
        return seen

    def _keep(self, path: Path, text: str) -> str:
        if not text:
            return ""
        path.write_text(text)
        return self._state.stored(path)

    def _keep_series(self, reading: Reading, output: Path) -> dict[str, str]:
        return {
            name: self._keep(
                _beside(output, f"{name}.csv"),
                "time_s,value\n" + "".join(f"{time_s:.3f},{value:.7g}\n" for time_s, value in rows),
            )
            for name, rows in reading.series.items()
        }


def _beside(output: Path, ending: str) -> Path:
    return output.with_name(f"{output.stem}-{ending}")


def _cause(result: Result) -> str:
    """Standard output may be a report full of the word "error"."""
    return error_lines.explain(replace(result, stdout=b"") if result.stderr.strip() else result)
