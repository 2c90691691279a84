"""Where a guest's programs come from: the host, a Debian image, or an image of the user's.

The default root image always boots, and runs SSH. Any other image is a second disk that commands are
chrooted into, so it needs no SSH server, no init and no network set-up.
"""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path

from bisectperf.config_fields.units import resolve_path
from bisectperf.errors import UsageError
from bisectperf.guest.base import GuestContext
from bisectperf.guest.images import debian, rootfs
from bisectperf.guest.vm.settings import VmSettings
from bisectperf.model import GuestSetup
from bisectperf.system import hashing, host, package_names


class Userland:
    def __init__(self, settings: VmSettings, context: GuestContext) -> None:
        self._context = context
        self._settings = settings
        self._tools = context.needs.programs
        self._is_other_arch = not context.arch.native
        self._uses_debian = bool(settings.packages) or self._is_other_arch
        self._from_host = () if self._uses_debian or settings.image else self._tools
        self._extra = {
            name: str(resolve_path(name, context.folder)) if "/" in name else name
            for name in settings.programs
        }
        self._packages = [*settings.packages, *(package_names.package_of(name) for name in self._tools)]

    def fingerprint(self) -> dict[str, str]:
        """Raises UsageError if something is missing. It makes no image, since a dry run asks too."""
        if self._is_other_arch and (self._extra or self._settings.image):
            raise UsageError(
                f"a guest of `arch: {self._context.arch.name}` takes its programs from Debian's packages",
                "Use guest.packages in place of guest.programs or guest.image.",
            )
        for_root = [] if self._is_other_arch else ["ldd", *rootfs.PROGRAMS]
        found = host.require_programs(["mkfs.ext4", *for_root, *self._from_host, *self._extra.values()])
        fingerprint = {name: host.version_of(name) for name in self._from_host}
        fingerprint |= {
            f"program {name}": hashing.digest_file(found[path]) for name, path in self._extra.items()
        }
        if self._uses_debian:
            debian.check_host(self._packages, self._context.arch)
        if self._settings.image:
            fingerprint["guest's image"] = self._own_image_stamp(self._settings.image)
        return fingerprint

    def program_names(self) -> set[str] | None:
        """All that the guest can run by name, or None if only a boot can tell."""
        if self._uses_debian or self._settings.image:
            return None
        return rootfs.program_names([*self._from_host, *self._extra.values()])

    def make_images(self) -> GuestSetup:
        """Returns what is in them."""
        self.root  # noqa: B018
        if self._settings.image:
            return GuestSetup({}, {"image": self._settings.image.name})
        if not self._uses_debian:
            return GuestSetup({}, {})
        versions = self._debian.versions
        named = dict.fromkeys(name.partition("=")[0] for name in self._packages)
        listing = ", ".join(f"{name} {versions.get(name, '')}".strip() for name in named)
        return GuestSetup({"packages": self._debian.digest}, {"packages": listing})

    @cached_property
    def root(self) -> Path:
        if self._is_other_arch:
            return self._debian.file
        return rootfs.root_image([*self._from_host, *self._extra.values()])

    def image(self, setup: GuestSetup) -> Path | None:
        """The one to chroot into, if any. It must be the one that the earlier samples were taken in."""
        if not self._uses_debian:
            return self._settings.image
        if setup.choices.get("packages", self._debian.digest) != self._debian.digest:
            raise UsageError(
                "the guest's image was made anew, with other package versions than the earlier samples had",
                "Put the old one back into the cache, or begin again with --restart.",
            )
        return None if self._is_other_arch else self._debian.file

    @cached_property
    def _debian(self) -> debian.DebianImage:
        return debian.image_of(self._packages, self._context.arch, self._context.progress.note)

    @staticmethod
    def _own_image_stamp(image: Path) -> str:
        if not (image.is_file() and os.access(image, os.R_OK)):
            raise UsageError(f"guest.image: cannot read the file {image}", "Give a raw or qcow2 disk image.")
        status = image.stat()  # hashing it would cost a minute at every start
        return hashing.digest(str(status.st_size), str(status.st_mtime_ns))
