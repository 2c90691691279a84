"""The collector of dmesg, given the outputs of its commands. tests/kernel has a real dmesg."""

import pytest

from bisectperf.errors import CommitError
from bisectperf.measure.collectors.kernel_state import DmesgCollector, find_oops


def test_only_new_lines_count_also_when_the_ring_has_wrapped(tmp_path):
    collector, buffers = DmesgCollector(), ["a\nb\n", "a\nb\n", "a\nb\nb\nc\n", "b\nc\nd\n", "x\n"]
    texts = [collector.after_run(["0\n", buffer], tmp_path.joinpath).texts["dmesg"] for buffer in buffers]
    assert texts == ["a\nb\n", "", "b\nc\n", "d\n", "x\n"]


def test_the_dmesg_of_a_boot_includes_the_warm_up_runs(tmp_path):
    collector = DmesgCollector()
    collector.after_run(["0\n", "a\nb\n"], tmp_path.joinpath)
    assert collector.after_boot(["0\n", "b\nc\n"], tmp_path.joinpath).texts == {"dmesg": "a\nb\nc\n"}


def test_an_oops_fails_the_run_and_is_kept(tmp_path):
    with pytest.raises(CommitError, match="had an oops during the run: Oops: 0002") as raised:
        DmesgCollector().after_run(["0\n", "Oops: 0002\n"], tmp_path.joinpath)
    assert (raised.value.log.name, raised.value.log.read_text()) == ("dmesg.txt", "Oops: 0002\n")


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
def test_an_oops_is_told_from_other_lines(line, is_oops):
    assert bool(find_oops(f"{line}\n", taint=0)) == is_oops
    assert find_oops(f"{line}\n", taint=128)
