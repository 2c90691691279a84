"""`guest.kind: qemu`: direct kernel boot on fresh disks, reached over SSH on loopback."""

from __future__ import annotations

import contextlib
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import tenacity

from bisectperf.contracts import Kernel, Requirements, enabled
from bisectperf.errors import BisectperfError, CommitError, HostError, TransientError
from bisectperf.guest import pinning, setup, storage
from bisectperf.guest.base import GuestContext
from bisectperf.guest.console import Console
from bisectperf.guest.qemu_command import command_line, device_name
from bisectperf.guest.userland import Userland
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
        self._userland = Userland(context)

    def inputs(self) -> dict[str, str]:
        settings = self._settings
        host.require_programs([settings.qemu])
        pinning.check(settings.pin)
        return {
            "hypervisor": host.version_of(settings.qemu),
            **self._userland.inputs(),
            **storage.inputs(settings),
        }

    def choose(self, kernel: Kernel, folder: Path) -> GuestChoice:
        settings = self._settings
        userland = self._userland.choose()  # first: a failure to make an image must not pass for one of KVM
        backing = storage.automatic_backing(settings, self._context.needs)
        # One of the host's CPUs is left to QEMU's own I/O.
        host_cpus = len(settings.pin) or host.cpu_count()
        cpus = settings.cpus or (1 if settings.clock == "instructions" or host_cpus < 3 else 2)
        choice = GuestChoice(
            {"accelerator": "kvm", "backing": backing, "cpus": str(cpus), **userland.choices}
        )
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
            **storage.facts(settings, backing),
            **userland.facts,
        }
        return GuestChoice(
            {**choice.choices, "accelerator": "tcg" if why_not_kvm else "kvm"}, facts, tuple(caveats)
        )

    def _why_not_kvm(self, kernel: Kernel, choice: GuestChoice, folder: Path) -> str:
        """Only a boot proves KVM: /dev/kvm can open and QEMU can start, and the guest never prints a byte."""
        if self._settings.clock == "instructions" or self._settings.accelerator == "tcg":
            return "as configured"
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
            settings, needs = self._settings, self._context.needs
            root, image = self._userland.root, self._userland.image(choice)
            drives = storage.make(
                stack, settings, needs, choice.choices["backing"], kernel=kernel, root=root, image=image
            )
            descriptors = [drive.descriptor for drive in drives if drive.descriptor is not None]
            for attempt in tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(PortTaken),
                stop=tenacity.stop_after_attempt(5),
                reraise=True,
            ):
                with attempt, contextlib.ExitStack() as started:
                    port, key = _free_port(), self._key.get_base64()
                    argv = command_line(self._settings, choice.choices, kernel.image, drives, port, key)
                    argv = pinning.wrap(argv, settings.pin, int(choice.choices["cpus"]))
                    running = started.enter_context(_Running.start(argv, descriptors, folder))
                    runner = running.connect(
                        port, self._key, Deadline(self._settings.boot_timeout), silence_s
                    )
                    stack.push(started.pop_all())
            stack.callback(runner.close)
            pinning.place_vcpus(running.pid, settings.pin)
            with running.blame("boot"):
                devices = storage.devices(drives, device_name)
                machine = setup.set_up(runner, kernel, needs, devices, settings.sysctls)
            with running.blame("benchmark"):
                yield machine


class _Running:
    """A QEMU process with its console, and the judge of whose fault its end is."""

    def __init__(self, child: subprocess.Popen[bytes], console: Console) -> None:
        self.pid = child.pid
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
