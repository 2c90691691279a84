"""When a report says that the runs have measured QEMU."""

import json
from dataclasses import replace

import pytest

from bisectperf.journal import Trail
from bisectperf.model import QemuLoad, Sample
from tests.support.journals import Story

CALM = QemuLoad(vcpus=1.0, own_threads=0.02, busiest_own_thread=0.01)


def told(folder, load_of, **fields):
    story = Story(folder).bisect()
    story.trail = Trail(folder=folder)
    for record in story.records:
        story.trail.add(
            replace(record, qemu_load=load_of(record), **fields) if isinstance(record, Sample) else record
        )
    return story


@pytest.mark.parametrize(
    ("load", "limited"),
    [
        (CALM, False),
        (QemuLoad(0.05, 0.1, 0.06), False),  # both wait for a slow device
        (QemuLoad(4.0, 0.7, 0.5), False),
        (QemuLoad(4.0, 1.4, 0.95), True),
        (QemuLoad(0.3, 0.7, 0.4), True),  # one request at a time, most of it spent in QEMU
    ],
)
def test_by_load(tmp_path, load, limited):
    story = told(tmp_path, lambda _: load)
    for name in ("text", "email"):
        assert ("measure QEMU more than the kernel" in story.flowing(name)) == limited
    assert json.loads(story("json"))["samples"][0]["qemu_load"]["vcpus"] == load.vcpus


def test_only_the_kernels_that_reach_the_limit_are_named(tmp_path):
    busy = QemuLoad(0.8, 1.25, 0.99)
    text = told(tmp_path, lambda sample: busy if sample.order < 4 else CALM).flowing()
    assert "The runs of v4.11 measure QEMU" in text and "used 125% of a CPU, and the vCPUs 80%" in text


@pytest.mark.parametrize(("busy", "limited"), [(0.97, False), (0.4, True)])
def test_a_guest_with_time_to_spare_under_load_from_the_host(tmp_path, busy, limited):
    story = told(tmp_path, lambda _: CALM, guest_busy=busy)
    assert ("busiest CPU worked only 40% of the time" in story.flowing()) == limited
    assert json.loads(story("json"))["samples"][0]["guest_busy"] == busy
