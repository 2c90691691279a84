"""The QEMU guest, with a real kernel."""

import os
import re
import shutil
import signal
import socket
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from bisectperf import config
from bisectperf.builders.kbuild.repairs import Repairs
from bisectperf.builders.kbuild.toolchain import Toolchain
from bisectperf.errors import CommitError, HostError, TransientError
from bisectperf.guests.images import rootfs
from bisectperf.guests.qemu import guest as qemu
from bisectperf.journal import State
from bisectperf.system import process
from bisectperf.system.arch import X86_64
from bisectperf.system.git.repository import Repository
from tests.session.test_resume import die_at_write
from tests.support.contract import GuestContract, booted
from tests.support.kernels import build
from tests.support.other_hosts import build_own_program, use_archs_ldd
from tests.support.program import Running, bisectperf, qemus, wait_until

pytestmark = pytest.mark.kernel

QUICK = {"guest.clock": "host", "guest.accelerator": "tcg"}


@pytest.fixture
def boot(demo, tmp_path):
    def with_settings(overrides=None):
        return booted(config.load(demo.config_file, QUICK | (overrides or {})), demo.old, tmp_path)

    yield with_settings
    assert not qemus(process.OWNER)


class TestContract(GuestContract):
    @pytest.fixture
    def settings(self, demo):
        return config.load(demo.config_file, QUICK)

    @pytest.fixture
    def commit(self, demo):
        return demo.old


def test_the_root_is_fresh_and_the_guest_shut_in(boot, tmp_path):
    for _ in range(2):
        with boot() as machine:
            assert machine.run("mkdir /etc/trace", timeout_s=60).ok
            assert "default" not in machine.run("ip route", timeout_s=60).text
    command = (tmp_path / "qemu-command.txt").read_text()
    assert "restrict=on" in command and "hostfwd=tcp:127.0.0.1:" in command
    assert "Linux version" in (tmp_path / "console.log").read_text()


def test_an_emulated_guest_keeps_its_barriers_and_knows_of_one_cpu(boot, tmp_path):
    with boot({"guest.cpus": 1}) as machine:
        assert machine.run("cat /sys/devices/system/cpu/possible", timeout_s=60).text == "0\n"
    assert "-smp 1,maxcpus=2," in (tmp_path / "qemu-command.txt").read_text()


def test_a_flush_takes_its_time_wherever_a_benchmark_writes(boot):
    script = """
        for folder in /scratch /tmp /etc; do
            time -f %e dd if=/dev/zero of=$folder/file count=1 conv=fsync 2>&1 | tail -n 1
        done
    """
    with boot({"guest.scratch.flush_time": "300ms"}) as machine:
        seconds = machine.check(script, "writing").text.split()
    assert len(seconds) == 3 and min(map(float, seconds)) >= 0.3


def test_a_folder_lies_on_the_file_system_that_it_names(boot, tmp_path):
    (tmp_path / "job.fio").write_text("size=1m\n[a]\ndirectory=/mnt/ext3/a\n[b]\ndirectory=/mnt/tmpfs\n")
    with boot({"benchmark.job": str(tmp_path / "job.fio")}) as machine:
        listing = machine.check("df -PT /mnt/ext3/a /mnt/tmpfs", "asking").text
    assert [line.split()[1] for line in listing.splitlines()[1:]] == ["ext3", "tmpfs"]


def test_a_sysctl_that_the_kernel_refuses_fails_the_boot(boot):
    cause = "tcp_congestion_control cannot be set to reno2: No such file"
    with (
        pytest.raises(CommitError, match=cause),
        boot({"guest.sysctls.net.ipv4.tcp_congestion_control": "reno2"}),
    ):
        pass


def test_a_panic_at_boot_ends_the_wait(boot):
    # With panic=0 the guest hangs where it would reset, so only the console can tell.
    hang = {"guest.cmdline": "init=/nothing panic=0", "guest.boot_timeout": "1d"}
    with pytest.raises(CommitError, match=r"Kernel panic.*init /nothing failed") as raised, boot(hang):
        pass
    assert raised.value.stage == "boot"


