"""Keeps results from being recorded once a file that the commands read has been edited."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from bisectperf.config import Settings, command_files
from bisectperf.config.command_files import NamedFile
from bisectperf.errors import SetupChanged
from bisectperf.journal import Journal, Trail
from bisectperf.measure.executor import Fault, Result
from bisectperf.measure.runs import SCRIPT_FACT, RunResult
from bisectperf.model import Boot, Build
from bisectperf.system import hashing

Step = Literal["build", "benchmark"]


def digests(variants: Iterable[Settings]) -> dict[str, str]:
    """For `Start.files`."""
    return {name: _digest(path) for name, (path, _) in _inputs(variants).items()}


def edited(earlier: Trail, settings: Settings) -> list[str]:
    """The names of the files that are no longer what the journal's samples were taken with."""
    known = earlier.start.files
    if known is None:  # a journal of an earlier release has only the copies that were made for reports
        inputs = _inputs([settings])
        copies = {name: (earlier.folder or Path()) / "inputs" / name for name in inputs}
        programs = (name for name, (_, file) in inputs.items() if file.use == "program")
        known = {name: _digest(copies[name]) for name in programs if copies[name].is_file()}
    return [name for name, digest in known.items() if _digest(settings.folder / name) != digest]


class WatchedFiles:
    """The commands may write files that they also read, and only watching them tells those from an edit."""

    def __init__(self, journal: Journal, variants: Iterable[Settings]) -> None:
        self._journal, variants = journal, list(variants)
        known = journal.trail.start.files
        self._files = {name: one for name, one in _inputs(variants).items() if known is None or name in known}
        for path in (path for settings in variants for path in _read_anew(settings)):
            self._files.setdefault(str(path), (path, NamedFile("program", frozenset({"build"}))))
        self._stamps = {name: _stamp(path) for name, (path, _) in self._files.items()}
        self._digests = {name: _digest(path) for name, (path, _) in self._files.items()}
        self._changed_by_last: dict[Step, set[str]] = {"build": set(), "benchmark": set()}

    def check(self, result: Result | Fault) -> None:
        """Call this before the result is recorded."""
        match result:
            case Build(cached=False) | Fault(stage="build" | "patch"):
                self._check_files("build")
            case RunResult() | Fault():
                self._check_files("benchmark")
            case Boot():
                self._check_machine(result)

    def _check_files(self, step: Step) -> None:
        trail = self._journal.trail
        is_early = not trail.samples
        stamps = {name: _stamp(path) for name, (path, _) in self._files.items()}
        changed = {name for name, stamp in stamps.items() if stamp != self._stamps[name]}
        written = set()
        for name in sorted(changed | self._changed_by_last["build"] & self._files.keys()):
            path, file = self._files[name]
            # A run may write any data at any time, and a build is expected to do so from the first one on.
            may_be_written = file.use == "data" and step in file.sections and (step != "build" or is_early)
            if name in changed and (may_be_written or name in self._changed_by_last[step]):
                written.add(name)
                del self._files[name]
            elif is_early and "build" not in file.sections:
                self._digests[name] = _digest(path)
            elif is_early and step == "build" and name in changed:
                pass  # the next build tells whether each of them writes it
            elif _digest(path) != self._digests[name]:
                raise _edited(name)
        self._stamps, self._changed_by_last[step] = stamps, changed
        known = trail.start.files or {}
        files = {name: self._digests.get(name, known[name]) for name in known if name not in written}
        if files != known:
            self._journal.append(replace(trail.start, files=files))

    def _check_machine(self, boot: Boot) -> None:
        """The scripts on a real machine can be seen only after a boot."""
        measured = {sample.boot for sample in self._journal.trail.samples}
        for earlier in self._journal.trail.boots:
            if earlier.id in measured and earlier.machine == boot.machine:
                for name, then in earlier.facts.items():
                    if name.startswith(SCRIPT_FACT) and boot.facts.get(name, then) != then:
                        raise _edited(f"the {name} on the machine")


def _edited(name: str) -> SetupChanged:
    hint = "Undo the change and resume, or start over with `resume --restart`. The old journal is kept."
    return SetupChanged(f"{name} has been edited, so new results would not be comparable", hint)


def _inputs(variants: Iterable[Settings]) -> dict[str, tuple[Path, NamedFile]]:
    """Those below the config's folder are named from there, so that the folder may move."""
    found = {}
    for settings in variants:
        folder = Path(os.path.normpath(settings.folder))
        for path, file in command_files.find(settings).items():
            if file.use != "output":
                found[str(path.relative_to(folder) if path.is_relative_to(folder) else path)] = (path, file)
    return found


def _read_anew(settings: Settings) -> list[Path]:
    """These are in the fingerprint, and each boot or build reads them again."""
    tops = filter(None, {*(path for one in settings.measured for path in one.files), settings.good.config})
    return [path for top in tops for path in (top, *top.rglob("*")) if path.is_file()]


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat() if path.is_file() else None
    return (status.st_ino, status.st_size, status.st_ctime_ns) if status else ()


def _digest(path: Path) -> str:
    return hashing.digest_file(path) if path.is_file() and os.access(path, os.R_OK) else ""
