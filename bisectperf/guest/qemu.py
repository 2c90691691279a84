"""`guest.kind: qemu`: direct kernel boot on fresh disks, reached over SSH on loopback."""

from __future__ import annotations

import contextlib
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import tenacity

from bisectperf.contracts import Kernel, Requirements, enabled
from bisectperf.errors import BisectperfError, CommitError, HostError, TransientError
from bisectperf.guest import disks, rootfs, setup
from bisectperf.guest.base import GuestContext
from bisectperf.guest.console import Console
from bisectperf.guest.qemu_command import Drive, command_line, device_name
from bisectperf.model import GuestChoice, Stage
from bisectperf.system import causes, files, host, process, ssh
from bisectperf.system.deadline import Deadline
from bisectperf.system.runner import Machine

_HARDWARE = enabled("""
    SERIAL_8250 SERIAL_8250_CONSOLE PCI VIRTIO_MENU VIRTIO_PCI VIRTIO_BLK VIRTIO_NET
    HW_RANDOM HW_RANDOM_VIRTIO
""")
_KVM_SILENCE_S = 20.0


class PortTaken(TransientError):
    pass


class QemuGuest:
    requirements = Requirements(kconfig={**setup.USER_SPACE, **_HARDWARE})
    boots = True

    def __init__(self, context: GuestContext) -> None:
        self._context = context
        self._settings = context.settings
        self._key = ssh.make_key()

    def inputs(self) -> dict[str, str]:
        measuring = self._context.needs.programs
        host.require_programs(
            [self._settings.qemu, "mkfs.ext4", "ldd", *rootfs.PROGRAMS, *measuring, *self._settings.programs]
        )
        versions = {name: host.version_of(name) for name in measuring}
        return {"hypervisor": host.version_of(self._settings.qemu), **versions}

    def choose(self, kernel: Kernel, folder: Path) -> GuestChoice:
        settings, scratch = self._settings, self._settings.scratch
        need = scratch.size * (1 + len(setup.stand_ins(self._context.needs))) + settings.memory + (1 << 30)
        fits = host.memory_bytes("MemAvailable") > need
        backing = scratch.backing if scratch.backing != "auto" else "memory" if fits else "file"
        # One of the host's CPUs is left to QEMU's own I/O.
        cpus = settings.cpus or (1 if settings.clock == "instructions" or host.cpu_count() < 3 else 2)
        choice = GuestChoice({"accelerator": "kvm", "backing": backing, "cpus": str(cpus)})
        why_not_kvm = self._why_not_kvm(kernel, choice, folder)
        caveats = []
        if why_not_kvm:
            caveats.append(f"The guest is emulated ({why_not_kvm}), so its speeds are not those of hardware.")
        if settings.clock == "instructions":
            caveats.append(
                "Its clock counts instructions: that shows extra work in the kernel, but not cache misses, "
                "contention between CPUs or the speed of devices."
            )
        caveats += [
            f"In the guest, {device} is a blank virtual disk."
            for device in setup.stand_ins(self._context.needs)
        ]
        facts = {
            "guest": f"QEMU, {cpus} vCPU, {settings.memory >> 20} MiB",
            "accelerator": "tcg (emulation)" if why_not_kvm else "kvm",
            "clock": settings.clock,
            "scratch disk": f"ext4 on virtio, {scratch.size / 2**30:g} GiB, backed by the host's "
            f"{'memory' if backing == 'memory' else 'disk'}, cache={scratch.cache}",
        }
        return GuestChoice(
            {**choice.choices, "accelerator": "tcg" if why_not_kvm else "kvm"}, facts, tuple(caveats)
        )

    def _why_not_kvm(self, kernel: Kernel, choice: GuestChoice, folder: Path) -> str:
        """Only a boot proves KVM: /dev/kvm can open and QEMU can start, and the guest never prints a byte."""
        if self._settings.clock == "instructions" or self._settings.accelerator == "tcg":
            return "as configured"
        self._root_image  # noqa: B018 (a failure to make it must not pass for a failure of KVM)
        try:
            with self.boot(kernel, choice, files.renew(folder / "kvm"), silence_s=_KVM_SILENCE_S):
                return ""
        except TransientError:
            raise
        except BisectperfError as error:
            # If emulation fails too, that raises, and the fault was not KVM's.
            emulated = replace(choice, choices={**choice.choices, "accelerator": "tcg"})
            with self.boot(kernel, emulated, folder):
                pass
            if self._settings.accelerator == "kvm":
                raise HostError(
                    f"KVM does not work: {error}", "`guest.accelerator: auto` emulates."
                ) from error
            return "KVM is not available" if isinstance(error, HostError) else "it did not boot under KVM"

    @cached_property
    def _root_image(self) -> Path:
        return rootfs.root_image([*self._context.needs.programs, *self._settings.programs])

    @contextlib.contextmanager
    def boot(
        self, kernel: Kernel, choice: GuestChoice, folder: Path, silence_s: float | None = None
    ) -> Iterator[Machine]:
        if not kernel.image.is_file():
            raise CommitError(
                "boot",
                "the build left no bzImage in $BISECTPERF_ARTIFACTS; `guest.kind: local` needs none",
            )
        with contextlib.ExitStack() as stack:
            drives, descriptors = self._make_disks(stack, kernel, choice.choices["backing"] == "memory")
            for attempt in tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(PortTaken),
                stop=tenacity.stop_after_attempt(5),
                reraise=True,
            ):
                with attempt, contextlib.ExitStack() as started:
                    port, key = _free_port(), self._key.get_base64()
                    argv = command_line(self._settings, choice.choices, kernel.image, drives, port, key)
                    running = started.enter_context(_Running.start(argv, descriptors, folder))
                    runner = running.connect(
                        port, self._key, Deadline(self._settings.boot_timeout), silence_s
                    )
                    stack.push(started.pop_all())
            stack.callback(runner.close)
            spares = len(setup.stand_ins(self._context.needs))
            with running.blame("boot"):
                machine = setup.set_up(
                    runner,
                    kernel,
                    self._context.needs,
                    scratch=device_name(1),
                    spares=[device_name(2 + index) for index in range(spares)],
                    modules=device_name(len(drives) - 1) if kernel.modules.is_dir() else "",
                )
            with running.blame("benchmark"):
                yield machine

    def _make_disks(
        self, stack: contextlib.ExitStack, kernel: Kernel, in_memory: bool
    ) -> tuple[list[Drive], list[int]]:
        """The root, the scratch disk, the stand-ins, and last the modules."""
        scratch = self._settings.scratch
        drives, descriptors = [Drive(str(self._root_image), "snapshot=on")], []

        def add(size_bytes: int, options: str) -> str:
            descriptors.append(stack.enter_context(disks.anonymous(size_bytes, in_memory)))
            drives.append(Drive(disks.path_of(descriptors[-1]), options))
            return drives[-1].file

        disks.make_ext4(add(scratch.size, f"cache={scratch.cache}"), pass_fds=descriptors)
        for _ in setup.stand_ins(self._context.needs):
            add(scratch.size, f"cache={scratch.cache}")
        if kernel.modules.is_dir():
            disks.make_ext4(add(disks.room_for(kernel.modules), "readonly=on"), kernel.modules, descriptors)
        return drives, descriptors


