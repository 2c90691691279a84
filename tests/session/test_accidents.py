"""Accidents of a night: none skips a commit or gives a sample, and each message says what has happened."""

import math
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from bisectperf import config
from bisectperf.cli import progress
from bisectperf.errors import TransientError
from bisectperf.measure import runs as benchmark_runs
from bisectperf.model import Sample, Subject
from bisectperf.session.planner_input import run_timeout_s
from tests.builders.test_kbuild import Toy
from tests.session.test_failure_policy import on_commits, skipped
from tests.support.program import wait_until
from tests.support.repos import line

ONCE = 'mkdir "$BISECTPERF_CONFIG_DIR/once" 2> /dev/null'


@pytest.mark.parametrize("number", [0, 3, 4])
def test_one_flaky_build_is_not_final(project, number):
    planted = project(parents=line(8), culprit=4)
    planted.write("before-build", on_commits(planted, [number], f"if {ONCE}; then exit 6; fi"))
    planted.assert_found(planted.run())
    assert not skipped(planted)


def test_a_build_that_failed_all_night_is_tried_on_resume(project):
    planted = project(parents=line(8), culprit=4)
    planted.write("before-build", on_commits(planted, [2, 3], "echo 'error: no network'; exit 6"))
    assert planted.run().status == 4
    assert sum(commit in planted.ids[2:4] for commit in planted.counted("builds")) == 3
    planted.write("before-build", "")
    planted.assert_found(planted("resume"))


@pytest.mark.parametrize("removal", ["find {} -type f -delete", "rm -rf {}"])
@pytest.mark.parametrize("hook", ["before-build", "before-run"])
def test_an_emptied_cache_skips_nothing(project, hook, removal):
    planted = project(parents=line(8), culprit=4)
    home = "$BISECTPERF_CONFIG_DIR" if hook == "before-build" else "."
    emptying = removal.format(f'"{home}/.bisectperf/private"')
    planted.write(hook, on_commits(planted, [3], f'if mkdir "{home}/once"; then {emptying}; fi'))
    ended = planted.run()
    planted.assert_found(ended)
    assert "files were deleted" in ended.err and not skipped(planted)
    assert min(sample["value"] for sample in planted.report()["samples"]) > 450


def test_a_cache_that_is_emptied_under_make_is_not_the_commits_fault(tmp_path):
    emptying = f'if mkdir {tmp_path}/once; then find "$1/../.." -type f -delete; fi'
    toy = Toy(tmp_path, {"before-link": emptying})
    with pytest.raises(TransientError, match="files were deleted"):
        toy.build(1)
    assert toy.speed(1) == 100


@pytest.mark.parametrize(("hook", "section"), [("before-build", "build"), ("before-run", "benchmark")])
def test_time_spent_suspended_counts_against_nothing(project, hook, section):
    planted = project(parents=line(4), culprit=2, config={section: {"timeout": "3s"}})
    once = planted.folder / "once"
    flood = f'if mkdir "{once}"; then until [ -e "{once}/on" ]; do sleep .05; done; seq 100000; fi'
    planted.write(hook, on_commits(planted, [1], flood))
    running = planted.start()
    wait_until(once.exists)
    os.kill(running.pid, signal.SIGSTOP)
    (once / "on").touch()
    time.sleep(3.5)
    os.kill(running.pid, signal.SIGCONT)
    ended = running.wait()
    planted.assert_found(ended)
    assert "times out" not in ended.err and "took over" not in ended.err
    assert ("it was suspended" in ended.err) == (section == "benchmark")


def test_a_benchmark_that_is_always_killed_names_the_commit_and_the_way_on(project):
    planted = project(parents=line(8), culprit=6)
    planted.write("before-run", on_commits(planted, range(1, 8), "kill -KILL $$"))
    ended = planted.run()
    last = planted.counted("runs")[-1][:12]
    assert ended.status == 1 and f"bisectperf mark skip {last}" in ended.err and "build.jobs" not in ended.err


def test_a_deleted_state_folder_costs_the_logs_and_not_the_results(project):
    planted = project()
    planted.write("before-run", "[ $(wc -l < runs) != 12 ] || rm -rf .bisectperf")
    ended = planted.run()
    assert ended.status == 1 and "was deleted during the run" in ended.err
    assert "Nothing is lost" not in ended.err and len(planted.report()["samples"]) == 11
    planted.assert_found(planted("resume"))


def test_a_damaged_journal_is_not_called_whole(project):
    planted = project()
    planted.write("before-run", "[ $(wc -l < runs) != 5 ] || seq 9999 > .bisectperf/journal.sqlite")
    ended = planted.run()
    assert ended.status == 1 and "cannot be resumed" in ended.err and "Nothing is lost" not in ended.err


def test_the_full_disk_is_named(project):
    planted = project()
    (disk := planted.folder / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk]).returncode:
        pytest.skip("mounting needs root")
    try:
        planted.write("before-run", "[ $(wc -l < runs) != 5 ] || cat /dev/zero > disk/fill 2> /dev/null")
        ended = planted.run("--state", disk / "state")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    assert ended.status == 1 and f"the disk of {disk}/state has 0 MiB free" in ended.err


def test_ctrl_c_while_the_program_is_imported():
    script = """if True:
        import os, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(lambda event, args: args[:1] == ("click",) and os.kill(os.getpid(), signal.SIGINT))
        from bisectperf.cli import main
        main()
    """
    ended = subprocess.run([sys.executable, "-c", script, "status"], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.strip()) == (130, "Interrupted.")


@pytest.mark.parametrize(
    ("runs_s", "expected_s", "limit_s"),
    [((), 30, 690), ((), math.inf, 21600), ((3,), math.inf, 1200), ((400,), 30, 2600), ((3, 30), 30, 270)],
)
def test_the_limit_of_a_run_comes_from_the_job_and_the_runs_so_far(runs_s, expected_s, limit_s):
    ends = (Subject("old"), Subject("new"))
    samples = [Sample(end, "", "", "", 0, "", 1, seconds=s) for end, s in zip(ends, runs_s, strict=False)]
    trail = SimpleNamespace(samples=samples, start=SimpleNamespace(given=ends))
    assert run_timeout_s(trail, config.load(None), expected_s) == limit_s


def impatient():
    benchmark_runs._HANG_WARNING_S, progress._REMINDER_S = 0.02, 0.2


def test_a_log_tells_of_a_long_build_and_of_a_run_that_has_gone_silent(project):
    planted = project(parents=line(2), culprit=1)
    planted.write("before-build", f"if {ONCE}; then sleep 1.5; fi")
    planted.write("before-run", "[ $(wc -l < runs) != 3 ] || sleep 2")
    ended = planted.run(hook=impatient)
    assert f"{planted.counted('builds')[0][:12]}: build, " in ended.err
    assert f"A run of {planted.counted('runs')[2][:12]} has not ended after" in ended.err
