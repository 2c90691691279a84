"""Collects dmesg and the taint flags, and fails a run in which the kernel had an oops."""

from __future__ import annotations

import re
from collections.abc import Sequence

from bisectperf.collectors.base import Collected, Collector, PathFor
from bisectperf.errors import CommitError

_TAINT_DIE = 1 << 7  # the flag D
_OOPS = re.compile(
    r"^(?:<\d+>)?(?:\[[^\]\n]*\] ?)*"
    r"(Oops\b.*|kernel BUG at .*|BUG: (?:unable to handle|kernel NULL).*|general protection fault.*)",
    re.MULTILINE,
)


class DmesgCollector(Collector):
    commands = ("cat /proc/sys/kernel/tainted", "dmesg")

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
