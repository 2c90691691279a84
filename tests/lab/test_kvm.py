"""The QEMU back end under real KVM. Where that is nested in emulation, speeds mean nothing."""

import shutil
import subprocess

import pytest

from bisectperf import config
from bisectperf.guests.images import rootfs
from bisectperf.model import Subject
from tests.lab.kvm_host import kvm_host
from tests.support.kernels import SLOW, build, kept_folder, marker, plant

pytestmark = pytest.mark.lab

SMALL = {"memory": "256M", "scratch": {"size": "64M"}, "boot_timeout": "20m"}
UNDER_KVM = SMALL | {"accelerator": "kvm"}  # on an emulated host, `auto` may give KVM up as too slow to start
NULL_JOB = "[null]\nfilename=/dev/nullb0\ndirect=1\nrw=randread\nsize=1g\nruntime=2\ntime_based=1\n"
SMALL_READS = (
    "fio --name=a --filename=/bin/busybox --readonly --direct=1 --ioengine=libaio --iodepth=2 "
    "--runtime=40 --time_based && echo 1"
)
TOPOLOGY = """
cd /sys/devices/system
cat cpu/cpu*/topology/physical_package_id cpu/cpu*/topology/core_id node/node*/cpulist | xargs
ls /sys/block/vdb/mq | xargs
cat clocksource/clocksource0/current_clocksource
"""
# While the guest is up, this lists the host's CPUs for each of QEMU's threads.
AFFINITIES = """
rm -f done; mkfifo done
bisectperf shell {image} -- 'echo up; head -n 1' < done | {{
    read -r _
    grep -h Cpus_allowed_list /proc/"$(grep -l {marker} /proc/[0-9]*/cmdline | cut -d / -f 3)"/task/*/status
    echo > done
}} 3<> done
"""
MOUNT_BTRFS = """
modprobe -a btrfs loop; cd /outer/run; truncate -s 128M btrfs.img; mkdir btrfs
chroot /outer mkfs.btrfs -q /run/btrfs.img; mount -t btrfs -o loop btrfs.img btrfs; chmod 777 btrfs
"""
FLAGS_OF_A_DISK = """
import fcntl, struct
from bisectperf.guests.images import disk_files
with disk_files.anonymous(1 << 20, False, "/run/btrfs") as disk:
    print(struct.unpack("i4x", fcntl.ioctl(disk, 0x80086601, bytes(8)))[0])
"""
NO_COPY_ON_WRITE = 0x800000


@pytest.fixture(scope="module")
def base(demo):
    return {"tree": str(config.load(demo.config_file).tree), "build": {"fragments": ["tiny"]}}


@pytest.fixture(scope="module")
def commits(linux):
    edits = [("first", [marker(1)]), ("slow", [marker(1), SLOW]), ("new", [marker(2), SLOW])]
    return plant(linux, "kvm", edits)


@pytest.fixture(scope="module")
def tiny(host, demo, commits, tmp_path_factory):
    """All kernels are built beforehand, since an emulated host would take hours."""
    subjects = [commits[0], commits[-1], *commits[1:-1], Subject(commits[-1], reverts=(commits[2],))]
    return build(config.load(demo.config_file), tmp_path_factory.mktemp("builds"), *subjects)[0].image


@pytest.fixture(scope="module")
def debians(host):
    shutil.rmtree(kept_folder() / "debians-kernel", ignore_errors=True)
    return host.debians_kernel(kept_folder() / "debians-kernel")


@pytest.fixture(scope="module")
def kvm(host, tiny, debians, tmp_path_factory):
    with kvm_host(host, tmp_path_factory.mktemp("kvm")) as running:
        yield running


def test_doctor_proves_it_with_a_distributions_kernel(kvm, debians):
    script = f"""
from pathlib import Path
from bisectperf.guests.qemu import kvm_probe as probe
probe._INSTALLED = [(Path("{debians}").parent, "vmlinuz-*")]
probe._TIMEOUT_S = 600
print(probe.diagnose("qemu-system-x86_64", probe.X86_64, required=True))
"""
    assert f"level='ok', text='KVM: {debians} starts under it'" in kvm.run(f"python -c '{script}'")


def test_a_bisection_chooses_kvm_and_finds_the_commit(kvm, base, commits):
    kvm.configure(**base, guest=SMALL, benchmark={"job": "job.fio"})
    kvm.run(f"echo '{NULL_JOB}' > job.fio")
    report = kvm.report_after(f"run --good {commits[0]} --bad {commits[-1]}")
    assert [culprit["commit"] for culprit in report["culprits"]] == [commits[2]]
    assert report["environment"]["accelerator"] == "kvm"
    assert {boot["facts"]["clocksource"] for boot in report["boots"]} == {"kvm-clock"}
    assert not [caveat for caveat in report["caveats"] if "emulated" in caveat or "measure QEMU" in caveat]


@pytest.mark.parametrize(
    ("topology", "seen"), [({}, "0 0 0 1 0-1"), ({"nodes": 2}, "0 1 0 0 0 1")], ids=["cores", "nodes"]
)
def test_two_vcpus(kvm, debians, topology, seen):
    guest = UNDER_KVM | {"memory": "512M", "cpus": 2, "topology": topology}
    kvm.configure(guest=guest, benchmark={"command": "echo 1"})
    assert kvm.run(f"bisectperf shell {debians} -- '{TOPOLOGY}'").splitlines() == [seen, "0 1", "kvm-clock"]


def test_pinning(kvm, tiny):
    guest = UNDER_KVM | {"cpus": 1, "pin": "1,0", "cmdline": "test=pinning"}
    kvm.configure(guest=guest, benchmark={"command": "echo 1"})
    with kvm.two_cpus():
        lists = kvm.run(AFFINITIES.format(image=tiny, marker="'test=pinnin[g]'")).split()[1::2]
    assert lists.count("1") == 1 and lists.count("0") >= 2


def test_a_job_that_keeps_qemu_busy_is_said_to_measure_qemu(kvm, tiny):
    """For each read, QEMU has to inflate a compressed cluster of 2 MiB."""
    image = kept_folder() / "compressed.qcow2"
    convert = ["qemu-img", "convert", "-c", "-O", "qcow2", "-o", "cluster_size=2M"]
    subprocess.run([*convert, rootfs.root_image(["fio"]), image], check=True)
    kvm.configure(guest=UNDER_KVM | {"image": str(image)}, benchmark={"command": SMALL_READS})
    report = kvm.report_after(f"compare {tiny} --runs 1")
    load = str(report["samples"][0]["qemu_load"])
    assert any("measure QEMU more than the kernel" in caveat for caveat in report["caveats"]), load


def test_a_compressed_module_loads_on_demand_whatever_the_path_of_modprobe(kvm, debians):
    guest = UNDER_KVM | {"memory": "512M", "cmdline": "sysctl.kernel.modprobe=/usr/libexec/fedoras/modprobe"}
    kvm.configure(guest=guest, benchmark={"command": "echo 1"})
    script = "mount -t romfs /dev/null /scratch 2> /dev/null; grep -o romfs /proc/filesystems"
    assert kvm.run(f"bisectperf shell {debians} -- '{script}'") == "romfs\n"


def test_a_disks_file_on_btrfs_is_written_in_place(kvm, host):
    if not kvm.is_emulated:
        pytest.skip("mounting btrfs needs root, which the tests have only on the emulated host")
    host.run(MOUNT_BTRFS)
    assert int(kvm.run(f"python -c '{FLAGS_OF_A_DISK}'")) & NO_COPY_ON_WRITE
