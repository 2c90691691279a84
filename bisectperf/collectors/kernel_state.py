"""What the kernel says beside a run: messages, taint, mounts and counters."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field

from bisectperf.system.machine import Machine

_DIVIDER = "--- bisectperf ---"
_COUNTERS = "cat /proc/vmstat /proc/diskstats"
_CLOCK = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
_KERNEL = ("cat /proc/sys/kernel/tainted", "cat /proc/mounts", f"cat {_CLOCK}", "cat /proc/cmdline", "dmesg")
_DIED = 1 << 7  # the taint flag D
_OOPS = re.compile(
    r"^(?:<\d+>)?(?:\[[^\]\n]*\] ?)*"
    r"(Oops\b.*|kernel BUG at .*|BUG: (?:unable to handle|kernel NULL).*|general protection fault.*)",
    re.MULTILINE,
)
_NOT_STORAGE = re.compile(r"proc|sysfs|dev(pts|tmpfs)|cgroup2?|(debug|trace|security|config|root)fs|bpf")
_DISK_COLUMNS = (
    *("reads", "reads_merged", "sectors_read", "read_ms"),
    *("writes", "writes_merged", "sectors_written", "write_ms"),
    *("", "busy_ms", "queue_ms"),  # the first is the requests in flight, which is no counter
    *("discards", "discards_merged", "sectors_discarded", "discard_ms", "flushes", "flush_ms"),
)


@dataclass(frozen=True)
class Seen:
    """Since the look before."""

    messages: str = ""
    taint: int | None = None
    mounts: dict[str, str] = field(default_factory=dict)
    counters: dict[str, float] = field(default_factory=dict)
    clock: str = ""  # a guest that falls back to jiffies loses time on a busy host

    @property
    def oops(self) -> str:
        """The line that tells of one, if there was one."""
        if found := _OOPS.search(self.messages):
            return found[1].strip()
        return "it is tainted with D" if (self.taint or 0) & _DIED else ""


class Witness:
    """Watches one boot, at the cost of one command a look. What the machine lacks is left out."""

    def __init__(self, machine: Machine, kernel: bool, counters: bool) -> None:
        self._machine = machine
        self._kernel = kernel
        self._counters = counters
        self._before = shlex.quote(f"{machine.files}/counters")
        self._log = ""
        self.messages = ""  # all that has been seen
        self._clock = ""  # at the first look
        self._cmdline = ""

    def around(self, script: str) -> str:
        """A run's script, which first notes the counters."""
        return f"{_COUNTERS} > {self._before} 2> /dev/null; {script}" if self._counters else script

    def clock_trouble(self, seen: Seen) -> str:
        """Why the times of a run cannot be trusted, if the guest's clock is the reason."""
        if "jiffies" in seen.clock and not re.search(r"\bclocksource=\S*jiffies", self._cmdline):
            return f"the guest's clock has fallen back to {seen.clock}, which loses time on a busy host"
        if seen.clock and seen.clock.removesuffix("-early") != self._clock:
            return f"the guest's clock has changed from {self._clock} to {seen.clock}"
        return ""

    def look(self) -> Seen:
        if not (self._kernel or self._counters):
            return Seen()
        commands = (_COUNTERS, f"cat {self._before}", *(_KERNEL if self._kernel else [":"] * len(_KERNEL)))
        script = "".join(f"{command} 2> /dev/null; echo '{_DIVIDER}'; " for command in commands)
        parts = self._machine.check(script, "reading the kernel's state").text.split(f"{_DIVIDER}\n")
        after, before, taint, mounts, clock, self._cmdline, log = parts[:7]
        self._clock = self._clock or clock.strip().removesuffix("-early")
        messages, self._log = _added(self._log, log), log
        self.messages += messages
        known = _counters(before)
        grown = {name: value - known.get(name, value) for name, value in _counters(after).items()}
        return Seen(
            messages,
            int(taint) if taint.strip().isdigit() else None,
            _mounts(mounts),
            {name: float(value) for name, value in grown.items() if value},
            clock.strip(),
        )


def _added(old: str, new: str) -> str:
    """The kernel's buffer is a ring, so its start may have gone. It is never cleared: it is the user's."""
    before, now = old.splitlines(keepends=True), new.splitlines(keepends=True)
    for start, line in enumerate(before):
        if now and line == now[0] and before[start:] == now[: len(before) - start]:
            return "".join(now[len(before) - start :])
    return new


def _mounts(text: str) -> dict[str, str]:
    rows = (row for row in map(str.split, text.splitlines()) if len(row) >= 4)
    return {
        re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point): f"{kind} {options}"
        for _, point, kind, options, *_ in rows
        if not _NOT_STORAGE.fullmatch(kind)
    }


def _counters(text: str) -> dict[str, int]:
    found = {}
    for row in map(str.split, text.splitlines()):
        if len(row) == 2 and row[1].isdigit():
            found[f"vmstat.{row[0]}"] = int(row[1])
        elif len(row) > 3 and all(map(str.isdigit, row[3:])):
            pairs = zip(_DISK_COLUMNS, row[3:], strict=False)  # older kernels have fewer
            found |= {f"disk.{row[2]}.{name}": int(value) for name, value in pairs if name}
    return found
