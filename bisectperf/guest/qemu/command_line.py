"""QEMU's command line."""

from __future__ import annotations

import string
from collections.abc import Mapping, Sequence
from pathlib import Path

from bisectperf.guest.qemu.settings import QemuSettings
from bisectperf.guest.vm import login
from bisectperf.guest.vm.disks import Disk
from bisectperf.system import host
from bisectperf.system.arch import Arch

DISK_PREFIX = "/dev/vd"
_ADDRESS = "10.0.2.15"  # on QEMU's user-mode network, which exists only inside that process
_MACHINES = {"x86_64": ("pc", "max,la57=off"), "arm64": ("virt", "cortex-a72")}  # and the CPU to emulate


def device_name(index: int) -> str:
    return DISK_PREFIX + string.ascii_lowercase[index]


def command_line(
    settings: QemuSettings,
    arch: Arch,
    choices: Mapping[str, str],
    images: Sequence[Path],
    drives: Sequence[Disk],
    port: int,
    key: str,
) -> list[str]:
    """`images` are the kernel and its initramfs, if any. The first drive is the root."""
    cpus, (machine, emulated_cpu) = int(choices["cpus"]), _MACHINES[arch.name]
    # With room for only one CPU, TCG drops the guest's memory barriers. But QEMU's I/O runs beside it, so
    # about once in two million requests a virtio notification is lost, and that disk hangs for good.
    sockets = max(cpus, 2) if choices["accelerator"] == "tcg" and settings.clock == "host" else cpus
    parameters = [
        login.kernel_cmdline(arch.console, device_name(0), f"{_ADDRESS}/24", key),
        _clock_parameters(settings, arch, choices["accelerator"]),
        f"possible_cpus={cpus}" if sockets > cpus and arch.name == "x86_64" else "",
        settings.cmdline,
    ]
    argv = [
        settings.program(arch),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),  # a panic is its exit
        *("-machine", machine, "-accel", choices["accelerator"]),
        *("-cpu", "host" if choices["accelerator"] == "kvm" else emulated_cpu),
        *("-smp", f"{cpus},maxcpus={sockets},sockets={sockets}"),  # without ACPI, one CPU a socket is found
        *("-m", f"{settings.memory >> 20}M"),
        *("-kernel", str(images[0]), "-append", " ".join(filter(None, parameters))),
        *(word for initramfs in images[1:] for word in ("-initrd", str(initramfs))),
        *("-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"),
        *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-{_ADDRESS}:22"),
        *("-device", "virtio-net-pci,netdev=net,romfile="),
        *("-device", "virtio-rng-pci"),  # without it, old kernels keep dropbear waiting for entropy
    ]
    if settings.clock == "instructions":
        argv += ["-icount", "shift=1,sleep=on"]
    for index, drive in enumerate(drives):
        argv += ["-drive", f"file={drive.file.replace(',', ',,')},if=none,id=disk{index},{_options(drive)}"]
        argv += ["-device", f"virtio-blk-pci,drive=disk{index}"]
    return argv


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


def _options(drive: Disk) -> str:
    # By default a full host disk pauses the guest, which would look like a slow kernel.
    options = [f"format={drive.format}", "werror=report"]
    options.append(
        {"kept": f"cache={drive.cache}", "dropped": "snapshot=on", "refused": "readonly=on"}[drive.writes]
    )
    if drive.role == "named":
        options.append("discard=unmap")
    if drive.iops:
        options.append(f"throttling.iops-total={drive.iops}")
    if drive.bytes_per_s:
        options.append(f"throttling.bps-total={drive.bytes_per_s}")
    return ",".join(options)
