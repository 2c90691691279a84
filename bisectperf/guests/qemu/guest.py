"""`guest.kind: qemu`: direct kernel boot on fresh disks, reached over SSH on loopback."""

from __future__ import annotations

import contextlib
import re
import shlex
import socket
import struct
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import tenacity

from bisectperf.built_kernel import Kernel
from bisectperf.errors import BisectperfError, CommitError, HostError, TransientError
from bisectperf.guests import common_boot_code
from bisectperf.guests.base import GuestContext
from bisectperf.guests.images import initramfs
from bisectperf.guests.images.select_image import Userland
from bisectperf.guests.qemu import backlog, disks, kvm_probe, pinning
from bisectperf.guests.qemu.command_line import (
    ADDRESS,
    DISK_PREFIX,
    PEER_NICS,
    command_line,
    device_name,
    has_iothreads,
    topology_of,
)
from bisectperf.guests.qemu.settings import QemuSettings
from bisectperf.guests.vm import after_boot, login
from bisectperf.guests.vm.disks import blank_disks_for_job, devices_of
from bisectperf.guests.vm.login import Console
from bisectperf.kernel_requirements import Requirements, enabled
from bisectperf.model import GuestSetup
from bisectperf.options import kconfig_file
from bisectperf.system import error_lines, files, host, known_folders, process
from bisectperf.system.clock import Deadline
from bisectperf.system.machine import Machine, Port
from bisectperf.system.ssh import fabric_client

_HARDWARE = {
    "x86_64": "SERIAL_8250 SERIAL_8250_CONSOLE",
    "arm64": "SERIAL_AMBA_PL011 SERIAL_AMBA_PL011_CONSOLE PCI_HOST_GENERIC",
}
_VIRTIO = "PCI VIRTIO_MENU VIRTIO_PCI VIRTIO_BLK VIRTIO_NET HW_RANDOM HW_RANDOM_VIRTIO"
_KVM_START_TIMEOUT_S = 20.0
_SSH_PORT = 22


class PortTaken(TransientError):
    pass


