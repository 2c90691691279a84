"""Where the names in a profile come from."""

import subprocess

import pytest

from bisectperf.errors import HostError
from bisectperf.measure.collectors.stacks import symbols
from bisectperf.measure.collectors.stacks.collector import StackCollector

HIDDEN = "0000000000000000 T work\n"
RECORDED = "run cpu-clock 1 1 1 0 0\nname 1 fio\n1 100010000000000 0\n3 ffffffff81000010 9\nend\n"


@pytest.mark.parametrize(
    "function", ["__nfs_find_lock_context", "__kernel_text_address", "_free_context_end"]
)
@pytest.mark.parametrize(
    "mark", ["_stext", "_text", "_sinittext", "__sched_text_start", "__irqentry_text_end"]
)
def test_a_function_is_told_from_the_mark_of_a_section(function, mark):
    listing = f"ffffffff81000000 T before\nffffffff81000100 t {function}\nffffffff81000108 T {mark}\n"
    assert symbols.of_kernel(listing).name(0xFFFFFFFF81000110) == function


@pytest.mark.parametrize(("booted", "seen"), [(True, "1"), (False, "2")])
def test_addresses_are_shown_only_while_they_are_read_and_never_on_this_host(tmp_path, booted, seen):
    (tmp_path / "stacks").touch()
    (switch := tmp_path / "switch").write_text("2\n")
    command = StackCollector(str(tmp_path), tmp_path / "symbols", booted=booted).commands[0]
    command = command.replace("/proc/sys/kernel/kptr_restrict", str(switch))
    command = command.replace("' [tTwW] ' /proc/kallsyms", f". {switch}")
    assert subprocess.check_output(["sh", "-c", command], text=True) == f"{seen}\n"
    assert switch.read_text() == "2\n"


def test_the_system_map_serves_only_for_a_kernel_that_has_not_moved(tmp_path):
    (tmp_path / "symbols").write_text("ffffffff81000000 T work\n")
    (tmp_path / "config").write_text("CONFIG_RANDOMIZE_BASE=y\n")
    collector = StackCollector("/run", tmp_path / "symbols", booted=True)
    assert "fio;work" in collector.after_run([HIDDEN, "rw nokaslr", RECORDED], None).texts["cpu_stacks"]
    with pytest.raises(HostError, match="KASLR"):
        collector.after_run([HIDDEN, "rw", RECORDED], None)