def test_a_kernel_that_has_no_room_to_unpack_itself(demo, tmp_path):
    def enlarged(kernel):
        """As a distribution's kernel is, by the address that it asks for."""
        shutil.copytree(kernel.folder, tmp_path / "large")
        with (tmp_path / "large/bzImage").open("r+b") as image:
            image.seek(0x260)
            image.write((200 << 20).to_bytes(4, "little"))
        return replace(kernel, folder=tmp_path / "large")

    settings = config.load(demo.config_file, QUICK | {"guest.memory": "64M"})
    with (
        pytest.raises(CommitError, match=r"needs 217 MiB to unpack itself, and guest.memory is 64 MiB"),
        booted(settings, demo.old, tmp_path, enlarged),
    ):
        pass


def test_a_guest_that_goes_silent_in_mid_command_times_out(boot):
    with boot() as machine:
        result = machine.run("echo 12345; ip link set eth0 down; sleep 1", timeout_s=3)
    assert result.timed_out and not result.ok


def test_a_killed_qemu_is_the_hosts_fault(boot):
    with pytest.raises(TransientError, match="killed from outside"), boot() as machine:
        os.kill(*qemus(process.OWNER), signal.SIGKILL)
        machine.run("sleep 5", timeout_s=60)


def test_a_port_that_is_taken(boot, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        ports = [qemu._free_port(), squatter.getsockname()[1]]
        monkeypatch.setattr(qemu, "_free_port", ports.pop)
        with boot() as machine:
            assert machine.run("echo here", timeout_s=60).text == "here\n"
    assert not ports


def test_kvm_that_starts_but_stays_silent_is_not_used(boot, tmp_path, monkeypatch):
    wrapper = tmp_path / "qemu"
    hang = f"echo try >> {tmp_path}/tries; exec sleep 600"
    wrapper.write_text(f'#!/bin/sh\ncase "$*" in *"-accel kvm"*) {hang};; esac\nexec qemu-system-x86_64 "$@"')
    wrapper.chmod(0o755)
    monkeypatch.setattr(qemu, "_KVM_START_TIMEOUT_S", 1.0)
    for _ in range(2):
        with boot({"guest.accelerator": "auto", "guest.qemu": str(wrapper)}):
            assert "-accel tcg" in (tmp_path / "qemu-command.txt").read_text()
    assert (tmp_path / "tries").read_text() == "try\n"


def test_kvm_that_is_required_and_fails_names_its_console(boot, tmp_path):
    wrapper = tmp_path / "qemu"
    wrapper.write_text(
        '#!/bin/sh\ncase "$*" in *"-accel kvm"*) echo last words; exit;; esac\nexec qemu-system-x86_64 "$@"'
    )
    wrapper.chmod(0o755)
    message = r"KVM does not work: .* last words \(console: (.*)\)"
    required = {"guest.accelerator": "kvm", "guest.qemu": str(wrapper)}
    with pytest.raises(HostError, match=message) as raised, boot(required):
        pass
    assert Path(re.match(message, str(raised.value))[1]).read_text() == "last words\n"


def test_an_image_made_on_arch_runs_an_own_build_with_a_long_script(boot, tmp_path, monkeypatch):
    program, libraries = build_own_program(tmp_path)
    use_archs_ldd(tmp_path / "bin", monkeypatch)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries))
    with boot({"guest.programs": str(program)}) as machine:
        assert machine.run(f": {'x' * 20_000}; own", timeout_s=60).text == "42\n"