class _Running:
    """A QEMU process with its console, and the judge of whose fault its end is."""

    def __init__(self, child: subprocess.Popen[bytes], console: Console) -> None:
        self._child = child
        self._console = console

    @staticmethod
    @contextlib.contextmanager
    def start(argv: list[str], descriptors: list[int], folder: Path) -> Iterator[_Running]:
        (folder / "qemu-command.txt").write_text(shlex.join(argv) + "\n")
        with process.spawn(argv, merge_stderr=True, pass_fds=descriptors) as child:
            assert child.stdout is not None
            console = Console(child.stdout, folder / "console.log")
            try:
                yield _Running(child, console)
            finally:
                child.kill()  # its disks are thrown away, so there is nothing to shut down
                console.wait_for_end(5)

    def connect(self, port: int, key: ssh.Key, deadline: Deadline, silence_s: float | None) -> ssh.SshRunner:
        console, silence = self._console, Deadline(silence_s or deadline.timeout_s)
        with self.blame("boot"):
            while not console.host_key:
                if console.dead or deadline.expired or (silence.expired and not console.spoke):
                    last = console.last_line()
                    raise ssh.ConnectionLost(
                        f"it did not come up within {deadline.timeout_s:.0f} s; its last line: {last}"
                        if last
                        else "it printed nothing"
                    )
                time.sleep(0.05)
            runner = ssh.SshRunner(
                ssh.Login("127.0.0.1", port, "root", key, console.host_key), lambda: console.dead
            )
            runner.connect(deadline)
        return runner

    @contextlib.contextmanager
    def blame(self, stage: Stage) -> Iterator[None]:
        """Replace a failure by its deeper cause, where the console or QEMU's exit shows one."""
        try:
            yield
        except (ssh.ConnectionLost, CommitError) as error:
            raise self._diagnose(stage, error) from error

    def _diagnose(self, stage: Stage, error: Exception) -> Exception:
        console = self._console
        console.wait_for_end(2.0 if console.dead else 0.3)
        if console.write_error:
            return console.write_error
        files.require_space(files.cache_folder("disks"), 16 << 20, "the guest")
        if console.panicked:
            return CommitError(stage, console.crash_lines(), console.log)
        if not console.dead:
            if isinstance(error, CommitError):
                return CommitError(error.stage, str(error), error.log or console.log)
            return CommitError(stage, f"the guest does not answer: {error}", console.log)
        status, last = self._child.wait(), console.last_line()
        if "host forwarding rule" in last:
            return PortTaken(f"QEMU found no free port: {last}")
        if status < 0 or "terminating on signal" in last:
            return TransientError(
                f"QEMU was killed from outside (console: {console.log})", "Is memory short?"
            )
        if status > 0:
            return HostError(f"QEMU failed: {causes.cause_of(console.text()[-1000:])}")
        return CommitError(
            stage, console.crash_lines() or f"the guest reset itself after: {last}", console.log
        )


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
