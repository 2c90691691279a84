"""`guest.kind: xen`: a PV or PVH domain, started with `xl` in a dom0 that is this machine or another."""

from __future__ import annotations

import contextlib
import re
import shlex
import string
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from bisectperf.built_kernel import Kernel
from bisectperf.config_fields.units import size_text
from bisectperf.errors import CommitError, HostError, TransientError, UsageError
from bisectperf.guests import common_boot_code, known_disks, remote_cleanup
from bisectperf.guests.base import GuestContext
from bisectperf.guests.images import disk_files, initramfs
from bisectperf.guests.images.select_image import Userland
from bisectperf.guests.vm import after_boot, login
from bisectperf.guests.vm.disks import Disk, DiskRole, blank_disks_for_job, devices_of
from bisectperf.guests.vm.login import Console
from bisectperf.guests.xen import dom0
from bisectperf.guests.xen.settings import XenDiskSettings, XenSettings
from bisectperf.kernel_requirements import Requirements, enabled
from bisectperf.model import GuestSetup
from bisectperf.system import hashing, host, process
from bisectperf.system.clock import Deadline
from bisectperf.system.machine import Machine, Port
from bisectperf.system.process import Result
from bisectperf.system.ssh import fabric_client
from bisectperf.system.ssh.openssh import Remote, Unreachable

# Until 4.11, XEN alone meant PV. Xen's loader cannot unpack bzip2 or LZO.
_HARDWARE = "HYPERVISOR_GUEST PARAVIRT XEN XEN_BLKDEV_FRONTEND XEN_NETDEV_FRONTEND HVC_XEN KERNEL_GZIP"
_BY_MODE = {"pv": "XEN_PV", "pvh": "PCI ACPI XEN_PVHVM XEN_PVH"}
_UNLOADABLE = re.compile(r"xc_dom_(parse|find_loader|probe)|elf_xen|[Ii]nvalid kernel|xc_try_\w+_decode")
_REMARK = re.compile(r"\w+: (progress|info|notice|warning): ")  # such as "NUMA placement failed"
_PV_CMDLINE_BYTES = 1023  # Xen drops the rest without a word
_DISK_PREFIX = "/dev/xvd"
_XL_TIMEOUT_S = 900.0


