"""How the keys of one kind of back end behave under another."""

import subprocess
import sys

import pytest

from bisectperf import config
from bisectperf.config import all_keys
from bisectperf.errors import UsageError

SSH = {"kind": "ssh", "host": "lab"}


@pytest.mark.parametrize(
    ("guest", "message"),
    [
        (SSH | {"memory": "2G"}, "`memory` belongs to `kind: qemu`, but the kind is ssh"),
        ({"host": "lab"}, "`host` belongs to `kind: xen`, but the kind is qemu"),
        ({"kind": "xen", "scratch": {"backing": "file"}}, "`backing` belongs to `kind: qemu`"),
        ({"disks": {"a": {"size": "1G", "volume_group": "vg"}}}, "`volume_group` belongs to `kind: xen`"),
        (SSH | {"disks": {"a": {"size": "1G"}}}, "`size` belongs to `kind: qemu`"),
        (SSH | {"memory": "2G", "hots": "lab"}, "unknown key `guest.hots`"),
    ],
)
def test_a_key_of_another_kind_is_refused(guest, message):
    with pytest.raises(UsageError, match=message):
        config.load(None, {"guest": guest})


def test_a_key_of_another_kind_may_be_at_its_default():
    every_key = all_keys.model()().model_dump(mode="json")
    every_key["guest"] |= SSH | {"memory": "1G"}
    assert config.restore(every_key | {"folder": "/"}).guest == config.load(None, {"guest": SSH}).guest


def test_the_settings_need_none_of_the_heavy_modules():
    """Reports read the roles of the keys."""
    script = "import sys; from bisectperf.config import all_keys; all_keys.model(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"fabric", "paramiko", "numpy", "scipy", "git"}
