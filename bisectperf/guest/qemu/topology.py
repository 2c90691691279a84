"""How the vCPUs are arranged in sockets, cores, threads and NUMA nodes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator

from bisectperf.config_fields.section import Section
from bisectperf.kernel_requirements import enabled


class TopologySettings(Section):
    sockets: int | None = Field(default=None, ge=1, le=255)
    cores: int | None = Field(default=None, ge=1, le=255)  # in each socket
    threads: int = Field(default=1, ge=1, le=8)  # in each core
    nodes: int = Field(default=1, ge=1, le=64)

    @property
    def is_set(self) -> bool:
        return self != TopologySettings()

    @property
    def fewest_cpus(self) -> int:
        """The number of vCPUs must be a multiple of this, and exactly this if `cores` is given."""
        sockets = self.sockets or self.nodes
        return max(sockets * (self.cores or 1), self.nodes) * self.threads

    @property
    def kconfig(self) -> dict[str, str]:
        """What a kernel needs in order to see it."""
        if not self.is_set:
            return {}
        smt = "SCHED_SMT" if self.threads > 1 else ""
        numa = "NUMA ACPI_NUMA X86_64_ACPI_NUMA" if self.nodes > 1 else ""
        return enabled(f"SMP ACPI SCHED_MC {smt} {numa}")

    def for_cpus(self, cpus: int) -> Topology:
        sockets = self.sockets or self.nodes
        return Topology(sockets, cpus // sockets // self.threads, self.threads, self.nodes)

    @model_validator(mode="after")
    def _check(self) -> Self:
        sockets = self.sockets or self.nodes
        whole_sockets = sockets % self.nodes == 0
        whole_cores = self.nodes % sockets == 0 and sockets * (self.cores or self.nodes) % self.nodes == 0
        if not (whole_sockets or whole_cores):
            raise ValueError("the NUMA nodes must be of equal size, each of whole sockets or within one")
        if self.fewest_cpus > 255:
            raise ValueError(f"that makes {self.fewest_cpus} vCPUs, and the limit is 255")
        return self


@dataclass(frozen=True)
class Topology:
    sockets: int
    cores: int = 1
    threads: int = 1
    nodes: int = 1

    @property
    def cpus(self) -> int:
        return self.sockets * self.cores * self.threads

    def __str__(self) -> str:
        counts = (("socket", self.sockets), ("core", self.cores), ("thread", self.threads))
        text = " x ".join(f"{number} {noun}{'s' * (number > 1)}" for noun, number in counts)
        return f"{text}, in {self.nodes} NUMA nodes" if self.nodes > 1 else text

    def smp_option(self) -> str:
        return f"{self.cpus},sockets={self.sockets},cores={self.cores},threads={self.threads}"

    def numa_arguments(self, memory_mib: int) -> Iterator[str]:
        """Each node gets an equal part of the vCPUs and of the memory, and the last one what remains."""
        cpus, mib = self.cpus // self.nodes, memory_mib // self.nodes
        for node in range(self.nodes if self.nodes > 1 else 0):
            size = mib + (memory_mib % self.nodes if node == self.nodes - 1 else 0)
            span = f"{node * cpus}-{(node + 1) * cpus - 1}"
            yield from ("-object", f"memory-backend-ram,id=memory{node},size={size}M")
            yield from ("-numa", f"node,nodeid={node},cpus={span},memdev=memory{node}")
