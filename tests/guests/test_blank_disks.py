"""A job's devices never lead to a disk that the guest itself needs. tests/kernel boots such a guest."""

import contextlib
import string
import subprocess

import pytest

from bisectperf import config
from bisectperf.built_kernel import Kernel
from bisectperf.errors import UsageError
from bisectperf.guests.qemu import disks as qemu_disks
from bisectperf.guests.vm import after_boot
from bisectperf.guests.vm.disks import blank_disks_for_job, devices_of
from bisectperf.measure.suite import benchmark_of
from bisectperf.model import Subject

PREFIXES = {"qemu": "vd", "xen": "xvd"}


def reached(folder, job, kind="qemu", disks=(), **benchmark):
    """Sets up a folder as the guest's /dev. Returns, for each name there, the disk that it leads to."""
    (folder / "job").write_text(job)
    guest = {"scratch": {"size": "64M"}, "disks": {name: {"size": "1M"} for name in disks}}
    settings = config.load(None, {"guest": guest, "benchmark": {"job": "job", **benchmark}}, folder)
    needs = benchmark_of(settings).requirements
    kernel = Kernel(Subject("c0ffee"), folder, "")
    kernel.modules.mkdir()
    blanks = blank_disks_for_job(needs, f"/dev/{PREFIXES[kind]}", len(disks))
    images = {"root": folder / "job", "image": folder / "job"}
    with contextlib.ExitStack() as stack:
        made = qemu_disks.make(
            stack,
            settings.guest,
            blanks,
            "memory",
            kernel=kernel,
            **images,
        )
    names = [f"/dev/{PREFIXES[kind]}{letter}" for letter in string.ascii_lowercase]
    devices = devices_of(made, names.__getitem__, blanks)
    (folder / "dev").mkdir()
    for number, disk in enumerate(made):
        (folder / names[number][1:]).write_text(f"{disk.name or disk.role} {number}")
    (folder / f"{devices.image[1:]}1").write_text("image partition")
    script = after_boot.redirect_devices_script(needs, devices).replace("/dev", f"{folder}/dev")
    subprocess.run(["busybox", "sh", "-c", script], cwd=folder, check=True)
    return {path.name: path.read_text() for path in (folder / "dev").iterdir() if path.is_file()}


@pytest.mark.parametrize("kind", PREFIXES)
@pytest.mark.parametrize(
    ("job", "names"),
    [
        ("filename=/dev/@a", "@a"),
        ("filename=/dev/@b:/dev/@a1:/dev/sdb", "@b @a1 sdb"),
        ("filename=/dev/vda:/dev/xvda", "vda xvda"),
        ("filename=/dev/@h:/dev/@d:/dev/@g1:/dev/@c", "@h @d @g1 @c"),
        ("filename=/dev/@d1", "@d1"),
        ("filename=/dev/@e", "@e"),
        ("directory=/dev/\nfilename=@a:/@b", "@a @b"),
        ("filename=//dev/@a:../dev/@b", "@a @b"),
        ("filename=${BISECTPERF_SCRATCH}/../dev/@a", "@a"),
        ("[b]\nfilename_format=/dev/@$jobname", "@b"),
        ("numjobs=2\ndirectory=/dev\nfilename_format=@a$jobnum", "@a0 @a1"),
        ("opendir=/dev/@b", "@b"),
        ("fio --name=/dev/@a --rw=write", "@a"),
        ("read_iolog=log\nreplay_redirect=/dev/@a", "@a"),
    ],
)
def test_each_name_gets_a_blank_disk_of_its_own(tmp_path, kind, job, names):
    found = reached(tmp_path, job.replace("@", PREFIXES[kind]), kind)
    disks = [found[name] for name in names.replace("@", PREFIXES[kind]).split()]
    assert all(disk.startswith("blank") for disk in disks) and len(set(disks)) == len(disks)


def test_a_name_below_the_benchmarks_directory(tmp_path):
    assert reached(tmp_path, "filename=vda", directory="/dev")["vda"].startswith("blank")


@pytest.mark.parametrize(
    "job", ["opendir=/dev", "read_iolog=log", "numjobs=$ncpus\nfilename_format=/dev/vdd$jobnum"]
)
def test_where_the_names_are_unknown_the_guests_own_disks_have_none(tmp_path, job):
    assert reached(tmp_path, job, disks=["data"]) == {"vdc": "data 2"}


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("filename=/dev/vdc:/dev/vdd1", {"vdc": "fast 2", "vdd": "slow 3", "vdd1": None}),
        ("filename=/dev/vda:/dev/vdc", {"vda": "blank 4", "vdc": "fast 2"}),
        ("filename=/dev/nvme0n1:/dev/vdd", {"nvme0n1": "blank 2", "vdd": "fast 3"}),
    ],
)
def test_the_name_of_a_declared_disk_means_that_disk(tmp_path, job, expected):
    found = reached(tmp_path, job, disks=["fast", "slow"])
    assert {name: found.get(name) for name in expected} == expected


def test_more_disks_than_a_guest_has_letters_for(tmp_path):
    with pytest.raises(UsageError, match="need 26 disks"):
        reached(tmp_path, "filename=" + ":".join(f"/dev/sd{letter}" for letter in string.ascii_lowercase))
