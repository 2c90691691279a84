"""Sets one benchmark up in a booted guest, runs it, and yields the result of each run."""

from __future__ import annotations

import contextlib
import posixpath
import re
import shlex
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from bisectperf.bench import BadOutput, Benchmark, Reading, background_jobs, failures, uploads, variables
from bisectperf.bench.base import UNNAMED
from bisectperf.bench.find_value import read_metric_command
from bisectperf.built_kernel import Kernel
from bisectperf.config import Settings
from bisectperf.errors import CommitError, HostError, TransientError, UsageError
from bisectperf.guests import Guest, known_disks
from bisectperf.journal import State
from bisectperf.measure import host_load, preflight, wanted_modules
from bisectperf.measure.collectors import Collected, CollectorGroup, PathFor
from bisectperf.measure.external_modules import ExternalModules
from bisectperf.measure.hooks import Hooks
from bisectperf.model import ELAPSED, END_PROFILE, PROFILE, GuestSetup, PrintedResult, Sample, Subject
from bisectperf.planning import Request
from bisectperf.progress import Progress
from bisectperf.system import clock, error_lines, host, shell
from bisectperf.system.machine import STEP_TIMEOUT_S, Machine
from bisectperf.system.process import Result


@dataclass(frozen=True)
class RunResult:
    """It becomes a Sample in the journal, which alone knows its number and the unit of the earlier ones."""

    request: Request
    kernel: str
    boot: str
    machine: str
    value: float
    printed_unit: float  # the size of the unit that was printed, where benchmark.pattern leaves it open, or 1
    metrics: dict[str, float]
    seconds: float
    time: float
    output: str
    series: dict[str, str]
    collected: Mapping[str, Any]  # the fields of the Sample that collectors fill
    results: tuple[PrintedResult, ...] = ()  # those of the metrics that may decide, the most likely first

    def as_sample(self, order: int, unit: float = 1.0) -> Sample:
        return Sample(
            subject=self.request.subject,
            kernel=self.kernel,
            boot=self.boot,
            machine=self.machine,
            order=order,
            purpose=self.request.purpose,
            about=self.request.about,
            value=self.value,
            unit=unit,
            metrics=self.metrics,
            seconds=self.seconds,
            time=self.time,
            output=self.output,
            series=self.series,
            length_s=self.request.length_s,
            benchmark=self.request.benchmark,
            **self.collected,
        )


SCRIPT_FACT = "script "  # and its path, among the facts of a boot

_CHECKSUMS = """for file in {}; do
    case $file in /proc/* | /sys/*) continue ;; esac
    test -f "$file" || continue
    case $(head -c 2 "$file" | tr -d '\\0')$file in
        '#!'* | *.sh | *.py | *.fio | *.lua | *.sql) cksum "$file" ;;
    esac
done"""
_MAX_SUSPENDED_S = 2.0  # a run during which this process was suspended for longer does not count
_HANG_WARNING_S = 60.0
_DEVICE_MODULES = {"BLK_DEV_NULL_BLK": "null_blk", "BLK_DEV_RAM": "brd"}  # nothing loads these on demand


@dataclass(frozen=True)
class Measurement:
    """A request, with everything else that is needed to carry it out."""

    request: Request
    kernel: Kernel
    guest_setup: GuestSetup
    timeout_s: float


@dataclass(frozen=True)
class BootedGuest:
    """What all benchmarks of a boot share."""

    id: str
    kernel: Kernel
    machine: Machine
    collectors: CollectorGroup
    external_modules: ExternalModules


@dataclass(frozen=True)
class _PreparedGuest:
    boot: BootedGuest
    benchmark: Benchmark  # perhaps shortened
    machine: Machine  # its `scratch` is where the tool runs
    line_machine: Machine  # the same, or this host if the load comes from there
    hooks: Hooks
    versions: dict[str, str]


