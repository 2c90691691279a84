"""What the kernel's own Kconfig makes of two configs. Nothing is compiled but Kconfig itself."""

import contextlib

import pytest

from bisectperf import config
from bisectperf.journal import State
from bisectperf.measure.testbed import Testbed
from bisectperf.progress import Progress
from bisectperf.system.git.repository import Repository

pytestmark = pytest.mark.kernel

GOOD = "CONFIG_HZ_100=y\nCONFIG_LOG_BUF_SHIFT=16\nCONFIG_BTRFS_FS=y\nCONFIG_NO_SUCH_OPTION=y\n"
BAD = "CONFIG_HZ_1000=y\nCONFIG_LOG_BUF_SHIFT=18\nCONFIG_CGROUPS=y\nCONFIG_CGROUP_FAVOR_DYNMODS=y\n"


def test_only_the_options_that_a_person_sets_differ(linux, tmp_path):
    (tmp_path / "good").write_text(GOOD + "CONFIG_VIRTIO_BLK=m\n")
    (tmp_path / "bad").write_text(BAD + "# CONFIG_VIRTIO_BLK is not set\n")  # the guest needs that on both
    settings = config.load(None, {"good.config": "good", "bad.config": "bad"}, tmp_path)
    repository = Repository(linux)
    commit = repository.resolve("source")
    with contextlib.closing(Testbed(settings, repository, State(tmp_path), Progress(), ends=[commit])) as bed:
        found = bed.builder.option_differences(commit, settings.bad.config)
    assert found.set_alike == ("CONFIG_VIRTIO_BLK",)
    options = {one.name.removeprefix("CONFIG_"): one for one in found.options}
    assert {name: (one.old, one.new) for name, one in options.items()} == {
        "HZ_1000": ("n", "y"),
        "LOG_BUF_SHIFT": ("16", "18"),
        "BTRFS_FS": ("y", "n"),  # and none of the many that it selects
        "CGROUPS": ("n", "y"),
        "CGROUP_FAVOR_DYNMODS": ("n", "y"),
    }
    assert {one[1:] for one in options["HZ_1000"].undo} == {("CONFIG_HZ_100", "y"), ("CONFIG_HZ_1000", "n")}
