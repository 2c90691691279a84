import subprocess

import pytest

from bisectperf.errors import HostError
from bisectperf.system import error_lines, process
from tests.support.program import is_alive, wait_until


@pytest.mark.parametrize("ending", ["wait", "exit 0"])
def test_no_child_outlives_its_command(ending):
    result = process.run(["sh", "-c", f"sleep 600 & echo $!; {ending}"], timeout_s=0.5)
    assert result.timed_out == (ending == "wait")
    assert wait_until(lambda: not is_alive(int(result.text)))


def test_a_flood_is_bounded_on_disk_and_in_memory(tmp_path):
    result = process.run(
        ["sh", "-c", "head -c 60000000 /dev/zero; echo end"], timeout_s=60, log=tmp_path / "log"
    )
    for kept in (result.stdout, (tmp_path / "log").read_bytes()):
        assert len(kept) < process.OUTPUT_LIMIT_BYTES + 2 * process.TAIL_BYTES
        assert kept.endswith(b"end\n") and b"bytes left out" in kept


def test_the_users_build_variables_do_not_reach_our_tools(monkeypatch):
    monkeypatch.setenv("KCFLAGS", "-O0")
    assert "KCFLAGS" not in process.output(["env"])


def test_a_missing_program_is_named():
    with pytest.raises(HostError, match="cannot start no-such-program"):
        process.run(["no-such-program"], timeout_s=5)


def test_leftovers_are_ended_by_their_mark_alone():
    ours, theirs = (
        subprocess.Popen(["sleep", "600"], env={process.OWNER_VARIABLE: f"{process.OWNER}-{name}"})
        for name in ("dead", "deadly")
    )
    try:
        assert process.kill_owned_processes(f"{process.OWNER}-dead") == 1
        assert (ours.wait(5), theirs.poll()) == (-9, None)
    finally:
        theirs.kill()
        theirs.wait()


def test_a_log_is_cut_to_its_cause():
    log = "  CC lib/error-inject.o\nb.c:3:1: error: no\n    3 | x\nmake[1]: *** [b.o] Error 1\n  CC c.o\n"
    assert error_lines.cause_of(log) == "b.c:3:1: error: no"
