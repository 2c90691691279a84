"""A fio job file as the user has it, and what it needs of a guest."""

from __future__ import annotations

import itertools
import math
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bisectperf.bench import variables
from bisectperf.bench.tools.fio import pasted_job
from bisectperf.config_fields.units import SECONDS
from bisectperf.errors import UsageError
from bisectperf.kernel_requirements import ANY_DEVICE, Requirements, enabled
from bisectperf.system import text_files

DIRECTIONS = ("read", "write", "trim")
INCLUDE = re.compile(r"^[ \t>]*include[ \t]+([^#;\n]*[^#;\s])", re.MULTILINE)
LOG_FOLDER_VARIABLE = "BISECTPERF_LOGS"

_ENGINE_OPTIONS = {"libaio": "AIO", "io_uring": "IO_URING", "io_uring_cmd": "IO_URING"}
_DEVICE_OPTIONS = {"/dev/nullb": "BLK_DEV_NULL_BLK", "/dev/ram": "BLK_DEV_RAM"}
_ALIASES = {"readwrite": "rw", "wait_for_previous": "stonewall", "timeout": "runtime"}
_FREE_TEXT = ("description", "exec_prerun", "exec_postrun", "arguments")
_LOGS = re.compile(r"write_(iops|bw|lat)_log")
_INCLUDE_DEPTH = 10
_LAYOUT_S_PER_GIB = 10.0
_NUMBERED_AT_MOST = 32  # names that are made from one filename_format
_SOME_FOLDER = "/folder"  # a guest's scratch folder lies right below the root


@dataclass(frozen=True)
class JobSection:
    """A job, with the options that it has from [global]."""

    name: str
    # In order, since one option may set or undo others. None stands for one without a value.
    options: tuple[tuple[str, str | None], ...]
    group: int = 0  # fio's groupid
    stage: int = 0  # how many stonewalls come before it

    def get(self, name: str) -> str:
        return dict(self.options).get(name) or ""

    def has(self, name: str) -> bool:
        return dict(self.options).get(name, "0") != "0"

    def listed(self, name: str) -> list[str]:
        return [path.replace("\\:", ":") for path in re.split(r"(?<!\\):", self.get(name)) if path]

    @property
    def directions(self) -> tuple[str, ...]:
        """The directions that it may report."""
        if self.has("read_iolog") or self.get("ioengine").startswith(("file", "dir", "net")):
            return DIRECTIONS
        mode = self.get("rw").partition(":")[0].replace("rw", "readwrite") or "read"
        mode += "read" if self.has("verify") else ""
        mode += "trim" if self.has("trim_percentage") else ""
        return tuple(direction for direction in DIRECTIONS if direction in mode) or DIRECTIONS

    @property
    def longest_s(self) -> float:
        """The most that it can take once it may start. `runtime` covers all loops."""
        delay = re.split("[-:]", self.get("startdelay"))[-1]  # it may be a range
        runtime_s = seconds(self.get("runtime")) or math.inf
        before_s = [seconds(value or "0") for value in (delay, self.get("ramp_time"))]
        return runtime_s + sum(math.inf if one is None else one for one in before_s)

    @property
    def syncs(self) -> bool:
        """Whether it makes syncs that fio times. That of `end_fsync` is not among them."""
        asked = any(map(self.has, ("fsync", "fdatasync", "sync_file_range")))
        return self.has("read_iolog") or (asked and "write" in self.directions)

    @property
    def targets(self) -> list[str]:
        """The files that it names."""
        names = self.listed("filename")
        if not names:
            names = [name for pattern in self.listed("filename_format") for name in self._named_by(pattern)]
            names += [self.name] if "/" in self.name else []  # fio takes a job's name for that of a device
        # fio puts the directory before an absolute name too. To be safe, such a name counts both ways.
        paths = [f"{folder}/{name}" for folder in self.listed("directory") for name in names]
        paths += [name for name in names if name.startswith("/") or not self.get("directory")]
        paths += [*self.listed("opendir"), *self.listed("replay_redirect")]
        return [_normal(path.replace("${BISECTPERF_SCRATCH}/..", f"{_SOME_FOLDER}/..")) for path in paths]

    def _named_by(self, pattern: str) -> list[str]:
        """A keyword stays in the name if its count is not a plain, small number."""
        names = [re.sub(r"(?i)\$jobname", lambda _: self.name, pattern)]
        for keyword, count in (("jobnum", "numjobs"), ("filenum", "nrfiles")):
            text = self.get(count) or self.get(count.replace("nr", "nr_")) or "1"
            if re.fullmatch(r"\d\d?", text, re.ASCII) and 0 < int(text) <= _NUMBERED_AT_MOST:
                names = [re.sub(rf"(?i)\${keyword}", str(n), one) for one in names for n in range(int(text))]
        return list(dict.fromkeys(names))

    def devices(self, folder: str) -> list[str]:
        """The devices that it opens if fio runs in this folder."""
        paths = [_normal(posixpath.join(_SOME_FOLDER, folder, path)) for path in self.targets]
        found = [path for path in paths if is_device(path) and "${" not in path]
        unknown = self.has("read_iolog") and not self.get("replay_redirect")
        unknown |= any("$" in path for path in found) or not {"/", "/dev"}.isdisjoint(paths)
        known = [path for path in found if "$" not in path]
        return [*known, ANY_DEVICE] if unknown else known


