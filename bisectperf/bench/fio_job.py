"""A fio job file as the user has it, and what it needs of a guest."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from bisectperf.contracts import Requirements, enabled
from bisectperf.errors import UsageError
from bisectperf.system import files

_ENGINE_OPTIONS = {"libaio": "AIO", "io_uring": "IO_URING", "io_uring_cmd": "IO_URING"}
_DEVICE_OPTIONS = {"/dev/nullb": "BLK_DEV_NULL_BLK", "/dev/ram": "BLK_DEV_RAM"}


@dataclass(frozen=True)
class Job:
    text: str  # as fio can read it

    def values(self, *names: str) -> list[str]:
        pairs = re.findall(r"^[ \t]*(\w+)[ \t]*=[ \t]*([^#;\n]*)", self.text, re.MULTILINE)
        return [value.strip() for name, value in pairs if name in names]

    def requirements(self) -> Requirements:
        paths = [path for path in self._paths("filename") if path.startswith("/")]
        devices = [path for path in paths if path.startswith("/dev/") and not path.startswith("/dev/shm/")]
        directories = [path for path in self._paths("directory") if path.startswith("/")]
        directories += [posixpath.dirname(path) for path in paths if path not in devices]
        options = [_ENGINE_OPTIONS.get(engine, "") for engine in self.values("ioengine")]
        options += [
            name for start, name in _DEVICE_OPTIONS.items() for path in devices if path.startswith(start)
        ]
        return Requirements(
            kconfig=enabled(" ".join(["SYSVIPC", "ADVISE_SYSCALLS", *options])),
            programs=("fio",),
            directories=tuple(dict.fromkeys(directories)),
            devices=tuple(dict.fromkeys(devices)),
        )

    def folders_to_make(self) -> list[str]:
        """fio makes its files, but not the folders for them or for its logs."""
        logs = self.values("write_bw_log", "write_iops_log", "write_lat_log", "write_hist_log")
        return [folder for folder in (*self._paths("directory"), *map(posixpath.dirname, logs)) if folder]

    def _paths(self, name: str) -> list[str]:
        lists = (re.split(r"(?<!\\):", value) for value in self.values(name))
        return [posixpath.normpath(path.replace("\\:", ":")) for paths in lists for path in paths if path]


def read_job(path: Path) -> Job:
    lines = [line.strip() for line in files.read_text(path, "job file").replace("\xa0", " ").split("\n")]
    meant = [(number, line) for number, line in enumerate(lines, 1) if line and line[0] not in "#;"]
    if not meant:
        raise UsageError(f"the job file {path} is empty")
    for number, line in meant:
        if not re.fullmatch(r"\[[^\]]+\]\s*([#;].*)?|[\w-]+\s*([=#;].*)?|include\s.+", line):
            raise UsageError(
                f"{path}:{number}: not a line of a fio job file: {line[:60]!r}",
                "Expected [section] or option=value. A comment starts with # or ;.",
            )
    text = "".join(line + "\n" for _, line in meant)
    return Job(text if text.startswith("[") else f"[job]\n{text}")
