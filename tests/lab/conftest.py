import pytest
import yaml

from bisectperf.guests.vm import after_boot
from tests.lab.host import Host
from tests.support.kernels import SLOW, at_boot, kept_folder, marker, plant

JOB = "[null]\nfilename=/dev/nullb0\ndirect=1\nrw=randread\nsize=1g\nruntime=2\ntime_based=1\n"
# What every back end needs, so that all of them end up with the same kernels.
OPTIONS = """
    SERIAL_8250 SERIAL_8250_CONSOLE VIRTIO_MENU VIRTIO_PCI VIRTIO_BLK VIRTIO_NET HW_RANDOM HW_RANDOM_VIRTIO
    KEXEC BLK_DEV_INITRD
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """Not yet running."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(kept_folder()))
        yield Host(tmp_path_factory.mktemp("host"))


@pytest.fixture(scope="session")
def history(linux):
    """The commits by name. The one in the middle, which a search tries first, panics."""
    edits = {
        "first": [marker(1)],
        "second": [marker(2)],
        "panics": [marker(2), at_boot('panic("planted")')],
        "mended": [marker(3)],
        "slow": [marker(3), SLOW],
        "new": [marker(4), SLOW],
        "hangs": [marker(4), SLOW, at_boot("for (;;)")],
    }
    return dict(zip(["old", *edits], plant(linux, "lab", list(edits.items())), strict=True))


@pytest.fixture(scope="session")
def configure(linux):
    def write(folder, **guest):
        options = {
            **after_boot.USER_SPACE,
            **dict.fromkeys(OPTIONS.split(), "y"),
            "LOCALVERSION": "-bisectperf",
        }
        settings = {
            "tree": str(linux),
            "build": {"fragments": ["tiny", "xen", "dm-cache"], "options": options},
            "guest": guest,
            "benchmark": {"job": "job.fio"},
        }
        (folder / "job.fio").write_text(JOB)
        (folder / "bisectperf.yaml").write_text(yaml.safe_dump(settings))
        return folder / "bisectperf.yaml"

    return write
