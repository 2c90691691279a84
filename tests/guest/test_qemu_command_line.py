"""The machine that QEMU is asked for. The real QEMU must accept each one."""

import json
import platform
import subprocess
from pathlib import Path

import pytest

from bisectperf import config
from bisectperf.errors import UsageError
from bisectperf.guest import GUESTS, GuestContext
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


def test_pinning_does_not_rest_on_the_names_of_threads():
    assert "debug-threads" not in guest_of(pin="0").describe()[0]


def test_an_arm64_host_builds_and_boots_its_own_architecture(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert config.load(None).arch == "arm64"
    assert config.load(None, {"arch": "x86_64"}).arch == "x86_64"
    assert config.load(None, {"guest": {"kind": "ssh", "host": "lab"}}).arch == "x86_64"