class BenchmarkRuns:
    def __init__(
        self, settings: Settings, benchmark: Benchmark, guest: Guest, state: State, progress: Progress
    ) -> None:
        self._settings = own = settings.benchmark
        self._benchmark, self._folder = benchmark, settings.folder
        self._guest = guest
        self._state = state
        self._progress = progress
        self._longest_run_s = 0.0
        self._is_this_host = not guest.boots
        # Runs after one `setup` share what it did, as those of one boot do.
        self.has_boots = guest.boots or bool(own.setup)
        self._is_real_machine = not guest.is_virtual
        self._host = settings.guest.host
        self._directory = variables.before_boot(own.directory, own.env, "benchmark.directory")

    def counted(
        self, prepared: _PreparedGuest, measurement: Measurement, folder: Path, preparing_s: float
    ) -> Iterator[RunResult]:
        """`preparing_s` is added to the time of the first run."""
        request = measurement.request
        for number in range(1, request.runs + 1):
            which = f"{number} of {request.runs}" * (request.runs > 1 or not request.benchmark)
            self._progress.activity(request.subject, "run", f"{request.benchmark} {which}".strip())
            with _failing_alone(request):
                result = self._counted_run(prepared, measurement, folder / f"run-{number}.txt")
            yield replace(result, seconds=result.seconds + (preparing_s if number == 1 else 0))

    def _counted_run(self, prepared: _PreparedGuest, measurement: Measurement, output: Path) -> RunResult:
        began, metric = clock.now(), self._benchmark.metric.name
        reading, collected = self._run(prepared, measurement.timeout_s, output)
        metric = reading.results[0].name if reading.results else metric
        if measurement.request.purpose in (PROFILE, END_PROFILE) and "recording" not in collected.fields:
            raise HostError(
                "the profiler has left no output", "Has the machine run out of memory or disk space?"
            )
        return RunResult(
            request=measurement.request,
            kernel=measurement.kernel.hash,
            boot=prepared.boot.id if self.has_boots else "",
            machine=host.machine_name(),
            value=reading.metrics[metric if metric in reading.metrics else ELAPSED],
            printed_unit=reading.printed_unit,
            metrics=reading.metrics,
            results=reading.results,
            seconds=clock.now() - began,
            time=time.time(),
            output=self._state.stored(output),
            series=self._store_series(reading, output),
            collected=self.store_collected(collected, partial(_beside, output)),
        )

    @contextlib.contextmanager
    def prepare(self, request: Request, boot: BootedGuest, folder: Path) -> Iterator[_PreparedGuest]:
        """Do all that comes before the first run or warm-up run. The logs go into the folder."""
        settings, kernel = self._settings, boot.kernel
        benchmark = self._benchmark.shortened(request.length_s) if request.length_s else self._benchmark
        assert benchmark, "only a benchmark that can be shortened is asked for short runs"
        with contextlib.ExitStack() as stack:
            with _failing_alone(request):
                if settings.setup or request.benchmark:
                    what = f"setting up {request.benchmark}".strip()
                    self._progress.activity(kernel.subject, "boot", f"({what})")
                machine = self._with_files_and_variables(boot.machine, kernel.subject)
                hooks = Hooks(machine, folder / "steps.txt", self._is_this_host)
                stack.callback(hooks.end_daemons)
                cleanup = stack.enter_context(self._tearing_down(hooks, kernel.subject))
                hooks.run("setup", settings.setup, settings.setup_timeout)
                self._load_device_modules(machine, kernel)
                machine = self._in_directory(machine)
                if self._is_real_machine:
                    preflight.check_machine(self._benchmark, settings.may_destroy, machine)
                if self._is_real_machine and settings.setup:  # it may have loaded the driver of a known disk
                    known_disks.check(machine.runner, self._host, settings.may_destroy, note_new=False)
                line_machine = machine
                if benchmark.requirements.port:
                    this_host = stack.enter_context(host_load.this_host(machine, self._folder))
                    line_machine = self._with_files_and_variables(this_host, kernel.subject)
                versions = benchmark.prepare(line_machine)
                cleanup += filter(None, [benchmark.cleanup(machine)])
                wanted_modules.check(kernel, machine, hooks.log)
            yield _PreparedGuest(boot, benchmark, machine, line_machine, hooks, versions)

    def scripts_on(self, machine: Machine) -> dict[str, str]:
        """The checksums of the scripts and job files that the commands name on a machine that keeps them."""
        commands = (one for _, text in self._settings.shell_commands() for one in shell.commands(text))
        words = [word for command in commands for word in command.argv if re.match(r"~?/[^$]+$", word)]
        if self._is_this_host or not self._is_real_machine or not words:
            return {}
        paths = (f"~/{shlex.quote(word[2:])}" if word[0] == "~" else shlex.quote(word) for word in words)
        lines = machine.run(_CHECKSUMS.format(" ".join(paths)), timeout_s=STEP_TIMEOUT_S).text.splitlines()
        rows = (line.split(" ", 2) for line in lines)
        return {f"{SCRIPT_FACT}{row[2]}": f"checksum {row[0]}" for row in rows if len(row) == 3}

    def _with_files_and_variables(self, machine: Machine, subject: Subject) -> Machine:
        """Upload the user's files, and return the machine with all variables set."""
        settings, folder = self._settings, f"{machine.files}/files"
        own = {**machine.env, "BISECTPERF_COMMIT": subject.commit, "BISECTPERF_FILES": folder}
        if "PATH" in variables.names_in(" ".join(settings.env.values())):
            own["PATH"] = machine.check('echo "$PATH"', "reading $PATH").text.strip()
        if settings.files:
            uploads.send(settings.files, machine, folder, settings.setup_timeout)
        return replace(machine, env=variables.layered(settings.env, own))

    def _load_device_modules(self, machine: Machine, kernel: Kernel) -> None:
        """A ready-built kernel may have them as modules. `setup` comes first, as it may give parameters."""
        needed = self._benchmark.requirements.kconfig
        names = [name for option, name in _DEVICE_MODULES.items() if option in needed]
        if names and kernel.subject.image and self._guest.boots:
            machine.run("; ".join(f"modprobe -q {name}" for name in names), timeout_s=STEP_TIMEOUT_S)

    def _in_directory(self, machine: Machine) -> Machine:
        if not self._directory:
            return machine
        folder = posixpath.join(machine.scratch, variables.on_machine(self._directory, machine.env))
        # We do not create it: if a mount were missing, another disk would be measured unnoticed.
        if not machine.run(f"test -d {shlex.quote(folder)}", timeout_s=STEP_TIMEOUT_S).ok:
            raise CommitError("benchmark", f"benchmark.directory: after `setup` there is no folder {folder}")
        return replace(machine, scratch=folder)

    @contextlib.contextmanager
    def _tearing_down(self, hooks: Hooks, subject: Subject) -> Iterator[list[str]]:
        """Yield a list for the tool's own clean-up commands. A failure in the teardown costs no sample."""
        cleanup: list[str] = []

        def tear_down(timeout_s: float) -> None:
            if cleanup or self._settings.teardown or self._guest.boots:
                self._progress.activity(subject, "boot", "(ending)")
            for command in (*cleanup, *self._settings.teardown):
                try:
                    hooks.run("teardown", [command], timeout_s)
                except Exception as error:  # this includes the loss of the machine
                    self._progress.note(f"After the runs, {error}")

        try:
            yield cleanup
        except BaseException:
            if self._is_real_machine:  # what `setup` did there would outlast the boot
                tear_down(min(self._settings.setup_timeout, STEP_TIMEOUT_S))
            raise
        tear_down(self._settings.setup_timeout)

    def warm_up(self, prepared: _PreparedGuest, measurement: Measurement, folder: Path) -> None:
        settings = self._settings
        # The automatic limit comes from counted runs, and the first warm-up also lays out the files.
        timeout_s = settings.timeout or max(measurement.timeout_s, settings.setup_timeout)
        for number in range(1, settings.warmup + 1):
            self._progress.activity(
                measurement.request.subject, "run", f"warm-up {number} of {settings.warmup}"
            )
            with _failing_alone(measurement.request):
                self._run(prepared, timeout_s, folder / f"warmup-{number}.txt")

    def _run(self, prepared: _PreparedGuest, timeout_s: float, output: Path) -> tuple[Reading, Collected]:
        machine, benchmark, metric = prepared.machine, prepared.benchmark, self._benchmark.metric
        wrap, collected = prepared.boot.collectors.wrap, Collected()
        prepared.hooks.run("before_run", self._settings.before_run, self._settings.setup_timeout)
        suspended_s = clock.suspended_s()
        with self._warning_of_hang(prepared.boot.kernel.subject, timeout_s):
            if benchmark.requirements.port:
                result, collected = host_load.run(benchmark, prepared.line_machine, machine, wrap, timeout_s)
            else:
                script = benchmark.command(machine)
                if benchmark.has_jobs and not self._is_this_host:  # here, its process group ends with it
                    script = background_jobs.ending_jobs(script)
                result = machine.run(wrap(script), timeout_s=timeout_s)
        output.write_bytes(result.stdout + result.stderr)
        if (suspended_s := clock.suspended_s() - suspended_s) > _MAX_SUSPENDED_S:
            raise TransientError(f"a run does not count, since it was suspended for {suspended_s:.0f} s")
        if result.timed_out:
            raise CommitError("timeout", f"the benchmark did not end within {timeout_s:g} s", output)
        wanted_modules.check(prepared.boot.kernel, machine, prepared.hooks.log, output)
        collected |= prepared.boot.collectors.after_run(partial(_beside, output))
        if not result.ok:
            raise CommitError("benchmark", _cause(result), output)
        prepared.boot.external_modules.check(machine, output)
        try:
            reading = benchmark.read(prepared.line_machine, result)
        except BadOutput as error:
            raise CommitError("benchmark", str(error), output) from error
        if self._settings.metric_command:
            value = self._run_metric_command(machine, output)
            reading.metrics[metric.name if metric.from_command else UNNAMED] = value
        if metric.name not in reading.metrics and not metric.may_be_timed:
            raise UsageError(
                f"the benchmark gave no metric {metric.name!r}", f"It has: {', '.join(reading.metrics)}."
            )
        return reading, collected

    @contextlib.contextmanager
    def _warning_of_hang(self, subject: Subject, timeout_s: float) -> Iterator[None]:
        """Warn of a run that takes far longer than it should, well before it times out."""
        usual_s, began = self._longest_run_s or self._benchmark.expected_s, clock.now()
        warn_after_s = 2 * usual_s + _HANG_WARNING_S if usual_s else 10 * _HANG_WARNING_S
        should = f", where it should take about {usual_s:.0f} s" if usual_s else ""
        warning = (
            f"A run of {subject.short} has not ended after {warn_after_s:.0f} s{should}. "
            f"It may hang, and will be given up after {timeout_s:.0f} s (benchmark.timeout)."
        )
        timer = threading.Timer(warn_after_s, self._progress.note, [warning])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
        if (seconds := clock.now() - began) < timeout_s:
            self._longest_run_s = max(self._longest_run_s, seconds)

    def _run_metric_command(self, machine: Machine, output: Path) -> float:
        checked = failures.checked(self._settings.metric_command, machine.files, is_run=False)
        script = f"exec sh -ec {shlex.quote(checked)}"
        result = machine.run(script, timeout_s=self._settings.setup_timeout)
        log = _beside(output, "metric.txt")
        log.write_bytes(result.stdout + result.stderr)
        if not result.ok:
            cause = "it did not end within benchmark.setup_timeout" if result.timed_out else _cause(result)
            raise CommitError("benchmark", f"benchmark.metric_command failed: {cause}", log)
        try:
            return read_metric_command(result)
        except BadOutput as error:
            raise CommitError("benchmark", str(error), log) from error

    def store_collected(self, collected: Collected, path_for: PathFor) -> dict[str, Any]:
        """Write the collectors' files, and return all the fields that they fill in a record."""
        files = {name: self._store(path_for(f"{name}.txt"), text) for name, text in collected.texts.items()}
        return {**collected.fields, **files}

    def _store(self, path: Path, text: str) -> str:
        """Write a file unless it would be empty, and return its name for the journal."""
        if not text:
            return ""
        path.write_text(text)
        return self._state.stored(path)

    def _store_series(self, reading: Reading, output: Path) -> dict[str, str]:
        return {
            name: self._store(
                _beside(output, f"{name}.csv"),
                "time_s,value\n" + "".join(f"{time_s:.3f},{value:.7g}\n" for time_s, value in rows),
            )
            for name, rows in reading.series.items()
        }


@contextlib.contextmanager
def _failing_alone(request: Request) -> Iterator[None]:
    """In a suite, a mistake in one benchmark's settings ends no other, unless it could harm data."""
    try:
        yield
    except UsageError as error:
        if not request.benchmark or isinstance(error, preflight.WouldDestroy):
            raise
        raise CommitError("benchmark", f"{error}\n{error.hint}".strip()) from error


def _beside(output: Path, ending: str) -> Path:
    return output.with_name(f"{output.stem}-{ending}")


def _cause(result: Result) -> str:
    """Prefer standard error, since standard output may be a report that is full of the word "error"."""
    return error_lines.explain(replace(result, stdout=b"") if result.stderr.strip() else result)
