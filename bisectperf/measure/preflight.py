"""Mistakes that can be known before the first build or run, and would otherwise show after it."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectperf.bench import Benchmark, variables
from bisectperf.bench.base import HostsToolRefuses
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.config import Settings
from bisectperf.errors import MissingPrograms, UsageError
from bisectperf.guests import GuestContext
from bisectperf.guests.images import select_image
from bisectperf.system import package_names, process, script_programs
from bisectperf.system.arch import ARCHES
from bisectperf.system.git.repository import Repository
from bisectperf.system.machine import Machine

_FILES = "${BISECTPERF_FILES}/"
_CONFIG_DIR = "${BISECTPERF_CONFIG_DIR}/"
_ON_WORKERS = "the workers may have it"


@dataclass(frozen=True)
class Problem:
    error: UsageError
    unless: str = ""  # how it may yet turn out well, which makes it only a warning

    def __str__(self) -> str:
        return f"{self.error}, but {self.unless}" if self.unless else str(self.error)


def of_the_build(settings: Settings, repository: Repository) -> Iterator[Problem]:
    try:
        settings.build.check(settings.folder, ARCHES[settings.arch], repository)
    except UsageError as error:
        yield Problem(error)
    unless = _ON_WORKERS if _has_other_hosts(settings) else ""
    for key, command in settings.build.shell_commands():
        for name in _programs_in(command, {}):
            if name.startswith(_CONFIG_DIR):
                name = str(settings.folder / name.removeprefix(_CONFIG_DIR))
            # A relative path is in the checkout, and so may differ from commit to commit.
            if "$" not in name and (name.startswith("/") or "/" not in name) and not _on_host(name):
                yield Problem(_not_on_host(f"build.{key}", name), unless)


def of_the_benchmark(settings: Settings, benchmark: Benchmark, guest: GuestContext) -> Iterator[Problem]:
    try:
        benchmark.check()
    except HostsToolRefuses as error:
        yield Problem(error, "" if _runs_hosts_tool(settings, guest) else "the guest's own version may not")
    except UsageError as error:
        yield Problem(error)
    yield from (Problem(UsageError(what), unless) for what, unless in benchmark.doubts())
    earlier = ""
    for key, command in settings.benchmark.commands_of_first_run():
        for name in _programs_in(command, settings.benchmark.env):
            if Path(name).name in earlier:  # that command makes it, or it has been looked for already
                continue
            if problem := _missing(settings, guest, f"benchmark.{key}", name):
                provided = "an earlier step may provide it" if earlier else ""
                yield Problem(problem.error, problem.unless or provided)
        earlier += f"{command}\n"


def _runs_hosts_tool(settings: Settings, guest: GuestContext) -> bool:
    if "PATH" in settings.benchmark.env or _has_other_hosts(settings):
        return False
    return settings.guest.runs_hosts_copy(guest.needs.programs, guest.arch)


def _has_other_hosts(settings: Settings) -> bool:
    return settings.cluster.wanted and bool(settings.cluster.address)


def _programs_in(text: str, env: dict[str, str]) -> Iterator[str]:
    """The programs that a script starts with. `env` is filled in, and other variables become ${NAME}."""
    for word in script_programs.first_programs(text):
        name = variables.expand("".join(shlex.split(word)), variables.layered(env, {}))
        name = re.sub(r"\$(\w+)", r"${\1}", name)
        if name and not re.search(r"[*?\[~]", name) and not ("$" in word and " " in name):
            yield name


def _missing(settings: Settings, guest: GuestContext, key: str, name: str) -> Problem | None:
    benchmark = settings.benchmark
    if name.startswith(_FILES) and "$" not in (below := name.removeprefix(_FILES)):
        top = posixpath.normpath(below).partition("/")[0]
        if any(path.name == top and os.access(path.parent / below, os.F_OK) for path in benchmark.files):
            return None
        return Problem(
            UsageError(f"{key} runs {name}, which is not among `benchmark.files`", "List it there.")
        )
    is_relative = "/" in name and not name.startswith("/")
    if "$" in name or ("PATH" in benchmark.env and "/" not in name) or (is_relative and benchmark.directory):
        return None
    if not settings.guest.boots:
        return _missing_on_host(settings, key, name)
    if name.startswith(("/run/", "/lib", "/usr/lib", "../")):
        return None
    if root := select_image.own_root_of(settings.guest, guest.arch, guest.progress.note):
        try:
            root.require_programs([name], may_stand_in=key != "benchmark.command")
        except UsageError as error:
            return Problem(error)
        return None
    try:
        present = select_image.program_names(guest)
    except MissingPrograms:  # the guest reports these itself
        return None
    if present is None or (posixpath.basename(name) in present and not is_relative):
        return None
    program = posixpath.basename(name)
    if program in present:
        hint = f"Call it {program} there."
    elif is_relative or any(path.name == program for path in benchmark.files):
        hint = f"List it in `benchmark.files`, and call it $BISECTPERF_FILES/{program}."
    else:
        hint = f"`guest.programs: [{name}]` adds this host's, and `guest.packages` installs from Debian."
    return Problem(UsageError(f"{key} runs {name}, which the guest does not have", hint))


def _missing_on_host(settings: Settings, key: str, name: str) -> Problem | None:
    path = os.path.normpath(settings.folder / name) if "/" in name else name
    build = "\n".join(command for _, command in settings.build.shell_commands())
    if _on_host(path) or Path(name).name in build:
        return None
    # Here the build and the benchmark share their files, and a build may put a program anywhere.
    build_may_install = "install" in build or (
        "/" in name and ("CONFIG_DIR" in build or str(Path(path).parent) in build)
    )
    is_hook = key.removeprefix("benchmark.") in BenchmarkSettings.config_keys()
    unless = "the build may provide it" if build_may_install or is_hook else ""
    return Problem(_not_on_host(key, path), _ON_WORKERS if _has_other_hosts(settings) else unless)


def _on_host(name: str) -> bool:
    if "/" in name:
        return bool(shutil.which(name))
    env = process.user_environment()
    if not all(folder.startswith("/") for folder in env.get("PATH", os.defpath).split(":")):
        return True  # it depends on the folder that the command starts in
    return process.run(["sh", "-c", 'command -v "$0"', name], env=env, timeout_s=60).ok


def _not_on_host(key: str, name: str) -> UsageError:
    if "/" not in name:
        return UsageError(f"{key} runs {name}, which is not in $PATH", package_names.install_hint([name]))
    if os.access(name, os.F_OK):
        return UsageError(f"{key} runs {name}, which is not executable", f"chmod +x {shlex.quote(name)}")
    return UsageError(f"{key} runs {name}, and there is no such file", "Check the path.")


class WouldDestroy(UsageError):
    pass


_DEVICE = re.compile(r"/dev(?!/(shm(/|$)|null$|zero$))(/.*)?")


def check_names(writes: Sequence[str], allowed: Sequence[str], on_this_host: bool) -> None:
    """Check the paths as they are written, which is possible before anything is built."""
    real = os.path.realpath if on_this_host else posixpath.normpath
    for path in writes:
        if not path.startswith("/") or variables.names_in(path):
            continue
        is_device = _DEVICE.fullmatch(real(path)) or (on_this_host and Path(path).is_block_device())
        if is_device and real(path) not in map(real, allowed):
            raise _refusal(path)


def check_machine(benchmark: Benchmark, allowed: Sequence[str], machine: Machine) -> None:
    """Check again on the machine: `setup` may have made a link, and a path may depend on `directory`."""
    written = (shlex.quote(variables.on_machine(path, machine.env)) for path in benchmark.writes)
    if not (paths := " ".join([*written, *benchmark.may_write])):
        return
    listed = "".join(f'[ "$path" -ef {shlex.quote(name)} ] || ' for name in allowed)
    script = f'for path in {paths}; do [ ! -b "$path" ] || {listed}echo "$path"; done'
    found = machine.check(f"cd {shlex.quote(machine.scratch)} && {script}", "looking for block devices")
    if found.text:
        raise _refusal(found.text.splitlines()[0])


def _refusal(path: str) -> UsageError:
    return WouldDestroy(
        f"the job would write to {path}, a device of a real machine",
        f"If all data on it may be lost, allow that with `benchmark.may_destroy: [{path}]`.",
    )
