"""File systems, sysctls and boot options that the user names take effect in the guest, or are refused."""

import gzip
import re
from dataclasses import replace

import pytest

from bisectperf import config
from bisectperf.built_kernel import Kernel
from bisectperf.errors import UsageError
from bisectperf.journal import State
from bisectperf.measure import option_effects
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Build, Subject
from bisectperf.progress import Progress
from bisectperf.system.git.repository import Repository
from tests.support.options import make_image


def needs(folder, **sections):
    settings = config.load(None, {"benchmark": {"command": "echo 1"}, **sections}, folder)
    return Testbed(settings, Repository(folder), State(folder), Progress())._guest_context.needs


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("dd if=/dev/zero of=/mnt/btrfs/file count=9", {"/mnt/btrfs": "btrfs"}),
        ("fs_mark -d /mnt/xfs_test/a -d /mnt/ext4/b", {"/mnt/xfs_test": "xfs"}),
        ("fio --name=a --size=1m --directory=/data/ssd-f2fs", {"/data/ssd-f2fs": "f2fs"}),
        ("cp -r /bin /mnt/tmpfs", {"/mnt/tmpfs": "tmpfs"}),
        ("touch /btrfs1/a /media/me/XFS/b", {"/btrfs1": "btrfs", "/media/me/XFS": "xfs"}),
        ("dd if=/dev/zero of=/mnt/a/btrfs.img count=9; ls /sys/fs/xfs /mnt/confs/x", {}),
        ("mount -t nfs 127.0.0.1:/ /mnt; touch /mnt/nfs/a", {}),
        ("mount -t nfs 127.0.0.1:/ /mnt/nfs; touch /mnt/nfs/a", {}),
    ],
)
def test_a_folder_gets_the_file_system_that_it_names(tmp_path, line, named):
    assert needs(tmp_path, benchmark={"line": line}).file_systems == named


def test_a_job_file_gets_its_file_system_with_driver_program_and_disk(tmp_path):
    (tmp_path / "job").write_text("[a]\ndirectory=/mnt/btrfs/sub\nsize=1m\n")
    found = needs(tmp_path, benchmark={"job": "job"})
    assert (found.kconfig["BTRFS_FS"], found.plain_programs, len(found.devices)) == ("y", ("mkfs.btrfs",), 1)
    own = "mkfs.btrfs $BISECTPERF_DISK_A; mount -o compress $BISECTPERF_DISK_A /mnt/btrfs"
    assert not needs(tmp_path, benchmark={"job": "job", "setup": own}).file_systems
    assert not needs(tmp_path, benchmark={"job": "job"}, guest={"kind": "ssh", "host": "lab"}).file_systems


@pytest.mark.parametrize("folder", ["/mnt/nfs", "/mnt/nfs4_share", "/srv/zfs/pool"])
def test_a_file_system_that_the_guest_cannot_have_is_refused(tmp_path, folder):
    with pytest.raises(UsageError, match="which the guest cannot set up"):
        needs(tmp_path, benchmark={"line": f"dd if=/dev/zero of={folder}/file count=9"})


def test_the_default_config_gets_what_a_sysctl_or_a_boot_option_needs(tmp_path):
    (tmp_path / "bad").write_text("net.ipv4.tcp_congestion_control = bbr\n-net.ipv6.conf.all.forwarding = 1")
    ends = {"bad": {"sysctl": "bad"}, "good": {"cmdline": "psi=1"}}
    guest = {"sysctls": {"net.core.default_qdisc": "fq"}}
    wanted = {"TCP_CONG_ADVANCED", "TCP_CONG_BBR", "NET_SCHED", "NET_SCH_FQ", "PSI"}
    assert needs(tmp_path, guest=guest, **ends).kconfig.keys() == wanted
    assert not needs(tmp_path, build={"config": "defconfig"}, **ends).kconfig


@pytest.fixture
def kernel(tmp_path):
    (tmp_path / "bzImage").write_bytes(make_image("6.1.0", gzip.compress(b"\0pti\0init_on_alloc=\0")))
    return Kernel(Subject("c0ffee"), tmp_path, "")


def test_there_is_no_all_clear_while_the_guest_ignores_a_boot_option(kernel):
    ends = {"good": {"cmdline": "both pti=off"}, "bad": {"cmdline": "both init-on-alloc=1 net.ifnames=0"}}
    assert not option_effects.with_warnings(kernel, config.load(None, ends), ["c0ffee"]).warnings
    settings = config.load(None, {"bad": {"cmdline": "pti=on selinux=0 intel_iommu=on nosmt"}})
    assert not option_effects.with_warnings(kernel, settings, ["c0ffee", "newer"]).warnings
    warnings = option_effects.with_warnings(kernel, settings, ["older", "c0ffee"]).warnings
    build = Build(kernel.subject, "", 0)
    assert option_effects.against_all_clear([build]) is None
    error = option_effects.against_all_clear([replace(build, warnings=warnings)])
    assert re.search(r"(?s)selinux: its kernel.*intel_iommu: a virtual.*nosmt: it has one", str(error))


def test_a_variant_whose_boot_option_is_ignored_is_refused(kernel):
    lines = {"on": "both pti=on", "off": "both pit=off"}
    variants = {name: config.load(None, {"guest.cmdline": line}) for name, line in lines.items()}
    subjects = [Subject(commit, variant=name) for commit in ("older", "newer") for name in variants]
    kernels = (
        option_effects.with_warnings(replace(kernel, subject=one), variants[one.variant], ["older", "newer"])
        for one in subjects
    )
    builds = [Build(one.subject, "", 0, warnings=one.warnings) for one in kernels]
    with pytest.raises(UsageError, match=r"^The guest ignores the boot option pit: [^;]*$"):
        option_effects.check_variants(variants, subjects, builds)
    option_effects.check_variants(variants, subjects, [*builds[:3], replace(builds[3], warnings=())])
