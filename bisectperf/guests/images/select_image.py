"""Where a guest's programs come from: the host, a Debian image, or an image of the user's.

The default root image always boots, and runs SSH. Any other image is a second disk that commands are
chrooted into, so it needs no SSH server, no init and no network set-up.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from bisectperf.config_fields.units import resolve_path
from bisectperf.errors import SetupChanged, UsageError
from bisectperf.guests.base import GuestContext
from bisectperf.guests.images import debian, disk_files, initramfs, own_root, rootfs
from bisectperf.guests.images.own_root import OwnRoot
from bisectperf.guests.settings import GuestSettings
from bisectperf.guests.vm.settings import VmSettings
from bisectperf.model import GuestSetup
from bisectperf.system import hashing, host, package_names, process
from bisectperf.system.arch import Arch


class Userland:
    def __init__(self, settings: VmSettings, context: GuestContext) -> None:
        self._context = context
        self._settings = settings
        self._needs = needs = context.needs
        self._is_other_arch = not context.arch.native
        needs_packages = bool(needs.packages) and not (settings.has_own_programs or settings.programs)
        self._uses_debian = bool(settings.packages) or needs_packages or self._is_other_arch
        self._uses_host = not (self._uses_debian or settings.has_own_programs)
        self._extra = {
            name: str(resolve_path(name, context.folder)) if "/" in name else name
            for name in settings.programs
        }

    @cached_property
    def _packages(self) -> list[str]:
        needs = self._needs
        certain = (
            debian.package_on_host(name) or package_names.package_of(name) or name
            for name in needs.plain_programs
        )
        others = filter(None, map(debian.package_on_host, needs.optional_programs))
        named = [*self._settings.packages, *map(package_names.package_of, needs.programs)]
        return [*named, *needs.packages, *certain, *others]

    @cached_property
    def _plain_programs(self) -> list[str]:
        """Those that must come from this host, because neither `guest.programs` nor busybox has them."""
        extra = [Path(name).name for name in self._extra]
        names = [name for name in self._needs.plain_programs if self._uses_host and name not in extra]
        is_complete = all(map(host.find_program, names))
        applets = set() if is_complete else rootfs.program_names([])
        return [_real_program(name) for name in names if host.find_program(name) or name not in applets]

    @cached_property
    def _from_host(self) -> list[str]:
        """A later program replaces an earlier one of the same name."""
        if not self._uses_host:
            return [*self._extra.values()]
        optional = map(_real_program, filter(host.find_program, self._needs.optional_programs))
        return [*optional, *self._needs.programs, *self._plain_programs, *self._extra.values()]

    def fingerprint(self) -> dict[str, str]:
        """Raises UsageError if something is missing. It installs no packages, since a dry run asks too."""
        if self._is_other_arch and (self._extra or self._settings.has_own_programs):
            raise UsageError(
                f"a guest of `arch: {self._context.arch.name}` takes its programs from Debian's packages",
                "Use guest.packages in place of guest.programs, guest.image or guest.initramfs.",
            )
        for_root = [] if self._is_other_arch else ["ldd", *rootfs.PROGRAMS]
        found = host.require_programs(["mkfs.ext4", *for_root, *self._from_host])
        fingerprint = {name: host.version_of(name) for name in self._needs.programs if self._uses_host}
        by_content = {Path(path).name: path for path in self._plain_programs} | self._extra
        fingerprint |= {
            f"program {name}": hashing.digest_file(found[path]) for name, path in by_content.items()
        }
        if self._uses_debian:
            debian.check_host(self._packages, self._context.arch)
        if root := self.own_root:
            root.require_programs(self._needs.all_programs)
            fingerprint["guest's image"] = root.digest
        elif image := self._settings.image:
            fingerprint |= {"guest.image": str(image), "guest's image": _stamp_of_disk(image)}
        if self._settings.initramfs:
            fingerprint["guest's initramfs"] = hashing.digest(self._initramfs.name)
        return fingerprint

    def program_names(self) -> set[str] | None:
        return rootfs.program_names(self._from_host) if self._uses_host else None

    def make_images(self) -> GuestSetup:
        """Returns what is in them."""
        self.root  # noqa: B018
        if own := self._settings.image or self._settings.initramfs:
            return (
                self._describe(own, self.own_root) if self.own_root else GuestSetup({}, {"image": own.name})
            )
        if not self._uses_debian:
            return GuestSetup({}, {})
        versions = self._debian.versions
        named = dict.fromkeys(name.partition("=")[0] for name in self._packages)
        listing = ", ".join(f"{name} {versions.get(name, '')}".strip() for name in named)
        return GuestSetup({"packages": self._debian.digest}, {"packages": listing})

    def _describe(self, source: Path, root: OwnRoot) -> GuestSetup:
        facts = {"image": " ".join(filter(None, [source.name, self._settings.image_name]))}
        caveats = []
        if root.stand_ins:
            facts["tools from the host"] = " ".join(root.stand_ins)
        named = {*self._needs.optional_programs} - {"date"}  # every line is timed with that
        if used := [name for name in root.stand_ins if name in named]:
            caveats.append(f"The image has no {', '.join(used)}, so the line runs the host's.")
        if not root.works_on_scratch:
            caveats.append(
                f"Commands start in {root.working_folder} of the image, and not on the scratch disk."
            )
        if unset := sorted(root.variables.keys() - root.env.keys()):
            caveats.append(f"A shell cannot hand on the image's {', '.join(unset)}; set that with `env`.")
        return GuestSetup({"image": root.digest}, facts, tuple(caveats))

    @cached_property
    def own_root(self) -> OwnRoot | None:
        return own_root_of(self._settings, self._context.arch, self._context.progress.note)

    @cached_property
    def root(self) -> Path:
        if self._is_other_arch:
            return self._debian.file
        return rootfs.root_image(self._from_host)

    def image(self, setup: GuestSetup) -> Path | None:
        """The one to chroot into, if any. It must be the one that the earlier samples were taken in."""
        if root := self.own_root:
            if setup.choices.get("image", root.digest) != root.digest:
                raise SetupChanged(
                    f"{self._settings.image} on {host.machine_name()} is not the earlier samples' image",
                    "Put that one back, or begin again with --restart.",
                )
            return root.file
        if not self._uses_debian:
            return self._initramfs if self._settings.initramfs else self._settings.image
        if setup.choices.get("packages", self._debian.digest) != self._debian.digest:
            raise SetupChanged(
                "the guest's image was made anew, with other package versions than the earlier samples had",
                "Put the old one back into the cache, or begin again with --restart.",
            )
        return None if self._is_other_arch else self._debian.file

    @cached_property
    def _debian(self) -> debian.DebianImage:
        return debian.image_of(self._packages, self._context.arch, self._context.progress.note)

    @cached_property
    def _initramfs(self) -> Path:
        assert self._settings.initramfs
        return initramfs.plain_archive(self._settings.initramfs)


def source_of_root(settings: GuestSettings) -> Path | None:
    """`guest.image`, if that is a folder or an archive."""
    image = settings.image if isinstance(settings, VmSettings) else None
    return image if image and own_root.is_root(image) else None


def own_root_of(settings: GuestSettings, arch: Arch, tell: Callable[[str], None]) -> OwnRoot | None:
    if isinstance(settings, VmSettings) and arch.native and (source := source_of_root(settings)):
        return own_root.image_of(source, settings.image_name, arch, tell)
    return None


def _stamp_of_disk(image: Path) -> str:
    if not (image.is_file() and os.access(image, os.R_OK)):
        raise UsageError(f"guest.image: cannot read the file {image}", own_root.KINDS)
    if not disk_files.is_qcow2(image):
        host.require_programs(["blkid"])
        found = process.run(["blkid", "--probe", "--output", "export", image], timeout_s=60).text
        if not re.search(r"^(USAGE=filesystem|PTTYPE=)", found, re.MULTILINE):
            raise UsageError(
                f"guest.image: {image} is no archive, and has no file system and no partitions",
                f"{own_root.KINDS} A cpio archive belongs in guest.initramfs.",
            )
    status = image.stat()  # hashing it would cost a minute at every start
    return hashing.digest(str(status.st_size), str(status.st_mtime_ns))


def program_names(context: GuestContext) -> set[str] | None:
    """All that a guest of any kind can run by name, or None if only a boot can tell."""
    settings = context.settings
    return Userland(settings, context).program_names() if isinstance(settings, VmSettings) else None


def _real_program(name: str) -> str:
    """Ubuntu's perf is a script that looks for the build which belongs to the running kernel."""
    builds = sorted(Path("/usr/lib/linux-tools").glob("*/perf")) if name == "perf" else []
    return str(builds[-1]) if builds and host.find_program(name) == Path("/usr/bin/perf") else name
