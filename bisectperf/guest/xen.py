"""`guest.kind: xen`: a PV or PVH domain, started with `xl` in a dom0 that is this machine or another."""

from __future__ import annotations

import contextlib
import json
import re
import shlex
import string
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path

from bisectperf.config.guest import DiskSettings
from bisectperf.config.units import size_text
from bisectperf.contracts import Kernel, Requirements, enabled
from bisectperf.errors import CommitError, HostError, TransientError, UsageError
from bisectperf.guest import disks, dom0, leftovers, login, ramdisk, setup, stand_ins, storage
from bisectperf.guest.base import GuestContext
from bisectperf.guest.console import Console
from bisectperf.guest.storage import Disk
from bisectperf.guest.userland import Userland
from bisectperf.model import GuestChoice
from bisectperf.system import files, host, process, ssh
from bisectperf.system.capture import Result
from bisectperf.system.deadline import Deadline
from bisectperf.system.remote import Remote, Unreachable
from bisectperf.system.runner import Machine

# Until 4.11, XEN alone meant PV. Xen's loader cannot unpack bzip2 or LZO.
_HARDWARE = "HYPERVISOR_GUEST PARAVIRT XEN XEN_BLKDEV_FRONTEND XEN_NETDEV_FRONTEND HVC_XEN KERNEL_GZIP"
_BY_MODE = {"pv": "XEN_PV", "pvh": "PCI ACPI XEN_PVHVM XEN_PVH"}
_UNLOADABLE = re.compile(r"xc_dom_(parse|find_loader|probe)|elf_xen|[Ii]nvalid kernel|xc_try_\w+_decode")
_XL_TIMEOUT_S = 900.0


