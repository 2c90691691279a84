"""A Debian file system made from a list of packages, for what is more than a program: LVM, databases."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from bisectperf.errors import HostError, UsageError
from bisectperf.guests.images import disk_files, rootfs
from bisectperf.system import error_lines, files, hashing, host, known_folders, process
from bisectperf.system.arch import Arch

# Beyond the essential packages, what a set-up script takes for granted.
_ALWAYS = ("e2fsprogs", "kmod", "mount", "procps")
_FOR_A_ROOT = ("busybox", "dropbear-bin")
_LEFT_OUT = ("/usr/share/doc/*", "/usr/share/locale/*", "/usr/share/man/*")
# Nothing of another architecture can be run here, so its packages cannot configure themselves.
_UNPACKING = (
    *("--mode=chrootless", "--variant=extract"),
    '--extract-hook=for deb in "$1"/var/cache/apt/archives/*.deb; do dpkg-deb --show "$deb"; done > packages',
)
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
_SPARE_BYTES = 1 << 30
_SPACE_BYTES = 3 << 30
_TIMEOUT_S = 3600
_LAYOUT = "1"  # part of the cache key; change it with what goes into an image


@dataclass(frozen=True)
class DebianImage:
    file: Path
    versions: dict[str, str]  # by package

    @property
    def digest(self) -> str:
        return hashing.digest(*(f"{name} {version}" for name, version in sorted(self.versions.items())))


def check_host(packages: Iterable[str], arch: Arch) -> None:
    """Raises UsageError if the image is not in the cache and plainly cannot be made."""
    if not _folder(_with_base_packages(packages, arch), arch).exists():
        rootless = ["fakeroot", "newuidmap"] if os.geteuid() and arch.native else []
        host.require_programs(["mmdebstrap", "apt-get", *rootless])
        _sources()


def image_of(packages: Iterable[str], arch: Arch, tell: Callable[[str], None]) -> DebianImage:
    """Made once from the host's own release and apt sources, and then taken from the cache.

    For another architecture than the host's, the packages are only unpacked, and the image is a root image.
    """
    wanted = _with_base_packages(packages, arch)
    folder = _folder(wanted, arch)
    if not folder.exists():
        with rootfs.draft_folder("debian-draft") as draft:
            if not folder.exists():  # another bisection may have made it while we waited
                check_host(wanted, arch)
                files.require_space(draft, _SPACE_BYTES, "a Debian image")
                tell(f"Making an image with {', '.join(wanted)}. That takes minutes, once.")
                _bootstrap(wanted, arch, draft, folder.with_suffix(".log"))
                files.move_into_place(_convert(draft) if arch.native else _make_root(draft), folder)
    rows = (line.split("\t") for line in (folder / "packages").read_text().splitlines())
    return DebianImage(folder / "image.ext4", dict(rows))


def package_on_host(program: str) -> str:
    """The installed package that has the program, or an empty string."""
    if not host.find_program("dpkg-query"):
        return ""
    paths = [f"{folder}/{program}" for folder in ("/usr/bin", "/usr/sbin", "/bin", "/sbin")]
    owners = process.run(["dpkg-query", "--search", *paths], timeout_s=60).text
    found = re.search(r"^([a-z0-9][a-z0-9+.-]+)(?::\w+)?: ", owners, re.MULTILINE)
    return found[1] if found else ""


def _with_base_packages(packages: Iterable[str], arch: Arch) -> list[str]:
    return sorted({*(_ALWAYS if arch.native else _FOR_A_ROOT), *packages})


def _folder(packages: list[str], arch: Arch) -> Path:
    root = [] if arch.native else [arch.name, rootfs.INIT.read_text()]
    return (
        known_folders.cache_folder("images")
        / f"debian-{hashing.digest(_LAYOUT, _suite(), *packages, *root)[:16]}"
    )


def _suite() -> str:
    release = platform.freedesktop_os_release()
    return release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME", "")


def _sources() -> list[str]:
    """The distribution's own among the host's sources. Those of third parties have keys of their own."""
    columns = "$(ORIGIN)\t$(REPO_URI) $(RELEASE) $(COMPONENT)"
    listed = process.output(["apt-get", "indextargets", "--format", columns, "Created-By: Packages"])
    rows = (line.partition("\t") for line in listed.splitlines())
    sources = list(dict.fromkeys(f"deb {rest}" for origin, _, rest in rows if origin in ("Debian", "Ubuntu")))
    if not sources or not _suite():
        raise UsageError(
            "`guest.packages` takes packages from this host's apt sources, and none is Debian's or Ubuntu's",
            "Run `sudo apt update`. On another distribution, give an image of your own as `guest.image`.",
        )
    return sources


def _bootstrap(packages: list[str], arch: Arch, draft: Path, log: Path) -> None:
    # In files, since a mirror's address or a proxy's may hold a password, and the command line is logged.
    (draft / "sources.list").write_text("\n".join(_sources()) + "\n")
    (draft / "apt.conf").write_text(process.output(["apt-config", "dump", "Acquire::http", "Acquire::https"]))
    argv = [
        "mmdebstrap",
        f"--architectures={arch.debian}",
        f"--include={','.join(packages)}",
        "--aptopt=apt.conf",
    ]
    argv += _installing() if arch.native else _UNPACKING
    argv += [_suite(), "root.tar" if arch.native else "root", "sources.list"]
    proxies = {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
    log.unlink(missing_ok=True)
    result = process.run(
        argv, cwd=draft, env=process.clean_environment() | proxies, timeout_s=_TIMEOUT_S, log=log
    )
    if result.ok:
        return
    errors = [line[3:] for line in result.text.splitlines() if line.startswith("E: ")]
    cause = "it timed out" if result.timed_out else errors[0] if errors else error_lines.explain(result)
    if "Unable to locate package" in cause or "has no installation candidate" in cause:
        raise UsageError(f"guest.packages: {cause}", "`apt-cache search WORD` finds a package's name.")
    needs = " Without root, it needs user namespaces and your name in /etc/subuid." if os.geteuid() else ""
    raise HostError(f"mmdebstrap failed: {cause}", f"Its log is {log}.{needs}")


def _installing() -> list[str]:
    # Root, too, gets a mount namespace where it can, so that a kill leaves nothing mounted.
    unshare = os.geteuid() != 0 or process.run(["unshare", "--mount", "true"], timeout_s=10).ok
    return [
        *(f"--mode={'unshare' if unshare else 'root'}", "--variant=essential"),
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in _LEFT_OUT),
        '--customize-hook=chroot "$1" dpkg-query --show > "$1/packages"',
        '--customize-hook=rm -f "$1"/etc/apt/apt.conf.d/99mmdebstrap "$1"/etc/apt/sources.list*/*.list',
    ]


def _make_root(draft: Path) -> Path:
    root, made = draft / "root", files.make_empty_folder(draft / "made")
    (draft / "packages").rename(made / "packages")
    for unwanted in ("etc/apt", "var/cache", "var/lib/apt", "usr/share/doc", "usr/share/locale", "dev"):
        files.remove(root / unwanted)
    rootfs.add_init_files(root)
    busybox = "/bin/busybox" if (root / "bin/busybox").exists() else "/usr/bin/busybox"
    for link in (root / "bin/sh", root / "sbin/modprobe"):
        link.unlink(missing_ok=True)
        link.symlink_to(busybox)
    disk_files.image_of(root, made / "image.ext4")
    return made


def _convert(draft: Path) -> Path:
    """From the tar archive to a folder with the image and the list of its packages."""
    root, made, archive = (
        files.make_empty_folder(draft / "root"),
        files.make_empty_folder(draft / "made"),
        draft / "root.tar",
    )
    with (made / "image.ext4").open("wb") as file:
        file.truncate((archive.stat().st_size * 5 // 4 + _SPARE_BYTES) >> 20 << 20)
    # One fakeroot for both steps, since it remembers the files' owners only while it runs.
    script = """
        tar --numeric-owner --exclude="./dev/*" -xpf "$1" -C "$2" && mv "$2/packages" "$3" && shift 3 && "$@"
    """
    fakeroot = ["fakeroot"] if os.geteuid() else []
    mkfs = disk_files.ext4_command(str(made / "image.ext4"), root)
    process.output([*fakeroot, "sh", "-c", script, "sh", archive, root, made, *mkfs], timeout_s=_TIMEOUT_S)
    return made
