"""The ssh back end, with a QEMU guest that boots through GRUB as the machine."""

import base64

import pytest

from bisectperf import config
from bisectperf.journal import State
from tests.support.contract import GuestContract
from tests.support.kernels import build
from tests.support.program import Running, bisectperf

pytestmark = pytest.mark.lab

INSTALL_GRUB = """
mkdir -p /boot/grub; cp -r /usr/lib/grub/i386-pc /boot/grub; grub-editenv /boot/grub/grubenv create
printf '%s\\n' GRUB_TIMEOUT=0 GRUB_TERMINAL=serial GRUB_SERIAL_COMMAND=serial GRUB_DISABLE_LINUX_UUID=true \\
    GRUB_CMDLINE_LINUX='"console=ttyS0 net.ifnames=0"' > /etc/default/grub
grub-mkconfig -o /boot/grub/grub.cfg
echo '# the owner of the machine wrote this' > /boot/grub/custom.cfg
grub-mkimage -O i386-pc -p '(hd0)/boot/grub' biosdisk ext2 | base64
sync
"""
STATE = "find /boot /lib/modules /var/lib -maxdepth 1 | sort; cat /boot/grub/custom.cfg /proc/cmdline"


@pytest.fixture(scope="module")
def machine(host, configure, history):
    settings = config.load(configure(host.folder, kind="ssh", host="lab"))
    own_kernel = build(settings, host.folder, history["first"])[0].image  # it boots far sooner than Debian's
    host.put(own_kernel, "/boot/vmlinuz-99")
    with host.running("-kernel", own_kernel, "-append", "console=ttyS0 root=/dev/vda"):
        (host.folder / "grub").write_bytes(base64.b64decode(host.run(INSTALL_GRUB)))
    with host.running("-kernel", host.folder / "grub"):
        yield host


@pytest.fixture
def real(machine, configure, tmp_path):
    """Writes the config. Afterwards, the machine must be as it was."""
    before = machine.run(STATE)
    keys = {"kind": "ssh", "host": "lab", "ssh_config": str(machine.ssh_config), "boot_timeout": "150s"}
    yield lambda **more: configure(tmp_path, power_cycle=machine.power_cycle, **keys, **more)
    assert machine.run(STATE) == before


class TestContract(GuestContract):
    @pytest.fixture
    def settings(self, real):
        return config.load(real())

    @pytest.fixture
    def commit(self, history):
        return history["old"]


def test_a_bisection_by_kexec_that_is_killed_and_skips_a_panic(real, history, tmp_path):
    real()
    running = Running(["run", "--good", history["old"], "--bad", history["new"]], tmp_path)
    running.kill_when(lambda: [*tmp_path.glob(".bisectperf/boots/*/dmesg.txt")])
    ended = bisectperf("resume", cwd=tmp_path, timeout_s=7200)
    assert ended.status == 0 and f"first bad commit is {history['slow']}" in ended.out, ended.err
    assert "which an earlier run had left" in ended.err
    (skip,) = (
        failure for failure in State(tmp_path / ".bisectperf").read().failures if failure.action == "skip"
    )
    assert skip.subject.commit == history["panics"] and "crashed while booting" in skip.cause


def test_grub_starts_a_kernel_once_so_a_hang_ends_on_the_default_one(real, history, tmp_path):
    real(start="grub", cmdline="loglevel=4")
    ended = bisectperf(
        "compare", history["old"], history["hangs"], "--runs", "1", cwd=tmp_path, timeout_s=3600
    )
    trail = State(tmp_path / ".bisectperf").read()
    assert [sample.subject.commit for sample in trail.samples] == [history["old"]], ended.err
    assert "BOOT_IMAGE=/boot/bisectperf-" in (tmp_path / ".bisectperf" / trail.boots[0].dmesg).read_text()
    assert trail.failures[-1].subject.commit == history["hangs"] and "was reset" in trail.failures[-1].cause


def test_a_line_brings_its_c_file_and_names_what_the_machine_lacks(real, history, tmp_path):
    real()
    (tmp_path / "repro.c").write_text(
        '#include <stdio.h>\nint main(int count, char **v) { printf("%d\\n", count); }'
    )
    command = ["compare", history["old"], "--runs", "1", "--bench"]
    refused = bisectperf(*command, "hackbench", cwd=tmp_path, timeout_s=600)
    assert refused.status == 2 and "rt-tests" in refused.err
    ended = bisectperf(*command, "sudo taskset 1 repro.c a b", cwd=tmp_path, timeout_s=3600)
    assert ended.status == 0, ended.err + ended.out
    assert State(tmp_path / ".bisectperf").read().samples[0].value == 3
