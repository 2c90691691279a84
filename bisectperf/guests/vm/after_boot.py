"""Prepares a freshly booted virtual machine for the benchmark: mounts its disks, and enters its image."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from bisectperf.built_kernel import Kernel
from bisectperf.errors import CommitError, UsageError
from bisectperf.guests.base import variables
from bisectperf.guests.common_boot_code import prove_identity, set_sysctls
from bisectperf.guests.images.own_root import OF_THE_KERNEL, USUAL_PATH, OwnRoot
from bisectperf.guests.vm import file_systems, modprobe_log
from bisectperf.guests.vm.settings import VmSettings
from bisectperf.kernel_requirements import ANY_DEVICE, Requirements, enabled
from bisectperf.system import archive
from bisectperf.system.machine import STEP_TIMEOUT_S, Machine, Runner

_SHARED = (*OF_THE_KERNEL, "/run", "/tmp", "/var/tmp")
_COPY_TIMEOUT_S = 1800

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
_CHROOT_SHELL = f"""\
#!/usr/bin/busybox sh
export PATH={USUAL_PATH}
exec /usr/bin/busybox chroot /image /bin/sh "$@"
"""


def mount_image(machine: Machine, device: str) -> None:
    if not machine.run(_MOUNT.format(device=device), timeout_s=STEP_TIMEOUT_S).ok:
        raise CommitError(
            "boot",
            "the guest's image has no file system that this kernel can mount and whose /bin/sh it can run",
        )


def enter_image(machine: Machine, folders: Sequence[str], root: OwnRoot | None) -> None:
    """The image must be mounted. The `folders` stay the same inside it, and get what a `root` has there."""

    def inside(path: str) -> str:
        return shlex.quote(f"/image{root.real_path(path) if root else path}")

    shared = (*_SHARED, *folders)
    filled = [folder for folder in shared if root and root.has_file(folder) and folder not in OF_THE_KERNEL]
    steps = [f"cp -af {inside(folder)}/. {shlex.quote(folder)}" for folder in filled]
    if root and root.working_folder and root.works_on_scratch:
        work, copy = inside(root.working_folder), f"{SCRATCH}/.bound/work"
        steps += [f"cp -a {work} {copy}", f"mount -o bind {copy} {work}"]
    steps += ["sync"] if steps else []  # or the copies would be written during the first run
    for folder in shared:
        steps += [f"mkdir -p {inside(folder)}", f"mount -o rbind {shlex.quote(folder)} {inside(folder)}"]
    steps += [
        "mkdir -p -m 1777 /run/lock",
        f"mkdir -p {inside('/etc')}",
        f"cat /etc/hosts >> {inside('/etc/hosts')}",
    ]
    steps += ["cat > /bin/sh.new", "chmod 755 /bin/sh.new", "mv /bin/sh.new /bin/sh"]
    machine.check(
        " && ".join(steps), "entering the image", stdin=_CHROOT_SHELL.encode(), timeout_s=_COPY_TIMEOUT_S
    )


def _require_programs(machine: Machine, programs: Sequence[str]) -> None:
    search = "".join(f"command -v {name} > /dev/null || echo {name}; " for name in map(shlex.quote, programs))
    if missing := machine.check(search or ":", "looking for programs in the image").text.split():
        raise UsageError(
            f"the guest's image has no {', '.join(missing)}",
            "Install it there, in a folder of the usual $PATH.",
        )


# A peer for network benchmarks, across the guest's NIC.
#
# The guest gets two more NICs that lead only to each other. One goes into a network namespace, which is the
# peer. So packets pass the driver in both directions, and nothing else can be reached.


_OURS, _PEERS = "198.18.0.1", "198.18.0.2"  # RFC 2544 sets these aside for benchmarks
_START = f"""
set -e
for _ in $(seq 100); do [ -e /sys/class/net/eth2 ] || sleep 0.1; done
ip address add {_OURS}/30 dev eth1; ip link set eth1 up
unshare -n sleep 2000000000 < /dev/null > /dev/null 2>&1 &
while grep -q eth2 /proc/$!/net/dev; do sleep 0.1; done
ip link set eth2 netns $!
nsenter -t $! -n sh -ec 'ip link set lo up; ip address add {_PEERS}/30 dev eth2; ip link set eth2 up'
echo $!
"""


def start_peer(machine: Machine) -> dict[str, str]:
    """Returns the variables by which commands find the peer."""
    pid = machine.check(_START, "setting up the peer").text.strip()
    return {"BISECTPERF_PEER": _PEERS, "BISECTPERF_PEER_PID": pid}


# What any root image needs of the kernel, with the system calls that benchmarks commonly use.
USER_SPACE = enabled("""
    64BIT PRINTK TTY UNIX98_PTYS MULTIUSER BINFMT_ELF BINFMT_SCRIPT PROC_FS PROC_SYSCTL SYSFS SHMEM TMPFS
    DEVTMPFS DEVTMPFS_MOUNT BLOCK BLK_DEV EXT4_FS NET INET UNIX NETDEVICES NET_CORE FUTEX POSIX_TIMERS
    FILE_LOCKING AIO EPOLL EVENTFD TIMERFD SIGNALFD SYSVIPC ADVISE_SYSCALLS HIGH_RES_TIMERS
