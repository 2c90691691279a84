"""Moves all later commands of a booted guest into the image on one of its disks."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from bisectperf.errors import CommitError, UsageError
from bisectperf.system.machine import STEP_TIMEOUT_S, Machine

_SHARED = ("/dev", "/proc", "/sys", "/run", "/tmp", "/var/tmp", "/lib/modules")

# The root file system is the whole disk or one of its partitions. /bin/sh may be an absolute link.
_MOUNT = """
mkdir /image
if [ "$(head -c 5 {device})" = 07070 ]; then  # an initramfs, which often lacks the links to its busybox
    mount -t tmpfs -o size=100%,mode=755 tmpfs /image && cd /image && cpio -idmu < {device} || exit
    mkdir -p bin
    for busybox in bin/busybox usr/bin/busybox; do chroot . /$busybox --install -s /bin 2> /dev/null; done
    exec chroot /image /bin/sh -c :
fi
for device in {device} {device}[0-9]*; do
    for type in ext4 xfs btrfs auto; do
        mount -t $type $device /image 2> /dev/null || continue
        chroot /image /bin/sh -c : && exit
        umount /image
    done
done
exit 1
"""

# The SSH server starts /bin/sh for each command and for a login, so this one file redirects them all.
_CHROOT_SHELL = """\
#!/usr/bin/busybox sh
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
exec /usr/bin/busybox chroot /image /bin/sh "$@"
"""


def mount(machine: Machine, device: str) -> None:
    if not machine.run(_MOUNT.format(device=device), timeout_s=STEP_TIMEOUT_S).ok:
        raise CommitError(
            "boot",
            "the guest's image has no file system that this kernel can mount and whose /bin/sh it can run",
        )


def enter(machine: Machine, folders: Sequence[str], programs: Sequence[str]) -> None:
    """The image must be mounted, and must have the `programs`. The `folders` stay the same inside it."""
    steps = []
    for folder in map(shlex.quote, (*_SHARED, *folders)):
        steps += [f"mkdir -p /image{folder}", f"mount -o rbind {folder} /image{folder}"]
    steps += ["mkdir -m 1777 /run/lock", "cat /etc/hosts >> /image/etc/hosts"]
    steps += ["cat > /bin/sh.new", "chmod 755 /bin/sh.new", "mv /bin/sh.new /bin/sh"]
    machine.check(
        "mkdir -p /image/etc && " + " && ".join(steps), "entering the image", stdin=_CHROOT_SHELL.encode()
    )
    search = "".join(f"command -v {name} > /dev/null || echo {name}; " for name in map(shlex.quote, programs))
    if missing := machine.check(search or ":", "looking for programs in the image").text.split():
        raise UsageError(
            f"the guest's image has no {', '.join(missing)}",
            "Install it there, in a folder of the usual $PATH.",
        )