def test_a_job_file_written_for_another_machine(boot, tmp_path):
    job = tmp_path / "job.fio"
    job.write_text("[a]\ndirectory=/mnt/my data\nsize=1m\n[b]\nfilename=/dev/nvme0n1\n")
    with boot({"benchmark.job": str(job)}) as machine:
        assert machine.run(
            'test -b /dev/nvme0n1 && [ "$(stat -c %d . "/mnt/my data" | uniq | wc -l)" = 1 ]', timeout_s=60
        ).ok


@pytest.mark.parametrize("with_image", [False, True])
def test_a_job_that_names_the_guests_own_disks_gets_blank_ones(boot, tmp_path, with_image):
    image = {"guest.image": str(rootfs.root_image(["fio"]))} if with_image else {}
    job = tmp_path / "job.fio"
    job.write_text("[a]\nrw=rw\nsize=1m\nfilename=/dev/vda:/dev/vdb:/dev/vdc:/dev/vdd:/dev/vda1\n")
    with boot({"benchmark.job": str(job), "guest.disks": {"data": {"size": "64M"}}} | image) as machine:

        def said(script):
            return machine.check(script, "a look").text.split()

        numbers = said("stat -L -c %t:%T /dev/vda /dev/vdb /dev/vdc /dev/vdd /dev/vda1")
        own = [name.split(":") for name in said("cat /sys/block/vda/dev /sys/block/vdb/dev")]
        assert len(set(numbers)) == 5
        assert not {f"{int(major):x}:{int(minor):x}" for major, minor in own} & set(numbers)
        assert said("readlink -f /dev/vdc; echo $BISECTPERF_DISK_DATA") == ["/dev/vdc"] * 2
        assert said("cat /sys/block/vdc/size") == [str(64 << 11)]
        assert said("for disk in a b; do head -c 4096 /dev/vd$disk | tr -d '\\0'; done | wc -c") == ["0"]


def test_killed_during_a_boot_and_resumed_leaves_no_qemu(demo, tmp_path):
    marker = f"test={tmp_path.name}{os.getpid()}"
    run = ["run", "-c", demo.config_file, "--good", demo.old, "--bad", demo.new]
    run += ["--set", f"guest.cmdline={marker}", "--set", "search.max_runs=2"]
    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        running = Running(run, tmp_path)
        left = wait_until(partial(qemus, marker), timeout_s=1500)
        os.kill(running.pid, number)
        assert running.wait().status == status
        assert qemus(marker) == (left if number == signal.SIGKILL else [])
    assert bisectperf("resume", cwd=tmp_path, hook=partial(die_at_write, "boot", "inside", 0)).status == -9
    assert bisectperf("resume", cwd=tmp_path).status == 4
    assert not qemus(marker)
    assert len(State(tmp_path / ".bisectperf").read().samples) == 2


def test_compare_takes_ready_built_images(demo, tmp_path):
    names = (demo.old, demo.new)
    for name, kernel in zip(names, build(config.load(demo.config_file), tmp_path, *names), strict=True):
        shutil.copy(kernel.image, tmp_path / name)
    flags = ["-c", demo.config_file, "--tree", tmp_path, "--runs", "2"]
    ended = bisectperf("compare", f"./{demo.old}", f"./{demo.new}", *flags, cwd=tmp_path, timeout_s=600)
    assert ended.status == 0, ended.err
    (comparison,) = State(tmp_path / ".bisectperf").read().summary.comparisons
    assert comparison.change.value < -0.3


def test_a_guest_that_counts_timer_ticks_for_time_is_refused(boot):
    with (
        pytest.raises(CommitError, match="only clock is the timer tick"),
        boot({"guest.cmdline": "tsc=unstable"}),
    ):
        pass


def test_a_current_kernel_needs_no_repair(demo, tmp_path):
    settings = config.load(demo.config_file, {"build.config": "defconfig"})
    repository = Repository(settings.tree)
    repairs = Repairs(repository, Toolchain(settings.build, X86_64), lambda *_: True)
    assert [repair.name for repair in repairs.needed(demo.old) if not repair.name.startswith("C23")] == []
