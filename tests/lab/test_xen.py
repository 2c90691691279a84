"""The Xen back end, on Debian's hypervisor inside QEMU."""

import pytest
import yaml

from bisectperf import config
from bisectperf.errors import HostError
from bisectperf.journal import State
from bisectperf.system.known_folders import shipped
from tests.support.contract import GuestContract, booted
from tests.support.program import Running, bisectperf

pytestmark = pytest.mark.lab

BYSTANDER = """
truncate -s 8M /bystander.img; disk=$(losetup --show -f /bystander.img); ln -s $disk /dev/taken
cat > /bystander <<END
name = "bisectperf-bystander"
kernel = "$(ls /boot/vmlinuz-*)"
memory = 128
disk = ["format=raw,vdev=xvda,backendtype=phy,target=$disk"]
END
xl create -q -p /bystander
"""
VOLUME_GROUPS = """
sed -i 's/# udev_sync = 1/udev_sync = 0/; s/# udev_rules = 1/udev_rules = 0/' /etc/lvm/lvm.conf
for name in ssd hdd; do truncate -s 512M /$name; vgcreate -q $name "$(losetup --show -f /$name)"; done
"""


@pytest.fixture(scope="module")
def dom0(host):
    with host.running(*host.xen()):
        host.run(VOLUME_GROUPS + BYSTANDER)
        yield host


@pytest.fixture
def xen(dom0, configure, tmp_path):
    """Writes the config. Afterwards, nothing of ours may be left, and all that is not ours."""
    keys = {"kind": "xen", "host": "lab", "ssh_config": str(dom0.ssh_config), "boot_timeout": "10m"}
    yield lambda **more: configure(tmp_path, memory="256M", scratch={"size": "128M"}, **keys, **more)
    assert domains(dom0) == ["Domain-0", "bisectperf-bystander"]
    left = "lvs --noheadings; ip -br link show type bridge; find /var/lib/bisectperf -path '*s/bisectperf-*'"
    assert dom0.run(f"mkdir -p /var/lib/bisectperf; {left}") == ""


def domains(dom0):
    return [line.split()[0] for line in dom0.run("xl list").splitlines()[1:]]


class TestContract(GuestContract):
    @pytest.fixture
    def settings(self, xen):
        return config.load(xen())

    @pytest.fixture
    def commit(self, history):
        return history["old"]


def test_a_bisection_in_pv_guests_that_is_killed_and_skips_a_panic(xen, dom0, history, tmp_path):
    xen()
    running = Running(["run", "--good", history["old"], "--bad", history["new"]], tmp_path)
    running.kill_when(lambda: [*tmp_path.glob(".bisectperf/boots/*/console.log")])
    assert len(domains(dom0)) == 3
    ended = bisectperf("resume", cwd=tmp_path, timeout_s=7200)
    assert ended.status == 0 and f"first bad commit is {history['slow']}" in ended.out, ended.err
    assert "which an earlier run had left" in ended.err
    (skip,) = (
        failure for failure in State(tmp_path / ".bisectperf").read().failures if failure.action == "skip"
    )
    assert skip.subject.commit == history["panics"] and "not syncing: planted" in skip.cause


def test_a_pvh_guest_on_the_users_bridge_runs_fio(xen, dom0, history, tmp_path):
    dom0.run("ip link add own type bridge; ip address add 192.0.2.1/24 dev own; ip link set own up")
    xen(mode="pvh", bridge="own", address="192.0.2.7/24")
    (tmp_path / "job.fio").write_text("[disk]\ndirect=1\nrw=randread\nsize=4m\nruntime=2\ntime_based=1\n")
    ended = bisectperf("compare", history["old"], "--runs", "1", cwd=tmp_path, timeout_s=3600)
    dom0.run("ip link delete own")
    assert ended.status == 0, ended.err + ended.out
    assert State(tmp_path / ".bisectperf").read().samples[0].metrics["read.iops"] > 0
    assert "on Xen PVH" in next(tmp_path.glob(".bisectperf/boots/*/console.log")).read_text()


def test_the_lvmcache_case_on_logical_volumes(xen, dom0, history, tmp_path):
    own = yaml.safe_load(xen().read_text())
    flags = ["-c", shipped("configs") / "lvmcache-xen.yaml", "--variant", "small", "--tree", own["tree"]]
    keys = {f"guest.{key}": own["guest"][key] for key in ("host", "ssh_config", "boot_timeout")}
    keys |= {f"build.options.{name}": value for name, value in own["build"]["options"].items()}
    keys["build.fragments"] = f"[{', '.join(own['build']['fragments'])}]"
    flags += [f"--set={key}={value}" for key, value in keys.items()]
    ended = bisectperf("compare", history["old"], "--runs", "1", *flags, cwd=tmp_path, timeout_s=3600)
    assert ended.status == 0, ended.err + ended.out
    assert State(tmp_path / ".bisectperf").read().samples[0].value > 0


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"bridge": "nowhere", "address": "192.0.2.7/24"}, "xl create failed: .*bridge"),
        ({"disks": {"data": {"device": "/dev/taken", "destroy": True}}}, "in use by another domain"),
    ],
)
def test_a_guest_that_cannot_be_made_is_the_hosts_fault(xen, history, tmp_path, keys, cause):
    with pytest.raises(HostError, match=cause), booted(config.load(xen(**keys)), history["old"], tmp_path):
        pass


def test_a_line_of_iperf3_gets_a_peer(xen, dom0, tmp_path):
    xen()
    flags = ["--bench", "iperf3 -c 192.0.2.9 -t 2", "--set", "guest.memory=384M", "--runs", "1"]
    ended = bisectperf(
        "compare", dom0.debians_kernel(tmp_path / "package"), *flags, cwd=tmp_path, timeout_s=1200
    )
    assert ended.status == 0, ended.err + ended.out
    assert State(tmp_path / ".bisectperf").read().samples[0].metrics["bw"] > 0
