"""One real boot under KVM, under Xen and through the ssh back end. They need no kernel but the demo's."""

import pytest
import yaml

from bisectperf import config
from bisectperf.journal import State
from bisectperf.system.host import tsc_khz
from tests.lab.kvm_host import kvm_host
from tests.support.kernels import build
from tests.support.program import bisectperf

pytestmark = pytest.mark.lab

JOB = "[disk]\ndirect=1\nrw=randread\nsize=1m\nruntime=1\ntime_based=1\n"
BOOT_ON_FAT = """
modprobe loop; truncate -s 32M /fat; busybox mkdosfs /fat
mount -t vfat -o loop /fat /boot
"""


@pytest.fixture
def tiny(demo, tmp_path):
    (kernel,) = build(config.load(demo.config_file), tmp_path, demo.old)
    return kernel.image


def measured(folder, image, **guest):
    (folder / "job.fio").write_text(JOB)
    (folder / "bisectperf.yaml").write_text(yaml.safe_dump({"guest": guest, "benchmark": {"job": "job.fio"}}))
    ended = bisectperf("compare", image, "--runs", "1", cwd=folder, timeout_s=1200)
    assert ended.status == 0, ended.err + ended.out
    trail = State(folder / ".bisectperf").read()
    assert trail.samples[0].metrics["read.iops"] > 0
    return (trail.folder / trail.boots[0].dmesg).read_text()


def test_kvm(host, tiny, tmp_path):
    with kvm_host(host, tmp_path) as kvm:
        kvm.configure(guest={"memory": "256M", "scratch": {"size": "64M"}}, benchmark={"job": "job.fio"})
        kvm.run(f"echo '{JOB}' > job.fio")
        report = kvm.report_after(f"compare {tiny} --runs 1")
    assert report["environment"]["accelerator"] == "kvm" and "iothread" in report["environment"]["disk I/O"]
    assert report["boots"][0]["facts"]["clocksource"] == "kvm-clock"
    assert report["samples"][0]["metrics"]["read.iops"] > 0


def test_xen_with_a_distributions_kernel(host, tmp_path):
    image = host.debians_kernel(tmp_path / "package")
    keys = {"host": "lab", "ssh_config": str(host.ssh_config), "boot_timeout": "10m"}
    with host.running(*host.xen()):
        dmesg = measured(tmp_path, image, kind="xen", memory="384M", scratch={"size": "64M"}, **keys)
        assert host.run("xl list | wc -l") == "2"
    assert "Hypervisor detected: Xen PV" in dmesg


def test_ssh_with_boot_on_fat(host, tiny, tmp_path):
    keys = {"host": "lab", "ssh_config": str(host.ssh_config), "boot_timeout": "10m"}
    keys["cmdline"] = f"tsc=reliable tsc_early_khz={tsc_khz()}"  # `tiny` has no other clock on this machine
    with host.running(*host.linux()):
        host.run(BOOT_ON_FAT)
        assert "bisectperf@bisectperf" in measured(tmp_path, tiny, kind="ssh", **keys)
        assert "Debian" in host.run("uname -v") and not host.run("find /var/lib -name bisectperf")
