"""QEMU's command line."""

from __future__ import annotations

import string
from collections.abc import Mapping, Sequence
from pathlib import Path

from bisectperf.guests.qemu.settings import QemuSettings, Topology
from bisectperf.guests.vm import login
from bisectperf.guests.vm.disks import Disk
from bisectperf.system import host
from bisectperf.system.arch import Arch

DISK_PREFIX = "/dev/vd"
ADDRESS = "10.0.2.15"  # on QEMU's user-mode network, which exists only inside that process
_MEASURED_DISKS = ("scratch", "blank", "named")
PEER_NICS = [  # on a hub that has no other port
    word
    for name in ("ours", "peers")
    for word in ("-netdev", f"hubport,id={name},hubid=1", "-device", f"virtio-net-pci,netdev={name},romfile=")
]


def device_name(index: int) -> str:
    return DISK_PREFIX + string.ascii_lowercase[index]


def command_line(
    settings: QemuSettings,
    arch: Arch,
    choices: Mapping[str, str],
    images: Sequence[Path],
    drives: Sequence[Disk],
    ports: Mapping[int, int],
    key: str,
) -> list[str]:
    """`images` are the kernel and its initramfs, if any. The first drive is the root.

    `ports` gives the port on the host's loopback for each port of the guest.
    """
    topology, memory_mib = topology_of(settings, choices), settings.memory >> 20
    # With room for only one CPU, TCG drops the guest's memory barriers. But QEMU's I/O runs beside it, so
    # about once in two million requests a virtio notification is lost, and that disk hangs for good.
    spare_socket = topology.cpus == 1 and choices["accelerator"] == "tcg" and settings.clock == "host"
    parameters = [
        login.kernel_cmdline(arch.console, device_name(0), f"{ADDRESS}/24", key),
        _clock_parameters(settings, arch, choices["accelerator"]),
        "possible_cpus=1" if spare_socket and arch.name == "x86_64" else "",
        settings.cmdline,
    ]
    forwards = (f"hostfwd=tcp:127.0.0.1:{ours}-{ADDRESS}:{port}" for port, ours in ports.items())
    argv = [
        settings.program(arch),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),  # a panic is its exit
        *("-machine", arch.qemu_machine, "-accel", choices["accelerator"]),
        *("-cpu", _hosts_cpu(topology) if choices["accelerator"] == "kvm" else arch.emulated_cpu),
        *("-smp", "1,maxcpus=2,sockets=2" if spare_socket else topology.smp_option()),
        *("-m", f"{memory_mib}M", *topology.numa_arguments(memory_mib)),
        *("-kernel", str(images[0]), "-append", " ".join(filter(None, parameters))),
        *(word for initramfs in images[1:] for word in ("-initrd", str(initramfs))),
        *("-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"),
        *("-netdev", ",".join(["user,id=net,restrict=on", *forwards])),
        *("-device", "virtio-net-pci,netdev=net,romfile="),
        *("-device", "virtio-rng-pci"),  # without it, old kernels keep dropbear waiting for entropy
    ]
    if settings.clock == "instructions":
        argv += ["-icount", "shift=1,sleep=on"]
    for index, drive in enumerate(drives):
        argv += drive_arguments(drive, f"disk{index}")
        device = f"virtio-blk-pci,drive=disk{index}"
        if has_iothreads(choices) and drive.role in _MEASURED_DISKS:
            # A thread that polls is always busy, so nobody could tell whether it is the bottleneck.
            argv += ["-object", f"iothread,id=io{index},poll-max-ns=0"]
            device += f",iothread=io{index},num-queues={topology.cpus}"
        argv += ["-device", device]
    return argv


def topology_of(settings: QemuSettings, choices: Mapping[str, str]) -> Topology:
    cpus = int(choices["cpus"])
    return settings.topology.for_cpus(cpus) if choices["vcpus are"] == "cores" else Topology(sockets=cpus)