class XenGuest:
    boots = True
    is_virtual = True

    def __init__(self, settings: XenSettings, context: GuestContext) -> None:
        self._context = context
        self._settings = settings
        self.requirements = Requirements(
            {**after_boot.USER_SPACE, **enabled(f"{_HARDWARE} {_BY_MODE[settings.mode]}")}
        )
        self.on_this_host = not settings.host or bool(context.needs.port)  # then its load comes from here
        self._key = fabric_client.make_key()
        self._check_cmdline("")
        if context.needs.port and settings.host and not settings.bridge:
            raise UsageError(
                f"benchmark.on_host: only {settings.host} can reach a guest on its private bridge",
                "Set guest.bridge and guest.address, or run bisectperf in dom0.",
            )
        self._userland = Userland(settings, context)
        self._blanks = blank_disks_for_job(context.needs, _DISK_PREFIX, len(settings.disks))
        self._remote = Remote(settings.host, settings.ssh_config)
        self._dom0 = dom0.Dom0(self._remote, settings.folder)

    def fingerprint(self) -> dict[str, str]:
        common_boot_code.require_cpus(self._context.needs, self._settings.vcpus)
        return {**self._userland.fingerprint(), "hypervisor": self._hypervisor}

    @cached_property
    def _hypervisor(self) -> str:
        remote, disks = self._remote, self._settings.disks.values()
        remote.connect()
        programs = list(dom0.PROGRAMS)
        if any(disk.volume_group for disk in disks):
            programs.append("lvcreate")
        if missing := remote.missing(programs):
            raise UsageError(f"not installed on {remote.name}: {', '.join(missing)}", "Is it a Xen dom0?")
        return f"Xen {remote.check('xl info xen_version', '`xl info`').strip()}"

    def describe(self) -> list[str]:
        domain = dom0.DomainResources(self._settings.folder)
        paths = [Disk("root", f"{domain.own_folder}/root"), Disk("scratch", f"{domain.own_folder}/scratch")]
        named = {name: domain.blank(disk, name)[0] for name, disk in self._settings.disks.items()}
        paths += [Disk(role, path) for role, _, path in self._blanks.around(named, "BLANK")]
        config = self._config(domain, {"kernel": "KERNEL"}, paths, "KEY")
        remarks = [f"# {caveat}" for caveat in self._blanks.caveats]
        return [f"xl create CONFIG  # on {self._remote.name}, with:", *config.splitlines(), *remarks]

    def default_choices(self) -> dict[str, str]:
        return after_boot.default_choices(self._settings, self._context.needs)

    def decide_setup(self, kernel: Kernel, folder: Path) -> GuestSetup:
        settings, userland = self._settings, self._userland.make_images()
        self._remote.connect(remote_cleanup.CONNECT_TIMEOUT_S)
        script = "sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo"
        model = self._remote.check(script, "reading the CPU's model").strip()
        facts = {
            "guest": f"Xen {settings.mode.upper()}, {settings.vcpus} vCPU, {settings.memory >> 20} MiB",
            "dom0": model,
            "scratch disk": f"ext4 on a sparse file of {size_text(settings.scratch.size)} in dom0",
            **{f"disk {name}": _describe(disk) for name, disk in settings.disks.items()},
            **after_boot.mount_facts(self._context.needs),
            **userland.facts,
        }
        caveats = [*userland.caveats]
        if "QEMU" in model:
            caveats.append("Xen itself runs in QEMU, so its speeds are not those of hardware.")
        return GuestSetup(self.default_choices() | userland.choices, facts, (*caveats, *self._blanks.caveats))

    @contextlib.contextmanager
    def boot(self, kernel: Kernel, setup: GuestSetup, folder: Path) -> Iterator[Machine]:
        common_boot_code.require_image(kernel)
        self._check_cmdline(kernel.cmdline)
        settings, remote, cleanup_folder = self._settings, self._remote, self._context.cleanup_folder
        remote_cleanup.run_pending(cleanup_folder)  # of a boot whose connection was dropped
        remote.connect(remote_cleanup.CONNECT_TIMEOUT_S)
        domain = dom0.DomainResources(settings.folder)
        cleanup = remote_cleanup.PendingCleanup(
            name=domain.name,
            script=domain.removal(),
            host=settings.host,
            ssh_config=str(settings.ssh_config or ""),
        )
        cleanup.save(cleanup_folder)
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove, cleanup)
            made = self._create(domain, kernel, setup, folder)
            # Paused until the console is attached, since a domain that crashes takes its output with it.
            script = f"xl console {domain.name} & sleep 1; xl unpause {domain.name}; wait"
            child = stack.enter_context(remote.spawn(script))
            stack.callback(self._remove, cleanup)  # this ends the console too, which under sudo we could not
            assert child.stdout is not None
            console = Console(child.stdout, folder / "console.log")
            address = (settings.address or domain.address).partition("/")[0]

            def through_dom0(host_key: str) -> fabric_client.Login:
                dial = partial(remote.tunnel, address, 22)
                return fabric_client.Login(address, 22, "root", self._key, host_key, dial)

            with login.explaining_failures("boot", console, partial(self._check_dom0, domain, console)):
                runner = login.log_in(console, through_dom0, Deadline(settings.boot_timeout))
                stack.callback(runner.close)
                devices = devices_of(made, _device_name, self._blanks)
                machine = after_boot.set_up(
                    runner, kernel, self._context.needs, devices, settings.sysctls, self._userland.own_root
                )
            with login.explaining_failures("benchmark", console, partial(self._check_dom0, domain, console)):
                port = self._context.needs.port
                yield replace(machine, port=Port.direct(address, port)) if port else machine

    def close(self) -> None:
        self._remote.close()

    def _cmdline(self, address: str, key: str, more: str) -> str:
        words = login.kernel_cmdline("hvc0", _device_name(0), address, key)
        return f"{words} bisectperf.stir={_device_name(0)} {self._settings.cmdline} {more}".strip()

    def _check_cmdline(self, more: str) -> None:
        longest = self._cmdline(self._settings.address or "255.255.255.255/30", self._key.get_base64(), more)
        excess = len(longest.encode()) - _PV_CMDLINE_BYTES
        if self._settings.mode == "pv" and excess > 0:
            raise UsageError(
                f"{'the command line' if more else '`guest.cmdline`'} is too long for a PV guest, "
                f"and Xen would cut off its last {excess} bytes",
                "Shorten it, or set guest.mode to pvh.",
            )

    def _remove(self, cleanup: remote_cleanup.PendingCleanup) -> None:
        with contextlib.suppress(Unreachable):  # the record stays, for the next boot or the next run
            if cleanup.is_saved(self._context.cleanup_folder):
                self._remote.connect()
                cleanup.run(self._remote, self._context.cleanup_folder)

    def _check_dom0(self, domain: dom0.DomainResources, console: Console) -> None:
        script = (
            f"df -Pk {shlex.quote(domain.own_folder)} | tail -n 1; xl list {domain.name} 2> /dev/null || :"
        )
        disk, *listed = self._remote.check(script, "checking dom0", timeout_s=120).splitlines()
        if int(disk.split()[3]) < 16 << 10:
            raise HostError(f"the disk of {self._settings.folder} on {self._remote.name} is full")
        running = listed and re.search(r" [r-][b-]---- ", listed[-1])
        if running and console.dead and not console.panicked:
            raise Unreachable(f"the console of {domain.name} was lost")

    def _create(
        self, domain: dom0.DomainResources, kernel: Kernel, setup: GuestSetup, folder: Path
    ) -> list[Disk]:
        provide, name = self._dom0.provide, kernel.hash[:32]
        images = {"kernel": provide(f"kernel-{name}", lambda _: kernel.image)}
        cmdline = f"{self._settings.cmdline} {kernel.cmdline}"
        if initrd := initramfs.initramfs_for(kernel, cmdline, self._context.private / "initramfs"):
            images["ramdisk"] = provide(f"ramdisk-{hashing.digest_file(initrd)[:32]}", lambda _: initrd)
        made, steps = self._disks(domain, kernel, setup)
        if not self._settings.bridge:
            steps.append(domain.private_bridge())
        if self._context.needs.peer:
            steps.append(domain.bridge_to_peer())
        config = self._config(domain, images, made, self._key.get_base64(), kernel.cmdline)
        (folder / "xl.cfg").write_text(config)
        script = "\n".join([domain.make_folders(), f"cat > {shlex.quote(domain.own_folder)}/config", *steps])
        devices = [str(disk.device) for disk in self._settings.disks.values() if disk.device]
        known_disks.check(self._remote, self._settings.host, devices, also_virtual=True)
        self._remote.check(script, "making the guest's disks", stdin=config.encode())
        result = self._remote.run(domain.creation(), timeout_s=_XL_TIMEOUT_S)
        if not result.ok:
            (folder / "xl.log").write_text(result.all_text)
            raise _create_error(result, folder / "xl.log")
        return made

    def _disks(
        self, domain: dom0.DomainResources, kernel: Kernel, setup: GuestSetup
    ) -> tuple[list[Disk], list[str]]:
        """The disks in the guest's order, and the script that makes them anew for this boot."""
        settings, provide, root = self._settings, self._dom0.provide, self._userland.root
        blank = XenDiskSettings(size=settings.scratch.size)
        made: list[Disk] = []
        steps: list[str] = []

        def add(role: DiskRole, path: str, script: str, name: str = "") -> None:
            made.append(Disk(role, path, name=name))
            steps.append(script)

        add("root", *domain.copy(provide(root.name, lambda _: root), "root"))
        add("scratch", *domain.blank(blank, "scratch"))
        steps.append(shlex.join(disk_files.ext4_command(made[-1].file, None)))
        for role, name, disk in self._blanks.around(settings.disks, blank):
            label = f"disk-{name}" if name else f"blank{sum(one.role == 'blank' for one in made)}"
            add(role, *domain.blank(disk, label), name=name)
        if image := self._userland.image(setup):
            stamp = hashing.digest(str(image), str(image.stat().st_size), str(image.stat().st_mtime_ns))
            add("image", *domain.copy(provide(f"image-{stamp[:32]}", partial(_raw, image)), "image"))
        if kernel.modules.is_dir():
            modules = provide(f"modules-{kernel.hash[:32]}", partial(_modules_image, kernel))
            made.append(Disk("modules", modules, "refused"))
        return made, steps

    def _config(
        self,
        domain: dom0.DomainResources,
        images: Mapping[str, str],
        made: list[Disk],
        key: str,
        cmdline: str = "",
    ) -> str:
        settings = self._settings
        bridges = [settings.bridge or domain.bridge, *[domain.peer_bridge] * 2 * self._context.needs.peer]
        values: dict[str, str | int | list[str]] = {
            "name": domain.name,
            "type": settings.mode,
            **images,
            "cmdline": self._cmdline(settings.address or domain.address, key, cmdline),
            "memory": settings.memory >> 20,
            "vcpus": settings.vcpus,
            **({"cpus": [str(cpu) for cpu in settings.pinned_vcpus]} if settings.pin else {}),
            "disk": [
                f"format=raw,vdev={Path(_device_name(index)).name},backendtype=phy,"
                f"access={'ro' if disk.writes == 'refused' else 'rw'},target={disk.file}"
                for index, disk in enumerate(made)
            ],
            "vif": [f"bridge={name}" for name in bridges],
            **dict.fromkeys(("on_poweroff", "on_reboot", "on_crash"), "destroy"),
        }
        return "".join(f"{name} = {_xl_value(value)}\n" for name, value in values.items())


