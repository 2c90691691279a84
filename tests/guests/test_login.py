"""What the user is told when a guest stops answering."""

import os

import pytest

from bisectperf.errors import CommitError
from bisectperf.guests.vm import login
from bisectperf.guests.vm.login import Console
from bisectperf.system.ssh.fabric_client import ConnectionLost
from tests.support.program import wait_until


@pytest.mark.parametrize("line", ["Out of memory: Killed process 65 (dropbear)", "all is well"])
def test_a_lack_of_memory_is_named(tmp_path, line):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as stream, os.fdopen(writing, "wb", buffering=0) as guest:
        console = Console(stream, tmp_path / "console.log")
        guest.write(f"{line}\n".encode())
        wait_until(console.last_line)
        with pytest.raises(CommitError) as raised, login.explaining_failures("boot", console, lambda: None):
            raise ConnectionLost("the connection was dropped")
    assert ("more guest.memory" in str(raised.value)) == ("memory" in line)


WARNING = """\
[    0.000000] WARNING: CPU: 0 PID: 0 at arch/x86/kernel/fpu/xstate.c:606 harmless+0x85a/0xb19
[    0.000000] RIP: 0010:harmless+0x85a/0xb19
[    0.000000] ---[ end trace 0000000000000000 ]---
"""
STALL = "rcu: INFO: rcu_sched self-detected stall on CPU\nRIP: 0010:slow+0x1/0x9\n"
SURVIVED = {
    "nothing": "",
    "a warning": WARNING,
    "a stall": STALL,
    "a soft lockup": "watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [fio:80]\nRIP: 0010:slow+0x1/0x9\n",
    "a sleep": "BUG: sleeping function called from invalid context at mm/slab.h:421\n",
    "scheduling": "BUG: scheduling while atomic: fio/80/0x00000002\nRIP: 0033:0x7f01\n",
    "a bad page": "BUG: Bad page state in process fio  pfn:01234\n",
    "a program's trap": "traps: fio[80] general protection fault ip:4011 sp:7ffc error:0 in fio\n",
    "a program's opcode": "traps: fio[80] trap invalid opcode ip:4011 sp:7ffc error:0 in fio\n",
}
PANIC = "Kernel panic - not syncing: Fatal exception"


def cause_after(text, tmp_path):
    """What is said of a guest that prints this and is gone."""
    (tmp_path / "printed").write_text(text)
    with (tmp_path / "printed").open("rb") as stream:
        console = Console(stream, tmp_path / "console.log")
    console.wait_for_end(60)
    with pytest.raises(CommitError) as raised, login.explaining_failures("boot", console, lambda: None):
        raise ConnectionLost("the connection was dropped")
    return str(raised.value)


@pytest.mark.parametrize("survived", SURVIVED.values(), ids=list(SURVIVED))
class TestWhatTheKernelSurvivedIsNotTheCause:
    def test_of_a_reset(self, tmp_path, survived):
        cause = cause_after(f"{survived}smp: Bringing up secondary CPUs ...\n", tmp_path)
        assert cause == "the guest reset itself after: smp: Bringing up secondary CPUs ..."

    @pytest.mark.parametrize(
        "oops", ["Oops: 0002 [#1] SMP", "divide error: 0000 [#1] SMP", "int3: 0000 [#1] PREEMPT SMP NOPTI"]
    )
    def test_of_an_oops(self, tmp_path, survived, oops):
        crash = f"{oops}\nCPU: 1 PID: 1\nRIP: 0010:guilty+0x4/0x20\n{PANIC}\n---[ end {PANIC} ]---\n"
        cause = cause_after(survived + crash, tmp_path)
        assert cause.splitlines() == [oops, "RIP: 0010:guilty+0x4/0x20", PANIC]

    @pytest.mark.parametrize(
        "bug",
        ["BUG: kernel NULL pointer dereference, address: 0000000000000008", "kernel BUG at mm/slub.c:9!"],
    )
    def test_of_a_fatal_bug(self, tmp_path, survived, bug):
        lines = [bug, "Oops: 0000 [#1] SMP", "RIP: 0010:guilty+0x4/0x20", PANIC]
        assert cause_after(survived + "\n".join(lines), tmp_path).splitlines() == lines
