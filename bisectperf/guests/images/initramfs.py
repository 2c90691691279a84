"""The initramfs of a ready-built kernel whose drivers are modules, and that of the user."""

from __future__ import annotations

import os
import re
import shlex
import stat
from collections.abc import Mapping
from pathlib import Path

from bisectperf.built_kernel import Kernel
from bisectperf.errors import UsageError
from bisectperf.guests.images import rootfs
from bisectperf.options import kernel_cmdline
from bisectperf.system import files, hashing, host, known_folders, libraries, process
from bisectperf.system.archive import unpacker_of

_DRIVERS = """
    virtio_pci virtio_blk virtio_net virtio_rng xen_blkfront xen_netfront crc32c_generic ext4
""".split()  # noqa: SIM905
_INIT = """\
#!/busybox sh
/busybox mount -t devtmpfs devtmpfs /dev
{insmods}
/busybox mount -t proc proc /proc
for word in $(/busybox cat /proc/cmdline); do case $word in root=*) root=${{word#*=}} ;; esac; done
for _ in $(/busybox seq 300); do [ -b "$root" ] || /busybox sleep 0.1; done
/busybox mount -t ext4 "$root" /root && /busybox mount -o move /dev /root/dev &&
    exec /busybox switch_root /root /init
"""


def initramfs_for(kernel: Kernel, cmdline: str, folder: Path) -> Path | None:
    """None for a kernel that needs none. Those that bisectperf builds have these drivers built in."""
    modules = _load_order(kernel.modules / kernel.release) if kernel.banner else []
    if not modules:
        return None
    # The kernel leaves `module.name=value` on its command line to modprobe, which does not run here.
    insmods = (
        ["/busybox", "insmod", f"/modules/{path.name}", *kernel_cmdline.module_parameters(cmdline, path.stem)]
        for path in modules
    )
    init = _INIT.format(insmods="\n".join(map(shlex.join, insmods)))
    image = folder / f"{hashing.digest(kernel.hash, init)[:32]}.cpio"
    if not image.exists():
        busybox = host.require_programs(["busybox"])["busybox"]
        contents = {"init": init.encode(), "busybox": busybox.read_bytes()}
        contents |= {name: path.read_bytes() for name, path in libraries.needed_by([busybox]).items()}
        contents |= {f"modules/{path.name}": path.read_bytes() for path in modules}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "draft").write_bytes(_cpio(contents))
        files.move_into_place(folder / "draft", image)
    return image


def _load_order(folder: Path) -> list[Path]:
    index = folder / "modules.dep"
    order: dict[Path, None] = {}
    for line in index.read_text().splitlines() if index.is_file() else ():
        module, _, needs = line.partition(":")
        if Path(module).name.partition(".")[0].replace("-", "_") in _DRIVERS:
            order |= dict.fromkeys(folder / name for name in (*reversed(needs.split()), module))
    return list(order)


def _cpio(contents: Mapping[str, bytes]) -> bytes:
    """In the "newc" format, the one that the kernel reads."""
    folders = {"dev", "proc", "root", *(str(up) for name in contents for up in Path(name).parents[:-1])}
    entries = [(name, stat.S_IFDIR, b"") for name in sorted(folders)]
    entries += [(name, stat.S_IFREG, data) for name, data in contents.items()]
    archive = bytearray()
    for inode, (name, kind, data) in enumerate([*entries, ("TRAILER!!!", 0, b"")], 1):
        path = name.encode() + b"\0"
        fields = (inode, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(path), 0)
        for part in (b"070701" + b"".join(b"%08x" % field for field in fields) + path, data):
            archive += part
            archive += bytes(-len(archive) % 4)
    return bytes(archive)


LIMIT_BYTES = 1 << 30
_HEADER = re.compile(rb"07070[12][0-9A-Fa-f]{104}")
_PADDING = re.compile(rb"\0*")
_TRAILER = b"070701" + b"0" * 88 + b"0000000B" + b"0" * 8 + b"TRAILER!!!\0\0\0\0"
_SECTOR_BYTES = 4096


def plain_archive(path: Path) -> Path:
    """An initramfs may be several archives in a row, such as microcode and then a compressed root."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise UsageError(f"guest.initramfs: cannot read the file {path}", "Check the path.")
    if path.stat().st_size > LIMIT_BYTES:
        raise _too_large(path)
    archive = known_folders.cache_folder("images") / f"initramfs-{hashing.digest_file(path)[:16]}.cpio"
    if not archive.exists():
        data = _entries(path.read_bytes(), path) + _TRAILER
        with rootfs.draft_folder() as draft:
            (draft / "archive").write_bytes(data + bytes(-len(data) % _SECTOR_BYTES))
            files.move_into_place(draft / "archive", archive)
    return archive


def _entries(data: bytes, path: Path, is_unpacked: bool = False) -> bytes:
    kept: list[bytes] = []
    place = 0
    while (place := _skip_padding(data, place)) < len(data):
        if not (header := _HEADER.match(data, place)):
            if is_unpacked:
                raise _not_an_initramfs(path)
            return b"".join([*kept, _entries(_unpacked(data[place:], path), path, is_unpacked=True)])
        size, name_size = int(header[0][54:62], 16), int(header[0][94:102], 16)
        length = (110 + name_size + 3) // 4 * 4 + (size + 3) // 4 * 4
        if place + length > len(data):
            raise UsageError(f"guest.initramfs: {path} is cut short")
        if data[place + 110 : place + 110 + name_size] != b"TRAILER!!!\0":
            kept.append(data[place : place + length])
        place += length
    if not kept:
        raise _not_an_initramfs(path)
    return b"".join(kept)


def _skip_padding(data: bytes, place: int) -> int:
    padding = _PADDING.match(data, place)
    return padding.end() if padding else place


def _unpacked(data: bytes, path: Path) -> bytes:
    if not (program := unpacker_of(data)):
        raise _not_an_initramfs(path)
    host.require_programs([program])
    with process.spawn([program, "-dc"], stdin=data) as child:
        assert child.stdout is not None
        plain: bytes = child.stdout.read(LIMIT_BYTES + 1)
        if len(plain) > LIMIT_BYTES:
            raise _too_large(path)
        if child.wait() == 1:  # gzip exits with 2 for the padding that some tools add
            raise UsageError(f"guest.initramfs: {program} cannot unpack {path}; it may be cut short")
    return plain


def _not_an_initramfs(path: Path) -> UsageError:
    return UsageError(
        f"guest.initramfs: {path} is no cpio archive in the newc format, plain or compressed",
        "A disk image belongs in `guest.image`.",
    )


def _too_large(path: Path) -> UsageError:
    return UsageError(
        f"guest.initramfs: {path} holds more than {LIMIT_BYTES >> 30} GiB", "Use a disk image: `guest.image`."
    )
