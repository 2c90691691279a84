"""Which other guests are tried, and in which order."""

import pytest

from bisectperf import config
from bisectperf.model import QemuLoad, Sample, Subject
from bisectperf.session import other_guests

SYNCS = {"disk.vdb.writes": 900.0}
CONFIG, CPUS, MEMORY, DISK = "build.fragments", "guest.cpus", "guest.memory", "guest.scratch.iops"
FILES, NODES = "guest.scratch.file_system", "guest.topology.nodes"


@pytest.fixture(autouse=True)
def host(monkeypatch):
    monkeypatch.setattr(other_guests.platform, "release", lambda: "none")
    monkeypatch.setattr(other_guests.host, "cpu_count", lambda: 64)


def chosen(keys=(), text="", counters=(), cpus=1.0, is_built=True):
    settings = config.load(None, {"benchmark.line": "true", **dict(keys)})
    load = QemuLoad(cpus, 0, 0)
    run = Sample(Subject("a"), "", "", "", 0, "ends", 1, seconds=2, counters=dict(counters), qemu_load=load)
    return [guest.keys for guest in other_guests.choose(settings, [text], [run], is_built)]


@pytest.mark.parametrize(
    ("case", "order"),
    [
        ({}, [CPUS, MEMORY, CONFIG]),
        ({"counters": SYNCS}, [DISK, CPUS, MEMORY, CONFIG, FILES, FILES]),
        ({"counters": {"vmstat.pgfault": 1e6, "vmstat.pgalloc_dma32": 1e6}}, [MEMORY, CPUS, CONFIG, NODES]),
        ({"cpus": 1.9}, [CPUS, MEMORY, CONFIG, NODES]),
        ({"text": "numactl -i all ./malloc1"}, [MEMORY, CPUS, NODES, CONFIG]),
        ({"text": "fio job", "counters": {"disk.vdc.reads": 1e4}}, [DISK, CPUS, MEMORY, CONFIG]),
        ({"is_built": False}, [CPUS, MEMORY]),
        ({"keys": {"guest.memory": "1G", "guest.pin": "0-1", "build.config": "defconfig"}}, []),
        ({"keys": {"guest.clock": "instructions", "build.fragments": ["tiny"]}}, [MEMORY]),
        ({"keys": {"guest.kind": "xen"}, "counters": SYNCS, "cpus": 2}, [CPUS, MEMORY, CONFIG]),
        ({"keys": {"guest.kind": "ssh", "guest.host": "lab"}}, []),
    ],
)
def test_the_order_follows_the_line_and_the_runs(case, order):
    assert [NODES if NODES in keys else next(iter(keys)) for keys in chosen(**case)] == order


def test_the_slow_disk_leaves_a_run_bearable():
    assert [chosen(counters={"disk.vdb.reads": count})[0][DISK] for count in (900, 2e5)] == [100, 10_000]


def test_the_hosts_own_config_is_preferred(monkeypatch):
    monkeypatch.setattr(other_guests.os, "access", lambda path, mode: True)
    assert chosen()[-1] == {"build.config": "/boot/config-none"}


def test_the_users_fragments_stay_and_win():
    settings = config.load(None, {"benchmark.line": "true", "build.fragments": ["xfs"], "guest.cpus": 2})
    keys = {CONFIG: ["distribution"], CPUS: 4}
    assert other_guests.overrides(keys, settings) == {CONFIG: ["distribution", "xfs"]}
