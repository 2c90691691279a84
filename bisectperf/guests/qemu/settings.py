"""The keys of `guest.kind: qemu`, and what `doctor` checks for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bisectperf.config_fields.section import Role, Section
from bisectperf.config_fields.units import Bytes, Delay
from bisectperf.guests.qemu import kvm_probe
from bisectperf.guests.settings import Disks
from bisectperf.guests.vm.settings import USUAL_CPUS, ScratchSettings, VmDiskSettings, VmSettings
from bisectperf.kernel_requirements import enabled
from bisectperf.system.arch import Arch
from bisectperf.system.host import Finding


class TopologySettings(Section):
    sockets: int | None = Field(default=None, ge=1, le=255)
    """The number of sockets. By default each node has one."""
    cores: int | None = Field(default=None, ge=1, le=255)
    """The cores in each socket. By default they follow from `guest.cpus`."""
    threads: int = Field(default=1, ge=1, le=8)
    """The threads in each core."""
    nodes: int = Field(default=1, ge=1, le=64)
    """The NUMA nodes, among which the vCPUs and the memory are divided equally."""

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


Backing = Literal["auto", "memory", "file"]
Cache = Literal["unsafe", "writeback", "writethrough", "none", "directsync"]

_DIRECT = ("none", "directsync")  # they open the backing with O_DIRECT, which memory does not allow
_FLUSH_TIME_S = 0.001  # about that of an SSD without protection against a loss of power


class QemuScratchSettings(ScratchSettings):
    backing: Backing = "auto"
    """Where the scratch disk's data is kept, as for any disk."""
    cache: Cache = "unsafe"
    """QEMU's cache mode for the scratch disk."""
    flush_time: Delay | None = None
    """How long a flush of the scratch disk takes, as for any disk."""
    iops: int | None = Field(default=None, ge=1, le=10**9)
    """The most operations per second on the scratch disk, on the disks that a job names, and on an image."""
    file_system: Literal["ext4", "xfs", "btrfs"] = "ext4"
    """The file system on the scratch disk. The host's mkfs makes it."""

    @model_validator(mode="after")
    def _check_cache(self) -> Self:
        if self.cache in _DIRECT and self.backing != "file":
            raise ValueError(f"`cache: {self.cache}` needs `backing: file`")
        return self


class QemuDiskSettings(VmDiskSettings):
    backing: Backing = "auto"
    """Where the data is kept. `auto` chooses memory if the host has room for all such disks when full."""
    cache: Cache | None = None
    """QEMU's cache mode, by default `none` for a device and otherwise `unsafe`. `none` and `directsync` need
    a file or a device."""
    iops: int | None = Field(default=None, ge=1, le=10**9)
    """The most operations per second."""
    bandwidth: Bytes | None = None
    """The most bytes per second, such as `100M`."""
    flush_time: Delay | None = None
    """How long each flush takes. The default is 1 ms, or 0 if flushes reach the host's storage."""

    @property
    def cache_mode(self) -> Cache:
        return self.cache or ("none" if self.device else "unsafe")

    @property
    def is_on_storage(self) -> bool:
        """Whether its data is sure to lie on a device of the host, and not in memory."""
        return bool(self.device or self.folder) or self.backing == "file"

    @property
    def flush_time_s(self) -> float:
        """What QEMU adds to each flush. One that reaches a device of the host takes time by itself."""
        if self.flush_time is not None:
            return self.flush_time
        return 0 if self.is_on_storage and self.cache_mode != "unsafe" else _FLUSH_TIME_S

    @property
    def names_backing(self) -> bool:
        return bool(self.folder) or self.backing != "auto"

    def check_backing(self) -> None:
        super().check_backing()
        if self.folder and self.backing == "memory":
            raise ValueError("`folder` excludes `backing: memory`")
        if self.cache in _DIRECT and not self.is_on_storage:
            raise ValueError(f"`cache: {self.cache}` needs `backing: file`, a `folder` or a `device`")


class QemuSettings(VmSettings):
    clock: Literal["host", "instructions"] = "host"
    """With `instructions`, the guest is emulated and its time counts instructions."""
    accelerator: Literal["auto", "kvm", "tcg"] = "auto"
    """`auto` uses KVM if it works, and `tcg` is emulation."""
    topology: TopologySettings = Field(default_factory=TopologySettings)
    scratch: QemuScratchSettings = Field(default_factory=QemuScratchSettings)
    disks: Disks[QemuDiskSettings] = Field(default_factory=dict)
    qemu: Annotated[str, Role.CHANGES_NO_RESULT] = ""
    """The QEMU program to run. By default it follows from `arch`."""

    has_host_noise = True
    prefers_hosts_arch = True
    suggested = {"memory": ("1G", ""), "clock": ("instructions", "steady results without KVM")}

    @property
    def asks_for_emulation(self) -> bool:
        return self.clock == "instructions" or self.accelerator == "tcg"

    @property
    def vcpus(self) -> int:
        # Under that clock the vCPUs take turns, and QEMU 7.2 hangs while Linux starts the second one.
        usual = 1 if self.clock == "instructions" or self.topology.cores else USUAL_CPUS
        return self.cpus or max(self.topology.fewest_cpus, usual)

    @property
    def kconfig(self) -> dict[str, str]:
        """What a kernel needs in order to use its topology and its scratch disk."""
        return self.topology.kconfig | enabled(f"{self.scratch.file_system.upper()}_FS")

    def program(self, arch: Arch) -> str:
        return self.qemu or f"qemu-system-{arch.machine}"

    def diagnose(self, arch: Arch) -> Iterator[Finding]:
        if arch.native and not self.asks_for_emulation:
            yield kvm_probe.diagnose(self.program(arch), arch, required=self.accelerator == "kvm")

    @model_validator(mode="after")
    def _check_topology(self) -> Self:
        fewest = self.topology.fewest_cpus
        if self.cpus and self.topology.cores and self.cpus != fewest:
            raise ValueError(f"`topology` makes {fewest} vCPUs, and `cpus` is {self.cpus}")
        if self.cpus and self.cpus % fewest:
            raise ValueError(f"with this `topology`, `cpus` must be a multiple of {fewest}")
        if self.pin and fewest > len(self.pin):
            raise ValueError(f"`pin` names {len(self.pin)} of the host's CPUs, too few for {fewest} vCPUs")
        return self

    @model_validator(mode="after")
    def _check_clock(self) -> Self:
        if self.clock == "instructions" and self.accelerator == "kvm":
            raise ValueError("`clock: instructions` needs emulation, so it excludes `accelerator: kvm`")
        return self
