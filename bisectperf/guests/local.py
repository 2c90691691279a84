"""`guest.kind: local`: nothing is booted, and the benchmark runs on this host."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from bisectperf.built_kernel import Kernel
from bisectperf.config_fields.section import Kind
from bisectperf.guests import known_disks
from bisectperf.guests.base import GuestContext, variables
from bisectperf.guests.settings import GuestSettings
from bisectperf.kernel_requirements import Requirements
from bisectperf.model import GuestSetup
from bisectperf.options import sysctl_files
from bisectperf.system import files, host
from bisectperf.system.arch import Arch
from bisectperf.system.machine import LocalRunner, Machine, Runner
from bisectperf.system.sandbox import Sandbox, SandboxRunner


class LocalSettings(GuestSettings):
    boots = False
    has_host_noise = True

    def runs_hosts_copy(self, programs: Sequence[str], arch: Arch) -> bool:
        return True


class LocalGuest:
    requirements = Requirements()
    boots = LocalSettings.boots
    is_virtual = False
    on_this_host = True

    def __init__(self, settings: LocalSettings, context: GuestContext) -> None:
        self._context = context

    def fingerprint(self) -> dict[str, str]:
        host.require_programs(self._context.needs.all_programs)
        return {name: host.version_of(name) for name in self._context.needs.programs}

    def describe(self) -> list[str]:
        return ["# none: the benchmark runs on this host"]

    def close(self) -> None:
        pass

    def default_choices(self) -> dict[str, str]:
        return {}

    def decide_setup(self, kernel: Kernel, folder: Path) -> GuestSetup:
        return GuestSetup({}, {"guest": "none: the benchmark ran on the host"})

    @contextlib.contextmanager
    def boot(self, kernel: Kernel, setup: GuestSetup, folder: Path) -> Iterator[Machine]:
        known_disks.check(LocalRunner(), "", self._context.needs.overwritten)
        area = self._context.private / "local"
        scratch = files.make_empty_folder(area / "scratch")
        own_files = files.make_empty_folder(area / "files")
        env = variables(str(kernel.folder), str(scratch), {})
        # This host's own sysctls are never touched. The benchmark may boot something with them.
        sysctls = "".join(sysctl_files.lines(kernel.sysctls))
        env |= {"BISECTPERF_CMDLINE": kernel.cmdline, "BISECTPERF_SYSCTLS": sysctls}
        with contextlib.ExitStack() as stack:
            stack.callback(files.remove, area)
            runner: Runner = LocalRunner()
            if kernel.sandboxed or kernel.subject.sandboxed:
                sandbox = self._sandbox.giving(readable=[kernel.folder], writable=[scratch, own_files])
                runner = stack.enter_context(contextlib.closing(SandboxRunner(sandbox, self._context.folder)))
            yield Machine(
                runner, scratch=str(scratch), files=str(own_files), home=str(self._context.folder), env=env
            )

    @cached_property
    def _sandbox(self) -> Sandbox:
        """What a stranger's patch has built is that stranger's code, and nothing else would confine it."""
        sandbox, needs = self._context.sandbox(), self._context.needs
        files.remove(sandbox.area)
        return sandbox.with_programs([*needs.all_programs, *needs.optional_programs])


KIND = Kind(LocalSettings, LocalGuest)
