"""The kernel's messages, with a `dmesg` that prints a file. tests/kernel has the real one."""

import os
from dataclasses import replace

import pytest

from bisectperf.collectors.kernel_state import Witness
from bisectperf.system.machine import LocalRunner, Machine


@pytest.fixture
def look(bench):
    bench.write("bin/dmesg", "#!/bin/sh\ncat log").chmod(0o755)
    folder = str(bench.folder)
    machine = Machine(LocalRunner(), folder, folder, folder, {"PATH": f"{folder}/bin:{os.environ['PATH']}"})
    witness = Witness(machine, kernel=True, counters=True)

    def seen(log):
        bench.write("log", log)
        return witness.look()

    return seen


def test_only_new_messages_count_also_when_the_ring_has_wrapped(look):
    logs = ["a\nb\n", "a\nb\n", "a\nb\nb\nc\n", "b\nc\nd\n", "x\n"]
    assert [look(log).messages for log in logs] == ["a\nb\n", "", "b\nc\n", "d\n", "x\n"]


@pytest.mark.parametrize(
    ("line", "is_oops"),
    [
        ("[   12.345678] Oops: 0002 [#1] SMP", True),
        ("<2>[    1.5][  T12] kernel BUG at fs/inode.c:1!", True),
        ("BUG: unable to handle page fault for address: 0000000000001000", True),
        ("general protection fault, probably for non-canonical address", True),
        ("[    3.1] traps: a.out[70] general protection fault ip:1 sp:2", False),
        ("[    0.0] Command line: oops=panic", False),
    ],
)
def test_an_oops_is_told_from_other_messages(look, line, is_oops):
    seen = look(f"{line}\n")
    assert bool(replace(seen, taint=0).oops) == is_oops
    assert replace(seen, taint=128).oops
    assert "/" in seen.mounts and "/proc" not in seen.mounts
