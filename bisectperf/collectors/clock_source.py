"""Collects the guest's clock source, and rejects a run whose times cannot be trusted because of it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from bisectperf.collectors.base import Collected, Collector, PathFor
from bisectperf.errors import TransientError


class ClockSourceCollector(Collector):
    commands = ("cat /sys/devices/system/clocksource/clocksource0/current_clocksource", "cat /proc/cmdline")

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