class QemuGuest:
    boots = True
    is_virtual = True
    on_this_host = True

    def __init__(self, settings: QemuSettings, context: GuestContext) -> None:
        self._context = context
        self._settings = settings
        hardware = enabled(f"{_HARDWARE[context.arch.name]} {_VIRTIO}")
        self.requirements = Requirements({**after_boot.USER_SPACE, **hardware, **settings.kconfig})
        self._qemu = settings.program(context.arch)
        self._key = fabric_client.make_key()
        self._ports = [_SSH_PORT, *filter(None, [context.needs.port])]
        self._userland = Userland(settings, context)
        self._blanks = blank_disks_for_job(context.needs, DISK_PREFIX, len(settings.disks))

    def fingerprint(self) -> dict[str, str]:
        settings = self._settings
        host.require_programs([self._qemu, f"mkfs.{settings.scratch.file_system}"])
        pinning.check(settings.pin)
        common_boot_code.require_cpus(self._context.needs, settings.vcpus)
        return {
            "hypervisor": host.version_of(self._qemu),
            **self._userland.fingerprint(),
            **disks.device_identities(settings),
        }

    def describe(self) -> list[str]:
        settings = self._settings
        emulated = self._why_emulated()
        choices = self._choices(finds_cores=True) | {"accelerator": "tcg" if emulated else "kvm"}
        drives = disks.for_dry_run(settings, self._blanks)
        ports = {port: 2222 + place for place, port in enumerate(self._ports)}
        argv = command_line(settings, self._context.arch, choices, [Path("KERNEL")], drives, ports, "KEY")
        argv += PEER_NICS if self._context.needs.peer else ()
        remark = [] if emulated else ["# with -accel tcg, if a first boot shows that KVM does not work"]
        remark += [f"# {caveat}" for caveat in self._blanks.caveats]
        return [shlex.join(pinning.wrap(argv, settings.pin, settings.vcpus)), *remark]

    def close(self) -> None:
        pass

    def default_choices(self) -> dict[str, str]:
        return after_boot.default_choices(self._settings, self._context.needs) | {
            "flushes": disks.flush_times(self._settings)
        }

    def _choices(self, finds_cores: bool) -> dict[str, str]:
        """Those that need no boot."""
        are_cores = finds_cores or self._settings.topology.is_set
        return self.default_choices() | {
            "accelerator": "kvm",
            "vcpus are": "cores" if are_cores else "sockets",
        }

    def _why_emulated(self) -> str:
        if not self._context.arch.native:
            return "the host has another architecture"
        return "as configured" if self._settings.asks_for_emulation else ""

    def decide_setup(self, kernel: Kernel, folder: Path) -> GuestSetup:
        settings = self._settings
        # This comes first, so that a failure to make an image does not look like one of KVM.
        userland = self._userland.make_images()
        backing = disks.automatic_backing(settings, self._blanks)
        # Without ACPI, an x86 kernel finds only one CPU in each socket.
        finds_cores = self._context.arch.name != "x86_64" or not _lacks(kernel, "ACPI")
        setup = GuestSetup({**self._choices(finds_cores), "backing": backing, **userland.choices})
        why_not_kvm = self._why_not_kvm(kernel, setup, folder)
        choices = {**setup.choices, "accelerator": "tcg" if why_not_kvm else "kvm"}
        topology = topology_of(settings, choices)
        caveats = []
        if why_not_kvm:
            caveats.append(f"The guest is emulated ({why_not_kvm}), so its speeds are not those of hardware.")
        if settings.clock == "instructions":
            caveats.append(
                "Its clock counts instructions: that shows extra work in the kernel, but not cache misses, "
                "contention and calls between CPUs, or the speed of devices."
            )
        caveats += [*self._blanks.caveats, *userland.caveats]
        facts = {
            "guest": f"QEMU, {topology.cpus} vCPU, {settings.memory >> 20} MiB",
            **({"topology": str(topology)} if topology.cpus > 1 else {}),
            **({"CPUs in use": "1, as the kernel has no CONFIG_SMP"} if _lacks(kernel, "SMP") else {}),
            "accelerator": "tcg (emulation)" if why_not_kvm else "kvm",
            "clock": settings.clock,
            **disks.facts(settings, backing),
            **({"disk I/O": "an iothread a disk, a queue a vCPU"} if has_iothreads(choices) else {}),
            **after_boot.mount_facts(self._context.needs),
            **userland.facts,
        }
        return GuestSetup(choices, facts, tuple(caveats))

    def _why_not_kvm(self, kernel: Kernel, setup: GuestSetup, folder: Path) -> str:
        """Only a boot proves KVM: /dev/kvm can open and QEMU can start, and the guest never prints a byte."""
        if reason := self._why_emulated():
            return reason
        required = self._settings.accelerator == "kvm"
        if not required and kvm_probe.was_silent(self._qemu):
            return "an earlier guest hung under KVM; `bisectperf doctor` tries it again"
        trial = files.make_empty_folder(folder / "kvm")
        try:
            with self.boot(kernel, setup, trial, start_timeout_s=None if required else _KVM_START_TIMEOUT_S):
                kvm_probe.record_silence(self._qemu, False)
                return ""
        except TransientError:
            raise
        except BisectperfError as error:
            # If emulation fails too, that raises, and the fault was not KVM's.
            emulated = replace(setup, choices={**setup.choices, "accelerator": "tcg"})
            with self.boot(kernel, emulated, folder):
                pass
            if required:
                log = f" (console: {error.log})" if isinstance(error, CommitError) and error.log else ""
                raise HostError(
                    f"KVM does not work: {error}{log}", "`guest.accelerator: auto` emulates."
                ) from error
            if isinstance(error, HostError):
                return kvm_probe.why_unusable() or "KVM is not available"
            kvm_probe.record_silence(self._qemu, login.PRINTED_NOTHING in str(error))
            return "it did not boot under KVM"

    @contextlib.contextmanager
    def boot(
        self, kernel: Kernel, setup: GuestSetup, folder: Path, start_timeout_s: float | None = None
    ) -> Iterator[Machine]:
        """With `start_timeout_s`, the kernel must print its first line within that time."""
        common_boot_code.require_image(kernel)
        with contextlib.ExitStack() as stack:
            settings, needs = self._settings, self._context.needs
            # At their own log level, most distributions' kernels leave their first line out.
            words = (settings.cmdline, kernel.cmdline, "loglevel=7" if start_timeout_s else "")
            settings = settings.model_copy(update={"cmdline": " ".join(filter(None, words))})
            root, image = self._userland.root, self._userland.image(setup)
            backing = setup.choices["backing"]
            drives = disks.make(stack, settings, self._blanks, backing, kernel=kernel, root=root, image=image)
            descriptors = [drive.descriptor for drive in drives if drive.descriptor is not None]
            initrd = initramfs.initramfs_for(kernel, settings.cmdline, self._context.private / "initramfs")
            images, key = [kernel.image, *filter(None, [initrd])], self._key.get_base64()
            for attempt in tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(PortTaken),
                stop=tenacity.stop_after_attempt(5),
                reraise=True,
            ):
                with attempt, contextlib.ExitStack() as started:
                    ports = {port: _free_port() for port in self._ports}
                    argv = command_line(
                        settings, self._context.arch, setup.choices, images, drives, ports, key
                    )
                    argv += PEER_NICS if needs.peer else ()
                    argv = pinning.wrap(argv, settings.pin, int(setup.choices["cpus"]))
                    child, console, monitor = started.enter_context(_start(argv, descriptors, folder))
                    check_qemu = partial(_check_qemu, child, console)
                    with login.explaining_failures(
                        "boot", console, check_qemu, _too_large(kernel, settings.memory)
                    ):
                        make_login = partial(
                            fabric_client.Login, "127.0.0.1", ports[_SSH_PORT], "root", self._key
                        )
                        runner = login.log_in(
                            console, make_login, Deadline(settings.boot_timeout), start_timeout_s
                        )
                    stack.push(started.pop_all())
            stack.callback(runner.close)
            with monitor:
                vcpu_threads = pinning.vcpu_threads(monitor)
            pinning.place_vcpus(vcpu_threads, settings.pinned_vcpus)
            with login.explaining_failures("boot", console, check_qemu):
                devices = devices_of(drives, device_name, self._blanks)
                machine = after_boot.set_up(
                    runner, kernel, needs, devices, settings.sysctls, self._userland.own_root
                )
            if needs.port:
                backlog.widen(child.pid, ports[needs.port])
                machine = replace(machine, port=Port((ADDRESS, needs.port), ("127.0.0.1", ports[needs.port])))
            with login.explaining_failures("benchmark", console, check_qemu):
                yield replace(machine, vcpu_threads=tuple(vcpu_threads))