@dataclass(frozen=True)
class JobFile:
    sections: tuple[JobSection, ...]

    def text(self) -> str:
        """The job file in the form that fio is given."""
        lines = []
        for section in self.sections:
            lines.append(f"[{section.name}]")
            lines += [name if value is None else f"{name}={value}" for name, value in section.options]
        return "".join(f"{line}\n" for line in lines)

    def values(self, name: str) -> list[str]:
        return [section.get(name) for section in self.sections if section.get(name)]

    def paths(self, name: str) -> list[str]:
        paths = (path for section in self.sections for path in section.listed(name))
        return list(dict.fromkeys(map(_normal, paths)))

    def writes(self) -> tuple[str, ...]:
        writers = [section for section in self.sections if section.directions != ("read",)]
        return tuple(dict.fromkeys(path for section in writers for path in section.targets))

    def expected_s(self) -> float | None:
        """The longest that the I/O can take. Laying out the files comes on top."""
        total_s = 0.0
        for _, stage in itertools.groupby(self.sections, lambda section: section.stage):
            ends_s: list[tuple[JobSection, float]] = []
            for section in stage:
                awaited_s = [end_s for one, end_s in ends_s if one.name == section.get("wait_for")]
                ends_s.append((section, max(awaited_s, default=0) + section.longest_s))
            total_s += max(
                # With `exitall`, the end of a job is that of its group.
                min([end_s, *(s for one, s in ends_s if one.group == section.group and one.has("exitall"))])
                for section, end_s in ends_s
            )
        return total_s if math.isfinite(total_s) else None

    def ending_after(self, length_s: int) -> JobFile | None:
        """None if some jobs wait for others or start later, since they would then meet another state."""
        if any(one.stage or one.has("startdelay") or one.has("wait_for") for one in self.sections):
            return None
        return JobFile(
            tuple(
                replace(one, options=(*one.options, ("runtime", str(length_s))))
                if (seconds(one.get("runtime")) or math.inf) > length_s
                else one
                for one in self.sections
            )
        )

    def layout_s(self) -> float:
        """A generous time for laying out its files, which a first run does besides."""
        gib = 0
        for section in self.sections:
            size = re.fullmatch(r"(\d{1,9})([mgt])(?:i?b)?", section.get("size").lower())
            if size and not any(map(is_device, section.targets)):
                copies = int(section.get("numjobs")) if section.get("numjobs").isdecimal() else 1
                gib += copies * int(size[1]) * 1024 ** "mgt".index(size[2]) >> 10
        return gib * _LAYOUT_S_PER_GIB

    def requirements(self, folder: str = "") -> Requirements:
        """`folder` is `benchmark.directory`."""
        paths = [path for path in self.paths("filename") if _is_fixed(path)]
        devices = [path for path in paths if is_device(path)]
        directories = [path for path in self.paths("directory") if _is_fixed(path)]
        directories += [posixpath.dirname(path) for path in paths if path not in devices]
        options = [_ENGINE_OPTIONS.get(engine, "") for engine in self.values("ioengine")]
        options += [
            name for start, name in _DEVICE_OPTIONS.items() for path in devices if path.startswith(start)
        ]
        devices += [device for section in self.sections for device in section.devices(folder)]
        return Requirements(
            kconfig=enabled(" ".join(["SYSVIPC", "ADVISE_SYSCALLS", *options])),
            programs=("fio",),
            directories=tuple(dict.fromkeys(directories)),
            devices=tuple(dict.fromkeys(devices)),
        )

    def folders_to_make(self) -> list[str]:
        """fio makes its files, but not the folders for them or for its logs."""
        logs = map(posixpath.dirname, self.values("write_hist_log"))
        return [folder for folder in (*self.paths("directory"), *logs) if folder]


