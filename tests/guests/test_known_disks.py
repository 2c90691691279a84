"""A path that has gone to another disk is not overwritten. Plain files play the disks and sysfs."""

import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from bisectperf import config
from bisectperf.built_kernel import Kernel
from bisectperf.errors import HostError
from bisectperf.guests import GUESTS, GuestContext, common_boot_code, known_disks
from bisectperf.guests.images import initramfs
from bisectperf.guests.ssh import guest as ssh
from bisectperf.guests.xen.dom0 import DomainResources
from bisectperf.kernel_requirements import Requirements
from bisectperf.model import GuestSetup
from bisectperf.system.machine import LocalRunner
from tests.support.bench import SUBJECT

SPARE, HOME = {"device/wwid": "naa.SPARE"}, {"device/wwid": "naa.HOME"}


class Slot:
    """A path, and the disk that has it at present."""

    def __init__(self, folder):
        self.folder, self.path, self._count = folder, str(folder / "sdb"), 0
        (folder / "sys/dev/block").mkdir(parents=True)

    def insert(self, attributes, bus="pci", partition=0):
        self._count += 1
        disk = self.folder / f"sys/devices/{bus}/block/{self._count}"
        own = {"part/partition": partition, "part/size": self._count} if partition else {}
        for name, text in {"size": 2048, **attributes, **own}.items():
            (disk / name).parent.mkdir(parents=True, exist_ok=True)
            (disk / name).write_text(f"{text}\n")
        (self.folder / f"sys/dev/block/259:{self._count}").symlink_to(disk / "part" if partition else disk)
        (self.folder / "sdb").write_text(f"0x103 {self._count:#x}")

    def check(self, host="lab7", **options):
        known_disks.check(LocalRunner(), host, [self.path], **options)


@pytest.fixture
def slot(tmp_path, monkeypatch):
    script = known_disks._IDENTITY.replace("-b ", "-f ").replace("stat -Lc '0x%t 0x%T'", "cat")
    script = script.replace("/sys/", f"{shlex.quote(str(tmp_path))}/sys/")
    monkeypatch.setattr(known_disks, "_IDENTITY", script)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "notes"))
    return Slot(tmp_path)


def refused():
    return pytest.raises(HostError, match=r"sdb is another disk now.*/dev/disk/by-id")


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (SPARE, HOME),
        ({"wwid": "eui.0", "device/serial": "SPARE"}, {"wwid": "eui.0", "device/serial": "HOME"}),
        ({"device/vpd_pg80": "\0\x80\0\nSPARE"}, {"device/vpd_pg80": "\0\x80\0\nHOME"}),
        ({}, {"size": 4096}),
    ],
)
def test_another_disk_is_refused_until_its_note_is_deleted(slot, first, later):
    slot.insert(first), slot.check()
    slot.insert(later), slot.check(host="lab8")
    with refused() as raised:
        slot.check()
    assert "SPARE" not in str(raised.value) and "HOME" not in str(raised.value)
    Path(raised.value.hint.rpartition("delete ")[2].removesuffix(".")).unlink()
    slot.check()


def test_a_kernel_may_show_more_or_less_of_a_disk(slot):
    slot.insert(SPARE), slot.check()
    slot.insert({}), slot.check()
    slot.insert(SPARE | {"serial": "1"}), slot.check()


def test_a_partition_goes_by_its_disk_and_its_number(slot):
    slot.insert(SPARE, partition=1), slot.check()
    slot.insert(SPARE, partition=1), slot.check()
    for disk, partition in ((HOME, 1), (SPARE, 2), (SPARE, 0)):
        slot.insert(disk, partition=partition)
        with refused():
            slot.check()


def test_a_virtual_device_may_be_made_anew(slot):
    slot.insert({"dm/uuid": "1"}, "virtual"), slot.check()
    slot.insert({"dm/uuid": "2"}, "virtual"), slot.check()