""")
SCRATCH = "/scratch"
_FILES = "/run/bisectperf"
_ARTIFACTS = "/run/artifacts"
# A guest loses timer ticks whenever its host is busy. If it counts them for time, all looks faster.
# Before Linux 4.16, the TSC becomes a clock only a second after the boot.
_CHECK_CLOCK = """\
for tries_left in $(seq 20 -1 0); do
    grep -qs jiffies /sys/devices/system/clocksource/*/current_clocksource || break
    ! grep -q clocksource= /proc/cmdline || break
    [ "$tries_left" = 0 ] || { sleep 0.1; continue; }
    echo "its only clock is the timer tick, which is not fit to measure by; CONFIG_ACPI gives it others" >&2
    exit 1
done"""
# A distribution's CONFIG_MODPROBE_PATH names the place of its own modprobe.
_NAME_MODPROBE = "{ [ ! -e /proc/sys/kernel/modprobe ] || echo /sbin/modprobe > /proc/sys/kernel/modprobe; }"
_MOUNTS = {
    "cgroup2": "/sys/fs/cgroup",
    "debugfs": "/sys/kernel/debug",
    "tracefs": "/sys/kernel/tracing",
    "mqueue": "/dev/mqueue",
    "hugetlbfs": "/dev/hugepages",
}
# These lie on a disk on most machines. In memory, they would hide what the file system and its flushes cost.
_ON_SCRATCH = ("/tmp", "/var/tmp", "/root")
_SYSTEM_FOLDER = re.compile(r"/|/(bin|etc|lib|lib64|proc|run|sbin|sys|usr)|/(dev|proc|sys|scratch)(/.*)?")


@dataclass(frozen=True)
class Devices:
    """The guest's own names for its disks. One that it does not have is empty."""

    root: str
    scratch: str
    blanks: Mapping[str, str]  # by the name in the job file
    named: Mapping[str, str]  # those of `guest.disks`
    image: str
    modules: str
    scratch_type: str


def default_choices(settings: VmSettings, needs: Requirements) -> dict[str, str]:
    return {"cpus": str(settings.vcpus), "on the scratch disk": " ".join(_ON_SCRATCH)} | mount_facts(needs)


def mount_facts(needs: Requirements) -> dict[str, str]:
    return {f"file system on {folder}": kind for folder, kind in needs.file_systems.items()}


def set_up(
    runner: Runner,
    kernel: Kernel,
    needs: Requirements,
    devices: Devices,
    sysctls: Mapping[str, str],
    root: OwnRoot | None,
) -> Machine:
    bare = Machine(runner, scratch=SCRATCH, files=_FILES, home="/")
    prove_identity(bare, kernel)
    steps = [f"mkdir -p {_FILES} {_ARTIFACTS} {SCRATCH}"]
    if devices.modules:
        steps += [f"mount -t ext4 -o ro {devices.modules} /lib/modules", _NAME_MODPROBE]
    steps.append(f"mount -t {devices.scratch_type} {devices.scratch} {SCRATCH}")
    for kind, folder in _MOUNTS.items() if needs.mounts else ():
        steps.append(f"{{ mkdir -p {folder} && mount -t {kind} none {folder} || :; }} 2> /dev/null")
    for folder in _ON_SCRATCH:
        copy = f"{SCRATCH}/.bound/{folder.replace('/', '-')}"
        steps += [f"mkdir -p {SCRATCH}/.bound", f"cp -a {folder} {copy}", f"mount -o bind {copy} {folder}"]
    folders = [name for name in sorted(needs.directories) if not _SYSTEM_FOLDER.fullmatch(name)]
    bound = [name for name in folders if not any(map(PurePosixPath(name).is_relative_to, needs.file_systems))]
    for number, directory in enumerate(bound):
        source, target = f"{SCRATCH}/.bound/{number}", shlex.quote(directory)
        steps += [f"mkdir -p {source} {target}", f"mount -o bind {source} {target}"]
    steps += [f"tar -xf - -C {_ARTIFACTS}", _CHECK_CLOCK]
    env = variables(_ARTIFACTS, SCRATCH, devices.named)
    try:
        bare.check(" && ".join(steps), "setting up the guest", stdin=_pack_artifacts(kernel))
        if kernel.module_requests is not None:
            modprobe_log.start(bare, in_image=False)
        set_sysctls(bare, {**sysctls, **kernel.sysctls})
        env |= start_peer(bare) if needs.peer else {}
        if devices.image:
            mount_image(bare, devices.image)
        # This comes last, since it takes the names of mounted disks.
        if script := redirect_devices_script(needs, devices):
            bare.check(script, "putting blank disks in the place of the job's")
        if devices.image:
            enter_image(bare, [SCRATCH, *bound], root)
            bare = replace(bare, env=root.env if root else {})
            if not needs.of_suite:
                _require_programs(bare, needs.all_programs)
            if kernel.module_requests is not None:
                modprobe_log.start(bare, in_image=True)
        for script, what in file_systems.mounting(needs.file_systems):  # the image, if any, has the programs
            bare.check(script, what)
        if folders != bound:
            bare.check(shlex.join(["mkdir", "-p", *folders]), "making the benchmark's folders")
    except CommitError as error:
        raise CommitError("boot", str(error)) from error
    return replace(bare, home=(root and root.working_folder) or SCRATCH, env={**bare.env, **env})


def redirect_devices_script(needs: Requirements, devices: Devices) -> str:
    """The script after which no name that the job may open leads to a disk that the guest itself needs."""
    steps = []
    if ANY_DEVICE in needs.devices:
        # A link to nowhere, since fio would make a plain file of a name that is missing.
        for disk in filter(None, (devices.root, devices.scratch, devices.image, devices.modules)):
            hide = '[ ! -e "$node" ] || ln -sf /dev/null/hidden "$node" || exit'
            steps.append(f"for node in {disk} {disk}[0-9]*; do {hide}; done")
    for device, blank in devices.blanks.items():
        if device != blank:
            link = shlex.quote(device)
            steps += [
                f"mkdir -p {shlex.quote(posixpath.dirname(device))}",
                f"rm -f {link}",
                f"ln -s {blank} {link}",
            ]
    return " && ".join(steps)


def _pack_artifacts(kernel: Kernel) -> bytes:
    left_out = (f"./{kernel.image.name}", f"./{kernel.modules.name}", "./vmlinux", "./symbols")
    return archive.pack({".": kernel.folder}, adjust=lambda entry: None if entry.name in left_out else entry)
