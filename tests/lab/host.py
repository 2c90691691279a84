"""A Debian machine inside QEMU, to serve as a KVM host, as a Xen host or as a real machine."""

import contextlib
import gzip
import shlex
import shutil
import socket
import subprocess
import sys

from bisectperf.guests.images import debian
from bisectperf.system import process
from bisectperf.system.arch import X86_64
from bisectperf.system.ssh.openssh import Remote

PACKAGES = """
    xen-hypervisor-amd64 xen-utils-4.17 linux-image-amd64 iproute2 lvm2
    grub2-common grub-pc-bin kexec-tools fio busybox dropbear-bin sudo
""".split()  # noqa: SIM905

MODULES = """
    virtio_pci virtio_blk virtio_net virtio-rng xen-blkfront xen-netfront crc32c_generic ext4 null_blk romfs
""".split()  # noqa: SIM905

INITTAB = "::sysinit:/bin/sh /etc/start\n::shutdown:/bin/umount -a -r\n"
START = """\
export PATH=/usr/sbin:/usr/bin:/usr/lib/xen-4.17/bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -o remount,rw /; mount -t tmpfs tmpfs /run
mkdir -p /dev/pts /run/lock /run/xen /run/xenstored /var/log/xen/console
mount -t devpts devpts /dev/pts
ln -sfT /proc/self/fd /dev/fd; ln -sf fd/0 /dev/stdin; ln -sf fd/1 /dev/stdout
[ -e /etc/ready ] || {
    useradd -m -p '*' lab; install -D -o lab -m 600 /etc/lab.pub /home/lab/.ssh/authorized_keys
    echo 'lab ALL=NOPASSWD: ALL' >> /etc/sudoers; echo '127.0.0.1 localhost lab' > /etc/hosts
    touch /etc/ready
}
hostname lab
if [ -d /proc/xen ]; then
    modprobe -a loop bridge dm-mod xenfs xen-evtchn xen-gntdev xen-gntalloc xen-blkback xen-netback
    mount -t xenfs xenfs /proc/xen
    xenstored --pid-file /run/xenstored.pid && xen-init-dom0 && xenconsoled
fi
ip link set lo up; ip address add 10.0.2.15/24 dev eth0; ip link set eth0 up
dropbear -s -r /etc/host_key
"""
RESET = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); s.send(b'system_reset\\n'); s.recv(9); s.shutdown(1); [*s.makefile()]"  # noqa: E501


class Host:
    def __init__(self, folder):
        self.folder, self.disk = folder, folder / "disk"
        self.ssh_config = folder / "ssh_config"
        self.power_cycle = shlex.join([sys.executable, "-c", RESET, str(folder / "monitor")])
        subprocess.run(
            ["cp", "--sparse=always", debian.image_of(PACKAGES, X86_64, print).file, self.disk], check=True
        )
        subprocess.run(
            [shutil.which("resize2fs", path=process.search_path()), "-f", self.disk, "8G"], check=True
        )
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        made = subprocess.check_output(["dropbearkey", "-t", "ed25519", "-f", folder / "host_key"], text=True)
        (folder / "known_hosts").write_text("lab " + made[made.index("ssh-ed25519") :].splitlines()[0] + "\n")
        for name, text in (("inittab", INITTAB), ("start", START)):
            (folder / name).write_text(text)
        for name in ("inittab", "start", "host_key"):
            self.put(folder / name, f"/etc/{name}")
        self.put(folder / "key.pub", "/etc/lab.pub")
        for name in ("init", "reboot"):
            self._debugfs("-w", "-R", f"symlink /usr/sbin/{name} /bin/busybox")

    def _debugfs(self, *args):
        return process.output(["debugfs", *args, self.disk])

    def put(self, source, path):
        self._debugfs("-w", "-R", f"write {source} {path}")

    def get(self, start, end=""):
        """A copy of the file in /boot whose name starts and ends so."""
        name = max(
            word
            for word in self._debugfs("-R", "ls /boot").split()
            if word.startswith(start) and word.endswith(end)
        )
        self._debugfs("-R", f"dump /boot/{name} {self.folder / name}")
        return self.folder / name

    def debians_kernel(self, folder):
        """Lays Debian's kernel out as an unpacked package of Arch: with a few modules, packed by zstd."""
        folder.mkdir()
        image, config = (shutil.copy(self.get(name), folder) for name in ("vmlinuz-", "config-"))
        modules = f"/usr/lib/modules/{config.rpartition('/config-')[2]}"
        for line in self._debugfs("-R", f"cat {modules}/modules.dep").splitlines():
            names = line.replace(":", "").split()
            for name in names if names[0].rpartition("/")[2].removesuffix(".ko") in MODULES else ():
                copy = folder / modules.removeprefix("/usr/lib/") / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                self._debugfs("-R", f"dump {modules}/{name} {copy}")
        subprocess.run(["zstd", "-q", "--rm", *folder.rglob("*.ko")], check=True)
        return image

    def linux(self):
        """QEMU's arguments for booting it with Debian's kernel."""
        words = "console=ttyS0 root=/dev/vda net.ifnames=0 quiet"
        return ["-kernel", self.get("vmlinuz-"), "-append", words, "-initrd", self.get("initrd.img-")]

    def xen(self):
        """QEMU's arguments for booting it as a Xen host."""
        (self.folder / "xen").write_bytes(gzip.decompress(self.get("xen-", ".gz").read_bytes()))
        dom0 = (
            f"{self.get('vmlinuz-')} console=hvc0 root=/dev/vda net.ifnames=0 quiet,{self.get('initrd.img-')}"
        )
        words = "console=com1 dom0_mem=768M,max:768M"
        # With `-cpu max`, dom0 crashes.
        return ["-cpu", "qemu64,+svm,+npt", "-kernel", self.folder / "xen", "-append", words, "-initrd", dom0]

    @contextlib.contextmanager
    def running(self, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.ssh_config.write_text(
            f"Host lab\nHostName 127.0.0.1\nPort {port}\nUser lab\nHostKeyAlias lab\nIdentitiesOnly yes\n"
            f"IdentityFile {self.folder}/key\nUserKnownHostsFile {self.folder}/known_hosts\n"
        )
        argv = [
            *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-accel", "tcg", "-m", "2048"),
            *(
                "-serial",
                f"file:{self.folder}/console",
                "-monitor",
                f"unix:{self.folder}/monitor,server,nowait",
            ),
            *("-drive", f"file={self.disk},format=raw,if=virtio,cache=unsafe", "-device", "virtio-rng-pci"),
            *("-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-10.0.2.15:22"),
        ]
        # Not through bisectperf's spawner, whose mark would have it ended as a run's leftover.
        with subprocess.Popen([*argv, *arguments], stdin=subprocess.DEVNULL) as qemu:
            try:
                self.run("true")
                yield self
            finally:
                qemu.kill()

    def run(self, script):
        with contextlib.closing(Remote("lab", self.ssh_config)) as remote:
            remote.connect(600)
            return remote.check(script, "the test's script").strip()
