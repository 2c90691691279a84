"""`guest.kind: ssh`: a real machine that starts each kernel once, and then returns to its own."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from bisectperf.built_kernel import Kernel
from bisectperf.errors import CommitError, HostError, Interrupted, TransientError, UsageError
from bisectperf.guests import common_boot_code, known_disks, remote_cleanup
from bisectperf.guests.base import GuestContext, variables
from bisectperf.guests.ssh.install_kernel import BOOT_PARAMETER, REBOOT, Installation
from bisectperf.guests.ssh.settings import SshSettings
from bisectperf.kernel_requirements import Requirements
from bisectperf.model import GuestSetup, Stage
from bisectperf.system import archive, error_lines, package_names
from bisectperf.system.clock import Deadline
from bisectperf.system.machine import Machine, Port
from bisectperf.system.ssh.openssh import Remote, Unreachable

_QUERY_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class _BootIdentity:
    """Tells one boot of the machine from any other."""

    id: str
    cmdline: str

    @property
    def is_ours(self) -> bool:
        return BOOT_PARAMETER in self.cmdline


class SshGuest:
    boots = True
    is_virtual = False
    # The suffix keeps our modules apart from those of the machine's own kernels.
    requirements = Requirements({"LOCALVERSION": '"-bisectperf"', "SYSFS": "y", "PROC_FS": "y"})

    def __init__(self, settings: SshSettings, context: GuestContext) -> None:
        self._context = context
        self._settings = settings
        self.on_this_host = bool(context.needs.port)  # then its load comes from here
        self._remote = Remote(settings.host, settings.ssh_config)
        self._commit = ""  # the one that is being booted

    def fingerprint(self) -> dict[str, str]:
        return self._versions

    @cached_property
    def _versions(self) -> dict[str, str]:
        remote, tools = self._remote, self._context.needs.programs
        self._default_kernel(patient=self._context.cleanup_folder.exists())
        self._port()
        programs = ["tar", "setsid", *self._context.needs.all_programs]
        if self._settings.start == "kexec":
            programs.append("kexec")
        missing = remote.missing(programs)
        if self._settings.start == "grub" and len(remote.missing(["grub-reboot", "grub2-reboot"])) == 2:
            missing.append("grub-reboot")
        if missing:
            raise UsageError(
                f"not installed on {remote.name}: {', '.join(missing)}",
                package_names.install_hint(missing, family=""),
            )
        said = {tool: remote.check(f"{shlex.quote(tool)} --version", f"asking {tool}") for tool in tools}
        return {tool: text.strip().partition("\n")[0] for tool, text in said.items()}

    def describe(self) -> list[str]:
        start = "kexec -l KERNEL" if self._settings.start == "kexec" else "grub-reboot ENTRY && reboot"
        return [f"ssh {self._settings.host} {start}  # once; then back to the default kernel"]

    def default_choices(self) -> dict[str, str]:
        return {}

    def decide_setup(self, kernel: Kernel, folder: Path) -> GuestSetup:
        self._remote.connect(self._settings.boot_timeout)
        script = "sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo; cat /sys/class/dmi/id/sys_vendor || :"
        about = ", ".join(self._remote.check(script, "describing the machine").strip().splitlines())
        caveat = "The machine is a guest of QEMU, so its speeds are not those of hardware."
        facts = {"guest": f"a machine of its own ({about}), started by {self._settings.start}"}
        return GuestSetup({}, facts, (caveat,) if "QEMU" in about else ())

    @contextlib.contextmanager
    def boot(self, kernel: Kernel, setup: GuestSetup, folder: Path) -> Iterator[Machine]:
        common_boot_code.require_image(kernel)
        context, settings, self._commit = self._context, self._settings, kernel.subject.short
        remote_cleanup.run_pending(context.cleanup_folder)
        installation = Installation(kernel, settings.folder)
        cleanup = remote_cleanup.PendingCleanup(
            name=installation.name,
            script=installation.removal(),
            host=settings.host,
            ssh_config=str(settings.ssh_config or ""),
            power_cycle=settings.power_cycle,
            folder=str(context.folder),
            boot_timeout_s=settings.boot_timeout,
        )
        before = self._default_kernel(patient=True)
        self._check_disks()  # the user has named them under this kernel, and the next may rename them
        cleanup.save(context.cleanup_folder)
        try:
            with archive.packed_file(kernel.folder, "--exclude=./vmlinux", ".") as packed:
                self._remote.check(installation.install(), "installing the kernel", stdin=packed)
            running = self._start(installation, kernel.cmdline, before, cleanup, folder)
            try:
                yield self._set_up(installation, kernel)
            except Unreachable as error:
                raise self._explain_loss(running, cleanup, error) from error
        except Interrupted:
            with contextlib.suppress(HostError):  # the user is waiting; the record stays if this fails
                self._remote.connect()
                cleanup.run(self._remote, context.cleanup_folder)
            raise
        except Exception as error:
            # After a refusal or a failed power cycle, more waiting would only hide the cause.
            if isinstance(error, CommitError | TransientError) or not self._remote.dropped:
                self._restore(cleanup)
            raise
        self._restore(cleanup)

    def close(self) -> None:
        self._remote.close()

    def _current_boot(self) -> _BootIdentity:
        self._remote.connect()
        result = self._remote.run(
            "cat /proc/sys/kernel/random/boot_id /proc/cmdline", timeout_s=_QUERY_TIMEOUT_S
        )
        if not result.ok:  # as when it is shutting down
            self._remote.close()
            raise Unreachable(f"{self._remote.name} does not answer: {error_lines.explain(result)}")
        return _BootIdentity(*result.text.splitlines()[-2:])

    def _wait_for_boot(self, other_than: _BootIdentity | None = None) -> _BootIdentity | None:
        """The machine's answer, from another boot if one is given. None if that does not come in time."""

        def answer() -> _BootIdentity | None:
            with contextlib.suppress(Unreachable):
                if (now := self._current_boot()) != other_than:
                    return now
            self._remote.close()  # a kernel that is replaced does not close its connections
            return None

        return Deadline(self._settings.boot_timeout).wait_for(answer, every_s=2)

    def _default_kernel(self, patient: bool) -> _BootIdentity:
        """Waits for the default kernel, to which the machine may still be returning after an interruption."""
        now = (self._wait_for_boot() if patient else None) or self._current_boot()
        if now.is_ours and (now := self._wait_for_boot(now) or now).is_ours:
            raise HostError(f"{self._remote.name} is running the kernel of another bisection", "Restart it.")
        return now

    def _start(
        self,
        installation: Installation,
        cmdline: str,
        before: _BootIdentity,
        cleanup: remote_cleanup.PendingCleanup,
        folder: Path,
    ) -> _BootIdentity:
        settings = self._settings
        script = installation.start(settings.start, f"{settings.cmdline} {cmdline}".strip())
        (folder / "start.sh").write_text(script)
        result = self._remote.run(script, timeout_s=600)
        if not result.ok:
            cause = error_lines.explain(result)
            if result.status == installation.UNLOADABLE and "file type" in cause:
                raise CommitError("boot", f"kexec cannot load this kernel: {cause}")
            raise HostError(f"starting the kernel on {self._remote.name} failed: {cause}")
        self._remote.close()
        now = self._wait_for_boot(before)
        if now is None:
            with contextlib.suppress(Unreachable):
                if self._current_boot() == before:
                    raise HostError(
                        f"{self._remote.name} did not restart within {settings.boot_timeout:.0f} s"
                    )
            raise self._cycle_power(
                "boot", f"it did not come up within {settings.boot_timeout:.0f} s", cleanup
            )
        if installation.name not in now.cmdline:
            raise CommitError(
                "boot", "it crashed while booting, and the machine came back on its default kernel"
            )
        return now

    def _set_up(self, installation: Installation, kernel: Kernel) -> Machine:
        own_folder, settings = installation.own_folder, self._settings
        disks = {name: str(disk.device) for name, disk in settings.disks.items()}
        scratch = f"{own_folder}/scratch"
        env = variables(f"{own_folder}/artifacts", scratch, disks)
        machine = Machine(self._remote, scratch=scratch, files=f"{own_folder}/files", home=scratch, env=env)
        common_boot_code.prove_identity(machine, kernel)
        self._check_disks()
        common_boot_code.set_sysctls(machine, {**settings.sysctls, **kernel.sysctls})
        return replace(machine, port=self._port())

    def _check_disks(self) -> None:
        disks = (str(disk.device) for disk in self._settings.disks.values())
        known_disks.check(self._remote, self._settings.host, [*self._context.needs.overwritten, *disks])

    def _port(self) -> Port | None:
        if not (port := self._context.needs.port):
            return None
        if not (address := self._remote.direct_address()):
            raise UsageError(
                f"benchmark.on_host: ssh reaches {self._remote.name} through a jump host or a forwarded "
                "port, so the load would go elsewhere",
                "Run bisectperf on a host that can connect to the machine's own address.",
            )
        return Port.direct(address, port)

    def _explain_loss(
        self, running: _BootIdentity, cleanup: remote_cleanup.PendingCleanup, error: Unreachable
    ) -> Exception:
        now = self._wait_for_boot()
        if now is None:
            return self._cycle_power("benchmark", "the machine went silent", cleanup)
        if now != running:
            return CommitError(
                "benchmark", "the kernel crashed, and the machine came back on its default one"
            )
        return TransientError(str(error))

    def _cycle_power(self, stage: Stage, cause: str, cleanup: remote_cleanup.PendingCleanup) -> CommitError:
        """The fault is the kernel's only if the machine works again without it."""
        name = self._remote.name
        if not cleanup.power_cycle:
            raise HostError(
                f"{name} hangs with {self._commit}: {cause}",
                "Reset it. With guest.power_cycle set, bisectperf does that itself and goes on.",
            )
        self._context.progress.note(f"{name} does not answer, so its power is cycled.")
        self._remote.close()
        cleanup.cycle_power()
        if self._wait_for_boot() is None:
            raise HostError(f"{name} does not answer, even after guest.power_cycle", "Look at its console.")
        return CommitError(stage, f"{cause}; the machine was reset")

    def _restore(self, cleanup: remote_cleanup.PendingCleanup) -> None:
        """Returns to the default kernel and removes the files there, since the tested one may be broken."""
        now = self._wait_for_boot()
        if now and cleanup.name in now.cmdline:
            with contextlib.suppress(Unreachable):
                self._remote.run(REBOOT, timeout_s=_QUERY_TIMEOUT_S)
            self._remote.close()
            now = self._wait_for_boot(now)
        if now is None:
            self._cycle_power("boot", "it did not return to its default kernel", cleanup)
        cleanup.run(self._remote, self._context.cleanup_folder)