def is_device(path: str) -> bool:
    return path.startswith("/dev/") and not path.startswith("/dev/shm/")


def seconds(value: str) -> float | None:
    """A time as fio spells it. None for anything else, such as arithmetic."""
    match = re.fullmatch(r"(\d{1,12})(|[um]?s(?:ec)?|m|min|h|d)", value.lower(), re.ASCII)
    return int(match[1]) * SECONDS[match[2] or "s"] if match else None


def read_job(
    path: Path, env: Mapping[str, str] | None = None, text: pasted_job.PastedJob | None = None
) -> JobFile:
    """With `text`, the path only names it in messages, and says where its includes are."""
    if re.search(r"\bfio\s+-", str(path)) and not os.access(path, os.F_OK):
        raise UsageError(
            "--fio and `benchmark.job` take the name of a file, and this is a command line",
            "Give it to --bench, or as `benchmark.line`.",
        )
    text = text or _text_of(path)
    lines = list(_lines(path, text, env or {}, 0))
    if not lines:
        raise UsageError(f"the job file {path} is empty")
    if not lines[0].startswith("["):
        has_job = any(line.startswith("[") and line != "[global]" for line in lines)
        lines.insert(0, "[global]" if has_job else "[job]")
    shared: list[tuple[str, str | None]] = []
    jobs, current = [], shared
    for line in lines:
        if line == "[global]":
            current = shared
        elif line.startswith("["):
            jobs.append((line[1:-1], current := list(shared)))
        else:
            name, equals, value = (part.strip() for part in line.partition("="))
            if line == "time_based":  # fio's report lists the option only if it has a value
                equals, value = "=", "1"
            current.append((_ALIASES.get(name, name), value if equals else None))
    if unknown := [name for name in text.only if name not in dict(jobs)]:
        raise UsageError(f"{path}: --section names {unknown[0]}, and there is no such job")
    jobs = [job for job in jobs if job[0] in text.only or not text.only]
    if not jobs:
        raise UsageError(f"the job file {path} has only [global]", "Add a job: a line such as [test].")
    sections = [JobSection(name, tuple(options)) for name, options in jobs]
    group = stage = 0
    for place, section in enumerate(sections[1:], 1):
        group += section.has("stonewall") or section.has("new_group")
        stage += section.has("stonewall")
        sections[place] = replace(section, group=group, stage=stage)
    if text.read_only and any(re.search("write|trim|rw", section.get("rw")) for section in sections):
        raise UsageError(f"{path}: the job writes, which its --readonly forbids")
    return JobFile(tuple(sections))


def _normal(path: str) -> str:
    return posixpath.normpath(re.sub("^/+", "/", path))


def _is_fixed(path: str) -> bool:
    return path.startswith("/") and "${" not in path


def _text_of(path: Path) -> pasted_job.PastedJob:
    return pasted_job.read(text_files.read_text(path, "job file"), path)


def _lines(path: Path, text: pasted_job.PastedJob, env: Mapping[str, str], depth: int) -> Iterator[str]:
    """Headers and options, one a line, with includes and variables filled in."""
    for number, raw in text.lines:
        line, place = re.split("[#;]", raw)[0].strip(), f"{path}:{number}"
        if include := INCLUDE.fullmatch(line):
            if depth == _INCLUDE_DEPTH:
                raise UsageError(f"{place}: the job files include each other")
            name = variables.before_boot(include[1], env, place, braced_only=True)
            yield from _lines(path.parent / name, _text_of(path.parent / name), env, depth + 1)
        elif line:
            for part in _options_in(line):
                if log := _LOGS.match(part):
                    yield log[0]  # these are fetched, so their names do not matter
                    continue
                yield _checked(variables.before_boot(part, env, place, braced_only=True), place)


def _options_in(line: str) -> list[str]:
    """Articles print several on a line."""
    if re.fullmatch(r"\w+=\S+(\s+\w+=\S+)+", line) and not line.startswith(_FREE_TEXT):
        return line.split()
    return [line]


def _checked(line: str, place: str) -> str:
    if not re.fullmatch(r"\[[^\]\n]+\]|\w[\w-]*\s*(=.*)?", line, re.ASCII):
        raise UsageError(
            f"{place}: not a line of a fio job file: {line[:60]!r}",
            "Expected [section] or option=value. A comment starts with # or ;.",
        )
    return line
