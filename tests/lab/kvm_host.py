"""A place where KVM works: this host, or else an emulated one that has this host's files."""

import compileall
import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import yaml

import bisectperf
from bisectperf.guests.images import rootfs
from bisectperf.guests.qemu import kvm_probe
from bisectperf.system import process
from bisectperf.system.arch import X86_64
from bisectperf.system.ssh.openssh import Remote
from tests.support.kernels import kept_folder

# Only the kept folder can be written to. Temporary files go to /run, since the project may lie under /tmp.
ENTER = """
modprobe -a kvm_amd 9pnet_virtio 9p; chmod 666 /dev/kvm
mkdir /outer
mount -t 9p -o trans=virtio,msize=512000,cache=loose,ro root /outer
mount -t 9p -o trans=virtio,msize=512000,cache=loose kept /outer{kept}
for folder in dev proc sys; do mount --rbind /$folder /outer/$folder; done
mount -t tmpfs -o mode=1777 tmpfs /outer/run
"""
# Two faults of QEMU 7.2 can crash a nested guest while a second emulated CPU runs. An interrupt that KVM has
# injected is delivered again, even with interrupts off, if the CPU is then made to leave QEMU's loop. And
# code that one CPU patches while the other translates it can stay as it was. So one is usually offline.
SECOND_CPU = "echo {} > /sys/devices/system/cpu/cpu1/online"


class KvmHost:
    def __init__(self, folder, remote=None):
        self.folder, self._remote, self.is_emulated = folder, remote, remote is not None

    def run(self, script):
        """Runs a script as this user in `folder`, with `bisectperf` on its path. Returns what it prints."""
        path = f"{Path(sys.executable).parent}:{process.search_path()}"
        env = [
            f"PATH={path}",
            f"XDG_CACHE_HOME={kept_folder()}",
            f"HOME={self.folder}",
            f"TMPDIR={self.folder}",
        ]
        argv = ["env", *env, "OPENBLAS_NUM_THREADS=1", "sh", "-ec", f"mkdir -p ~; cd\n{script}"]
        if self._remote:
            argv = ["chroot", f"--userspec={os.getuid()}:{os.getgid()}", "/outer", *argv]
            self._remote.connect(600)
            result = self._remote.run(shlex.join(argv), timeout_s=7200)
            assert result.ok, result.all_text
            return result.text
        ended = subprocess.run(argv, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    @contextlib.contextmanager
    def two_cpus(self):
        if self._remote:
            self._remote.check(SECOND_CPU.format(1), "starting the second CPU")
        try:
            yield
        finally:
            if self._remote:
                self._remote.check(SECOND_CPU.format(0), "stopping the second CPU")

    def configure(self, **sections):
        """Begins a new session with this config."""
        self.run(f"rm -rf .bisectperf; printf %s {shlex.quote(yaml.safe_dump(sections))} > bisectperf.yaml")

    def report_after(self, command):
        return json.loads(self.run(f"bisectperf {command} >&2; bisectperf report --format json"))


@contextlib.contextmanager
def kvm_host(host, folder):
    """A kernel must have been built, so that there is one to try this host's KVM with."""
    if kvm_probe.diagnose("qemu-system-x86_64", X86_64, required=True).level == "ok":
        yield KvmHost(folder)
        return
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(kept_folder())):
        for programs in ([], ["fio"]):  # the emulated host would take minutes to make these
            rootfs.root_image(programs)
    compileall.compile_dir(Path(bisectperf.__file__).parent, quiet=1)
    shares = {"root": "path=/,readonly=on", "kept": f"path={kept_folder()}"}
    cpu = "max,avx=off,avx2=off,fma=off,f16c=off"  # NumPy crashes in the AVX that QEMU 7.2 emulates
    arguments = ["-cpu", cpu, "-smp", "2", "-m", "4G", *host.linux()]
    for tag, options in shares.items():
        arguments += ["-virtfs", f"local,{options},mount_tag={tag},security_model=none,multidevs=remap"]
    with host.running(*arguments), contextlib.closing(Remote("lab", host.ssh_config)) as remote:
        host.run(ENTER.format(kept=shlex.quote(str(kept_folder()))) + SECOND_CPU.format(0))
        yield KvmHost(Path("/run/test"), remote)
