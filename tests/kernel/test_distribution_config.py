"""A bisection with Debian's own config, of whose 4,000 modules the guest loads a few."""

import lzma
from pathlib import Path

import pytest
import yaml

from bisectperf.builders.kbuild import makefiles
from bisectperf.journal import State
from bisectperf.options import kconfig_file
from bisectperf.system import known_folders
from bisectperf.system.arch import X86_64
from tests.kernel.test_defaults import tree_of
from tests.support.kernels import marker, plant
from tests.support.program import bisectperf

pytestmark = pytest.mark.defaults

CONFIG = Path("/usr/src/linux-config-6.1/config.amd64_none_amd64.xz")
JOB = "[job]\nfilename=${VOLUME}\ndirect=1\nrw=randread\nruntime=5\ntime_based=1\n"
SETUP = [
    "modprobe dm-thin-pool",  # with four that it depends on, and dm-mod
    "ip link add nothing type dummy",  # the kernel asks for an alias, rtnl-link-dummy
    'DM_DISABLE_UDEV=1 dmsetup create zero --table "0 2097152 zero"',  # and for a name, dm-zero
]
ZERO = "drivers/md/dm-zero.c"
NEEDS_MORE = (ZERO, "char **argv)\n{\n", '\tif (request_module("crc7"))\n\t\treturn -ENOENT;\n')
SLOW = (ZERO, "struct bio *bio)\n{\n", "\tudelay(1000);\n")
UNLOADED = ["fs/xfs/xfs_log.c", "sound/core/pcm.c", "drivers/usb/core/hub.c", "drivers/md/raid1.c"]


def edits_at(number):
    """Of 64 commits, 8 change the image, and 2 a module that is loaded."""
    edits = [(UNLOADED[n % 4], "*/\n", f"int planted_{n};\n") for n in range(number + 1) if n != 43]
    edits += [marker(number // 8), (ZERO, "#include <linux/init.h>\n", "#include <linux/delay.h>\n")]
    return edits + [NEEDS_MORE] * (number >= 21) + [SLOW] * (number >= 43)


def test_only_the_modules_that_the_guest_loads_are_built(tmp_path, monkeypatch):
    tree, cache = tree_of("6.1"), tmp_path / "cache/bisectperf"
    cache.mkdir(parents=True)
    (cache / "ccache").symlink_to(known_folders.cache_folder("ccache"))  # the first build must be one
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache.parent))
    ids = plant(tree, "modular", [(f"Commit {number}", edits_at(number)) for number in range(65)])[1:]
    (tmp_path / "debian.config").write_bytes(lzma.decompress(CONFIG.read_bytes()))
    (tmp_path / "job.fio").write_text(JOB)
    settings = {
        "build": {"config": "debian.config"},
        "guest": {"memory": "512M", "scratch": {"size": "64M"}, "programs": ["dmsetup"]},
        "benchmark": {"job": "job.fio", "setup": SETUP, "env": {"VOLUME": "/dev/mapper/zero"}},
    }
    (tmp_path / "bisectperf.yaml").write_text(yaml.safe_dump(settings))
    ended = bisectperf(
        "run", "--tree", tree, "--good", ids[0], "--bad", ids[-1], cwd=tmp_path, timeout_s=14400
    )
    print(ended.err, ended.out)
    assert ended.status == 0 and f"first bad commit is {ids[43]}" in ended.out
    assert "a file of this kernel: 10 of 64." in ended.err

    trail = State(tmp_path / ".bisectperf").read()
    assert not trail.failures and {"rtnl-link-dummy", "dm-zero", "crc7"} <= trail.wanted_modules()
    assert {"dm_zero", "dm_bufio", "dummy"} <= set(trail.samples[0].modules)
    assert trail.summary.culprits[0].revert and trail.profiles
    # The end that is built first, with the further builds for the modules that its guest asks for.
    builds = [build for build in trail.builds if build.subject == trail.builds[0].subject]
    (source,) = cache.glob("work/*/source")
    everything = makefiles.read(source, X86_64, kconfig_file.read(trail.folder / builds[0].folder / "config"))
    compiled = sum(build.objects for build in builds)
    total = everything.count + len(everything.modules)  # make compiles a .mod.c for each
    print(f"The first kernel took {compiled:,} objects, and its config has {total:,}.")
    assert 2000 < compiled <= total / 5
