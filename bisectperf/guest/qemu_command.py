"""QEMU's command line."""

from __future__ import annotations

import string
from collections.abc import Mapping, Sequence
from pathlib import Path

from bisectperf.config.guest import GuestSettings
from bisectperf.guest.storage import Disk

_ADDRESS = "10.0.2.15"  # on QEMU's user-mode network, which exists only inside that process


def device_name(index: int) -> str:
    return f"/dev/vd{string.ascii_lowercase[index]}"


def command_line(
    settings: GuestSettings,
    choices: Mapping[str, str],
    image: Path,
    drives: Sequence[Disk],
    port: int,
    key: str,
) -> list[str]:
    """The first drive is the root. `key` is the public key that may log in."""
    cpus = choices["cpus"]
    kernel_words = [
        "console=ttyS0 root=/dev/vda rootfstype=ext4 rw init=/init",
        "panic=-1 oops=panic",  # with -no-reboot, a crash becomes QEMU's exit
        f"bisectperf.ip={_ADDRESS}/24 bisectperf.key={key}",
        # Calibrating the APIC timer spins for 0.1 s of the guest's time, which under this clock takes 20 s.
        "noapictimer no_timer_check" if settings.clock == "instructions" else "",
        settings.cmdline,
    ]
    argv = [
        settings.qemu,
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        *("-machine", "pc", "-accel", choices["accelerator"]),
        *("-cpu", "host" if choices["accelerator"] == "kvm" else "max,la57=off"),
        *("-smp", f"{cpus},sockets={cpus}"),  # without ACPI, a kernel finds one CPU in each socket
        *("-m", f"{settings.memory >> 20}M"),
        *("-kernel", str(image), "-append", " ".join(filter(None, kernel_words))),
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
