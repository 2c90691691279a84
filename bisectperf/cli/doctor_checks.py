"""The checks of `doctor`. Each problem or warning comes with its fix."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import psutil

from bisectperf.config import Settings
from bisectperf.errors import BisectperfError
from bisectperf.journal import State
from bisectperf.measure.suite import OTHERS_WILL_RUN
from bisectperf.measure.testbed import Testbed
from bisectperf.progress import Progress
from bisectperf.system import host, known_folders, sandbox
from bisectperf.system.arch import ARCHES
from bisectperf.system.git.repository import Repository
from bisectperf.system.host import Finding

_CPUS = Path("/sys/devices/system/cpu")


def examine(settings: Settings) -> Iterator[Finding]:
    usable = yield from _attempt(lambda: f"git: {host.version_of(*host.require_programs(['git']))}")
    if usable:
        yield from _examine_testbed(settings)
    yield _sandbox()
    yield from _disk(settings)
    if settings.guest.has_host_noise:
        yield from noise()


def _examine_testbed(settings: Settings) -> Iterator[Finding]:
    repository = Repository(settings.tree or Path.cwd())
    yield from _attempt(lambda: _tree(repository))
    with tempfile.TemporaryDirectory(prefix="bisectperf-") as folder:
        try:
            settings.cluster.check_installed()
            testbed = Testbed(settings, repository, State(Path(folder)), Progress())
            benchmark = _benchmark(settings, testbed)
        except BisectperfError as error:
            yield Finding("problem", str(error), error.hint)
            return
        with contextlib.closing(testbed):
            yield Finding("ok", benchmark)
            for problem in testbed.problems():
                is_certain = problem.unless in ("", OTHERS_WILL_RUN)
                text = str(problem.error if is_certain else problem)
                yield Finding("problem" if is_certain else "warning", text, problem.error.hint)
            builds = yield from _attempt(lambda: _build(testbed, repository))
            boots = yield from _attempt(lambda: _guest(settings, testbed))
    if builds:
        yield from settings.build.diagnose()
    if boots:
        yield from settings.guest.diagnose(ARCHES[settings.arch])


def _tree(repository: Repository) -> str:
    if not (partial := repository.check().partial_clone):
        return f"tree: {repository.path}"
    partial.check_remote()
    return f"tree: {repository.path}, a partial clone; what it lacks is fetched from {partial.remotes[0]}"


def _benchmark(settings: Settings, testbed: Testbed) -> str:
    if settings.is_suite:
        count = len(settings.benchmarks)
        return f"benchmarks: {count - len(testbed.unusable)} of {count} can run"
    testbed.benchmark.fingerprint()
    return f"benchmark: {testbed.benchmark.title}"


def _build(testbed: Testbed, repository: Repository) -> str:
    facts, head = testbed.builder.facts(), repository.find("HEAD")
    testbed.builder.cover([head] if head else [])
    testbed.builder.fingerprint()
    return f"build: {'; '.join(facts.values())}"


def _guest(settings: Settings, testbed: Testbed) -> str:
    versions = [one for one in testbed.guest.fingerprint().values() if not one.isalnum()]  # not the hashes
    return f"guest: {'; '.join([settings.guest.kind, *versions])}"


def _attempt(check: Callable[[], str]) -> Generator[Finding, None, bool]:
    """Yields the text that the check returns, or its error. Returns whether it passed."""
    try:
        text = check()
    except BisectperfError as error:
        yield Finding("problem", str(error), error.hint)
    else:
        yield Finding("ok", text)
        return True
    return False


def _sandbox() -> Finding:
    try:
        sandbox.require()
    except BisectperfError as error:
        return Finding("warning", f"sandbox: {error}", error.hint)
    return Finding("ok", f"sandbox for mailed patches: {host.version_of('bwrap')}")


def _disk(settings: Settings) -> Iterator[Finding]:
    build, folder = settings.build, known_folders.cache_folder("work")
    free = shutil.disk_usage(folder).free
    text = f"disk: {free / 2**30:.0f} GiB free for {folder.parent}"
    if free >= build.ample_free_bytes:
        yield Finding("ok", text)
    else:
        is_too_little = free < (build.min_free or build.default_min_free_bytes)
        fix = "Run `bisectperf clean`, or set XDG_CACHE_HOME to a folder on a larger disk."
        yield Finding("problem" if is_too_little else "warning", text, fix)


def noise(cpus: Path = _CPUS) -> Iterator[Finding]:
    def read(pattern: str) -> set[str]:
        values = set()
        for path in cpus.glob(pattern):
            with contextlib.suppress(OSError):  # a CPU that is offline
                values.add(path.read_text().strip())
        return values

    found = []
    if governors := sorted(read("cpufreq/policy*/scaling_governor") - {"performance"}):
        fix = f"echo performance | sudo tee {cpus}/cpufreq/policy*/scaling_governor"
        found.append((f"the CPU governor is {governors[0]}, so the clock follows the load", fix))
    for name, off in (("intel_pstate/no_turbo", "1"), ("cpufreq/boost", "0")):
        if read(name) - {off}:
            found.append(
                ("turbo is on, so the clock follows the heat", f"echo {off} | sudo tee {cpus}/{name}")
            )
    if (load := os.getloadavg()[0]) > max(0.5, host.cpu_count() / 10):
        found.append((f"the load is {load:.1f}", "End other work; `top` shows it."))
    if swapped := psutil.swap_memory().used >> 26:
        found.append((f"{swapped << 6} MiB are swapped out, and a guest could be next", "sudo swapoff -a"))
    yield from (Finding("warning", f"noise: {text}", fix) for text, fix in found)
    if not found:
        yield Finding("ok", "noise: nothing from the governor, turbo, load or swap")
