"""The machine that QEMU is asked for. The real QEMU must accept each one."""

import json
import platform
import subprocess
from pathlib import Path

import pytest

from bisectperf import config
from bisectperf.errors import UsageError
from bisectperf.guests import GUESTS, GuestContext
from bisectperf.guests.qemu.command_line import drive_arguments
from bisectperf.guests.vm.disks import Disk
from bisectperf.kernel_requirements import Requirements


def settings_of(**keys):
    return config.load(None, {"guest": keys}).guest


def guest_of(**keys):
    context = GuestContext(settings_of(**keys), Path(), Requirements(), Path())
    return GUESTS["qemu"](context)


def cpus_in_real_qemu(**keys):
    """The socket, core, thread and node of each vCPU."""
    words = guest_of(accelerator="tcg", **keys).describe()[0].split()
    shape = [
        f"{flag} {words[at + 1]}"
        for at, flag in enumerate(words)
        if flag in ("-smp", "-m", "-object", "-numa")
    ]
    argv = f"qemu-system-x86_64 -nodefaults -display none -S -qmp stdio {' '.join(shape)}".split()
    asked = "".join(f'{{"execute": "{name}"}}\n' for name in ("qmp_capabilities", "query-cpus-fast"))
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as qemu:
        print(asked, file=qemu.stdin, flush=True)
        answers = [json.loads(qemu.stdout.readline()) for _ in range(3)]
        qemu.kill()
    names = ("socket-id", "core-id", "thread-id", "node-id")
    return ["".join(str(cpu["props"].get(name, 0)) for name in names) for cpu in answers[-1]["return"]]


@pytest.mark.parametrize(
    ("keys", "places"),
    [
        ({}, "0000 0100"),
        ({"pin": "0"}, "0000 0100"),
        ({"clock": "instructions"}, "0000"),
        ({"topology": {"cores": 1}}, "0000"),
        ({"cpus": 3}, "0000 0100 0200"),
        ({"topology": {"cores": 2, "threads": 2}}, "0000 0010 0100 0110"),
        ({"cpus": 4, "topology": {"sockets": 2}}, "0000 0100 1000 1100"),
        ({"cpus": 3, "topology": {"nodes": 3}}, "0000 1001 2002"),
        ({"cpus": 4, "topology": {"sockets": 1, "nodes": 2}}, "0000 0100 0201 0301"),
        ({"topology": {"sockets": 4, "cores": 1, "nodes": 2}}, "0000 1000 2001 3001"),
    ],
)
def test_topologies(keys, places):
    assert cpus_in_real_qemu(**keys) == places.split()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cpus": 3, "topology": {"threads": 2}}, "multiple of 2"),
        ({"cpus": 4, "topology": {"cores": 2}}, "makes 2 vCPUs, and `cpus` is 4"),
        ({"topology": {"sockets": 3, "nodes": 2}}, "nodes must be of equal size"),
        ({"topology": {"sockets": 1, "cores": 3, "nodes": 2}}, "nodes must be of equal size"),
        ({"topology": {"sockets": 16, "cores": 16}}, "the limit is 255"),
        ({"pin": "0", "topology": {"cores": 2}}, "too few for 2 vCPUs"),
        ({"kind": "xen", "topology": {"cores": 2}}, "belongs to `kind: qemu`"),
    ],
)
def test_impossible_topologies(keys, message):
    with pytest.raises(UsageError, match=message):
        settings_of(**keys)


def test_a_kernel_gets_the_options_that_it_needs_to_see_the_topology():
    assert not {"ACPI", "SMP", "NUMA"} & guest_of(cpus=4).requirements.kconfig.keys()
    assert {"ACPI", "SMP", "NUMA"} <= guest_of(topology={"nodes": 2}).requirements.kconfig.keys()


def test_under_kvm_each_measured_disk_has_an_iothread_and_a_queue_for_each_vcpu():
    keys = {"cpus": 4, "disks": {"data": {"size": "1G"}}}
    command = guest_of(**keys).describe()[0]
    assert "drive=disk1,iothread=io1,num-queues=4" in command and "drive=disk2,iothread=io2," in command
    assert "iothread" not in guest_of(accelerator="tcg", **keys).describe()[0]


@pytest.mark.parametrize(
    ("disk", "time"),
    [
        ({}, 1),
        ({"cache": "writeback"}, 1),
        ({"backing": "file"}, 1),
        ({"backing": "file", "cache": "none"}, 0),
        ({"backing": "file", "cache": "none", "flush_time": "5ms"}, 5),
        ({"flush_time": 0}, 0),
    ],
)
def test_a_flush_takes_time_unless_it_reaches_the_hosts_storage(disk, time):
    guest = guest_of(scratch=disk, disks={"data": {"size": "1G", **disk}})
    choices = guest.default_choices()
    assert choices["flushes"] == f"{time} ms on the scratch disk, {time} ms on data"
    assert guest.describe()[0].count(f"latency-ns={time * 500_000},") == (3 if time else 0)


@pytest.mark.parametrize("writes", ["kept", "dropped"])
def test_in_real_qemu_every_flush_waits_and_no_read_or_write_does(tmp_path, writes):
    (file := tmp_path / "a, disk").write_bytes(bytes(1 << 20))
    disk = Disk("scratch", str(file), writes, flush_time_s=0.001, size_bytes=1 << 20)
    argv = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-S", "-qmp", "stdio"]
    argv += ["-device", "virtio-blk-pci,drive=d", *drive_arguments(disk, "d")]
    argv[-1] += ",children.1.image.log.node-name=slow"
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as qemu:

        def ask(name, **arguments):
            print(json.dumps({"execute": name, "arguments": arguments}), file=qemu.stdin, flush=True)
            return json.loads(next(line for line in qemu.stdout if line.startswith('{"return"')))["return"]

        def waits(request):
            """Whether it has written to the null disk that has the latency."""
            ends = []
            for command in ("length", request):
                ask("human-monitor-command", **{"command-line": f'qemu-io d "{command}"'})
                nodes = ask("query-blockstats", **{"query-nodes": True})
                ends += [one["stats"]["wr_highest_offset"] for one in nodes if one["node-name"] == "slow"]
            return ends[1] > ends[0]

        try:
            ask("qmp_capabilities")
            waits("write 0 4k")
            requests = ["write -P 7 0 4k", "flush", "flush", "write -z 4k 4k", "read 0 4k", "flush"]
            assert [*filter(waits, requests)] == ["flush"] * 3
        finally:
            qemu.kill()
    assert file.read_bytes()[:4096] == (b"\7" if writes == "kept" else b"\0") * 4096


def test_pinning_does_not_rest_on_the_names_of_threads():
    assert "debug-threads" not in guest_of(pin="0").describe()[0]


def test_an_arm64_host_builds_and_boots_its_own_architecture(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert config.load(None).arch == "arm64"
    assert config.load(None, {"arch": "x86_64"}).arch == "x86_64"
    assert config.load(None, {"guest": {"kind": "ssh", "host": "lab"}}).arch == "x86_64"
