"""The scripts for a real machine, run in a folder with the tools of Fedora and of Arch played by scripts."""

import os
import shutil
import subprocess

import pytest

from bisectperf.built_kernel import Kernel
from bisectperf.guests.ssh.install_kernel import Installation
from bisectperf.model import Subject
from bisectperf.system import archive

RELEASE = "7.2.0-bisectperf"
COMMON_TOOLS = "sh mkdir ln tar cat rm rmdir touch cp mv grep readlink cmp"


@pytest.fixture
def machine(tmp_path):
    """Installs a kernel on a machine with these further tools. Returns what they were called with."""
    root, tools = tmp_path / "root", tmp_path / "tools"
    kernel = Kernel(Subject("c0ffee"), tmp_path / "kernel", "", release=RELEASE)
    for folder in (root / "boot", tools, kernel.modules / RELEASE):
        folder.mkdir(parents=True)
    for file in (kernel.image, kernel.config, kernel.modules / RELEASE / "xfs.ko"):
        file.write_text(f"{file.name}\n")
    for name in COMMON_TOOLS.split():
        (tools / name).symlink_to(shutil.which(name))
    installation = Installation(kernel, str(root / "own"))

    def run(script, stdin=b""):
        script = script.replace("/boot", f"{root}/boot").replace("/lib/modules", f"{root}/lib/modules")
        subprocess.run(["sh", "-ec", script], input=stdin, env={"PATH": str(tools)}, check=True)

    def install(*names):
        for name in ("sync", *names):
            (tools / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {tmp_path}/calls')
            (tools / name).chmod(0o755)
        run(installation.install(), archive.pack({".": kernel.folder}))
        return (tmp_path / "calls").read_text().replace(str(root), "").replace(installation.name, "NAME")

    yield install
    run(installation.removal())
    assert sorted(path.name for path in root.rglob("*")) == ["boot", "lib", "modules"]


def test_arch_makes_the_initramfs_with_mkinitcpio(machine):
    assert f"mkinitcpio --kernel {RELEASE} --generate /boot/NAME.initrd\n" in machine("mkinitcpio")


def test_with_selinux_the_modules_are_labelled_before_dracut_reads_them(machine):
    calls = machine("restorecon", "dracut").splitlines()
    assert calls[:2] == [
        f"restorecon -R /lib/modules/{RELEASE}",
        f"dracut --quiet /boot/NAME.initrd {RELEASE}",
    ]


def test_boot_gets_only_new_plain_files(machine, tmp_path):
    """FAT has no links, and a moved file keeps its label."""
    machine("mkinitramfs")
    files = list((tmp_path / "root/boot").iterdir())
    assert sorted(path.read_text().split()[-1] for path in files) == ["bzImage", "config"]
    assert not any(map(os.path.islink, files))


def test_the_machine_keeps_no_boot_option_that_an_end_names(tmp_path):
    own = 'BOOT_IMAGE=/vmlinuz root=/dev/sda1 nosmt pti=off pti=on a-b="c d" nosmtp ro initrd=/i\n'
    (tmp_path / "cmdline").write_text(own)
    kernel = Kernel(Subject("c0ffee"), tmp_path, "", ends_boot_options=("pti", "nosmt", "a_b"))
    script = Installation(kernel, str(tmp_path)).start("kexec", "")
    (line,) = (line for line in script.splitlines() if line.startswith("words=$("))
    script = line.replace("/proc/", f"{tmp_path}/") + "; echo $words"
    assert subprocess.check_output(["sh", "-c", script], text=True) == "root=/dev/sda1 nosmtp ro\n"
