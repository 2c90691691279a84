"""What `doctor` looks at. Each finding comes with its mend."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bisectperf import executors
from bisectperf.config import Settings
from bisectperf.errors import BisectperfError, MissingPrograms
from bisectperf.guest.qemu import kvm_probe
from bisectperf.guest.qemu.command_line import program
from bisectperf.journal import State
from bisectperf.progress import Progress
from bisectperf.system import files, host, package_names, process
from bisectperf.system.arch import ARCHES
from bisectperf.system.git.repository import Repository
from bisectperf.testbed.testbed import Testbed

_CPUS = Path("/sys/devices/system/cpu")
_ROOM_BYTES = 10 << 30


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    text: str
    mend: str = ""


def examine(settings: Settings) -> Iterator[Finding]:
    usable = yield from _attempt(lambda: f"git: {host.version_of(*host.require_programs(['git']))}")
    if usable:
        yield from _set_up(settings)
    yield from _disk(settings)
    if settings.guest.kind in ("qemu", "local"):
        yield from noise()


def _set_up(settings: Settings) -> Iterator[Finding]:
    repository, testbeds = Repository(settings.tree or Path.cwd()), []
    yield from _attempt(lambda: f"tree: {repository.check().path}")
    with tempfile.TemporaryDirectory(prefix="bisectperf-") as folder:

        def benchmark() -> str:
            executors.check(settings)
            testbeds.append(Testbed(settings, repository, State(Path(folder)), Progress()))
            testbeds[0].benchmark.inputs()
            return f"benchmark: {testbeds[0].benchmark.title}"

        if not (yield from _attempt(benchmark)):
            return
        with contextlib.closing(testbeds[0]) as testbed:
            for problem in testbed.problems():
                yield Finding("warning" if problem.unless else "problem", str(problem), problem.error.hint)
            builds = yield from _attempt(lambda: _build(testbed, repository))
            boots = yield from _attempt(
                lambda: f"guest: {'; '.join([settings.guest.kind, *_versions(testbed)])}"
            )
    if builds and settings.build.kind == "kbuild" and not settings.build.prefix:
        yield from _build_extras(settings)
    if boots and settings.guest.kind == "qemu" and settings.arch == "x86_64":
        yield from _kvm(settings)


def _build(testbed: Testbed, repository: Repository) -> str:
    facts, head = testbed.builder.facts(), repository.find("HEAD")
    testbed.builder.cover([head] if head else [])
    testbed.builder.inputs()
    return f"build: {'; '.join(facts.values())}"


def _versions(testbed: Testbed) -> list[str]:
    return [value for value in testbed.guest.inputs().values() if not value.isalnum()]  # not the hashes


def _attempt(look: Callable[[], str]) -> Generator[Finding, None, bool]:
    try:
        text = look()
    except MissingPrograms as error:
        yield Finding("problem", str(error), _installing(error.names) or error.hint)
    except BisectperfError as error:
        yield Finding("problem", str(error), error.hint)
    else:
        yield Finding("ok", text)
        return True
    return False


def _installing(names: list[str]) -> str:
    commands = {family: package_names.install_command(names, family) for family in package_names.INSTALLERS}
    return "\n".join(f"{family}: {command}" for family, command in commands.items() if command)


def _build_extras(settings: Settings) -> Iterator[Finding]:
    if compiler := host.find_program("gcc") or host.find_program("clang"):
        for header, needers in (("gelf.h", "most"), ("openssl/bio.h", "distributions'")):
            source = f"#include <{header}>\n".encode()
            if not process.run([compiler, "-E", "-xc", "-"], stdin=source, timeout_s=60).ok:
                text = f"{header} is missing, and {needers} kernel configs need it"
                yield Finding("problem" if needers == "most" else "warning", text, _installing([header]))
    if settings.build.ccache and not host.find_program("ccache"):
        yield Finding("warning", "without ccache, builds take longer", _installing(["ccache"]))


def _kvm(settings: Settings) -> Iterator[Finding]:
    guest = settings.guest
    if guest.accelerator == "tcg" or guest.clock == "instructions":
        return
    kernels = [*files.cache_folder("kernels").glob("*/artifacts/bzImage"), *Path("/boot").glob("vmlinuz-*")]
    why, started = kvm_probe.why_not(program(guest, ARCHES[settings.arch]), kernels)
    if not why:
        yield Finding("ok", f"KVM: {started} starts under it")
        return
    mend = "sudo usermod -aG kvm $USER, and log in again." if "may not" in why else ""
    mend = mend or "Enable virtualization in the firmware, or nested virtualization if this host is a guest."
    yield Finding(
        "problem" if guest.accelerator == "kvm" else "warning",
        f"KVM does not work, so guests are emulated: {why}",
        f"{mend}\nUnder emulation, `guest.clock: instructions` gives steady results.",
    )


def _disk(settings: Settings) -> Iterator[Finding]:
    folder = files.cache_folder("work")
    free, kernels = shutil.disk_usage(folder).free, settings.build.kind == "kbuild"
    text = f"disk: {free / 2**30:.0f} GiB free for {folder.parent}"
    if free >= (_ROOM_BYTES if kernels else 1 << 30):
        yield Finding("ok", text)
    else:
        least = settings.build.min_free or (3 << 30 if kernels else 16 << 20)
        mend = "Run `bisectperf clean`, or set XDG_CACHE_HOME to a folder on a larger disk."
        yield Finding("problem" if free < least else "warning", text, mend)


def noise(cpus: Path = _CPUS) -> Iterator[Finding]:
    def read(pattern: str) -> set[str]:
        values = set()
        for path in cpus.glob(pattern):
            with contextlib.suppress(OSError):  # a CPU that is offline
                values.add(path.read_text().strip())
        return values

    found = []
    if governors := sorted(read("cpufreq/policy*/scaling_governor") - {"performance"}):
        mend = f"echo performance | sudo tee {cpus}/cpufreq/policy*/scaling_governor"
        found.append((f"the CPU governor is {governors[0]}, so the clock follows the load", mend))
    for name, off in (("intel_pstate/no_turbo", "1"), ("cpufreq/boost", "0")):
        if read(name) - {off}:
            found.append(
                ("turbo is on, so the clock follows the heat", f"echo {off} | sudo tee {cpus}/{name}")
            )
    if (load := os.getloadavg()[0]) > max(0.5, host.cpu_count() / 10):
        found.append((f"the load is {load:.1f}", "End other work; `top` shows it."))
    if swapped := (host.memory_bytes("SwapTotal") - host.memory_bytes("SwapFree")) >> 26:
        found.append((f"{swapped << 6} MiB are swapped out, and a guest could be next", "sudo swapoff -a"))
    yield from (Finding("warning", f"noise: {text}", mend) for text, mend in found)
    if not found:
        yield Finding("ok", "noise: nothing from the governor, turbo, load or swap")
