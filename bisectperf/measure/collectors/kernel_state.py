"""Collectors of the kernel's state: dmesg, the clock source, the mounts and the modules."""

from __future__ import annotations

import re
from collections.abc import Sequence

from bisectperf.errors import CommitError, TransientError
from bisectperf.measure.collectors.base import Collected, Collector, PathFor

_TAINT_DIE = 1 << 7  # the flag D
_OOPS = re.compile(
    r"^(?:<\d+>)?(?:\[[^\]\n]*\] ?)*"
    r"(Oops\b.*|kernel BUG at .*|BUG: (?:unable to handle|kernel NULL).*|general protection fault.*)",
    re.MULTILINE,
)


class DmesgCollector(Collector):
    files = ("/proc/sys/kernel/tainted",)
    commands = ("dmesg",)

    def __init__(self) -> None:
        self._last_buffer = ""
        self._since_boot = ""

    def after_boot(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        self._read(outputs, path_for, "before the first run")
        return Collected(texts={"dmesg": self._since_boot})

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        taint, new_lines = self._read(outputs, path_for, "during the run")
        return Collected(fields={"taint": taint}, texts={"dmesg": new_lines})

    def _read(self, outputs: Sequence[str], path_for: PathFor, when: str) -> tuple[int | None, str]:
        """Return the taint flags, and the lines that are new since the last call."""
        tainted, buffer = outputs
        taint = int(tainted) if tainted.strip().isdigit() else None
        new_lines, self._last_buffer = _new_lines(self._last_buffer, buffer), buffer
        self._since_boot += new_lines
        if oops := find_oops(new_lines, taint):
            log = path_for("dmesg.txt")
            log.write_text(new_lines)
            raise CommitError("benchmark", f"the kernel had an oops {when}: {oops}", log)
        return taint, new_lines


def find_oops(dmesg: str, taint: int | None) -> str:
    """Return the line or the taint flag that shows an oops, or an empty string."""
    if found := _OOPS.search(dmesg):
        return found[1].strip()
    return "it is tainted with D" if (taint or 0) & _TAINT_DIE else ""


def _new_lines(old: str, new: str) -> str:
    """The buffer is a ring, so its start may be gone. We never clear it, since it may be the user's."""
    before, now = old.splitlines(keepends=True), new.splitlines(keepends=True)
    for start, line in enumerate(before):
        if now and line == now[0] and before[start:] == now[: len(before) - start]:
            return "".join(now[len(before) - start :])
    return new


class ClockSourceCollector(Collector):
    files = ("/sys/devices/system/clocksource/clocksource0/current_clocksource", "/proc/cmdline")

    def __init__(self) -> None:
        self._first_source = ""

    def after_boot(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        source, _ = self._read(outputs)
        return Collected(facts={"clocksource": source} if source else {})

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        source, cmdline = self._read(outputs)
        if "jiffies" in source and not re.search(r"\bclocksource=\S*jiffies", cmdline):
            raise _rejection(f"has fallen back to {source}, which loses time on a busy host")
        if source and source.removesuffix("-early") != self._first_source:
            raise _rejection(f"has changed from {self._first_source} to {source}")
        return Collected()

    def _read(self, outputs: Sequence[str]) -> tuple[str, str]:
        source, cmdline = map(str.strip, outputs)
        self._first_source = self._first_source or source.removesuffix("-early")
        return source, cmdline


def _rejection(what_happened: str) -> TransientError:
    return TransientError(
        f"a run does not count, since the guest's clock {what_happened}",
        "Stop other work on the host, or add tsc=reliable to guest.cmdline.",
    )


_NOT_STORAGE = re.compile(r"proc|sysfs|dev(pts|tmpfs)|cgroup2?|(debug|trace|security|config|root)fs|bpf")


class MountCollector(Collector):
    files = ("/proc/mounts",)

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


class ModuleCollector(Collector):
    files = ("/proc/modules",)

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        (table,) = outputs
        return Collected(fields={"modules": tuple(sorted(line.split()[0] for line in table.splitlines()))})