def test_a_disk_that_sysfs_does_not_show_is_refused(slot):
    (slot.folder / "sdb").write_text("0x8 0x10")
    with pytest.raises(HostError, match="cannot tell which disk"):
        slot.check()
    known_disks.check(None, "", ["/dev/disk/by-id/spare"])


def test_busybox_finds_the_same_identity(slot):
    slot.insert(SPARE, partition=1), slot.check()
    script = known_disks._IDENTITY.format(path=shlex.quote(slot.path), serials=" ".join(known_disks.SERIALS))
    applets = 'cat() { busybox cat "$@"; }; tr() { busybox tr "$@"; }'
    found = subprocess.check_output(["busybox", "sh", "-c", applets + script], text=True)
    assert "naa.SPARE" in found and found == known_disks._note_of("lab7", slot.path).read_text()


def test_on_this_host_no_hook_runs_with_another_disk(slot, bench):
    keys = {"setup": "echo >> ran", "command": "echo 1", "teardown": "echo >> ran", "may_destroy": slot.path}
    slot.insert(SPARE), bench.measure(**keys), bench.measure(**keys)
    slot.insert(HOME)
    with refused():
        bench.measure(**keys)
    assert (bench.folder / "ran").read_text() == "\n" * 4


def test_a_disk_that_appears_during_the_setup_is_checked_only_if_it_is_known(slot, bench):
    def measure_with(disk):
        slot.insert(disk)
        (slot.folder / "sdb").rename(bench.folder / "late")
        bench.measure(setup=f"mv late {shlex.quote(slot.path)}", command="echo 1", may_destroy=slot.path)

    measure_with(HOME), measure_with(SPARE)
    slot.check(host="")
    with refused():
        measure_with(HOME)


def guest_of(slot, kind, **keys):
    """Its machine is this host, where nothing runs but the script that reads a disk's identity."""
    settings = config.load(None, {"guest": {"kind": kind, "host": "lab7", **keys}}, slot.folder).guest
    needs = Requirements(overwritten=() if keys else (slot.path,))
    guest = GUESTS[kind](GuestContext(settings, slot.folder, needs, slot.folder / "private"))
    guest._remote = SimpleNamespace(run=LocalRunner().run, check=lambda *_, **__: "", dropped=False)
    return guest


@pytest.mark.parametrize("in_guest_disks", [False, True])
def test_the_first_kernel_on_a_real_machine_may_already_rename_the_disk(slot, monkeypatch, in_guest_disks):
    keys = {"disks": {"data": {"device": slot.path, "destroy": True}}} if in_guest_disks else {}
    guest, restored = guest_of(slot, "ssh", **keys), []
    installation = SimpleNamespace(name="ours", own_folder="/absent", install=str, removal=str)
    monkeypatch.setattr(ssh, "Installation", lambda *_: installation)
    for name in ("require_image", "prove_identity"):
        monkeypatch.setattr(common_boot_code, name, lambda *_: None)
    guest._default_kernel, guest._restore = lambda patient: None, restored.append
    guest._start = lambda *_: slot.insert(HOME)
    slot.insert(SPARE)
    with refused(), guest.boot(Kernel(SUBJECT, slot.folder / "sys", ""), GuestSetup({}), slot.folder):
        pass
    assert restored


def test_dom0_wipes_no_device_that_has_become_another(slot, monkeypatch):
    guest = guest_of(slot, "xen", disks={"data": {"device": slot.path, "destroy": True}})
    monkeypatch.setattr(initramfs, "initramfs_for", lambda *_: None)
    guest._dom0.provide, guest._disks = lambda *_: "kernel", lambda *_: ([], [])
    guest._remote.check = lambda *_, **__: pytest.fail("the disks were made")
    slot.insert({"md/uuid": "1"}, "virtual"), slot.check(also_virtual=True)
    slot.insert({"md/uuid": "2"}, "virtual")
    with refused():
        guest._create(
            DomainResources("/absent"), Kernel(SUBJECT, slot.folder, ""), GuestSetup({}), slot.folder
        )
