"""The files, volumes and bridge that one Xen guest needs in dom0, and the script that removes them all."""

from __future__ import annotations

import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path
from shlex import quote

from bisectperf.guests.xen.settings import XenDiskSettings
from bisectperf.system import archive
from bisectperf.system.ssh.openssh import Remote

PROGRAMS = ("xl", "xenstore-ls", "flock", "ip", "tar", "mkfs.ext4")
_UNUSED_DAYS = 14
_OUR_FILES = "[a-z]*-" + "[0-9a-f]" * 16 + "*"  # `guest.folder` may be one in which the user has files too

# The lock is held by an `xl create` that may still be under way, since that outlives a connection.
_REMOVE = """
if [ -d {own} ]; then flock {own} rm -f {own}/config; fi
tries=0
while domains=$(xl list) || exit; echo "$domains" | grep -q '^{name} '; do
    [ $((tries += 1)) -le 30 ] || {{ echo "xl cannot destroy {name}" >&2; exit 1; }}
    xl destroy {name} || sleep 2
done
for bridge in {bridges}; do if [ -e /sys/class/net/$bridge ]; then ip link delete $bridge; fi; done
for made in {own}/made/*; do
    [ -L "$made" ] || continue
    target=$(readlink "$made")
    case $made in
    *.volume) [ ! -e "$target" ] || lvremove -qf "$target" || {{ sleep 10; lvremove -qf "$target"; }} ;;
    *.file) rm -f "$target" ;;
    esac
done
for claim in {folder}/claims/*; do [ "$(readlink "$claim")" != {name} ] || rm "$claim"; done
rm -rf {own}
"""

# xl lets two guests write to one disk. wipefs refuses one that dom0 itself has mounted.
_CLAIM = """
[ -b {device} ] || {{ echo {device} "is not a block device" >&2; exit 1; }}
number() {{ lsblk -dnro MAJ:MIN "$1" 2> /dev/null; }}
ln -sT {name} {folder}/claims/"$(number {device})" 2> /dev/null ||
    {{ echo {device} "is in use by another bisection" >&2; exit 1; }}
related=$(lsblk -nro MAJ:MIN {device}; lsblk -snro MAJ:MIN {device})
xenstore-ls -f /local/domain/0/backend 2> /dev/null | sed -n 's|.*/params = "\\(aio:\\)*\\(.*\\)"$|\\2|p' |
    while read -r path; do
        if used=$(number "$path") && echo "$related" | grep -qx "$used"; then
            echo {device} "is in use by another domain, as $path" >&2
            exit 1
        fi
    done
wipefs -qa {device}
"""


class Dom0:
    def __init__(self, remote: Remote, folder: str) -> None:
        self.remote, self.folder = remote, folder

    def provide(self, name: str, file: Callable[[Path], Path]) -> str:
        """The path of a file in dom0, copied there if need be. `name` must stand for its contents.

        `file` gives the original, which it may make in the folder that it is given.
        """
        store = f"{self.folder}/files"
        path = f"{store}/{name}"
        probe = f"! [ -f {quote(path)} ] || {{ touch {quote(path)}; echo there; }}"
        if self.remote.check(probe, f"looking for {name}"):
            return path
        draft = quote(f"{path}.{secrets.token_hex(4)}")
        script = f"""
            mkdir -p {draft}
            find {quote(store)} -mindepth 1 -maxdepth 1 -name {quote(_OUR_FILES)} \\
                -mtime +{_UNUSED_DAYS} -exec rm -rf {{}} +
            tar -xmf - -C {draft} || {{ rm -rf {draft}; exit 1; }}
            sync {draft}/* && mv {draft}/* {quote(path)} && rmdir {draft}
        """
        with tempfile.TemporaryDirectory(prefix="bisectperf-") as folder:
            original = file(Path(folder))
            with archive.packed_file(original.parent, "--dereference", f"./{original.name}") as packed:
                self.remote.check(script, f"copying {original.name}", stdin=packed, timeout_s=4 * 3600)
        return path


class DomainResources:
    """One domain's share of dom0. Each method gives the lines of a script."""

    def __init__(self, folder: str) -> None:
        tag = secrets.token_hex(6)
        self.name, self.bridge, self.peer_bridge = f"bisectperf-{tag}", f"bp{tag}", f"bq{tag}"
        self.own_folder = f"{folder}/domains/{self.name}"
        self._folder = folder
        # A link-local network of four addresses, clear of 169.254.169.0/24, which clouds use.
        net, first = 1 + secrets.randbelow(160), 4 * secrets.randbelow(64)
        self.dom0_address, self.address = (f"169.254.{net}.{first + last}/30" for last in (1, 2))

    def creation(self) -> str:
        """Creates the domain paused. Without `-f`, xl would take a path with `=` in it for a setting."""
        own = quote(self.own_folder)
        return f"flock -o {own} xl create -q -p -f {own}/config"

    def removal(self) -> str:
        return _REMOVE.format(
            name=self.name,
            bridges=f"{self.bridge} {self.peer_bridge}",
            own=quote(self.own_folder),
            folder=quote(self._folder),
        )

    def make_folders(self) -> str:
        return f"mkdir -p {quote(self.own_folder)}/made {quote(self._folder)}/claims"

    def private_bridge(self) -> str:
        return (
            f"ip link add {self.bridge} type bridge\n"
            f"ip address add {self.dom0_address} dev {self.bridge}\nip link set {self.bridge} up"
        )

    def bridge_to_peer(self) -> str:
        """It joins two NICs of the guest, and dom0 has no address on it."""
        change = f"ip link set {self.peer_bridge}"
        no_address = f"{change} arp off; {change} addrgenmode none 2> /dev/null || :"
        return f"ip link add {self.peer_bridge} type bridge\n{no_address}\n{change} up"

    def copy(self, source: str, label: str) -> tuple[str, str]:
        """The path of a disk that is a copy of a file, and how it is made."""
        path = f"{self.own_folder}/{label}"
        return path, f"cp --reflink=auto --sparse=always {quote(source)} {quote(path)}"

    def blank(self, disk: XenDiskSettings, label: str) -> tuple[str, str]:
        """The path of a disk without contents, and how it is made."""
        if disk.device:
            device = quote(str(disk.device))
            return str(disk.device), _CLAIM.format(device=device, name=self.name, folder=quote(self._folder))
        if disk.volume_group:
            path, kind = f"/dev/{disk.volume_group}/{self.name}-{label}", "volume"
            make = f"lvcreate -qqy -Wy -Zy -L {disk.size}b -n {self.name}-{label} {disk.volume_group}"
        else:
            path, kind = f"{disk.folder or self.own_folder}/{self.name}-{label}", "file"
            make = f"truncate -s {disk.size} {quote(path)}"
        return path, f"ln -s {quote(path)} {quote(self.own_folder)}/made/{label}.{kind}\n{make}"