class XenGuest:
    boots = True

    def __init__(self, context: GuestContext) -> None:
        self._context = context
        self._settings = settings = context.settings
        self.requirements = Requirements(
            {**setup.USER_SPACE, **enabled(f"{_HARDWARE} {_BY_MODE[settings.mode]}")}
        )
        self.on_this_host = not settings.host
        self._key = ssh.make_key()
        self._userland = Userland(context)
        self._stand_ins = stand_ins.of(settings, context.needs)
        self._remote = Remote(settings.host, settings.ssh_config)
        self._dom0 = dom0.Dom0(self._remote, settings.folder)

    def inputs(self) -> dict[str, str]:
        return {**self._userland.inputs(), "hypervisor": self._hypervisor}

    @cached_property
    def _hypervisor(self) -> str:
        remote, wishes = self._remote, self._settings.disks.values()
        remote.connect()
        programs = [*dom0.PROGRAMS, *(["lvcreate"] if any(disk.volume_group for disk in wishes) else [])]
        if missing := remote.missing(programs):
            raise UsageError(f"not installed on {remote.name}: {', '.join(missing)}", "Is it a Xen dom0?")
        return f"Xen {remote.check('xl info xen_version', '`xl info`').strip()}"

    def describe(self) -> list[str]:
        plot = dom0.Plot(self._settings.folder)
        paths = [Disk("root", f"{plot.own}/root"), Disk("scratch", f"{plot.own}/scratch")]
        paths += [Disk("spare", "BLANK") for _ in self._stand_ins.before]
        paths += [Disk("named", plot.blank(disk, name)[0]) for name, disk in self._settings.disks.items()]
        paths += [Disk("spare", "BLANK") for _ in self._stand_ins.after]
        config = self._config(plot, {"kernel": "KERNEL"}, paths, "KEY")
        remarks = [f"# {caveat}" for caveat in self._stand_ins.caveats]
        return [f"xl create CONFIG  # on {self._remote.name}, with:", *config.splitlines(), *remarks]

    def choose(self, kernel: Kernel, folder: Path) -> GuestChoice:
        settings, userland = self._settings, self._userland.choose()
        self._remote.connect(leftovers.PATIENCE_S)
        model = self._remote.check("sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo", "a look").strip()
        facts = {
            "guest": f"Xen {settings.mode.upper()}, {settings.cpus or 1} vCPU, {settings.memory >> 20} MiB",
            "dom0": model,
            "scratch disk": f"ext4 on a sparse file of {size_text(settings.scratch.size)} in dom0",
            **{f"disk {name}": _describe(disk) for name, disk in settings.disks.items()},
            **userland.facts,
        }
        caveats = ["Xen itself runs in QEMU, so its speeds are not those of hardware."] * ("QEMU" in model)
        return GuestChoice(userland.choices, facts, (*caveats, *self._stand_ins.caveats))

    @contextlib.contextmanager
    def boot(self, kernel: Kernel, choice: GuestChoice, folder: Path) -> Iterator[Machine]:
        setup.require_image(kernel)
        settings, remote, notes = self._settings, self._remote, self._context.notes
        leftovers.clear(notes)  # of a boot whose connection was dropped
        remote.connect(leftovers.PATIENCE_S)
        plot = dom0.Plot(settings.folder)
        errand = leftovers.Errand(plot.name, plot.removal(), settings.host, str(settings.ssh_config or ""))
        errand.note(notes)
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove, errand)
            made = self._create(plot, kernel, choice, folder)
            # Paused until the console is attached, since a domain that crashes takes its output with it.
            script = f"xl console {plot.name} & sleep 1; xl unpause {plot.name}; wait"
            child = stack.enter_context(remote.spawn(script))
            stack.callback(self._remove, errand)  # this ends the console too, which under sudo we could not
            assert child.stdout is not None
            console = Console(child.stdout, folder / "console.log")
            address = (settings.address or plot.address).partition("/")[0]

            def through_dom0(host_key: str) -> ssh.Login:
                dial = partial(remote.tunnel, address, 22)
                return ssh.Login(address, 22, "root", self._key, host_key, dial)

            with login.blame("boot", console, partial(self._check_dom0, plot, console)):
                runner = login.log_in(console, through_dom0, Deadline(settings.boot_timeout))
                stack.callback(runner.close)
                devices = storage.devices(made, _device_name, self._stand_ins)
                machine = setup.set_up(runner, kernel, self._context.needs, devices, settings.sysctls)
            with login.blame("benchmark", console, partial(self._check_dom0, plot, console)):
                yield machine

    def close(self) -> None:
        self._remote.close()

    def _remove(self, errand: leftovers.Errand) -> None:
        with contextlib.suppress(Unreachable):  # the note stays, for the next boot or the next run
            if errand.is_noted(self._context.notes):
                self._remote.connect()
                errand.run(self._remote, self._context.notes)

    def _check_dom0(self, plot: dom0.Plot, console: Console) -> None:
        script = f"df -Pk {shlex.quote(plot.own)} | tail -n 1; xl list {plot.name} 2> /dev/null || :"
        disk, *domain = self._remote.check(script, "a look", timeout_s=120).splitlines()
        if int(disk.split()[3]) < 16 << 10:
            raise HostError(f"the disk of {self._settings.folder} on {self._remote.name} is full")
        running = domain and re.search(r" [r-][b-]---- ", domain[-1])
        if running and console.dead and not console.panicked:
            raise Unreachable(f"the console of {plot.name} was lost")

    def _create(self, plot: dom0.Plot, kernel: Kernel, choice: GuestChoice, folder: Path) -> list[Disk]:
        provide, name = self._dom0.provide, kernel.hash[:32]
        images = {"kernel": provide(f"kernel-{name}", lambda _: kernel.image)}
        if initrd := ramdisk.ramdisk_for(kernel, self._context.private / "ramdisks"):
            images["ramdisk"] = provide(f"ramdisk-{files.digest_file(initrd)[:32]}", lambda _: initrd)
        made, steps = self._disks(plot, kernel, choice)
        steps += [] if self._settings.bridge else [plot.private_bridge()]
        config, own = self._config(plot, images, made, self._key.get_base64()), shlex.quote(plot.own)
        (folder / "xl.cfg").write_text(config)
        script = "\n".join([plot.beginning(), f"cat > {own}/config", *steps])
        self._remote.check(script, "making the guest's disks", stdin=config.encode())
        result = self._remote.run(f"flock -o {own} xl create -q -p {own}/config", timeout_s=_XL_TIMEOUT_S)
        if not result.ok:
            (folder / "xl.log").write_text(result.all_text)
            raise _refusal(result, folder / "xl.log")
        return made

    def _disks(self, plot: dom0.Plot, kernel: Kernel, choice: GuestChoice) -> tuple[list[Disk], list[str]]:
        """In the guest's order, with the script that makes them. No writable one serves two boots."""
        settings, provide, root = self._settings, self._dom0.provide, self._userland.root
        blank = DiskSettings(size=settings.scratch.size)
        made, steps = [], []

        def add(disk: Disk, recipe: tuple[str, str]) -> None:
            made.append(Disk(disk.role, recipe[0], disk.writes, name=disk.name))
            steps.append(recipe[1])

        add(Disk("root", ""), plot.copy(provide(root.name, lambda _: root), "root"))
        add(Disk("scratch", ""), plot.blank(blank, "scratch"))
        steps.append(plot.with_ext4(made[-1].file))
        for number in range(len(self._stand_ins.before)):
            add(Disk("spare", ""), plot.blank(blank, f"spare{number}"))
        for name, disk in settings.disks.items():
            add(Disk("named", "", name=name), plot.blank(disk, f"disk-{name}"))
        for number in range(len(self._stand_ins.before), len(self._stand_ins.all)):
            add(Disk("spare", ""), plot.blank(blank, f"spare{number}"))
        if image := self._userland.image(choice):
            stamp = files.digest(str(image), str(image.stat().st_size), str(image.stat().st_mtime_ns))
            add(Disk("image", ""), plot.copy(provide(f"image-{stamp[:32]}", partial(_raw, image)), "image"))
        if kernel.modules.is_dir():
            modules = provide(f"modules-{kernel.hash[:32]}", partial(_modules_image, kernel))
            made.append(Disk("modules", modules, "refused"))
        return made, steps

    def _config(self, plot: dom0.Plot, images: Mapping[str, str], made: list[Disk], key: str) -> str:
        settings = self._settings
        words = login.kernel_words("hvc0", _device_name(0), settings.address or plot.address, key)
        values = {
            "name": plot.name,
            "type": settings.mode,
            **images,
            "extra": f"{words} bisectperf.stir={_device_name(0)} {settings.cmdline}".strip(),
            "memory": settings.memory >> 20,
            "vcpus": settings.cpus or 1,
            **({"cpus": [str(cpu) for cpu in settings.pin[: settings.cpus or 1]]} if settings.pin else {}),
            "disk": [
                f"format=raw,vdev={Path(_device_name(index)).name},backendtype=phy,"
                f"access={'ro' if disk.writes == 'refused' else 'rw'},target={disk.file}"
                for index, disk in enumerate(made)
            ],
            "vif": [f"bridge={settings.bridge or plot.bridge}"],
            **dict.fromkeys(("on_poweroff", "on_reboot", "on_crash"), "destroy"),
        }
        return "".join(
            f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in values.items()
        )


def _device_name(index: int) -> str:
    return f"/dev/xvd{string.ascii_lowercase[index]}"


def _refusal(result: Result, log: Path) -> Exception:
    """The first error of a failed `xl create` is its cause. Those of the clean-up that follows mislead."""
    lines = [line.strip() for line in result.all_text.splitlines() if line.strip()]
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
    if not disks.is_qcow2(image):
        return image
    host.require_programs(["qemu-img"])
    process.output(["qemu-img", "convert", "-O", "raw", image, folder / "image"], timeout_s=3600)
    return folder / "image"


def _modules_image(kernel: Kernel, folder: Path) -> Path:
    return disks.image_of(kernel.modules, folder / "modules")


def _describe(disk: DiskSettings) -> str:
    if not disk.size:
        return f"dom0's {disk.device}"
    place = f"a volume in {disk.volume_group}" if disk.volume_group else "a sparse file in dom0"
    return f"{size_text(disk.size)}, {place}"
