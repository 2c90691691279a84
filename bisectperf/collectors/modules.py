"""Collects the names of the modules that are loaded when a run ends."""

from __future__ import annotations

from collections.abc import Sequence

from bisectperf.collectors.base import Collected, Collector, PathFor


class ModuleCollector(Collector):
    commands = ("cat /proc/modules",)

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        (table,) = outputs
        return Collected(fields={"modules": tuple(sorted(line.split()[0] for line in table.splitlines()))})
