"""What a QEMU guest can be given, seen from inside."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from bisectperf import config
from bisectperf.errors import CommitError
from bisectperf.guests.images import debian
from bisectperf.journal import State
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Subject
from bisectperf.progress import Progress
from bisectperf.system import hashing, process
from bisectperf.system.arch import X86_64
from bisectperf.system.git.repository import Repository
from tests.support.program import bisectperf, qemus

pytestmark = pytest.mark.cases

LVM = ["lvm2", "thin-provisioning-tools", "fio"]


@pytest.fixture
def boot(linux, tmp_path):
    @contextlib.contextmanager
    def booted(modules=(), **guest):
        keys = {"build.fragments": ["tiny", "cases"], "guest": {"accelerator": "tcg", **guest}}
        settings, repository = config.load(None, keys, tmp_path), Repository(linux)
        with contextlib.closing(Testbed(settings, repository, State(tmp_path), Progress())) as testbed:
            testbed.guest.fingerprint()
            booted.kernel = kernel = testbed.build(Subject(repository.resolve("source")), modules=modules)[0]
            with testbed.guest.boot(kernel, testbed.choose(kernel), tmp_path) as machine:
                yield lambda script: machine.check(script, script).text.strip()

    return booted


def test_disks_sysctls_modules_programs_and_pinning(boot, tmp_path):
    cpu = max(os.sched_getaffinity(0))
    disks = {"fast": {"size": "8M"}, "slow": {"size": "16M", "iops": "50", "folder": "."}}
    with boot(["xfs"], disks=disks, sysctls={"vm.swappiness": "7"}, programs=["bash"], pin=str(cpu)) as ask:
        assert ask('blockdev --getsize64 "$BISECTPERF_DISK_SLOW"') == str(16 << 20)
        assert ask("cat /proc/sys/vm/swappiness") == "7"
        assert ask("modprobe xfs && grep -o xfs /proc/filesystems") == "xfs"
        assert ask("bash -c 'echo $((6 ** 2))'") == "36"
        (qemu,) = qemus(process.OWNER)
        threads = [int(task.name) for task in Path(f"/proc/{qemu}/task").iterdir()]
        assert set().union(*map(os.sched_getaffinity, threads)) == {cpu}  # the vCPU's thread is among them
    assert "throttling.iops-total=50" in (tmp_path / "qemu-command.txt").read_text()


def test_a_sysctl_that_the_kernel_does_not_grant(boot):
    with (
        pytest.raises(CommitError, match="but the kernel made it"),
        boot(sysctls={"vm.nr_hugepages": "9999"}),
    ):
        pass


def test_the_users_image_is_never_written_to(boot, tmp_path):
    image = tmp_path / "own, image.qcow2"
    subprocess.run(
        ["qemu-img", "convert", "-Oqcow2", debian.image_of(LVM, X86_64, print).file, image], check=True
    )
    before = hashing.digest_file(image)
    for _ in range(2):
        with boot(image=str(image)) as ask:
            assert ask("mkdir /etc/trace && sync && command -v lvm").endswith("/lvm")
    assert hashing.digest_file(image) == before


def test_a_distributions_kernel_with_its_drivers_in_modules(tmp_path):
    said = subprocess.check_output(["apt-cache", "depends", "linux-image-cloud-amd64"], text=True)
    subprocess.run(
        ["apt-get", "download", "-qq", said.split("Depends: ")[1].split()[0]], cwd=tmp_path, check=True
    )
    subprocess.run(["dpkg-deb", "-x", *tmp_path.glob("*.deb"), tmp_path / "deb"], check=True)
    (image,) = tmp_path.glob("deb/boot/vmlinuz-*")
    ended = bisectperf("compare", image, "--runs", "1", cwd=tmp_path, timeout_s=900)
    assert ended.status == 0, ended.err + ended.out
    assert State(tmp_path / ".bisectperf").read().samples[0].metrics["read.iops"] > 0