@contextlib.contextmanager
def _start(
    argv: list[str], descriptors: list[int], folder: Path
) -> Iterator[tuple[subprocess.Popen[bytes], Console, socket.socket]]:
    """The socket leads to QMP."""
    ours, theirs = socket.socketpair()
    argv, descriptors = [*argv, *pinning.qmp_arguments(theirs.fileno())], [*descriptors, theirs.fileno()]
    (folder / "qemu-command.txt").write_text(shlex.join(argv) + "\n")
    with ours, theirs, process.spawn(argv, merge_stderr=True, pass_fds=descriptors) as child:
        theirs.close()
        assert child.stdout is not None
        console = Console(child.stdout, folder / "console.log")
        try:
            yield child, console, ours
        finally:
            child.kill()  # its disks are thrown away, so there is nothing to shut down
            console.wait_for_end(5)


def _check_qemu(child: subprocess.Popen[bytes], console: Console) -> None:
    files.require_space(known_folders.cache_folder("disks"), 16 << 20, "the guest")
    if console.panicked or not console.dead:
        return
    status, last = child.wait(), console.last_line()
    if "host forwarding rule" in last:
        raise PortTaken(f"QEMU found no free port: {last}")
    if status < 0 or "terminating on signal" in last:
        raise TransientError(f"QEMU was killed from outside (console: {console.log})", "Is memory short?")
    if re.search(r"not whitelisted|Unknown driver", last):  # as in RHEL's build
        raise HostError(
            f"this QEMU lacks a driver by which flushes take time: {last.rpartition(': ')[2]}",
            "Name another in guest.qemu, or let flushes reach the host's disk: give the scratch disk and "
            "those of guest.disks `backing: file` and `cache: writeback`.",
        )
    if status > 0:
        raise HostError(f"QEMU failed: {error_lines.cause_of(console.text()[-1000:])}")


def _lacks(kernel: Kernel, option: str) -> bool:
    return kernel.config.is_file() and kconfig_file.read_built(kernel.config).get(option) != "y"


def _too_large(kernel: Kernel, memory_bytes: int) -> str:
    """An x86 kernel without the room to unpack itself resets the machine and prints nothing."""
    with kernel.image.open("rb") as file:
        header = file.read(0x264).ljust(0x264, b"\0")
    magic, address, size = struct.unpack_from("<4s82xQI", header, 0x202)  # as in the boot protocol
    if magic != b"HdrS" or address + size <= memory_bytes:
        return ""
    need_mib = (address + size >> 20) + 1
    return f"it needs {need_mib} MiB to unpack itself, and guest.memory is {memory_bytes >> 20} MiB"


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