def _xl_value(value: str | int | list[str]) -> str:
    """xl has no working escape for a character by its number, but takes any other than these three as is."""
    if isinstance(value, list):
        return f"[{', '.join(map(_xl_value, value))}]"
    if isinstance(value, int):
        return str(value)
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _device_name(index: int) -> str:
    return _DISK_PREFIX + string.ascii_lowercase[index]


def _create_error(result: Result, log: Path) -> Exception:
    """The first error of a failed `xl create` is its cause. Those of the clean-up that follows mislead."""
    lines = [line.strip() for line in result.all_text.splitlines() if line.strip()]
    lines = [line for line in lines if not _REMARK.match(line)]
    errors = [line for line in lines if re.search(r"error|fail|cannot|unable", line, re.IGNORECASE)] or lines
    if result.timed_out or not errors:
        return HostError(f"xl create {'timed out' if result.timed_out else 'failed'} (log: {log})")
    # "Script exited with an error" is followed by what the script said.
    first = next(line for line in errors if "child_exitstatus" not in line or line == errors[-1])
    cause = re.sub(r"^\w+: error: (\w+\.c:\d+:\s*)?", "", first)
    if _UNLOADABLE.search(first):
        return CommitError("boot", f"Xen cannot load this kernel: {cause}", log)
    kind = TransientError if "because of timeout" in cause else HostError  # a hotplug script on a busy dom0
    return kind(f"xl create failed: {cause}", f"Its output is in {log}.")


def _raw(image: Path, folder: Path) -> Path:
    if not disk_files.is_qcow2(image):
        return image
    host.require_programs(["qemu-img"])
    process.output(["qemu-img", "convert", "-O", "raw", image, folder / "image"], timeout_s=3600)
    return folder / "image"


def _modules_image(kernel: Kernel, folder: Path) -> Path:
    return disk_files.image_of(kernel.modules, folder / "modules")


def _describe(disk: XenDiskSettings) -> str:
    if not disk.size:
        return f"dom0's {disk.device}"
    place = f"a volume in {disk.volume_group}" if disk.volume_group else "a sparse file in dom0"
    return f"{size_text(disk.size)}, {place}"
