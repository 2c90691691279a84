"""An initramfs for a ready-built kernel whose disk, network or ext4 drivers are modules."""

from __future__ import annotations

import shlex
import stat
from collections.abc import Mapping
from pathlib import Path

from bisectperf.built_kernel import Kernel
from bisectperf.options import kernel_cmdline
from bisectperf.system import files, hashing, host, libraries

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
