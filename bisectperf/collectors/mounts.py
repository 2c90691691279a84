"""Collects the file systems that are mounted after the set-up, with the options in force."""

from __future__ import annotations

import re
from collections.abc import Sequence

from bisectperf.collectors.base import Collected, Collector, PathFor

_NOT_STORAGE = re.compile(r"proc|sysfs|dev(pts|tmpfs)|cgroup2?|(debug|trace|security|config|root)fs|bpf")


class MountCollector(Collector):
    commands = ("cat /proc/mounts",)

    def after_boot(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        (table,) = outputs
        rows = (row for row in map(str.split, table.splitlines()) if len(row) >= 4)
        mounts = {
            _unescape(mount_point): f"{kind} {options}"
            for _, mount_point, kind, options, *_ in rows
            if not _NOT_STORAGE.fullmatch(kind)
        }
        return Collected(fields={"mounts": mounts})


def _unescape(path: str) -> str:
    """The kernel writes white space in a path as octal escapes."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
