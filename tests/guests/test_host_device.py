"""The guards around a block device of the host, on loop devices that these tests set up."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from bisectperf import config
from bisectperf.errors import HostError, UsageError
from bisectperf.guests.qemu import disks

SIZE = 32 << 20


def output(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


@contextlib.contextmanager
def loop_over(path):
    try:
        device = Path(output("losetup", "--find", "--show", path))
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("a loop device needs root")
    try:
        yield device
    finally:
        output("losetup", "--detach", device)


@pytest.fixture
def device(tmp_path, monkeypatch):
    monkeypatch.setattr(disks, "_PROBE_S", 0.2)
    (tmp_path / "disk").write_bytes(b"d" * SIZE)
    with loop_over(tmp_path / "disk") as made:
        yield made


def assert_refused(device, why):
    before = device.read_bytes()
    with pytest.raises(HostError, match=why), disks.claim_device(device):
        pass
    assert device.read_bytes() == before


def test_a_free_device_loses_its_labels_before_and_after_the_guest(device):
    with disks.claim_device(device) as descriptor:
        assert os.pread(descriptor, 4, 0) == os.pread(descriptor, 4, SIZE - 4) == bytes(4)
        assert os.pread(descriptor, 4, SIZE // 2) == b"dddd"
        os.pwrite(descriptor, b"LVM2", 512)
        with pytest.raises(OSError, match="busy"):
            os.open(device, os.O_RDWR | os.O_EXCL)
    assert b"LVM2" not in device.read_bytes()


def test_a_mounted_device_is_refused(device, tmp_path):
    output("mkfs.ext4", "-q", "-F", device)
    (tmp_path / "mnt").mkdir()
    output("mount", "-o", "ro", device, tmp_path / "mnt")
    try:
        assert_refused(device, "it is mounted")
    finally:
        output("umount", tmp_path / "mnt")


def test_a_device_that_another_program_has_open_is_refused(device):
    with device.open("rb") as file, subprocess.Popen(["sleep", "600"], stdin=file) as other:
        try:
            assert_refused(device, rf"process {other.pid} \(sleep\) has it open")
        finally:
            other.kill()


def test_a_device_under_a_loop_device_is_refused(device):
    with loop_over(device) as upper:
        assert_refused(device, f"{upper} lies on it")


def test_a_name_that_has_gone_to_another_disk_is_refused(device, tmp_path):
    (tmp_path / "other").write_bytes(b"o" * SIZE)
    (name := tmp_path / "sdb").symlink_to(device)
    with disks.claim_device(name):
        name.unlink()
    with loop_over(tmp_path / "other") as other:
        name.symlink_to(other)
        assert_refused(name, "is another disk")


@pytest.mark.parametrize(
    ("path", "why"), [(__file__, "not a block device"), ("/dev/nothing", "No such file")]
)
def test_what_is_no_device(path, why):
    with pytest.raises(UsageError, match=why):
        disks.device_identity(Path(path))


@pytest.mark.parametrize(
    ("named", "why"),
    [
        ({"a": {"device": "/dev/sdz"}}, "add `destroy: true`"),
        ({name: {"device": "/dev/sdz", "destroy": True} for name in "ab"}, "two disks are on"),
    ],
)
def test_a_device_needs_consent(named, why):
    with pytest.raises(UsageError, match=why):
        config.load(None, {"guest.disks": named})
