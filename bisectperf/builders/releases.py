"""From what the user calls a ready-built kernel, which may be its `uname -r`, to its image or package."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from bisectperf.errors import UsageError
from bisectperf.system.git.repository import Repository

ROOT = Path("/")
_RELEASE = re.compile(r"\d+\.\d+[\w.+~-]*")
_INSTALLED = ("boot/vmlinuz-{}", "lib/modules/{}/vmlinuz", "usr/lib/modules/{}/vmlinuz")
_PACKAGE_CACHES = ("var/cache/apt/archives", "var/cache/pacman/pkg")
_UBUNTU_FLAVOURS = "generic|lowlatency|realtime|aws|azure|gcp|gke|gkeop|ibm|intel|kvm|nvidia|oem|oracle"


class Package(NamedTuple):
    distribution: str
    name: str
    file: str  # a pattern
    download: str  # a command that puts it into the current folder, with the packages of its modules
    archive: str  # where earlier versions are


def file_of(name: str, repository: Repository) -> Path | None:
    """None if the name stands for a commit. Raises UsageError for a kernel that this host lacks."""
    is_path = name.startswith(("/", "./", "../", "~")) or name.endswith((".deb", ".rpm", ".pkg.tar.zst"))
    if is_path or Path(name).is_file():
        return _readable([Path(name).expanduser().absolute()], Path(name).name.removeprefix("vmlinuz-"))
    if not _RELEASE.fullmatch(name) or repository.find(name):
        return None
    found = [path for pattern in _INSTALLED for path in ROOT.glob(pattern.format(name))]
    if package := package_of(name):
        folders = (Path.cwd(), *(ROOT / cache for cache in _PACKAGE_CACHES))
        found += [path for folder in folders for path in sorted(folder.glob(package.file))]
        if not found:
            hint = _how_to_get(name, package)
            raise UsageError(f"{name} is no revision of {repository.path}, and no installed kernel", hint)
    return _readable(found, name) if found else None


def _readable(paths: list[Path], release: str) -> Path:
    """Ubuntu lets only root read its images."""
    for path in paths:
        if os.access(path, os.R_OK) or not os.access(path, os.F_OK):
            return path
    package = package_of(release) if _RELEASE.fullmatch(release) else None
    hints = [f"Run `sudo chmod +r {paths[0]}`.", *([_how_to_get(release, package)] if package else [])]
    raise UsageError(f"you may not read {paths[0]}", " Or else: ".join(hints))


def _how_to_get(release: str, package: Package) -> str:
    return (
        f"{package.distribution} has it in {package.name}. This downloads that without installing it, "
        f"and the name {release} then stands for it:\n  {package.download}\n"
        f"Versions that are no longer served are in {package.archive}."
    )


def package_of(release: str) -> Package | None:
    """Each distribution has its own form of release."""
    image = f"linux-image-{release}"
    if release.endswith(("-amd64", "-arm64")):
        return Package("Debian", image, f"{image}_*.deb", f"apt-get download {image}", "its snapshot archive")
    if re.fullmatch(rf"[\d.]+-\d+-({_UBUNTU_FLAVOURS})(-\w+)*", release):
        download = f"apt-get download {image} linux-modules-{release}"
        return Package("Ubuntu", image, f"{image}_*.deb", download, "Launchpad")
    if match := re.fullmatch(r"(.+\.(fc|el)(\d+)\S*\.(?:x86_64|aarch64))(?:\+([\w-]+))?", release):
        version, is_fedora = match[1], match[2] == "fc"
        kind = match[4] or ("uek" if "uek" in version else "rt" if ".rt" in version else "")
        family = f"kernel-{kind}" if kind else "kernel"
        distribution, archive = ("Fedora", "Koji") if is_fedora else ("RHEL", "its vault or download pages")
        if int(match[3]) < 8:  # one package held it all
            name = f"{family}-{version}"
            return Package(distribution, name, f"{name}.rpm", f"yumdownloader {name}", archive)
        name = f"{family}-core-{version}"
        download = f"dnf download {name} '{family}-modules*-{version}'"
        return Package(distribution, name, f"{name}.rpm", download, archive)
    if match := re.fullmatch(r"([\d.]+-(?:lp)?[\d.]+)-(default|preempt|kvmsmall|longterm|azure|rt)", release):
        family, version = f"kernel-{match[2]}", match[1]  # the package's version ends in its build's number
        download = f"zypper --pkg-cache-dir . download '{family}={version}.1' && mv */*/{family}-*.rpm ."
        name = f"{family}-{version}"
        return Package("SUSE", f"{name}.1", f"{name}.*.rpm", download, "its history repositories")
    match = re.fullmatch(r"([\d.]+)(?:-((?:arch|zen|hardened)\d+))?-(\d+)(-(?:lts|zen|hardened))?", release)
    if match and (match[2] or match[4]):
        version = ".".join(filter(None, [match[1].removesuffix(".0"), match[2]]))
        family = f"linux{match[4] or ''}"
        name, download = f"{family}-{version}-{match[3]}", f"sudo pacman -Sw {family}={version}-{match[3]}"
        return Package("Arch", name, f"{name}-x86_64.pkg.tar.zst", download, "the Arch Linux Archive")
    return None
