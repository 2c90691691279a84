"""What is gathered beside a run, such as dmesg and the kernel's counters."""

from __future__ import annotations

from pathlib import Path

from bisectperf.measure.collectors.base import Collected, Collector, CollectorGroup, PathFor
from bisectperf.measure.collectors.counters import (
    CounterCollector,
    DetailedCounterCollector,
    QemuLoadCollector,
)
from bisectperf.measure.collectors.kernel_state import (
    ClockSourceCollector,
    DmesgCollector,
    ModuleCollector,
    MountCollector,
)
from bisectperf.measure.collectors.stacks.collector import StackCollector
from bisectperf.system.machine import Machine

__all__ = ["Collected", "Collector", "CollectorGroup", "PathFor", "for_machine", "for_profile"]


def for_machine(machine: Machine, *, booted: bool, long_runs: bool) -> CollectorGroup:
    """The collectors for one boot. `booted` is false if the machine is this host, with its own kernel."""
    collectors: list[Collector] = []
    if booted or long_runs:  # reading the counters could double the cost of a short command on this host
        collectors.append(CounterCollector(machine.files))  # first, so that the others' work is not counted
    if machine.vcpu_threads:
        collectors.append(QemuLoadCollector(machine.vcpu_threads))
    if booted:
        # An oops may also upset the clock, so dmesg is asked before the clock source.
        collectors += [MountCollector(), ModuleCollector(), DmesgCollector(), ClockSourceCollector()]
    return CollectorGroup(machine, collectors)


def for_profile(machine: Machine, system_map: Path, *, booted: bool) -> CollectorGroup:
    """These slow the benchmark down, so its result must not count. The recorder must be on the machine."""
    collectors: list[Collector] = [DmesgCollector(), ClockSourceCollector()] if booted else []
    if booted:  # on this host, the counters would show the work of every other program too
        collectors.append(DetailedCounterCollector(machine.files))
    return CollectorGroup(machine, [*collectors, StackCollector(machine.files, system_map, booted=booted)])
