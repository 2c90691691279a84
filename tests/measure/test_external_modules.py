"""Which external modules are loaded for the user, and which are left to their commands."""

import pytest

from bisectperf.errors import CommitError
from bisectperf.measure.external_modules import ExternalModules
from bisectperf.system.machine import LocalRunner, Machine


@pytest.fixture
def machine(tmp_path):
    """Its modprobe only notes the names, and `cat` shows them as /proc/modules does."""
    scripts = {"modprobe": '[ $1 != broken ] && echo "$1 4096 0" | tr - _ >> loaded', "cat": "grep . loaded"}
    for name, script in (scripts | {"dmesg": "echo Unknown symbol"}).items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    folder = str(tmp_path)
    return Machine(LocalRunner(), folder, folder, folder, env={"PATH": f"{folder}:/usr/bin:/bin"})


@pytest.mark.parametrize(
    ("setup", "loaded"),
    [
        ("modprobe null_blk; ls spl; modprobe -r zfs", ["spl", "zfs", "my_nic"]),
        ("sudo modprobe zfs zfs_arc_max=1000", ["my_nic"]),
        ("echo 'options my_nic queues=2' > /etc/modprobe.d/nic.conf", ["spl", "zfs"]),
    ],
)
def test_a_folder_that_the_user_loads_is_left_alone_but_must_be_there(machine, tmp_path, setup, loaded):
    modules = ExternalModules([["spl", "zfs"], ["my-nic"]], lambda: [setup])
    modules.load(machine)
    assert (tmp_path / "loaded").read_text().split()[::3] == loaded
    if len(loaded) < 3:
        with pytest.raises(CommitError, match=r"module (zfs|my-nic) is not loaded"):
            modules.check(machine, tmp_path)
    machine.check("modprobe zfs && modprobe my-nic", "loading")
    modules.check(machine, tmp_path)


def test_one_that_does_not_load_fails_the_boot(machine):
    with pytest.raises(CommitError, match="broken does not load: Unknown symbol") as raised:
        ExternalModules([["broken"]], list).load(machine)
    assert raised.value.stage == "boot"
