"""Finds the patch queue from which Debian has built a kernel."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bisectperf.builders import prebuilt, releases
from bisectperf.system import files, hashing, known_folders, process

_NAME, _VERSION = r"linux(?:-[\d.]+)?", r"\d[\w.+~-]*"


@dataclass(frozen=True)
class SourcePackage:
    name: str
    version: str
    is_realtime: bool

    @property
    def download(self) -> str:
        return f"apt-get source --download-only {self.name}={self.version}"

    def queues_in(self, folders: Iterable[Path]) -> list[Path]:
        """In the order in which they apply. They are empty if none of the folders has the package."""
        for folder in folders:
            logs = [*folder.glob("debian/changelog"), *sorted(folder.glob("*/debian/changelog"))]
            found = [log.parent for log in logs if self._has_changelog(log)]
            for tarball in [] if found else folder.glob(f"linux*_{self.version}.debian.tar.*z"):
                found.append(_unpacked(tarball) / "debian")
            if found:
                return [found[0] / name for name in ("patches", *["patches-rt"] * self.is_realtime)]
        return []

    def _has_changelog(self, log: Path) -> bool:
        if not (log.is_file() and os.access(log, os.R_OK) and (log.parent / "patches").is_dir()):
            return False
        with log.open(errors="replace") as lines:
            return bool(re.match(rf"{_NAME} \({re.escape(self.version)}\)", lines.readline(200)))


def of(kernel: Path) -> SourcePackage | None:
    """None unless the kernel is Debian's. A signed package names the real source under Built-Using."""
    facts, name, version = prebuilt.facts_of(kernel), "linux", ""
    if stated := re.search(rf" Debian ({_VERSION})", facts.banner):
        version = stated[1]
    elif not ((package := releases.package_of(facts.release)) and package.distribution == "Debian"):
        return None
    if kernel.suffix == ".deb":
        fields = process.output(["dpkg-deb", "-f", kernel, "Built-Using", "Source", "Version"], timeout_s=60)
        name = source[1] if (source := re.search(rf"(?m): ({_NAME})(?: |$)", fields)) else name
        version = version or next(iter(re.findall(rf"Version: ({_VERSION})", fields)), "")
    return SourcePackage(name, version, "-rt-" in facts.release) if version else None


def _unpacked(tarball: Path) -> Path:
    root = known_folders.cache_folder("packages") / hashing.digest_file(tarball)[:32]
    if not root.exists():
        with prebuilt.unpacked_package(tarball) as draft:
            files.move_into_place(draft, root)
    return root
