"""Which modules a guest wants: those that the user's commands name, and those that it asks for when it runs.

Nothing that a kernel has measured or failed at counts while it may lack one of them.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from bisectperf.bench import Benchmark
from bisectperf.bench.line import named_files
from bisectperf.built_kernel import Kernel
from bisectperf.config import Settings
from bisectperf.errors import CommitError
from bisectperf.guests.vm import modprobe_log
from bisectperf.model import ModuleRequests
from bisectperf.system.machine import Machine

_REQUEST = re.compile(r"\w[\w:.,()+-]{0,127}", re.ASCII)
_MODPROBE = re.compile(r"\bmodprobe((?:[ \t]+[\w:.,=\"'-]+)+)")
# The shell of a static busybox runs its own modprobe, whatever stands in $PATH, so only its message tells.
_NOT_FOUND = re.compile(r"module (\S+) not found in modules\.dep")
_ADVICE = "Only the modules that the guest has asked modprobe for are built. Name others in build.modules."


class ModulesMissing(Exception):
    """The kernel must be built again before it is measured."""

    def __init__(self, record: ModuleRequests) -> None:
        super().__init__(record)
        self.record = record


def texts_of(settings: Settings, benchmark: Benchmark) -> list[str]:
    """The benchmark's commands and scripts."""
    texts = [benchmark.describe(), *(text for _, text in settings.benchmark.shell_commands())]
    files = (path for path in settings.benchmark.files if path.is_file())
    return texts + [named_files.beginning_of(path).decode("latin-1") for path in files]


def named_by_user(settings: Settings, benchmark: Benchmark) -> set[str]:
    """Each of these that is known before the first build saves a boot and a build."""
    texts = texts_of(settings, benchmark)
    words = (word for text in texts for line in _MODPROBE.findall(text) for word in line.split())
    return _valid(word.strip("\"'") for word in words) | set(settings.build.modules)


def check(kernel: Kernel, machine: Machine, *outputs: Path) -> None:
    """Raises ModulesMissing. `outputs` are those of the user's commands."""
    if kernel.module_requests is not None:
        texts = (path.read_text(errors="replace") for path in outputs if path.is_file())
        _require(kernel, [*modprobe_log.read(machine), *_NOT_FOUND.findall("\n".join(texts))])


@contextlib.contextmanager
def explaining_failures(kernel: Kernel, boot_folder: Path) -> Iterator[None]:
    """Raises ModulesMissing in place of a failure that may be due to that."""
    try:
        yield
    except CommitError as error:
        if kernel.module_requests is None:
            raise
        _require(kernel, [*modprobe_log.read_console(boot_folder), *_NOT_FOUND.findall(str(error))])
        if re.search(r"(?i)(?<!external )module\b|\.ko\b", str(error)):
            raise CommitError(error.stage, f"{error}\n{_ADVICE}", error.log) from error
        raise


def _require(kernel: Kernel, requests: Iterable[str]) -> None:
    if missing := _valid(requests).difference(kernel.module_requests or (), *kernel.external_modules):
        raise ModulesMissing(ModuleRequests(kernel.subject, kernel.hash, tuple(sorted(missing))))


def _valid(words: Iterable[str]) -> set[str]:
    return {word.partition(".ko")[0] for word in words if _REQUEST.fullmatch(word)}