def has_iothreads(choices: Mapping[str, str]) -> bool:
    return choices["accelerator"] == "kvm"


def _hosts_cpu(topology: Topology) -> str:
    # An AMD CPU describes its threads only through this feature, which `host` leaves out.
    return "host,topoext=on" if topology.threads > 1 and host.has_cpu_flag("topoext") else "host"


def _clock_parameters(settings: QemuSettings, arch: Arch, accelerator: str) -> str:
    if accelerator == "kvm" or arch.name != "x86_64":
        return ""
    if settings.clock == "instructions":
        # Calibrating the APIC timer spins for 0.1 s of the guest's time, which under this clock takes 20 s.
        return "noapictimer no_timer_check tsc=reliable"
    # An emulated TSC is the host's. On a busy host, calibrating it fails or errs anew at each boot, and the
    # kernel's watchdog gives it up for timer ticks, of which many are lost.
    khz = host.tsc_khz() if arch.native else 0
    return f"tsc=reliable tsc_early_khz={khz}" if khz else ""


def drive_arguments(drive: Disk, name: str) -> list[str]:
    """The device that the guest sees takes the drive of this name."""
    data = [f"file={drive.file.replace(',', ',,')}", f"format={drive.format}"]
    data.append(
        {"kept": f"cache={drive.cache}", "dropped": "snapshot=on", "refused": "readonly=on"}[drive.writes]
    )
    if drive.role == "named":
        data.append("discard=unmap")
    # By default a full host disk pauses the guest, which would look like a slow kernel.
    top = ["if=none", f"id={name}", "werror=report"]
    if drive.iops:
        top.append(f"throttling.iops-total={drive.iops}")
    if drive.bytes_per_s:
        top.append(f"throttling.bps-total={drive.bytes_per_s}")
    if not drive.flush_time_s:
        return ["-drive", ",".join([*data, *top])]
    if drive.cache in ("writethrough", "directsync"):
        top.append("cache.writeback=off")
    top += _slow_flushes(drive, f"{name}-data")
    return ["-drive", ",".join([*data, "if=none", f"id={name}-data"]), "-drive", ",".join(top)]


def _slow_flushes(drive: Disk, data: str) -> list[str]:
    """The options of a drive that passes all on to the drive `data`, and makes each flush wait.

    QEMU has no setting for that: throttling leaves flushes out, and the latency of a null disk holds for
    every request. So a quorum gives each request to the data and to a second child, and one success will do.
    The second child fails reads and writes at once, and logs each flush to a null disk with a latency.
    """
    timer = {
        "driver": "blkdebug",
        # The first write passes, since QEMU never flushes a node that has not been written to.
        **_failing(0, "pwritev_done", "write"),
        **_failing(1, "pwritev_done", "write-zeroes"),
        **_failing(2, "none", "read"),
        **_failing(3, "pwritev_done", "read"),  # each event replaces the rules of the one before
        "image.driver": "blklogwrites",
        "image.log.driver": "null-co",
        "image.log.latency-ns": round(drive.flush_time_s * 1e9 / 2),  # for the entry, and for the superblock
        "image.log.cache.no-flush": "on",
        # QEMU skips a flush if nothing was written since the last good one. So these fail, and none is free.
        "image.file.driver": "blkdebug",
        **{f"image.file.{key}": value for key, value in _failing(0, "none", "flush").items()},
        "image.file.image.driver": "null-co",
        "image.file.image.size": drive.size_bytes or "SIZE",
    }
    quorum = ["driver=quorum", "vote-threshold=1", "read-pattern=fifo", f"children.0={data}"]
    return quorum + [f"children.1.{key}={value}" for key, value in timer.items()]


def _failing(number: int, after_event: str, request: str) -> dict[str, str]:
    """A rule for QEMU's blkdebug. The event `none` happens when the drive is opened."""
    rule = {"event": after_event, "iotype": request, "immediately": "on"}
    return {f"inject-error.{number}.{key}": value for key, value in rule.items()}
