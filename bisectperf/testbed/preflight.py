"""Mistakes in the settings that can be known before the first build, and would otherwise show after it."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bisectperf.bench import Benchmark, variables
from bisectperf.bench.base import HostsToolRefuses
from bisectperf.build.kbuild import kconfig
from bisectperf.config import Settings
from bisectperf.errors import MissingPrograms, UsageError
from bisectperf.guest import GuestContext
from bisectperf.guest.images.userland import Userland
from bisectperf.system import package_names, process, script
from bisectperf.system.arch import ARCHES
from bisectperf.system.git.repository import Repository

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
    if settings.build.kind == "kbuild":
        try:
            recipe = kconfig.read_layers(settings.build, settings.folder, {})
            kconfig.check_arch(recipe, ARCHES[settings.arch], repository)
        except UsageError as error:
            yield Problem(error)
        return
    for name in _names(settings.build.command, {}):
        if name.startswith(_CONFIG_DIR):
            name = str(settings.folder / name.removeprefix(_CONFIG_DIR))
        # A relative path is in the checkout, and so may differ from commit to commit.
        if "$" not in name and (name.startswith("/") or "/" not in name) and not _on_host(name):
            yield Problem(_not_on_host("build.command", name), _ON_WORKERS * _has_other_hosts(settings))


def of_the_benchmark(settings: Settings, benchmark: Benchmark, guest: GuestContext) -> Iterator[Problem]:
    try:
        benchmark.check()
    except HostsToolRefuses as error:
        yield Problem(error, "" if _runs_hosts_tool(settings, guest) else "the guest's own version may not")
    except UsageError as error:
        yield Problem(error)
    shape = settings.benchmark
    steps = [("setup", one) for one in shape.setup] + [("before_run", one) for one in shape.before_run]
    steps += [("command", shape.command), ("metric_command", shape.metric_command)]
    earlier = ""
    for key, text in filter(lambda step: step[1], steps):
        for name in _names(text, shape.env):
            if Path(name).name in earlier:  # that step makes it, or has been looked at for it
                continue
            if problem := _missing(settings, guest, f"benchmark.{key}", name):
                yield Problem(
                    problem.error, problem.unless or "an earlier step may provide it" * bool(earlier)
                )
        earlier += f"{text}\n"


def _runs_hosts_tool(settings: Settings, guest: GuestContext) -> bool:
    own = settings.guest
    if own.kind == "ssh" or own.packages or own.image or "PATH" in settings.benchmark.env:
        return False
    replaced = any(Path(name).name in guest.needs.programs for name in own.programs if "/" in name)
    return (own.kind == "local" or guest.arch.native) and not (replaced or _has_other_hosts(settings))


def _has_other_hosts(settings: Settings) -> bool:
    return settings.cluster.wanted and bool(settings.cluster.address)


def _names(text: str, env: dict[str, str]) -> Iterator[str]:
    """Without quotes, with `benchmark.env` filled in, and with any other variable as ${NAME}."""
    for word in script.first_programs(text):
        name = variables.expand("".join(shlex.split(word)), variables.layered(env, {}))
        name = re.sub(r"\$(\w+)", r"${\1}", name)
        if name and not re.search(r"[*?\[~]", name) and not ("$" in word and " " in name):
            yield name


def _missing(settings: Settings, guest: GuestContext, key: str, name: str) -> Problem | None:
    shape = settings.benchmark
    if name.startswith(_FILES) and "$" not in (below := name.removeprefix(_FILES)):
        top = posixpath.normpath(below).partition("/")[0]
        if any(path.name == top and os.access(path.parent / below, os.F_OK) for path in shape.files):
            return None
        return Problem(
            UsageError(f"{key} runs {name}, which is not among `benchmark.files`", "List it there.")
        )
    is_relative = "/" in name and not name.startswith("/")
    if "$" in name or ("PATH" in shape.env and "/" not in name) or (is_relative and shape.directory):
        return None
    if settings.guest.kind == "local":
        return _missing_on_host(settings, key, name)
    if settings.guest.kind == "ssh" or name.startswith(("/run/", "/lib", "/usr/lib", "../")):
        return None
    try:
        present = Userland(guest).program_names()
    except MissingPrograms:  # the guest reports these itself
        return None
    if present is None or (posixpath.basename(name) in present and not is_relative):
        return None
    program = posixpath.basename(name)
    if program in present:
        hint = f"Call it {program} there."
    elif is_relative or any(path.name == program for path in shape.files):
        hint = f"List it in `benchmark.files`, and call it $BISECTPERF_FILES/{program}."
    else:
        hint = f"`guest.programs: [{name}]` adds this host's, and `guest.packages` installs from Debian."
    return Problem(UsageError(f"{key} runs {name}, which the guest does not have", hint))


def _missing_on_host(settings: Settings, key: str, name: str) -> Problem | None:
    path = os.path.normpath(settings.folder / name) if "/" in name else name
    build = settings.build.command
    if _on_host(path) or Path(name).name in build:
        return None
    # Here the build and the benchmark share their files, and a build may put a program anywhere.
    reaches = "install" in build or (
        "/" in name and ("CONFIG_DIR" in build or str(Path(path).parent) in build)
    )
    unless = "the build may provide it" * (reaches or key != "benchmark.command")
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
        command = package_names.install_command([name], package_names.family_of_this_host())
        return UsageError(f"{key} runs {name}, which is not in $PATH", f"Check the name, or try: {command}")
    if os.access(name, os.F_OK):
        return UsageError(f"{key} runs {name}, which is not executable", f"chmod +x {shlex.quote(name)}")
    return UsageError(f"{key} runs {name}, and there is no such file", "Check the path.")
